package compile

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestLongestPrefixHasTheRulesThatHoldAnAddress(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// Few bits vary, so that the prefixes nest and touch at every depth.
	near := func(base netip.Addr) netip.Addr {
		octets := base.AsSlice()
		for range random.IntN(3) {
			octets[random.IntN(len(octets))] ^= 1 << random.IntN(8)
		}
		addr, _ := netip.AddrFromSlice(octets)
		return addr
	}
	bases := []netip.Addr{netip.MustParseAddr("255.255.255.255"), netip.MustParseAddr("fd00:1::ffff")}
	for range 50 {
		s := &Set{Rules: []policy.Rule{{}}}
		for i := range 8 {
			base := bases[i%2]
			peer := policy.Peer{CIDR: netip.PrefixFrom(near(base), random.IntN(base.BitLen()+1)).Masked()}
			for range 4 {
				if hole := netip.PrefixFrom(near(base), random.IntN(base.BitLen()+1)).Masked(); hole.Bits() >= peer.CIDR.Bits() && hole.Overlaps(peer.CIDR) {
					peer.Except = append(peer.Except, hole)
				}
			}
			s.Rules = append(s.Rules, policy.Rule{Peers: []policy.Peer{peer}})
		}
		for _, base := range bases {
			prefixes := s.peersWithin(netip.PrefixFrom(base, 0).Masked()).inherit()
			for range 40 {
				addr := near(base)
				holds := func(p netip.Prefix) bool { return p.Contains(addr) }
				var got, want bitmap
				for bits := range addr.BitLen() + 1 {
					if rules := prefixes[netip.PrefixFrom(addr, bits).Masked()]; rules != nil {
						got = *rules
					}
				}
				for i, rule := range s.Rules {
					if rule.Peers == nil || holds(rule.Peers[0].CIDR) && !slices.ContainsFunc(rule.Peers[0].Except, holds) {
						want.set(i)
					}
				}
				if got != want {
					t.Fatalf("%s matches the rules %09b, want %09b of %v", addr, got[0], want[0], s.Rules)
				}
			}
		}
	}
}
