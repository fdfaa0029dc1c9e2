package reach

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// In returns the port as a family has it: a ping over IPv6 is ICMPv6.
func (p Port) In(family policy.Family) Port {
	if p.Protocol == policy.ICMP {
		p.Protocol = family.ICMP()
	}
	return p
}

// families returns those to try for a flow to the port, the preferred one first.
// asked is zero if the user named none.
func (p Port) families(asked policy.Family) []policy.Family {
	switch {
	case asked != 0:
		return []policy.Family{asked}
	case p.Protocol == policy.ICMPv6:
		return []policy.Family{policy.IPv6}
	}
	return policy.Families()
}

// In returns the end at its address of a family, and reports whether it has one.
// A Pod that has no address yet counts as IPv4.
func (e End) In(family policy.Family) (End, bool) {
	switch {
	case policy.FamilyOf(e.Addr) == family:
	case e.Pod != nil:
		e.Addr = e.Pod.Address(family)
		return e, e.Addr.IsValid() || len(e.Pod.Addresses) == 0 && family == policy.IPv4
	case e.Service != nil:
		e.Addr = family.First(e.Service.Addresses())
	case e.Node != nil:
		e.Addr = nodeAddress(e.Node, family)
	case e.External != nil:
		e.Addr = family.First(e.External.Addresses)
	default:
		return e, false
	}
	return e, e.Addr.IsValid()
}

// pairIn returns two ends in the first of the families that both have, and reports whether there is one.
func pairIn(source, destination End, families ...policy.Family) (from, to End, shared bool) {
	for _, family := range families {
		from, fromHas := source.In(family)
		if to, toHas := destination.In(family); fromHas && toHas {
			return from, to, true
		}
	}
	return source, destination, false
}

// nodeAddress returns the first address of a family at which others reach a node, or the zero address.
func nodeAddress(node *policy.Node, family policy.Family) netip.Addr {
	if node == nil {
		return netip.Addr{}
	}
	return family.First(slices.DeleteFunc(slices.Clone(node.Addresses), func(a netip.Addr) bool {
		return a.Is6() && !a.IsGlobalUnicast()
	}))
}

// in returns the name with only those of its ends that have a family.
func (n Named) in(family policy.Family) Named {
	with := Named{Name: n.Name}
	for _, end := range n.Ends {
		if end, ok := end.In(family); ok {
			with.Ends = append(with.Ends, end)
		}
	}
	return with
}

// sharedFamily returns the first of the families that both names have. The error says what each lacks.
func sharedFamily(m *policy.Model, from, to Named, families []policy.Family) (policy.Family, error) {
	var lacking error
	for _, family := range families {
		without := from
		if len(from.in(family).Ends) > 0 {
			if without = to; len(to.in(family).Ends) > 0 {
				return family, nil
			}
		}
		if reason := without.lacks(m, family); lacking == nil {
			lacking = reason
		} else {
			lacking = fmt.Errorf("the ends share no family: %w, and %w", lacking, reason)
		}
	}
	return 0, lacking
}

// lacks says that a name has no address of a family, and why if that is known.
func (n Named) lacks(m *policy.Model, family policy.Family) error {
	pod := n.Ends[0].Pod
	switch {
	case n.Name.Addr.IsValid():
		return fmt.Errorf("%s is not an %s address", n.Name, family)
	case pod == nil || family != policy.IPv6:
	case pod.UntoldIPv6():
		return fmt.Errorf("the IPv6 address of %s is not known: %s", n.Name, notJudged)
	case m.VpcOf(pod) != m.Vpcs[policy.DefaultVpc]:
		return fmt.Errorf("%s has no IPv6 address: an overlay carries only IPv4", n.Name)
	}
	return fmt.Errorf("%s has no %s address", n.Name, family)
}

// notJudged says what an agent without IPv6 does with it.
const notJudged = "the agent is of an earlier release, which does not judge IPv6 and takes it away from a policed Pod"

// ipv6Fate returns what becomes of all IPv6 of a Pod whose agent does not judge it, whatever the rules
// say. It reports false under any other agent. One policed direction is enough to stop neighbour discovery.
func ipv6Fate(m *policy.Model, pod *policy.Pod) (policy.Outcome, bool) {
	if node := m.Nodes[pod.Node]; !pod.UntoldIPv6() && (node == nil || !node.IPv4Only || !pod.HasIPv6()) {
		return 0, false
	}
	layers := slices.Concat(m.Layers(pod, policy.Ingress), m.Layers(pod, policy.Egress))
	switch {
	case !slices.ContainsFunc(layers, func(l policy.Layer) bool { return !l.Open && !l.Kind.IsTier() }):
		return policy.Passed, true
	case m.NodeAudit(pod) != nil:
		return policy.Audited, true
	}
	return policy.Dropped, true
}
