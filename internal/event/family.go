package event

import (
	"net"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// The EtherTypes of the two families.
const (
	EtherTypeIPv4 = 0x0800
	EtherTypeIPv6 = 0x86dd
)

// Family returns the family of an event's addresses. It is zero if the programs read no IP header.
func Family(e *nodev1.Event) policy.Family {
	switch len(e.GetSaddr()) {
	case net.IPv4len:
		return policy.IPv4
	case net.IPv6len:
		return policy.IPv6
	}
	return 0
}

// PacketID returns what marks an event's packet at every hook: IPv4's id, or IPv6's digest. The id of
// an IPv6 fragment would not do, since a node that reassembles a datagram sends it on under a new one.
func PacketID(e *nodev1.Event) uint32 {
	if Family(e) == policy.IPv6 {
		return e.GetDigest()
	}
	return e.GetIpId()
}

// isIP reports whether the programs read an IP header.
func isIP(e *nodev1.Event) bool { return len(e.Saddr) > 0 }

// isIPv6 reports whether an event's frame claims to be IPv6, even if its header was not read.
func isIPv6(e *nodev1.Event) bool {
	return e.GetEtherType() == EtherTypeIPv6 || Family(e) == policy.IPv6
}

// familyTerms returns the placeholders for what the families call by different names, each followed by its word.
func familyTerms(e *nodev1.Event) []string {
	if isIPv6(e) {
		return []string{
			"{ICMP}", "ICMPv6", "{ARP}", "neighbour discovery", "{TTL}", "hop limit", "{too big}", "packet too big",
			"{iptables}", "ip6tables", "{any address}", "[::]", "{family}", "IPv6", "{other family}", "IPv4",
		}
	}
	return []string{
		"{ICMP}", "ICMP", "{ARP}", "ARP", "{TTL}", "TTL", "{too big}", "fragmentation needed",
		"{iptables}", "iptables", "{any address}", "0.0.0.0", "{family}", "IPv4", "{other family}", "IPv6",
	}
}
