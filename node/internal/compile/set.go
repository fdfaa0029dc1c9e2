package compile

import (
	"encoding/binary"
	"iter"
	"math"
	"net/netip"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// setBits is the part of a trie's key that the set's id takes.
const setBits = 64

// Set is one direction of one object, ready for the maps. It is immutable.
type Set struct {
	ID    SetID
	Owner policy.Ref
	Dir   policy.Direction
	Rules []policy.Rule

	byGroup map[string]*bitmap
}

func newSet(list policy.RuleList, dir policy.Direction) *Set {
	s := &Set{Owner: list.Owner, Dir: dir, Rules: list.Rules, byGroup: map[string]*bitmap{}}
	var d digest
	d.text("set", s.Owner.String(), dir.String())
	for i, rule := range s.Rules {
		digestRule(&d, rule)
		for _, peer := range rule.Peers {
			if peer.Group == "" {
				continue
			}
			if s.byGroup[peer.Group] == nil {
				s.byGroup[peer.Group] = new(bitmap)
			}
			s.byGroup[peer.Group].set(i)
		}
	}
	s.ID = SetID(d.sum())
	return s
}

// digestRule covers the text too, since events quote it by the set's id.
func digestRule(d *digest, rule policy.Rule) {
	d.text(rule.Text)
	d.number(uint64(rule.Number))
	d.flag(rule.Deny)
	d.number(uint64(len(rule.Peers)))
	for _, peer := range rule.Peers {
		d.text(peer.CIDR.String(), peer.Group)
	}
	d.number(uint64(len(rule.Ports)))
	for _, port := range rule.Ports {
		d.number(uint64(port.Protocol)<<32 | uint64(port.From)<<16 | uint64(port.To))
	}
}

// Peers yields the set's entries of policy_peer_map.
func (s *Set) Peers() iter.Seq2[bpf.PeerKey, bpf.RuleBitmap] {
	t := trie{}
	for i, rule := range s.Rules {
		if len(rule.Peers) == 0 {
			t.add(prefix{}, i)
		}
		for _, peer := range rule.Peers {
			if addr := peer.CIDR.Addr(); addr.Is4() {
				t.add(prefix{binary.BigEndian.Uint32(addr.AsSlice()), peer.CIDR.Bits()}, i)
			}
		}
	}
	return entries(t, func(p prefix) bpf.PeerKey {
		var addr [4]byte
		binary.BigEndian.PutUint32(addr[:], p.value)
		return bpf.PeerKey{Prefixlen: setBits + uint32(p.bits), Set: uint64(s.ID), Addr: bpf.FromAddr(netip.AddrFrom4(addr))}
	})
}

// Ports yields the set's entries of policy_port_map.
func (s *Set) Ports() iter.Seq2[bpf.PortKey, bpf.RuleBitmap] {
	t := trie{}
	for i, rule := range s.Rules {
		if len(rule.Ports) == 0 {
			t.add(prefix{}, i)
		}
		for _, port := range rule.Ports {
			// As in the key: the protocol, a byte of padding, the port.
			proto, to := uint32(port.Protocol)<<24, uint32(port.To)
			if port.AllPorts() {
				to = math.MaxUint16
			}
			t.addRange(proto|uint32(port.From), proto|to, i)
		}
	}
	return entries(t, func(p prefix) bpf.PortKey {
		return bpf.PortKey{Prefixlen: setBits + uint32(p.bits), Set: uint64(s.ID), Proto: uint8(p.value >> 24), Port: bpf.SwapPort(uint16(p.value))}
	})
}

func entries[K bpf.PeerKey | bpf.PortKey](t trie, key func(prefix) K) iter.Seq2[K, bpf.RuleBitmap] {
	return func(yield func(K, bpf.RuleBitmap) bool) {
		for p, rules := range t.inherit() {
			if !yield(key(p), rules.value()) {
				return
			}
		}
	}
}

// Match returns the rules whose peers select a class, and whether there are any.
func (s *Set) Match(class *Class) (bpf.RuleBitmap, bool) {
	var rules bitmap
	for _, group := range class.Groups {
		if b := s.byGroup[group]; b != nil {
			rules.or(b)
		}
	}
	return rules.value(), rules != bitmap{}
}
