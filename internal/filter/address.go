package filter

import (
	"fmt"
	"net/netip"
	"strings"
)

// parseAddresses returns the addresses that a value of the field stands for.
func (f *field) parseAddresses(value string) (netip.Prefix, error) {
	if f.byFamily {
		for _, family := range families {
			if family.addresses.IsValid() && family.name == fold(value) {
				return family.addresses, nil
			}
		}
		return netip.Prefix{}, unknown(f.name, value, f.choices())
	}
	if p, ok := parsePrefix(value); ok {
		return p, nil
	}
	if socket, err := netip.ParseAddrPort(value); err == nil {
		return netip.Prefix{}, fmt.Errorf("%s takes no port: write %[1]s=%s port=%d", f.name, socket.Addr(), socket.Port())
	}
	return netip.Prefix{}, fmt.Errorf("%s takes an address or a CIDR such as 10.0.0.0/24 or fd00::/64, not %q", f.name, value)
}

// parsePrefix reads an address or a CIDR, with or without the brackets that IPv6
// has beside a port. An IPv4-mapped one reads as IPv4, which is how cells hold it.
func parsePrefix(s string) (netip.Prefix, bool) {
	if rest, opened := strings.CutPrefix(s, "["); opened {
		if inside, after, closed := strings.Cut(rest, "]"); closed && (after == "" || after[0] == '/') {
			s = inside + after
		}
	}
	p, err := netip.ParsePrefix(s)
	if addr, addrErr := netip.ParseAddr(s); addrErr == nil {
		p, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	if p = p.Masked(); p.Addr().Is4In6() {
		const mappingBits = 96
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappingBits)
	}
	return p, err == nil
}
