package filter

import (
	"math"
	"net/netip"
)

// families are what a protocol column shows, or what people call it, for a whole kind of frame.
var families = []struct {
	name      string
	etherType uint64
	addresses netip.Prefix
}{
	{"ipv4", 0x0800, netip.MustParsePrefix("0.0.0.0/0")},
	{"ipv6", 0x86dd, netip.MustParsePrefix("::/0")},
	{"arp", 0x0806, netip.Prefix{}},
}

// family returns the terms on other columns that a protocol such as ipv6, arp or
// 0x88cc stands for. It returns none for an IP protocol, and if the rows cannot tell.
func (f *field) family(value string) (terms []clause) {
	// Below this, the field of an Ethernet header is a length.
	const firstEtherType = 0x0600
	etherType, _ := parseNumber(value)
	for _, family := range families {
		if family.name != fold(value) {
			continue
		}
		etherType = family.etherType
		if ip, ok := findField(f.schema, "ip"); ok && family.addresses.IsValid() {
			terms = append(terms, clause{term: &term{field: ip, op: equal, prefixes: []netip.Prefix{family.addresses}}})
		}
	}
	if etherType >= firstEtherType && etherType <= math.MaxUint16 {
		if column, ok := findField(f.schema, "ether_type"); ok {
			terms = append(terms, clause{term: &term{field: column, op: equal, spans: []span{only(etherType)}}})
		}
	}
	return terms
}
