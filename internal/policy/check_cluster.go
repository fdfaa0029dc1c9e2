package policy

import (
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// checkTiers checks the cluster policies.
func (c *checker) checkTiers() {
	for i, p := range c.ClusterPolicies {
		c.checkClusterPolicy(p)
		c.checkPriority(p, c.ClusterPolicies[:i])
		for _, dir := range Directions() {
			c.checkPreceded(p.Ref(), p.Tier, p.Subject, dir, p.Rules[dir].List, c.ClusterPolicies[:i])
		}
	}
	for _, dir := range Directions() {
		c.checkTierLimit(LayerAdmin, dir)
		c.checkTierLimit(LayerBaseline, dir)
	}
	c.checkPodRanges()
}

func (c *checker) checkClusterPolicy(p *ClusterPolicy) {
	selected := slices.Collect(c.index.selected(p.Subject))
	vpcs := c.vpcsOf(selected)
	if len(selected) == 0 {
		if reason := c.unpoliced(p.Subject); reason != "" {
			c.addf(CodeMatchesNothing, p.Ref(), PartSubject, nil, "the policy polices nothing: %s", reason)
		}
	}
	for _, dir := range Directions() {
		for i := range p.Rules[dir].List {
			rule := &p.Rules[dir].List[i]
			c.checkSelectors(p.Ref(), dir, rule, vpcs, "")
			for _, peer := range rule.Peers {
				if peer.Nodes != nil && len(c.Nodes) > 0 && !c.selectsAnyNode(peer.Nodes) {
					c.addf(CodeMatchesNothing, p.Ref(), dir.part(), rule, "no Node matches %s", peer.Nodes)
				}
			}
			c.checkPortNames(p.Ref(), dir, rule, selected)
		}
	}
}

func (c *checker) selectsAnyNode(nodes labels.Selector) bool {
	for _, node := range c.Nodes {
		if nodes.Matches(labels.Set(node.Labels)) {
			return true
		}
	}
	return false
}

// checkPriority warns where the order of two policies can decide a flow, and only their names give it.
func (c *checker) checkPriority(p *ClusterPolicy, earlier []*ClusterPolicy) {
	for _, other := range slices.Backward(earlier) {
		if other.Tier != p.Tier || other.Priority != p.Priority {
			return
		}
		if p.Subject.mayOverlap(other.Subject) && p.disagrees(other) {
			c.addf(CodeEqualPriority, p.Ref(), PartPriority, nil, "%s also has priority %d in the %s, can select the same Pods, and has rules with another action. "+
				"It is asked first here, but the API leaves the order open: give them different priorities", Describe(other.Ref()), p.Priority, p.Tier)
			return
		}
	}
}

// disagrees reports whether two policies have rules with different actions in one direction.
func (p *ClusterPolicy) disagrees(other *ClusterPolicy) bool {
	for _, dir := range Directions() {
		for _, rule := range p.Rules[dir].List {
			if slices.ContainsFunc(other.Rules[dir].List, func(r Rule) bool { return r.Action != rule.Action }) {
				return true
			}
		}
	}
	return false
}

// mayOverlap reports whether some Pod could match both selectors, whatever Pods there are.
func (s *PodSelector) mayOverlap(other *PodSelector) bool {
	return s.NamesCluster() == other.NamesCluster() && compatible(s.Pods, other.Pods) && (s.Namespaces == nil || other.Namespaces == nil || compatible(s.Namespaces, other.Namespaces))
}

// compatible reports false if a requirement of one selector rules out a requirement of the other.
func compatible(a, b labels.Selector) bool {
	first, _ := a.Requirements()
	second, _ := b.Requirements()
	for _, r := range first {
		if slices.ContainsFunc(second, func(o labels.Requirement) bool { return excludes(r, o) || excludes(o, r) }) {
			return false
		}
	}
	return true
}

// excludes reports whether r needs a label that other forbids.
func excludes(r, other labels.Requirement) bool {
	switch op := r.Operator(); {
	case r.Key() != other.Key():
		return false
	case op == selection.Equals || op == selection.DoubleEquals || op == selection.In:
		return !slices.ContainsFunc(r.ValuesUnsorted(), func(value string) bool { return other.Matches(labels.Set{r.Key(): value}) })
	default:
		return op == selection.Exists && other.Operator() == selection.DoesNotExist
	}
}

// checkTierLimit blames the largest of the policies that pass the limit together.
func (c *checker) checkTierLimit(tier LayerKind, dir Direction) {
	size := func(p *ClusterPolicy) int { return len(p.Rules[dir].List) }
	policies := slices.DeleteFunc(slices.Clone(c.ClusterPolicies), func(p *ClusterPolicy) bool { return p.Tier != tier || size(p) == 0 })
	totals, largest := map[PodName]int{}, map[PodName]*ClusterPolicy{}
	for _, p := range policies {
		for pod := range c.index.selected(p.Subject) {
			if totals[pod.Name] += size(p); largest[pod.Name] == nil || size(p) > size(largest[pod.Name]) {
				largest[pod.Name] = p
			}
		}
	}
	maps.DeleteFunc(totals, func(_ PodName, total int) bool { return total <= MaxRules })
	victims := map[*ClusterPolicy][]string{}
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		victims[largest[name]] = append(victims[largest[name]], string(name))
	}
	for p, names := range victims {
		c.addf(CodeOverLimit, p.Ref(), dir.part(), nil, "with the other policies of the %s that select %s, its %d rules pass the limit of %d: all %s is denied",
			tier, listSome(names), size(p), MaxRules, dir)
	}
}

// checkPodRanges warns once if a Deny selects Pods, and new Pods cannot be told by their addresses.
// Files without a Node say nothing of the cluster's ranges.
func (c *checker) checkPodRanges() {
	owner, dir, rule := c.firstDenyOfPods()
	if rule == nil || len(c.Nodes) == 0 {
		return
	}
	ranges, lengths := map[netip.Prefix]bool{}, map[int]bool{}
	for cidr, forPods := range c.PodRanges() {
		if forPods {
			ranges[cidr], lengths[cidr.Bits()] = true, true
		}
	}
	outside := func(addr netip.Addr) bool {
		for bits := range lengths {
			if ranges[netip.PrefixFrom(addr, bits).Masked()] {
				return false
			}
		}
		return true
	}
	var names []string
	for _, pod := range c.SortedPods() {
		// Only a Pod with a UID comes from a cluster. Another's address may be made up.
		if (pod.UID != "" || len(ranges) == 0) && c.VpcOf(pod) == c.Vpcs[DefaultVpc] && slices.ContainsFunc(pod.Addresses, outside) {
			names = append(names, string(pod.Name))
		}
	}
	if len(names) > 0 {
		c.addf(CodeNoPodRange, owner, dir.part(), rule, "no Node's podCIDRs and no Subnet hold the addresses of %s, so a new Pod there gets past this Deny "+
			"until the agent hears of it: add a Subnet of Vpc default for the Pods' range", listSome(names))
	}
}

func (c *checker) firstDenyOfPods() (Ref, Direction, *Rule) {
	for _, p := range c.ClusterPolicies {
		for _, dir := range Directions() {
			list := p.Rules[dir].List
			if i := slices.IndexFunc(list, func(r Rule) bool { return r.Action == Deny && r.SelectsLocalPods() }); i >= 0 {
				return p.Ref(), dir, &list[i]
			}
		}
	}
	return Ref{}, Ingress, nil
}
