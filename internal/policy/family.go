package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Family is a version of IP. The zero Family is none in particular. A *Family is a flag's value.
type Family uint8

// The families have the numbers of their versions.
const (
	IPv4 Family = 4
	IPv6 Family = 6
)

// Families lists the families, the default one first.
func Families() []Family { return []Family{IPv4, IPv6} }

// FamilyOf returns an address's family, which is zero for the zero address.
func FamilyOf(addr netip.Addr) Family {
	switch {
	case addr.Is4():
		return IPv4
	case addr.Is6():
		return IPv6
	}
	return 0
}

// First returns the first address of the family, or the zero address. The zero
// Family takes IPv4 if there is such an address, and else IPv6.
func (f Family) First(addrs []netip.Addr) netip.Addr {
	for _, family := range Families() {
		i := slices.IndexFunc(addrs, func(a netip.Addr) bool { return FamilyOf(a) == family })
		if i >= 0 && (f == 0 || f == family) {
			return addrs[i]
		}
	}
	return netip.Addr{}
}

// Other returns IPv4 for IPv6, and else IPv6.
func (f Family) Other() Family {
	if f == IPv6 {
		return IPv4
	}
	return IPv6
}

// ICMP returns the protocol of the family's pings and errors.
func (f Family) ICMP() Protocol {
	if f == IPv6 {
		return ICMPv6
	}
	return ICMP
}

// String returns "IPv4" or "IPv6", and is empty for the zero Family.
func (f Family) String() string {
	if f == 0 {
		return ""
	}
	return fmt.Sprintf("IPv%d", uint8(f))
}

// Set reads "ipv4" or "ipv6", in any case.
func (f *Family) Set(s string) error {
	for _, family := range Families() {
		if strings.EqualFold(s, family.String()) {
			*f = family
			return nil
		}
	}
	return fmt.Errorf("unknown family %q: use ipv4 or ipv6", s)
}

// Type names a flag's value in its help.
func (*Family) Type() string { return "ipv4|ipv6" }
