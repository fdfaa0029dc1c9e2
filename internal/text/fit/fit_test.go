package fit_test

import (
	"slices"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/fit"
)

const frontend = "storefront-production/storefront-web-frontend-696b7c8d9f-x2k4q"

const wide = "2001:db8:85a3:8d3:1319:8a2e:7e1b:9f31"

func TestNameGivesUpTheHashAndTheNamespaceFirst(t *testing.T) {
	for _, c := range []struct {
		name  string
		width int
		want  string
	}{
		{frontend, 62, frontend},
		{frontend, 61, "storefront-production/storefront-web-frontend…x2k4q"},
		{frontend, 38, "sto…prod/storefront-web-frontend…x2k4q"},
		{frontend, 29, "sto…prod/store…frontend…x2k4q"},
		{frontend, 18, "sto…frontend…x2k4q"},
		{frontend, 6, "…x2k4q"},
		{frontend + ":8080", 23, "sto…frontend…x2k4q:8080"},
		{"storefront-production/orders-postgres-primary-0", 23, "orde…postgres-primary-0"},
		{"svc/storefront-production/storefront-web-backend", 18, "svc/storef…backend"},
		{"node/ip-10-20-30-40.eu-west-1.compute.internal", 30, "node/ip-10-20-30-40…"},
		{"external/payments-legacy/billing-vm-0042.dc1.example.com", 40, "ext/payments-legacy/billing-vm-0042…"},
		{"external/payments-legacy/billing-vm-0042", 19, "ext/billing-vm-0042"},
		{"remote/eu-west/" + frontend, 45, "remote/eu-west/storefront-web-frontend…x2k4q"},
		{"external/storefront-web-frontend", 31, "external/storefron…web-frontend"},
		{"SecurityGroup/orders-postgres-sg", 20, "orders-postgres-sg"},
		{"NetworkPolicy/shop/allow-web", 20, "shop/allow-web"},
		{"api.eu-west-1.payments.example.com:443", 20, "api…example.com:443"},
		{"[" + wide + "]:5432", 22, "[2001…:7e1b:9f31]:5432"},
		{"[" + wide + "]:54321", 21, "[2001…:9f31]:54321"},
		{"[" + wide + "]:54321", 13, "[…9f31]:54321"},
		{"[" + wide + "]:54321", 8, "…:54321"},
		{"[" + wide + "]:54321", 5, "…"},
		{wide, 15, "2001…:7e1b:9f31"},
		{"2001:db8:85a3:8d3::/64", 16, "2001…:8d3::/64"},
		{"shop/web\x1b[2J", 20, `shop/web\x1b[2J`},
	} {
		if got := fit.Name(c.name, c.width); got != c.want {
			t.Errorf("Name(%q, %d) = %q, want %q", c.name, c.width, got, c.want)
		}
	}
}

func TestReplicasAndSiblingsStayApart(t *testing.T) {
	for width := 12; width < 70; width++ {
		seen := map[string]string{}
		for _, name := range []string{
			frontend,
			"storefront-production/storefront-web-frontend-696b7c8d9f-m7zp2",
			"storefront-production/storefront-web-backend-696b7c8d9f-x2k4q",
			"storefront-production/orders-postgres-primary-0",
			"storefront-production/orders-postgres-primary-1",
			"storefront-production/orders-postgres-replica-0",
		} {
			short := fit.Name(name, width)
			if other, taken := seen[short]; taken {
				t.Errorf("in %d cells, %s and %s are both %s", width, name, other, short)
			}
			seen[short] = name
		}
	}
}

func TestAShortEndLeavesItsShareToTheOther(t *testing.T) {
	if from, to := fit.Pair(frontend, "10.0.0.1", 46); from != fit.Name(frontend, 38) || to != "10.0.0.1" {
		t.Errorf("got %s and %s", from, to)
	}
	if from, to := fit.Pair(frontend, frontend, 54); from != fit.Name(frontend, 27) || to != from {
		t.Errorf("got %s and %s", from, to)
	}
}

func TestApartKeepsTheWordsThatDiffer(t *testing.T) {
	got := fit.Apart([]string{"shop/allow-checkout-to-the-database", "shop/allow-search-to-the-database"}, 18)
	if want := []string{"…checkout…database", "…search…e-database"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAddressesStayApartAndKeepTheirPorts(t *testing.T) {
	got := fit.Apart([]string{"[2001:db8:85a3:a01::1:10]:5432", "[2001:db8:85a3:b02::1:10]:5432", "[2001:db8:77:b02::1:10]:5432"}, 18)
	if want := []string{"[…85a3:a01…]:5432", "[…85a3:b02…]:5432", "[…77:b02…]:5432"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzNameFitsAndIsSafe(f *testing.F) {
	for _, name := range []string{frontend, "a/b/c/d-1:2", "/", "long-name/", "-----", "a-verylongword", "日本語/日本語", "\x1b[2J\n", ":123456789", "ns/-0", wide, "[" + wide + "]:1", "::1:2:3/128", "1:2::"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		for width := -1; width < 70; width++ {
			for _, got := range slices.Concat(fit.Apart([]string{name, name + "-2", frontend}, width), fit.Apart([]string{name, wide}, width), []string{fit.Name(name, width)}) {
				if ansi.StringWidth(got) > max(width, 0) || text.Safe(got) != got {
					t.Errorf("%q in %d cells is %q", name, width, got)
				}
			}
		}
	})
}
