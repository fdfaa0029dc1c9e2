package fit

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// Socket is the width that holds any IPv4 address with its port, and enough of an IPv6 one.
const Socket = len("255.255.255.255:65535")

// address is an IPv6 address, and what surrounds it: brackets and a port, or a prefix's length.
type address struct{ open, digits, close string }

// splitAddress reads ADDRESS, [ADDRESS]:PORT or ADDRESS/LENGTH, and reports whether s is IPv6.
func splitAddress(s string) (address, bool) {
	a := address{digits: s}
	if i := strings.Index(s, "]:"); i > 0 && s[0] == '[' {
		a = address{"[", s[1:i], s[i:]}
	} else if i := strings.IndexByte(s, '/'); i > 0 {
		a = address{"", s[:i], s[i:]}
	}
	if !strings.Contains(a.digits, ":") {
		return a, false
	}
	addr, err := netip.ParseAddr(a.digits)
	return a, err == nil && addr.Zone() == "" && strings.Trim(a.close, "]:/0123456789") == ""
}

// IsIPv6 reports whether s is an IPv6 address, alone or with a port or a prefix's length.
func IsIPv6(s string) bool {
	_, ok := splitAddress(s)
	return ok
}

// room returns what width leaves for the digits.
func (a address) room(width int) int { return width - len(a.open) - len(a.close) }

// fit keeps the end of the address, where the hosts of a network differ, and the first
// group if there is room. The port or length is whole, or else left out.
func (a address) fit(width int) string {
	const group = 4
	room := a.room(width) - 1
	switch {
	case room < 1 && a.open != "" && len(a.close) <= width:
		return gap + a.close[1:]
	case room < 0:
		return gap
	}
	head := a.digits[:strings.IndexByte(a.digits, ':')]
	if room < len(head)+group {
		head = ""
	}
	tail := a.digits[len(a.digits)-room+len(head):]
	// Half a group would read as a whole one.
	if i := strings.IndexByte(tail, ':'); i >= 0 && a.digits[len(a.digits)-len(tail)-1] != ':' {
		tail = tail[i:]
	}
	return a.open + head + gap + tail + a.close
}

// addressesApart is [Apart] for names that are all IPv6 addresses. It keeps the groups in which they differ.
func addressesApart(names []string, width int) ([]string, bool) {
	addresses, groups := make([]address, len(names)), make([][]string, len(names))
	for i, name := range names {
		var ok bool
		if addresses[i], ok = splitAddress(name); !ok {
			return nil, false
		}
		groups[i] = strings.Split(netip.MustParseAddr(addresses[i].digits).StringExpanded(), ":")
	}
	fitted := make([]string, len(names))
	for i, a := range addresses {
		var own string
		for at, group := range groups[i] {
			switch {
			case slices.ContainsFunc(groups, func(other []string) bool { return other[at] != group }):
				own += cmp.Or(strings.TrimLeft(group, "0"), "0") + ":"
			case !strings.HasSuffix(own, gap):
				own = strings.TrimSuffix(own, ":") + gap
			}
		}
		if fitted[i] = Name(names[i], width); fitted[i] != names[i] && own != gap && a.room(width) > 1 {
			fitted[i] = a.open + ansi.Truncate(strings.TrimSuffix(own, ":"), a.room(width), gap) + a.close
		}
	}
	return fitted, true
}
