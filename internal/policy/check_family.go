package policy

import (
	"slices"
)

// familiesOf returns the families of a Pod's addresses, or IPv4 while it has none.
func familiesOf(pod *Pod) []Family {
	if len(pod.Addresses) == 0 {
		return []Family{IPv4}
	}
	families := make([]Family, len(pod.Addresses))
	for i, addr := range pod.Addresses {
		families[i] = FamilyOf(addr)
	}
	return families
}

// names reports whether the rule's author gave it a CIDR of a family.
func (r *Rule) names(family Family) bool {
	return !r.HeldToIPv4 && slices.ContainsFunc(r.Peers, func(p Peer) bool { return FamilyOf(p.CIDR.Addr()) == family })
}

// familyGap is a rule whose CIDRs leave out a family that its Pods have.
type familyGap struct {
	owner   Ref
	dir     Direction
	rule    *Rule
	missing Family
}

// checkFamilies warns once for each gap, however many Pods it affects.
func (c *checker) checkFamilies() {
	var gaps []familyGap
	victims := map[familyGap][]string{}
	for _, pod := range c.SortedPods() {
		if c.VpcOf(pod) != c.Vpcs[DefaultVpc] {
			continue
		}
		for _, gap := range c.familyGaps(pod) {
			if victims[gap] == nil {
				gaps = append(gaps, gap)
			}
			victims[gap] = append(victims[gap], string(pod.Name))
		}
	}
	for _, gap := range gaps {
		format := "the rules for %[1]s name no %[2]s range, and a CIDR matches only its own family: add the peers' %[2]s ranges, if they have any"
		if gap.rule.HeldToIPv4 {
			format = "allows %[1]s no %[2]s, which would get around the IPv4 ranges that earlier rules deny: deny their %[2]s ranges before it too"
		}
		c.addf(CodeOneFamily, gap.owner, gap.dir.part(), gap.rule, format, listSome(victims[gap]), gap.missing)
	}
}

func (c *checker) familyGaps(pod *Pod) []familyGap {
	var gaps []familyGap
	for _, dir := range Directions() {
		for _, layer := range c.IntendedLayers(pod, dir) {
			for _, family := range familiesOf(pod) {
				if owner, rule := layer.leavesOut(family); rule != nil {
					gaps = append(gaps, familyGap{owner, dir, rule, family})
				}
			}
		}
	}
	return gaps
}

// leavesOut returns a rule that is held to IPv4 if IPv6 is asked about, or else the first
// rule with a CIDR in a layer that has none of the family. It returns nil if there is neither.
func (l *Layer) leavesOut(family Family) (owner Ref, first *Rule) {
	named := false
	for _, list := range l.Lists {
		for i := range list.Rules {
			switch rule := &list.Rules[i]; {
			case rule.HeldToIPv4 && family == IPv6:
				return list.Owner, rule
			case rule.names(family):
				named = true
			case first == nil && slices.ContainsFunc(Families(), rule.names):
				owner, first = list.Owner, rule
			}
		}
	}
	if named {
		return Ref{}, nil
	}
	return owner, first
}
