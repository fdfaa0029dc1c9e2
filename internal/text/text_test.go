package text

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestSafeSpellsOutWhatATerminalWouldObey(t *testing.T) {
	for in, want := range map[string]string{
		"shop/db":            "shop/db",
		"店/データ → é 👩‍💻":      "店/データ → é 👩‍💻",
		"\x1b[2Jdb":          `\x1b[2Jdb`,
		"\x1b]52;c;aGk=\a":   `\x1b]52;c;aGk=\a`,
		"a\r\nb\tc\x00\x7f":  `a\r\nb\tc\x00\x7f`,
		"\u009b31m":          `\u009b31m`,
		"\x9b31m":            `\x9b31m`,
		"bd\u202e/pohs":      `bd\u202e/pohs`,
		"a\u2066b\u2028\xff": `a\u2066b\u2028\xff`,
	} {
		if got := Safe(in); got != want {
			t.Errorf("Safe(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestLineJoinsProse(t *testing.T) {
	if got, want := Line("first\r\n\n  second\tpart\x1b\n"), `first second part\x1b`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCleanTextCostsNoAllocation(t *testing.T) {
	if n := testing.AllocsPerRun(10, func() { Safe("shop/db → 店") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzSafeLeavesNoControlAndIsIdempotent(f *testing.F) {
	f.Add("a\x1b[0m\xc2\x9b\xe2\x80")
	f.Fuzz(func(t *testing.T, s string) {
		got := Safe(s)
		if !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) || Safe(got) != got {
			t.Errorf("Safe(%q) = %q", s, got)
		}
	})
}
