package install

import (
	"net/netip"
	"strings"
)

const (
	beforeSubnet = " in Subnet "
	beforeVpc    = " of Vpc "
)

// Allocation is the message of a true v1alpha1.ConditionAddress.
type Allocation struct {
	Address netip.Addr
	Subnet  string
	// Vpc is where the address is unique. The Subnet's name may be reused in another.
	Vpc string
}

func (a Allocation) String() string {
	return a.Address.String() + beforeSubnet + a.Subnet + beforeVpc + a.Vpc
}

// ParseAllocation undoes String.
func ParseAllocation(message string) (Allocation, bool) {
	text, place, _ := strings.Cut(message, beforeSubnet)
	subnet, vpc, _ := strings.Cut(place, beforeVpc)
	addr, err := netip.ParseAddr(text)
	return Allocation{addr, subnet, vpc}, err == nil && addr.Is4() && subnet != "" && vpc != ""
}
