package nearest

import "testing"

func TestUnknownNamesTheNearMatches(t *testing.T) {
	known := []string{"shop/api", "shop/db", "bank/ledger"}
	for name, want := range map[string]string{
		"shop/bd": `unknown Pod "shop/bd": did you mean shop/db?`,
		"LEDGER":  `unknown Pod "LEDGER": did you mean bank/ledger?`,
		"shop":    `unknown Pod "shop": did you mean shop/db, shop/api?`,
		"zzz":     `unknown Pod "zzz": choose from shop/api, shop/db, bank/ledger`,
	} {
		if got := Unknown("Pod", name, known).Error(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestSwappedLettersAreNearEvenInAShortName(t *testing.T) {
	if got := Matches("a/wbe", []string{"", "a/db", "a/web"}); len(got) != 1 || got[0] != "a/web" {
		t.Errorf("got %q, want only a/web", got)
	}
}
