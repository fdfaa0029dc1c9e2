package policy

import (
	"net/netip"
	"slices"
	"testing"
)

func TestCheckWarnsWhenAPodsOnlyGroupIsAudited(t *testing.T) {
	for _, audit := range []bool{false, true} {
		m := NewModel(
			&Vpc{Name: "v", EnforceSecurityGroups: true},
			&Subnet{Name: "s", Vpc: "v", CIDR: netip.MustParsePrefix("10.0.0.0/24")},
			&SecurityGroup{Name: "g", Vpc: "v", Audit: audit},
			&Pod{Name: "x/a", Subnet: "s", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.5")}, Groups: []string{"g"}})
		if warned := slices.ContainsFunc(m.Check(), func(f Finding) bool { return f.Code == CodeNoGroup }); warned != audit {
			t.Errorf("audit %t: got %v", audit, m.Check())
		}
	}
}
