package install

import (
	"net/netip"
	"strings"
)

const allocationSeparator = " in Subnet "

// Allocation is the message of a true v1alpha1.ConditionAddress.
type Allocation struct {
	Address netip.Addr
	Subnet  string
}

func (a Allocation) String() string { return a.Address.String() + allocationSeparator + a.Subnet }

// ParseAllocation undoes String.
func ParseAllocation(message string) (Allocation, bool) {
	text, subnet, found := strings.Cut(message, allocationSeparator)
	addr, err := netip.ParseAddr(text)
	return Allocation{addr, subnet}, found && err == nil
}
