package policy

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
)

// lazy holds an index that the first reader builds, so that a model that is never asked pays nothing.
// A model takes a new one when the objects behind it change, and so copies of a model may share one.
type lazy[T any] struct {
	once  sync.Once
	index T
}

func (l *lazy[T]) get(build func() T) T {
	l.once.Do(func() { l.index = build() })
	return l.index
}

// places finds the nodes and the Pod ranges at an address.
type places struct {
	// nodes goes by Addresses and StatusAddresses.
	nodes map[netip.Addr][]*Node
	// ranges holds what PodRanges yields, and lengths the lengths that those prefixes have.
	ranges  map[netip.Prefix]bool
	lengths []int
	// podCIDRs has the node of each PodCIDR.
	podCIDRs map[netip.Prefix]*Node
}

func (m *Model) places() *places { return m.placeIndex.get(m.indexPlaces) }

func (m *Model) indexPlaces() *places {
	p := &places{nodes: make(map[netip.Addr][]*Node, len(m.Nodes)), ranges: map[netip.Prefix]bool{}, podCIDRs: map[netip.Prefix]*Node{}}
	for _, node := range m.Nodes {
		for _, cidr := range node.PodCIDRs {
			p.podCIDRs[cidr.Masked()] = node
		}
		for _, addr := range slices.Concat(node.Addresses, node.StatusAddresses) {
			// A node's addresses come together, so only the last entry can be its own.
			if at := p.nodes[addr]; len(at) == 0 || at[len(at)-1] != node {
				p.nodes[addr] = append(at, node)
			}
		}
	}
	for cidr, forPods := range m.PodRanges() {
		cidr = cidr.Masked()
		if old, ok := p.ranges[cidr]; cidr.IsValid() && (!ok || old) {
			p.ranges[cidr] = forPods
			if !slices.Contains(p.lengths, cidr.Bits()) {
				p.lengths = append(p.lengths, cidr.Bits())
			}
		}
	}
	return p
}

// forPods reports whether an address lies in a Pod range, and is not kept for a node.
func (p *places) forPods(addr netip.Addr) (inRange bool) {
	for _, bits := range p.lengths {
		forPods, ok := p.ranges[netip.PrefixFrom(addr, bits).Masked()]
		if ok && !forPods {
			return false
		}
		inRange = inRange || ok
	}
	return inRange
}

// forNodes reports whether an address is a node's, or is kept for one at the start of its Pod range.
func (p *places) forNodes(addr netip.Addr) bool {
	forPods, listed := p.ranges[netip.PrefixFrom(addr, addr.BitLen())]
	return len(p.nodes[addr]) > 0 || listed && !forPods
}

// claimant returns a node that has an address or has it in a PodCIDR, or nil.
func (p *places) claimant(addr netip.Addr) *Node {
	if nodes := p.nodes[addr]; len(nodes) > 0 {
		return slices.MinFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	}
	for _, bits := range p.lengths {
		if node := p.podCIDRs[netip.PrefixFrom(addr, bits).Masked()]; node != nil {
			return node
		}
	}
	return nil
}
