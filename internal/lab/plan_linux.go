package lab

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

var (
	defaultNodes = []string{"worker-1", "worker-2"}
	// nodeRanges are reserved for benchmarks (RFC 2544 and 5180), so Pods seldom use them.
	nodeRanges = map[policy.Family]netip.Prefix{
		policy.IPv4: netip.MustParsePrefix("198.18.0.0/16"),
		policy.IPv6: netip.MustParsePrefix("2001:2::/48"),
	}
	// leaseRange, reserved likewise, holds the leased addresses that the files leave out.
	leaseRange = netip.MustParsePrefix("198.19.128.0/17")
)

// plan places a bundle's Pods, and returns the state that holds them. Parts
// that can stay as they are keep their ids. It changes nothing.
func (s *state) plan(bundle, previous *manifest.Bundle) (*state, *manifest.Bundle, error) {
	nodes, err := s.chooseNodes(bundle)
	if err != nil {
		return nil, nil, err
	}
	placed, err := bundle.Place(manifest.Placement{Nodes: nodes, Previous: previous, Leases: leaseRange})
	if err != nil {
		return nil, nil, err
	}

	next := *s
	next.Nodes, next.NodeIPv6, next.Pods = map[string]node{}, map[nodeID]netip.Addr{}, map[policy.PodName]pod{}
	next.Leases = map[podID]netip.Addr{}
	nodeAt := map[netip.Addr]string{}
	for _, object := range nodes {
		v4, v6 := policy.IPv4.First(object.Addresses), policy.IPv6.First(object.Addresses)
		for _, address := range valid(v4, v6) {
			if err := usable(object.Ref(), address, nodeAt); err != nil {
				return nil, nil, err
			}
			nodeAt[address] = object.Name
		}
		n, ok := s.Nodes[object.Name]
		if old := s.NodeIPv6[n.ID]; !ok || n.Address != v4 || old.IsValid() && old != v6 {
			next.LastNode++
			n = node{ID: next.LastNode, Address: v4}
		}
		next.Nodes[object.Name] = n
		if v6.IsValid() {
			next.NodeIPv6[n.ID] = v6
		}
	}

	model := placed.Model()
	for _, object := range placed.Pods() {
		w, err := next.wire(model, object, nodeAt)
		if err != nil {
			return nil, nil, err
		}
		p, ok := s.Pods[object.Name]
		if old := s.Leases[p.ID]; !ok || p.wiring != w || old.IsValid() && old != object.Leased() {
			next.LastPod++
			p = pod{ID: next.LastPod, wiring: w}
		}
		next.Pods[object.Name] = p
		if !w.chained() && w.Node.Address.IsValid() {
			if err := usable(object.Ref(), object.Leased(), nodeAt); err != nil {
				return nil, nil, err
			}
			next.Leases[p.ID] = object.Leased()
		}
	}
	if next.ServiceAddresses, err = next.serviceAddresses(model); err != nil {
		return nil, nil, err
	}
	if next.HasOutside = s.HasOutside || len(model.Gateways) > 0; next.HasOutside {
		if err := checkOutside(model); err != nil {
			return nil, nil, err
		}
	}
	if err := next.planMachines(model, s.Machines); err != nil {
		return nil, nil, err
	}
	next.Proxied = s.Proxied || next.HasOutside || len(model.Services) > 0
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

	nodes := make([]*policy.Node, len(names))
	for i, name := range names {
		nodes[i] = &policy.Node{Name: name, Audit: model.Audited(policy.Ref{Kind: policy.KindNode, Name: name})}
		if declared := model.Nodes[name]; declared != nil {
			nodes[i].Addresses = slices.Clone(declared.StatusAddresses)
		}
	}
	slices.SortFunc(nodes, func(a, b *policy.Node) int { return a.Ref().Compare(b.Ref()) })
	for _, family := range policy.Families() {
		if err := s.addressNodes(nodes, family, model); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

// addressNodes gives an address of the family to the nodes that need one. What
// the files state comes first, then what a node has, then what is free.
func (s *state) addressNodes(nodes []*policy.Node, family policy.Family, model *policy.Model) error {
	taken := map[netip.Addr]bool{}
	for _, p := range model.Pods {
		if inDefaultVpc(model, p) {
			taken[family.First(p.Addresses)] = true
		}
	}
	var lacking []*policy.Node
	for _, n := range nodes {
		for _, address := range n.Addresses {
			taken[address] = true
		}
		if !family.First(n.Addresses).IsValid() {
			lacking = append(lacking, n)
		}
	}
	give := func(n *policy.Node, address netip.Addr) {
		n.Addresses, taken[address] = append(n.Addresses, address), true
		// The address that ends the node's tunnels goes first.
		slices.SortStableFunc(n.Addresses, func(a, b netip.Addr) int { return cmp.Compare(a.BitLen(), b.BitLen()) })
	}
	var waiting []*policy.Node
	for _, n := range lacking {
		if old := family.First(s.addresses(s.Nodes[n.Name])); old.IsValid() && !taken[old] {
			give(n, old)
		} else if needs(model, n, family) {
			waiting = append(waiting, n)
		}
	}
	free := nodeRanges[family].Addr().Next()
	for _, n := range waiting {
		for taken[free] || len(model.ExternalsAt(free)) > 0 {
			free = free.Next()
		}
		if !nodeRanges[family].Contains(free) {
			return fmt.Errorf("no address is left in %s for node %s", nodeRanges[family], n.Name)
		}
		give(n, free)
	}
	return nil
}

// needs reports whether a node needs an address of the family. All need IPv6 once a
// Pod, Service or External has it. Only a node that is declared with IPv6 can do without IPv4.
func needs(model *policy.Model, n *policy.Node, family policy.Family) bool {
	has := func(addresses []netip.Addr) bool { return family.First(addresses).IsValid() }
	pods := slices.Collect(maps.Values(model.Pods))
	if family == policy.IPv4 {
		return len(n.Addresses) == 0 ||
			slices.ContainsFunc(pods, func(p *policy.Pod) bool { return has(p.Addresses) && cmp.Or(p.Node, n.Name) == n.Name })
	}
	return slices.ContainsFunc(pods, func(p *policy.Pod) bool { return has(p.Addresses) && inDefaultVpc(model, p) }) ||
		slices.ContainsFunc(slices.Collect(maps.Values(model.Services)), func(s *policy.Service) bool { return has(s.Addresses()) }) ||
		slices.ContainsFunc(slices.Collect(model.AllExternals), func(x *policy.External) bool { return has(x.Addresses) })
}

func inDefaultVpc(model *policy.Model, p *policy.Pod) bool {
	vpc := model.VpcOf(p)
	return vpc != nil && vpc.Name == policy.DefaultVpc
}

func (s *state) wire(model *policy.Model, p *policy.Pod, nodeAt map[netip.Addr]string) (wiring, error) {
	vpc := model.VpcOf(p)
	if vpc == nil {
		return wiring{}, fmt.Errorf("%s: Subnet %s or its Vpc is missing", p.Ref(), p.Subnet)
	}
	w, v4 := wiring{UID: p.UID, Node: s.Nodes[p.Node], Vpc: vpc.Name}, policy.IPv4.First(p.Addresses)
	if !w.chained() {
		subnet := model.SubnetOf(p)
		w.Address, w.Gateway = netip.PrefixFrom(v4, subnet.CIDR.Bits()), subnet.Gateway()
		return w, usable(p.Ref(), v4, nil)
	}
	if v4.IsValid() {
		w.Address, w.Gateway = host(v4), w.Node.Address
	}
	w.IPv6 = policy.IPv6.First(p.Addresses)
	for _, address := range valid(v4, w.IPv6) {
		if err := usable(p.Ref(), address, nodeAt); err != nil {
			return wiring{}, err
		}
		if family := policy.FamilyOf(address); !family.First(s.addresses(w.Node)).IsValid() {
			return wiring{}, fmt.Errorf("%s: address %s: node %s has no %s address: give it one", p.Ref(), address, p.Node, family)
		}
	}
	return w, nil
}

// usable refuses an address that the kernel would, or would not forward, before anything is built.
func usable(owner policy.Ref, address netip.Addr, nodeAt map[netip.Addr]string) error {
	if !address.IsGlobalUnicast() && (address.Is6() || !address.IsLinkLocalUnicast()) {
		return fmt.Errorf("%s: address %s: a lab needs a unicast address that can be routed", owner, address)
	}
	if name, ok := nodeAt[address]; ok {
		return fmt.Errorf("%s: address %s belongs to node %s", owner, address, name)
	}
	return nil
}

// common returns the part of next that s has built already.
func (s *state) common(next *state) *state {
	kept := *next
	kept.Nodes, kept.Pods, kept.Machines = maps.Clone(next.Nodes), maps.Clone(next.Pods), maps.Clone(next.Machines)
	maps.DeleteFunc(kept.Nodes, func(name string, n node) bool { return s.Nodes[name] != n })
	maps.DeleteFunc(kept.Pods, func(name policy.PodName, p pod) bool { return s.Pods[name] != p })
	maps.DeleteFunc(kept.Machines, func(name string, m machine) bool { return s.Machines[name].ID != m.ID })
	return &kept
}
