package reach

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// compareAddresses judges flows with nodes and with addresses outside the cluster.
func (c *comparison) compareAddresses(k *kind) {
	for _, dir := range policy.Directions() {
		spans := newPartition(k.layers(dir), k.ports())
		families, ranges := slices.DeleteFunc(policy.Families(), func(f policy.Family) bool { return !k.has(f) }), map[string][]netip.Addr{}
		for _, family := range families {
			for name, addr := range c.ranges(k.layers(dir), k.exits(dir), family) {
				ranges[name] = append(ranges[name], addr)
			}
		}
		for name, addrs := range c.nodes(k.layers(dir)) {
			ranges[name] = k.shared(addrs)
		}
		for name, addrs := range ranges {
			changes := spans.compareAt(dir, k.was, k.is, addrs)
			for _, self := range k.names {
				c.recordAt(dir, self.name, name, changes)
			}
		}
		for _, self := range k.names {
			// The kubelet's probes come from the Pod's own node.
			for _, pod := range self.pods {
				var addrs []netip.Addr
				for _, family := range families {
					if addr := nodeAddress(c.after.Nodes[pod.Node], family); dir == policy.Ingress && addr.IsValid() {
						addrs = append(addrs, addr)
					}
				}
				c.recordAt(dir, self.name, "node/"+pod.Node, spans.compareAt(dir, k.was.as(c.before.Pods[pod.Name]), k.is.as(pod), addrs))
			}
		}
	}
}

// shared returns the addresses of the families that the Pods have.
func (k *kind) shared(addrs []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool { return !k.has(policy.FamilyOf(addr)) })
}

// compareAt judges one direction of a Pod with a peer that is no Pod. addrs has the peer's address in each family that they share.
func (p partition) compareAt(dir policy.Direction, was, is *subject, addrs []netip.Addr) (changes []change) {
	for _, addr := range addrs {
		changes = append(changes, p.compare(policy.FamilyOf(addr), func(port Port) (policy.Outcome, policy.Outcome) {
			return was.meets(dir, addr, port), is.meets(dir, addr, port)
		}))
	}
	return changes
}

// recordAt is record for one direction of self.
func (c *comparison) recordAt(dir policy.Direction, self, peer string, changes []change) {
	if dir == policy.Ingress {
		self, peer = peer, self
	}
	c.record(self, peer, changes)
}

// as reuses a subject's ingress layers for another Pod of its class.
func (s *subject) as(pod *policy.Pod) *subject {
	if s == nil {
		return nil
	}
	other, ingress := *s, *s.rules[policy.Ingress]
	other.Pod, ingress.Pod, other.rules[policy.Ingress] = pod, pod, &ingress
	return &other
}

// ranges returns, by name, a free address of each CIDR of a family that the layers mention or that leads out,
// and of the rest of the world. None lies in a narrower one of those CIDRs, or of the exits that are closed.
func (c *comparison) ranges(layers []policy.Layer, exits map[netip.Prefix]bool, family policy.Family) map[string]netip.Addr {
	world := netip.PrefixFrom(family.First([]netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}), 0)
	prefixes := slices.DeleteFunc(append(cidrs(layers), world), func(p netip.Prefix) bool { return policy.FamilyOf(p.Addr()) != family })
	named := sets.New(prefixes...)
	for prefix, open := range exits {
		if prefixes = append(prefixes, prefix); open {
			named.Insert(prefix)
		}
	}
	// A free address of a Pod range would be judged as a Pod that is not known yet, and cannot stand for a wider CIDR.
	if len(exits) > 0 || len(named) > 1 && slices.ContainsFunc(layers, func(l policy.Layer) bool { return l.Kind.IsTier() }) {
		for cidr, forPods := range c.after.PodRanges() {
			if forPods && policy.FamilyOf(cidr.Addr()) == family {
				prefixes = append(prefixes, cidr)
			}
		}
	}
	slices.SortFunc(prefixes, func(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) })
	prefixes = slices.Compact(prefixes)

	ranges := map[string]netip.Addr{}
	for i, prefix := range prefixes {
		if !named.Has(prefix) {
			continue
		}
		name, addr, later := prefix.String(), prefix.Addr(), prefixes[i+1:]
		if prefix == world {
			name = Outside
		}
		for prefix.Contains(addr) && !ranges[name].IsValid() {
			switch {
			case len(later) > 0 && later[0].Addr().Compare(addr) <= 0:
				if later[0].Contains(addr) {
					addr = policy.AddrAfter(later[0])
				}
				later = later[1:]
			case c.inUse(addr):
				addr = c.nextFree(addr)
			default:
				ranges[name] = addr
			}
		}
	}
	return ranges
}

// nextFree returns the first address after a used one that is not in use. Thousands in a row may be.
func (c *comparison) nextFree(used netip.Addr) netip.Addr {
	addr, known := c.free[used]
	if !known {
		for addr = used.Next(); addr.IsValid() && c.inUse(addr); {
			addr = addr.Next()
		}
		c.free[used] = addr
	}
	return addr
}

func (c *comparison) inUse(addr netip.Addr) bool {
	for _, m := range []*policy.Model{c.before, c.after} {
		if endAt(m, m.Vpcs[policy.DefaultVpc], addr).owned() || m.Contenders(addr) != nil {
			return true
		}
		// An address that several nodes have is none's by name.
		for _, node := range m.Nodes {
			if slices.Contains(node.Addresses, addr) || slices.Contains(node.StatusAddresses, addr) {
				return true
			}
		}
	}
	return false
}

// cidrs returns the ranges that the layers' rules name, or except.
func cidrs(layers []policy.Layer) (prefixes []netip.Prefix) {
	for rule := range policy.RulesIn(layers) {
		for _, peer := range rule.Peers {
			if peer.CIDR.IsValid() {
				prefixes = append(append(prefixes, peer.CIDR), peer.Except...)
			}
		}
	}
	return prefixes
}

func nodeSelectors(layers []policy.Layer) (selectors []labels.Selector) {
	for rule := range policy.RulesIn(layers) {
		for _, peer := range rule.Peers {
			if peer.Nodes != nil {
				selectors = append(selectors, peer.Nodes)
			}
		}
	}
	return selectors
}

// nodes returns, by name, the addresses of the nodes that the layers select by labels.
// One stands for all that the layers cannot tell from it.
func (c *comparison) nodes(layers []policy.Layer) map[string][]netip.Addr {
	selectors, prefixes := nodeSelectors(layers), cidrs(layers)
	if len(selectors) == 0 {
		return nil
	}
	question := fmt.Sprintf("%q %v", selectors, prefixes)
	if ends, known := c.nodeEnds[question]; known {
		return ends
	}
	alike := map[string][]*policy.Node{}
	for _, name := range slices.Sorted(maps.Keys(c.after.Nodes)) {
		old, node := c.before.Nodes[name], c.after.Nodes[name]
		var matches []bool
		for _, s := range selectors {
			matches = append(matches, old != nil && s.Matches(labels.Set(old.Labels)), s.Matches(labels.Set(node.Labels)))
		}
		if !slices.Contains(matches, true) {
			continue
		}
		for _, addr := range statusAddresses(node) {
			matches = append(matches, addr.Is4())
			for _, prefix := range prefixes {
				matches = append(matches, prefix.Contains(addr))
			}
		}
		class := fmt.Sprint(matches)
		alike[class] = append(alike[class], node)
	}
	ends := map[string][]netip.Addr{}
	for _, nodes := range alike {
		ends[andMore(End{Node: nodes[0]}.String(), len(nodes)-1)] = statusAddresses(nodes[0])
	}
	c.nodeEnds[question] = ends
	return ends
}

// andMore names an end that stands for others too.
func andMore(name string, others int) string {
	if others == 0 {
		return name
	}
	return fmt.Sprintf("%s and %d more", name, others)
}

// statusAddresses returns the first address of each family by which a rule selects a node.
func statusAddresses(node *policy.Node) (addrs []netip.Addr) {
	for _, family := range policy.Families() {
		if addr := family.First(node.StatusAddresses); addr.IsValid() {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
