package policy

import (
	"maps"
	"net/netip"
	"slices"
)

// WithNodes returns a model in which the given Nodes replace those of their names.
// It shares all else with m, so neither may change afterwards.
func (m *Model) WithNodes(nodes ...*Node) *Model {
	with := *m
	with.Nodes = maps.Clone(m.Nodes)
	for _, node := range nodes {
		with.Put(node)
	}
	return &with
}

// OnNodeOf reports whether an address is one of a Pod's node.
func (m *Model) OnNodeOf(pod *Pod, addr netip.Addr) bool {
	node := m.Nodes[pod.Node]
	return node != nil && slices.Contains(node.Addresses, addr)
}

// FromOwnNode reports whether the node of a Pod itself opened a flow to it. In an overlay, a flow
// from the node's address is taken for the node's only if it is a probe, and no Pod there has that address.
func (m *Model) FromOwnNode(pod *Pod, q Query) bool {
	if q.Sender != SenderByAddress || !m.OnNodeOf(pod, q.Peer) {
		return q.Sender == SenderOwnNode
	}
	vpc := m.VpcOf(pod)
	return !vpc.IsOverlay() || pod.Probed(q.Protocol, q.Port) && m.PodAt(vpc, q.Peer) == nil
}

// NATLimit says why a Pod's flows to a Service are judged by all of its backends. It is
// empty if they are judged by the one that kube-proxy picks, as is assumed unless an agent says otherwise.
func (m *Model) NATLimit(pod *Pod) string {
	if node := m.Nodes[pod.Node]; node != nil {
		return node.NATLimits[pod.Name]
	}
	return ""
}

// ServedOnNode reports whether a server on a Pod's node, such as a DNS cache, has taken
// over a ClusterIP, and the programs can tell. A node's address that is a Service's
// external IP does not count, since kube-proxy still translates that.
func (m *Model) ServedOnNode(pod *Pod, addr netip.Addr) bool {
	return m.IsClusterIP(addr) && m.OnNodeOf(pod, addr) && m.NATLimit(pod) == ""
}

// IsClusterIP reports whether an address is the ClusterIP of a Service.
func (m *Model) IsClusterIP(addr netip.Addr) bool {
	return slices.ContainsFunc(m.servicesAt[addr], func(s *Service) bool { return slices.Contains(s.ClusterIPs, addr) })
}

// NodeAt returns the node that has an address. It returns nil if several have it, as
// with docker0's, since the address then names none of them.
func (m *Model) NodeAt(addr netip.Addr) *Node {
	var found *Node
	for _, node := range m.places().nodes[addr] {
		if slices.Contains(node.Addresses, addr) {
			if found != nil {
				return nil
			}
			found = node
		}
	}
	return found
}

func (m *Model) isNodeAddress(addr netip.Addr) bool {
	return slices.ContainsFunc(m.places().nodes[addr], func(n *Node) bool { return slices.Contains(n.Addresses, addr) })
}

// PodCIDR returns the node's range of a family, or the zero prefix.
func (n *Node) PodCIDR(family Family) netip.Prefix {
	for _, cidr := range n.PodCIDRs {
		if FamilyOf(cidr.Addr()) == family {
			return cidr
		}
	}
	return netip.Prefix{}
}

// Gateways returns the first two addresses of the node's PodCIDR of a family. The host-local
// IPAM gives neither to a Pod, and Flannel gives them to flannel.1 and cni0.
func (n *Node) Gateways(family Family) [2]netip.Addr {
	first := n.PodCIDR(family).Addr()
	return [2]netip.Addr{first, first.Next()}
}

// WithGateways adds to the nodes that have not Reported the addresses that they hold
// at the start of their PodCIDRs. The model must have all Pods. It adds none unless the
// Pods show that the CNI keeps to those ranges and spares their start. Once a node has
// reported, it adds only what such a node holds of its own range.
func (m *Model) WithGateways() *Model {
	for _, family := range Families() {
		if m.keepsToPodCIDRs(family) {
			m = m.withGateways(family)
		}
	}
	return m
}

func (m *Model) withGateways(family Family) *Model {
	var held [2]bool
	reported := false
	for _, node := range m.Nodes {
		for i, addr := range node.Gateways(family) {
			held[i] = held[i] || node.Reported && slices.Contains(node.Addresses, addr)
		}
		reported = reported || node.Reported
	}
	var completed []*Node
	for _, known := range m.Nodes {
		if known.Reported || !known.PodCIDR(family).IsValid() {
			continue
		}
		node := *known
		for i, addr := range node.Gateways(family) {
			if (held[i] || !reported) && !slices.Contains(node.Addresses, addr) {
				node.Addresses = append(slices.Clip(node.Addresses), addr)
			}
		}
		completed = append(completed, &node)
	}
	return m.WithNodes(completed...)
}

func (m *Model) keepsToPodCIDRs(family Family) (seen bool) {
	for _, pod := range m.Pods {
		addr := pod.Address(family)
		if !addr.IsValid() {
			continue
		}
		node := m.Nodes[pod.Node]
		if node == nil || m.VpcOf(pod) != m.Vpcs[DefaultVpc] {
			continue
		}
		if !node.PodCIDR(family).Contains(addr) || addr.Compare(node.Gateways(family)[1]) <= 0 {
			return false
		}
		seen = true
	}
	return seen
}
