package compile

import (
	"encoding/binary"
	"maps"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// bitmap has bit n set for rule n of a set.
type bitmap [policy.MaxRules / 64]uint64

func (b *bitmap) set(rule int) { b[rule/64] |= 1 << (rule % 64) }

func (b *bitmap) has(rule int) bool { return b[rule/64]&(1<<(rule%64)) != 0 }

func (b *bitmap) or(other *bitmap) {
	for i := range b {
		b[i] |= other[i]
	}
}

func (b *bitmap) value() bpf.RuleBitmap { return bpf.RuleBitmap{Rules: *b} }

// bitmaps holds the rules that name each key.
type bitmaps[K comparable] map[K]*bitmap

func (m bitmaps[K]) add(key K, rule int) {
	if m[key] == nil {
		m[key] = new(bitmap)
	}
	m[key].set(rule)
}

// trie maps prefixes of one family to the rules that name them.
type trie bitmaps[netip.Prefix]

func (t trie) add(p netip.Prefix, rule int) { bitmaps[netip.Prefix](t).add(p, rule) }

// addExcept adds the fewest prefixes that cover p without the holes, which are sorted and lie within it.
func (t trie) addExcept(p netip.Prefix, holes []netip.Prefix, rule int) {
	if len(holes) == 0 {
		t.add(p, rule)
		return
	}
	if holes[0].Bits() <= p.Bits() {
		return
	}
	low, high := halves(p)
	i, _ := slices.BinarySearchFunc(holes, high, netip.Prefix.Compare)
	t.addExcept(low, holes[:i], rule)
	t.addExcept(high, holes[i:], rule)
}

func halves(p netip.Prefix) (low, high netip.Prefix) {
	octets := p.Addr().AsSlice()
	octets[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	middle, _ := netip.AddrFromSlice(octets)
	return netip.PrefixFrom(p.Addr(), p.Bits()+1), netip.PrefixFrom(middle, p.Bits()+1)
}

// addPorts adds the fewest prefixes that cover a range of ports, both ends included. The
// 32 bits of a prefix are those of a key: the protocol, a byte of padding, the port.
func (t trie) addPorts(proto policy.Protocol, from, to uint16, rule int) {
	for next, end := uint32(from), uint32(to)+1; next < end; {
		width := min(bits.TrailingZeros32(next), bits.Len32(end-next)-1)
		t.add(netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(proto), 0, byte(next >> 8), byte(next)}), 32-width), rule)
		next += 1 << width
	}
}

// portOf returns the first protocol and port of a prefix that addPorts added.
func portOf(p netip.Prefix) (proto uint8, port uint16) {
	key := p.Addr().As4()
	return key[0], binary.BigEndian.Uint16(key[2:])
}

// inherit gives each prefix the rules of those that contain it, since a lookup
// returns only the longest match.
func (t trie) inherit() trie {
	var ancestors []netip.Prefix
	for _, p := range slices.SortedFunc(maps.Keys(t), netip.Prefix.Compare) {
		for len(ancestors) > 0 && !ancestors[len(ancestors)-1].Contains(p.Addr()) {
			ancestors = ancestors[:len(ancestors)-1]
		}
		if len(ancestors) > 0 {
			t[p].or(t[ancestors[len(ancestors)-1]])
		}
		ancestors = append(ancestors, p)
	}
	return t
}
