package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

// Where the cluster's DNS usually is. The name is that of its Service, and the k8s-app label of its Pods.
const (
	dnsPort      = 53
	dnsNamespace = "kube-system"
	dnsName      = "kube-dns"
)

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
// A Pod in an overlay has the cluster's DNS only if its Vpc consumes Services.
func (c *checker) checkLifelines() {
	victims := map[cut][]string{}
	for _, pod := range c.SortedPods() {
		vpc := c.VpcOf(pod)
		if vpc == nil {
			continue
		}
		var lines []lifeline
		if vpc.Name == DefaultVpc || vpc.Services {
			lines = append(lines, lifeline{Egress, UDP, dnsPort})
		}
		for _, port := range pod.ProbePorts {
			lines = append(lines, lifeline{Ingress, TCP, port})
		}
		for _, line := range lines {
			layers := c.IntendedLayers(pod, line.dir)
			chain := slices.IndexFunc(layers, func(l Layer) bool { return l.Kind.Kubernetes() })
			if chain < 0 {
				chain = len(layers)
			}
			cuts := c.policyCuts(pod, line, layers[chain:])
			for _, owner := range c.blockers(pod, line, layers[:chain]) {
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
		case c.clusterPolicy(k.owner) != nil:
			c.addf(CodeBlocksDNS, k.owner, PartEgress, nil, "denies the DNS of %s: accept udp/%d to the DNS Pods in kube-system before the Deny", pods, k.port)
		case k.dir == Egress:
			c.addf(CodeBlocksDNS, k.owner, PartEgress, nil, "blocks the DNS of %s: allow udp/%d to the DNS Service's address", pods, k.port)
		default:
			c.addf(CodeBlocksProbes, k.owner, PartIngress, nil, "blocks the kubelet's probes of %s: allow tcp/%d from the nodes' addresses", pods, k.port)
		}
	}
}

// policyCuts blames the cluster policy that denies a Pod's DNS, or the first of the NetworkPolicies
// that leave it none, since one rule in any of them would do. Probes always pass these layers.
func (c *checker) policyCuts(pod *Pod, line lifeline, layers []Layer) []cut {
	if line.dir == Ingress || len(layers) == 0 || slices.ContainsFunc(layers, func(l Layer) bool { return l.Fault != "" }) {
		return nil
	}
	flow := Query{Protocol: line.protocol, Port: line.port}
	if dns := c.Services[Ref{Kind: KindService, Namespace: dnsNamespace, Name: dnsName}]; dns != nil {
		for _, family := range familiesOf(pod) {
			flow.Peer = cmp.Or(flow.Peer, family.First(dns.ClusterIPs))
		}
	}
	if len(c.Path(pod, flow).Target.Backends) == 0 {
		if owner, denied := c.deniesUsualDNS(layers, flow, familiesOf(pod)[0]); denied {
			return []cut{{owner: owner, lifeline: line}}
		}
		return nil
	}
	egress := c.Enforcing(pod, Egress, layers...)
	// One allowed backend answers some lookups, and the agent warns of the others.
	flow.Open = true
	denial := egress.Evaluate(flow).Denial()
	if denial == nil {
		return nil
	}
	if egress.Vpc.Name != DefaultVpc {
		return []cut{{owner: denial.By[0], lifeline: line}}
	}
	// Only a rule that allows the address counts, and not a tier that has nothing to say of it.
	direct := make([]Decision, len(layers))
	allowed := egress.ask(layers, egress.resolve(flow), direct)
	if allowed && c.ServedOnNode(pod, flow.Peer) {
		return nil
	}
	return []cut{{denial.By[0], line, allowed && slices.ContainsFunc(direct, func(d Decision) bool { return d.Action == Allow })}}
}

// deniesUsualDNS returns the object that denies DNS where the model lacks the DNS Service or its backends.
// A Deny counts if it is sure to match the usual DNS Pods, and any other rule if it could lead to a DNS server.
func (c *checker) deniesUsualDNS(layers []Layer, flow Query, family Family) (Ref, bool) {
	for _, layer := range layers {
		switch owner, rule := c.firstForDNS(layer, flow, family); {
		case rule == nil && !layer.Defers:
			return layer.Owners[0], true
		case rule != nil && rule.Action != Pass:
			return owner, rule.Action == Deny
		}
	}
	return Ref{}, false
}

// firstForDNS returns the first rule of a layer that counts, or nil.
func (c *checker) firstForDNS(layer Layer, flow Query, family Family) (Ref, *Rule) {
	server := Identity{Namespace: dnsNamespace, Labels: map[string]string{"k8s-app": dnsName}}
	sure := func(p Peer) bool {
		if p.Selector != nil {
			return !c.awaitsNamespace(p.Selector, dnsNamespace) && c.Selects(p.Selector, server)
		}
		return p.CIDR.Bits() == 0 && FamilyOf(p.CIDR.Addr()) == family
	}
	possible := func(p Peer) bool { return p.Selector == nil || c.awaitsNamespace(p.Selector, dnsNamespace) || sure(p) }
	named := func(p Port) bool { return p.Name != "" && p.takes(flow.Protocol) }
	for _, list := range layer.Lists {
		for i := range list.Rules {
			rule := &list.Rules[i]
			counts := rule.matchesPort(&resolved{Query: flow})
			switch {
			case rule.Action == Deny:
				counts = counts && (len(rule.Peers) == 0 || slices.ContainsFunc(rule.Peers, sure))
			case layer.Kind.IsTier() && len(rule.Ports) == 0:
				counts = slices.ContainsFunc(rule.Peers, possible)
			default:
				counts = counts || slices.ContainsFunc(rule.Ports, named)
			}
			if counts {
				return list.Owner, rule
			}
		}
	}
	return Ref{}, nil
}

// blockers returns the ACLs and groups that deny a lifeline. Where the other end's address
// is unknown, they must deny it for every address. That end is a node or a
// Service, so it is in no group.
func (c *checker) blockers(pod *Pod, line lifeline, layers []Layer) []Ref {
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
