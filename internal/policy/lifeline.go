package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

const dnsPort = 53

// lifeline is traffic that a Pod needs and that policies often forget: DNS, and
// the kubelet's probes.
type lifeline struct {
	dir      Direction
	protocol Protocol
	port     uint16
}

// cut is a lifeline and an object that denies it.
type cut struct {
	owner Ref
	lifeline
	// needsCache marks DNS that is allowed only if a cache on the node holds the Service's address.
	needsCache bool
}

// checkLifelines warns once for each object and port, however many Pods it affects.
// It leaves out overlay Pods, which neither the kubelet nor the cluster's DNS reach.
func (c *checker) checkLifelines() {
	victims := map[cut][]string{}
	for _, pod := range c.SortedPods() {
		if vpc := c.VpcOf(pod); vpc == nil || vpc.Name != DefaultVpc {
			continue
		}
		lines := []lifeline{{Egress, UDP, dnsPort}}
		for _, port := range pod.ProbePorts {
			lines = append(lines, lifeline{Ingress, TCP, port})
		}
		for _, line := range lines {
			cuts := c.policyCuts(pod, line)
			for _, owner := range c.blockers(pod, line) {
				cuts = append(cuts, cut{owner: owner, lifeline: line})
			}
			for _, k := range cuts {
				victims[k] = append(victims[k], string(pod.Name))
			}
		}
	}
	for _, k := range slices.SortedFunc(maps.Keys(victims), func(a, b cut) int { return cmp.Compare(a.port, b.port) }) {
		switch pods := listSome(victims[k]); {
		case k.needsCache:
			c.addf(CodeBlocksDNS, k.owner, PartEgress, nil, "lets the DNS of %s out only to the DNS Service's address, which works only where a cache on the node holds it: allow udp/%d to the DNS Pods in kube-system too", pods, k.port)
		case k.owner.Kind == KindNetworkPolicy:
			c.addf(CodeBlocksDNS, k.owner, PartEgress, nil, "isolates the egress of %s, and no NetworkPolicy lets DNS out: allow udp/%d to the DNS Pods in kube-system", pods, k.port)
		case k.dir == Egress:
			c.addf(CodeBlocksDNS, k.owner, PartEgress, nil, "blocks the DNS of %s: allow udp/%d to the DNS Service's address", pods, k.port)
		default:
			c.addf(CodeBlocksProbes, k.owner, PartIngress, nil, "blocks the kubelet's probes of %s: allow tcp/%d from the nodes' addresses", pods, k.port)
		}
	}
}

// policyCuts blames the first of the NetworkPolicies that leave a Pod no DNS,
// since one rule in any of them would do. Probes always pass them. Unless the
// model has the DNS Service and its backends, any rule that could lead there counts.
func (c *checker) policyCuts(pod *Pod, line lifeline) []cut {
	if line.dir == Ingress {
		return nil
	}
	layer, isolated := c.policyLayer(pod, Egress, true)
	if !isolated || layer.Fault != "" {
		return nil
	}
	flow := Query{Protocol: line.protocol, Port: line.port}
	if dns := c.Services[Ref{Kind: KindService, Namespace: "kube-system", Name: "kube-dns"}]; dns != nil {
		for _, family := range familiesOf(pod) {
			flow.Peer = cmp.Or(flow.Peer, family.First(dns.ClusterIPs))
		}
	}
	var allowed, needsCache bool
	if target, _ := c.Target(flow); len(target.Backends) > 0 {
		egress := c.Enforcing(pod, Egress, layer)
		// One allowed backend answers some lookups, and the agent warns of the others.
		flow.Open = true
		needsCache = layer.decide(egress.resolve(flow)).Allowed()
		allowed = egress.Evaluate(flow).Allowed() || needsCache && c.ServedOnNode(pod, flow.Peer)
	} else {
		named := func(p Port) bool { return p.Name != "" && p.Protocol == flow.Protocol }
		allowed = slices.ContainsFunc(layer.Lists, func(list RuleList) bool {
			return slices.ContainsFunc(list.Rules, func(r Rule) bool { return r.matchesPort(&resolved{Query: flow}) || slices.ContainsFunc(r.Ports, named) })
		})
	}
	if allowed {
		return nil
	}
	return []cut{{layer.Owners[0], line, needsCache}}
}

// blockers returns the ACLs and groups that deny a lifeline. Where the other end's address
// is unknown, they must deny it for every address. That end is a node or a
// Service, so it is in no group.
func (c *checker) blockers(pod *Pod, line lifeline) []Ref {
	// NetworkPolicy admits the node, and judges the DNS Service by its backends.
	layers := slices.DeleteFunc(c.IntendedLayers(pod, line.dir), func(l Layer) bool { return l.Kind == LayerNetworkPolicy })
	if slices.ContainsFunc(layers, func(l Layer) bool { return l.Fault != "" }) {
		return nil // It has a finding of its own.
	}
	flow := Query{Protocol: line.protocol, Port: line.port}
	peers := edges(layers, flow)
	if node := c.Nodes[pod.Node]; line.dir == Ingress && node != nil && len(node.Addresses) > 0 {
		peers = slices.Clone(node.Addresses)
	}
	families := familiesOf(pod)
	if peers = slices.DeleteFunc(peers, func(a netip.Addr) bool { return !slices.Contains(families, FamilyOf(a)) }); len(peers) == 0 {
		return nil // The node shares no family with the Pod, whatever the rules say.
	}
	for _, layer := range layers {
		peers = slices.DeleteFunc(peers, func(peer netip.Addr) bool {
			flow.Peer = peer
			return !layer.decide(resolved{Query: flow}).Allowed()
		})
		if len(peers) > 0 {
			continue
		}
		if len(layer.Lists) == 0 {
			return layer.Owners
		}
		owners := make([]Ref, len(layer.Lists))
		for i, list := range layer.Lists {
			owners[i] = list.Owner
		}
		return owners
	}
	return nil
}

// edges returns an address of each range that the layers can tell apart.
func edges(layers []Layer, flow Query) []netip.Addr {
	addrs := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	for rule := range RulesIn(layers) {
		if !rule.matchesPort(&resolved{Query: flow}) {
			continue
		}
		for _, peer := range rule.Peers {
			addrs = append(addrs, peer.CIDR.Addr(), AddrAfter(peer.CIDR))
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.DeleteFunc(slices.Compact(addrs), func(a netip.Addr) bool { return !a.IsValid() })
}

// AddrAfter returns the first address above a prefix, or the zero Addr.
func AddrAfter(prefix netip.Prefix) netip.Addr {
	last := prefix.Addr().AsSlice()
	for bit := max(0, prefix.Bits()); bit < len(last)*8; bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	addr, _ := netip.AddrFromSlice(last)
	return addr.Next()
}
