package compile

import (
	"cmp"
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

// prefix is the leading bits of a 32-bit value, whose other bits are zero.
type prefix struct {
	value uint32
	bits  int
}

func (p prefix) contains(q prefix) bool {
	return p.bits <= q.bits && uint64(p.value^q.value)>>(32-p.bits) == 0
}

func prefixOf(p netip.Prefix) prefix {
	return prefix{binary.BigEndian.Uint32(p.Addr().AsSlice()), p.Bits()}
}

// last returns the highest value within p.
func (p prefix) last() uint32 { return p.value | uint32(uint64(1)<<(32-p.bits)-1) }

// trie maps prefixes to the rules that name them.
type trie bitmaps[prefix]

func (t trie) add(p prefix, rule int) { bitmaps[prefix](t).add(p, rule) }

// addExcept adds what is left of p without the holes, which lie within it.
func (t trie) addExcept(p prefix, holes []netip.Prefix, rule int) {
	next := uint64(p.value)
	for _, hole := range slices.SortedFunc(slices.Values(holes), netip.Prefix.Compare) {
		h := prefixOf(hole)
		if uint64(h.value) > next {
			t.addRange(uint32(next), h.value-1, rule)
		}
		next = max(next, uint64(h.last())+1)
	}
	if next <= uint64(p.last()) {
		t.addRange(uint32(next), p.last(), rule)
	}
}

// addRange adds the fewest prefixes that cover from to to, inclusive.
func (t trie) addRange(from, to uint32, rule int) {
	for next, end := uint64(from), uint64(to)+1; next < end; {
		width := min(bits.TrailingZeros64(next), bits.Len64(end-next)-1)
		t.add(prefix{uint32(next), 32 - width}, rule)
		next += 1 << width
	}
}

// inherit gives each prefix the rules of those that contain it, since a lookup
// returns only the longest match.
func (t trie) inherit() trie {
	var ancestors []prefix
	for _, p := range slices.SortedFunc(maps.Keys(t), func(a, b prefix) int {
		return cmp.Or(cmp.Compare(a.value, b.value), cmp.Compare(a.bits, b.bits))
	}) {
		for len(ancestors) > 0 && !ancestors[len(ancestors)-1].contains(p) {
			ancestors = ancestors[:len(ancestors)-1]
		}
		if len(ancestors) > 0 {
			t[p].or(t[ancestors[len(ancestors)-1]])
		}
		ancestors = append(ancestors, p)
	}
	return t
}
