package compile

import (
	"fmt"
	"iter"
	"math"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// setBits is the part of a trie's key that the set's id takes.
const setBits = 64

// SinglePortBits is the prefix length of a [bpf.PortKey] that stands for one port.
const SinglePortBits = setBits + 32

// The roots of the tries.
var (
	allIPv4  = netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	allIPv6  = netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	allPorts = allIPv4
)

// Set is one direction of one object, or of several NetworkPolicies of a Pod, or of
// all its policies of a tier, ready for the maps. It is immutable.
type Set struct {
	ID    SetID
	Dir   policy.Direction
	Rules []policy.Rule
	// Owners holds each rule's object.
	Owners []policy.Ref

	byGroup    bitmaps[string]
	bySelector bitmaps[string]
	selectors  map[string]*policy.PodSelector
	// byPortName is for egress rules, whose names each peer resolves, and byOwnPort
	// for ingress rules, whose names each layer resolves.
	byPortName, byOwnPort bitmaps[PortName]
	// restricts lists the rules that deny or pass.
	restricts []int
	// nodes holds what the rules' selectors of nodes match.
	nodes nodeSelections
}

func newSet(id SetID, lists []policy.RuleList, dir policy.Direction, nodes nodeSelections) *Set {
	s := &Set{
		ID: id, Dir: dir, nodes: nodes, selectors: map[string]*policy.PodSelector{},
		byGroup: bitmaps[string]{}, bySelector: bitmaps[string]{}, byPortName: bitmaps[PortName]{}, byOwnPort: bitmaps[PortName]{},
	}
	for _, list := range lists {
		for _, rule := range list.Rules {
			s.index(rule, len(s.Rules))
			s.Rules, s.Owners = append(s.Rules, rule), append(s.Owners, list.Owner)
		}
	}
	return s
}

func (s *Set) index(rule policy.Rule, i int) {
	if rule.Action != policy.Allow {
		s.restricts = append(s.restricts, i)
	}
	for _, peer := range rule.Peers {
		if peer.Group != "" {
			s.byGroup.add(peer.Group, i)
		} else if peer.Selector != nil {
			key := peer.Selector.Key()
			s.bySelector.add(key, i)
			s.selectors[key] = peer.Selector
		}
	}
	named := s.byOwnPort
	if s.Dir == policy.Egress {
		named = s.byPortName
	}
	for _, port := range rule.Ports {
		if port.Name != "" {
			named.add(PortName{port.Name, port.Protocol}, i)
		}
	}
}

// unsupportedDeny describes a deny rule that the programs could miss, or returns "".
// Only the tiers know of awaited Pods. Elsewhere a rule that matches by class is
// skipped for a peer that the node does not know yet.
func (s *Set) unsupportedDeny(kind policy.LayerKind) string {
	if kind.IsTier() {
		return ""
	}
	for _, i := range s.restricts {
		rule := s.Rules[i]
		if kind == policy.LayerNetworkPolicy || namesPort(rule) ||
			slices.ContainsFunc(rule.Peers, func(p policy.Peer) bool { return p.Group != "" || p.Selector != nil }) {
			return fmt.Sprintf("%s: rule %d: a rule can deny only by CIDR and port number, and not in a NetworkPolicy", s.Owners[i], rule.Number)
		}
	}
	return ""
}

func namesPort(rule policy.Rule) bool {
	return slices.ContainsFunc(rule.Ports, func(p policy.Port) bool { return p.Name != "" })
}

// RestrictsByClass reports whether a rule denies or passes peers by their class. A peer
// whose class the set does not know may then get further than it should.
func (s *Set) RestrictsByClass() bool {
	return slices.ContainsFunc(s.restricts, func(i int) bool {
		return s.Rules[i].SelectsPods() || s.Dir == policy.Egress && namesPort(s.Rules[i])
	})
}

// Awaited returns the set's entries for the Pods that are not known yet: the rules that
// deny by a selector, and those that deny by the name of a peer's port.
func (s *Set) Awaited() ClassEntries {
	awaited := ClassEntries{}
	for _, i := range s.restricts {
		rule := s.Rules[i]
		if rule.Action != policy.Deny {
			continue
		}
		var bit bitmap
		bit.set(i)
		if rule.SelectsLocalPods() {
			awaited.add(s.ID, AwaitedClass, policy.NamedPort{}, &bit)
		}
		if s.Dir == policy.Egress && namesPort(rule) {
			awaited.add(s.ID, AwaitedClass, policy.NamedPort{Port: bpf.AnyNamedPort}, &bit)
		}
	}
	return awaited
}

// SelectsNode reports whether a rule of the set selects a node by its labels.
func (s *Set) SelectsNode(node *policy.Node) bool {
	for _, selection := range s.nodes {
		if selection.matches(node) {
			return true
		}
	}
	return false
}

// Policy lists the objects that the set's rules come from.
func (s *Set) Policy() string { return policy.JoinRefs(slices.Compact(slices.Clone(s.Owners))) }

// digestRule covers the text too, since events quote it by the set's id.
func digestRule(d *digest, rule policy.Rule) {
	d.text(rule.Text)
	if rule.Name != "" {
		d.text(rule.Name)
	}
	d.number(uint64(rule.Number))
	d.number(uint64(rule.Action))
	d.number(uint64(len(rule.Peers)))
	for _, peer := range rule.Peers {
		var selector string
		if peer.Selector != nil {
			selector = peer.Selector.Key()
		} else if peer.Nodes != nil {
			selector = "nodes " + peer.Nodes.String()
		}
		d.text(peer.CIDR.String(), fmt.Sprint(peer.Except), peer.Group, selector)
	}
	d.number(uint64(len(rule.Ports)))
	for _, port := range rule.Ports {
		d.number(uint64(port.Protocol)<<32 | uint64(port.From)<<16 | uint64(port.To))
		d.text(port.Name)
	}
}

// Peers yields the set's entries of policy_peer_map.
func (s *Set) Peers() iter.Seq2[bpf.PeerKey, bpf.RuleBitmap] {
	return entries(s.peersWithin(allIPv4), func(p netip.Prefix) bpf.PeerKey {
		return bpf.PeerKey{Prefixlen: setBits + uint32(p.Bits()), Set: uint64(s.ID), Addr: bpf.FromAddr(p.Addr())}
	})
}

// Peers6 yields the set's entries of policy_peer6_map.
func (s *Set) Peers6() iter.Seq2[bpf.Peer6Key, bpf.RuleBitmap] {
	return entries(s.peersWithin(allIPv6), func(p netip.Prefix) bpf.Peer6Key {
		return bpf.Peer6Key{Prefixlen: setBits + uint32(p.Bits()), Set: uint64(s.ID), Addr: bpf.AddressOf(p.Addr())}
	})
}

// peersWithin returns the trie of one family, given the prefix of all its addresses.
func (s *Set) peersWithin(all netip.Prefix) trie {
	t := trie{}
	for i, rule := range s.Rules {
		if len(rule.Peers) == 0 {
			t.add(all, i)
		}
		for _, peer := range rule.Peers {
			if peer.Nodes != nil {
				for _, addr := range s.nodes[peer.Nodes.String()].addrs {
					if all.Contains(addr) {
						t.add(netip.PrefixFrom(addr, addr.BitLen()), i)
					}
				}
			} else if all.Contains(peer.CIDR.Addr()) {
				t.addExcept(peer.CIDR, slices.SortedFunc(slices.Values(peer.Except), netip.Prefix.Compare), i)
			}
		}
	}
	return t
}

// Ports yields the set's entries of policy_port_map.
func (s *Set) Ports() iter.Seq2[bpf.PortKey, bpf.RuleBitmap] {
	t := trie{}
	for i, rule := range s.Rules {
		if len(rule.Ports) == 0 {
			t.add(allPorts, i)
		}
		for _, port := range rule.Ports {
			if port.Name != "" {
				continue
			}
			if port.AllPorts() {
				port.To = math.MaxUint16
			}
			t.addPorts(port.Protocol, port.From, port.To, i)
			if port.Protocol == policy.ICMP {
				// This port tells ICMPv6 over IPv6 from protocol 58 over IPv4, which is no ICMP.
				t.addPorts(policy.ICMPv6, bpf.ICMPv6Port, bpf.ICMPv6Port, i)
			}
		}
	}
	return entries(t, func(p netip.Prefix) bpf.PortKey {
		proto, port := portOf(p)
		return bpf.PortKey{Prefixlen: setBits + uint32(p.Bits()), Set: uint64(s.ID), Proto: proto, Port: bpf.SwapPort(port)}
	})
}

func entries[K bpf.PeerKey | bpf.Peer6Key | bpf.PortKey](t trie, key func(netip.Prefix) K) iter.Seq2[K, bpf.RuleBitmap] {
	return func(yield func(K, bpf.RuleBitmap) bool) {
		for p, rules := range t.inherit() {
			if !yield(key(p), rules.value()) {
				return
			}
		}
	}
}

// ClassEntries are entries of policy_class_map.
type ClassEntries map[bpf.ClassKey]bpf.RuleBitmap

// add joins rules, which may be nil, to a set's entry for a class and a port. The
// zero port stands for the class as a peer.
func (e ClassEntries) add(set SetID, class ClassID, port policy.NamedPort, rules *bitmap) {
	if rules == nil {
		return
	}
	key := bpf.ClassKey{Set: uint64(set), ClassId: uint64(class), Proto: uint8(port.Protocol), Port: bpf.SwapPort(port.Port)}
	sum := bitmap(e[key].Rules)
	sum.or(rules)
	e[key] = sum.value()
}

// Match returns the set's entries for a class.
func (s *Set) Match(class *Class) ClassEntries {
	matches, id := ClassEntries{}, class.ID
	if class.leaving[s.ID] {
		class = class.before
	}
	for _, group := range class.groups {
		matches.add(s.ID, id, policy.NamedPort{}, s.byGroup[group])
	}
	for _, selector := range class.selectors {
		matches.add(s.ID, id, policy.NamedPort{}, s.bySelector[selector])
	}
	for _, port := range class.ports {
		for _, name := range namesOf(port) {
			matches.add(s.ID, id, port, s.byPortName[name])
		}
	}
	if class.disputed {
		s.keepDenials(matches)
	}
	return matches
}

// keepDenials takes every rule that does not deny out of the entries, and drops those that are then empty.
func (s *Set) keepDenials(matches ClassEntries) {
	for key, matched := range matches {
		var denials bitmap
		for _, i := range s.restricts {
			if s.Rules[i].Action == policy.Deny && (*bitmap)(&matched.Rules).has(i) {
				denials.set(i)
			}
		}
		if matches[key] = denials.value(); denials == (bitmap{}) {
			delete(matches, key)
		}
	}
}
