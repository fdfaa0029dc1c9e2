package lab

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

var (
	defaultNodes = []string{"worker-1", "worker-2"}
	// nodeRange is reserved for benchmarks (RFC 2544), so Pods seldom use it.
	nodeRange = netip.MustParsePrefix("198.18.0.0/16")
)

// plan places a bundle's Pods, and returns the state that holds them. Nodes and
// Pods that can stay as they are keep their ids. It changes nothing.
func (s *state) plan(bundle, previous *manifest.Bundle) (*state, *manifest.Bundle, error) {
	nodes, err := s.chooseNodes(bundle)
	if err != nil {
		return nil, nil, err
	}
	placed, err := bundle.Place(manifest.Placement{Nodes: nodes, Previous: previous})
	if err != nil {
		return nil, nil, err
	}

	next := *s
	next.Nodes, next.Pods = map[string]node{}, map[policy.PodName]pod{}
	nodeAt := map[netip.Addr]string{}
	for _, object := range nodes {
		address := object.Addresses[0]
		if err := usable(object.Ref(), address, nodeAt); err != nil {
			return nil, nil, err
		}
		n, ok := s.Nodes[object.Name]
		if !ok || n.Address != address {
			next.LastNode++
			n = node{ID: next.LastNode, Address: address}
		}
		next.Nodes[object.Name], nodeAt[address] = n, object.Name
	}

	model := placed.Model()
	for _, object := range placed.Pods() {
		w, err := wire(model, object, next.Nodes[object.Node], nodeAt)
		if err != nil {
			return nil, nil, err
		}
		p, ok := s.Pods[object.Name]
		if !ok || p.wiring != w {
			next.LastPod++
			p = pod{ID: next.LastPod, wiring: w}
		}
		next.Pods[object.Name] = p
	}
	if next.ServiceAddresses, err = next.serviceAddresses(model); err != nil {
		return nil, nil, err
	}
	next.Proxied = s.Proxied || len(model.Services) > 0
	return &next, placed, nil
}

// chooseNodes returns the nodes that the files mention, and the default ones
// unless the files declare a Node. Each has an address.
func (s *state) chooseNodes(bundle *manifest.Bundle) ([]*policy.Node, error) {
	model := bundle.Model()
	names := bundle.NodeNames()
	if len(model.Nodes) == 0 {
		names = slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, defaultNodes))))
	}

	taken := map[netip.Addr]bool{}
	for _, p := range model.Pods {
		taken[p.IPv4()] = taken[p.IPv4()] || inDefaultVpc(model, p)
	}
	nodes := map[string]*policy.Node{}
	give := func(name string, addresses ...netip.Addr) {
		nodes[name] = &policy.Node{Name: name, Addresses: addresses, Audit: model.Audited(policy.Ref{Kind: policy.KindNode, Name: name})}
		for _, address := range addresses {
			taken[address] = true
		}
	}
	// What the files state comes first, then what a node has, then what is free.
	for name, declared := range model.Nodes {
		if len(declared.Addresses) > 0 {
			give(name, declared.Addresses...)
		}
	}
	for _, name := range names {
		if old, ok := s.Nodes[name]; ok && nodes[name] == nil && !taken[old.Address] {
			give(name, old.Address)
		}
	}
	free := nodeRange.Addr().Next()
	for _, name := range names {
		if nodes[name] != nil {
			continue
		}
		for taken[free] {
			free = free.Next()
		}
		if !nodeRange.Contains(free) {
			return nil, fmt.Errorf("no address is left in %s for node %s", nodeRange, name)
		}
		give(name, free)
	}
	return slices.SortedFunc(maps.Values(nodes), func(a, b *policy.Node) int { return a.Ref().Compare(b.Ref()) }), nil
}

func inDefaultVpc(model *policy.Model, p *policy.Pod) bool {
	vpc := model.VpcOf(p)
	return vpc != nil && vpc.Name == policy.DefaultVpc
}

func wire(model *policy.Model, p *policy.Pod, n node, nodeAt map[netip.Addr]string) (wiring, error) {
	vpc := model.VpcOf(p)
	if vpc == nil {
		return wiring{}, fmt.Errorf("%s: Subnet %s or its Vpc is missing", p.Ref(), p.Subnet)
	}
	w := wiring{UID: p.UID, Node: n, Vpc: vpc.Name}
	if w.chained() {
		w.Address, w.Gateway = host(p.IPv4()), n.Address
		return w, usable(p.Ref(), p.IPv4(), nodeAt)
	}
	subnet := model.SubnetOf(p)
	w.Address, w.Gateway = netip.PrefixFrom(p.IPv4(), subnet.CIDR.Bits()), subnet.Gateway()
	return w, usable(p.Ref(), p.IPv4(), nil)
}

// usable refuses an address that the kernel would, before anything is built.
func usable(owner policy.Ref, address netip.Addr, nodeAt map[netip.Addr]string) error {
	if !address.Is4() || !address.IsGlobalUnicast() && !address.IsLinkLocalUnicast() {
		return fmt.Errorf("%s: address %s: a lab needs a unicast IPv4 address", owner, address)
	}
	if name, ok := nodeAt[address]; ok {
		return fmt.Errorf("%s: address %s belongs to node %s", owner, address, name)
	}
	return nil
}

// common returns the part of next that s has built already.
func (s *state) common(next *state) *state {
	kept := *next
	kept.Nodes, kept.Pods = maps.Clone(next.Nodes), maps.Clone(next.Pods)
	maps.DeleteFunc(kept.Nodes, func(name string, n node) bool { return s.Nodes[name] != n })
	maps.DeleteFunc(kept.Pods, func(name policy.PodName, p pod) bool { return s.Pods[name] != p })
	return &kept
}
