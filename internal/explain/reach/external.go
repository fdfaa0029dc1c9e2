package reach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// externalEnd returns an External at an address of a family, or given none, of either. It prefers one that the External
// owns. It refuses an address that stands for a Pod, a Service or a node, since the answer would be about that.
func externalEnd(m *policy.Model, x *policy.External, family policy.Family) (End, error) {
	owned := slices.DeleteFunc(slices.Clone(x.Addresses), func(addr netip.Addr) bool { return m.ExternalAt(addr) != x })
	addr := cmp.Or(family.First(owned), family.First(x.Addresses))
	if !addr.IsValid() {
		return End{}, fmt.Errorf("%s has no address", x)
	}
	if owner := endAt(m, m.Vpcs[policy.DefaultVpc], addr); owner.owned() && owner.External == nil {
		return End{}, fmt.Errorf("%s claims %s, which belongs to %s and grants it nothing", x, addr, owner)
	}
	return End{Addr: addr, External: x}, nil
}
