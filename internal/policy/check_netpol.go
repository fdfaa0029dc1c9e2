package policy

import (
	"cmp"
	"iter"
	"maps"
	"slices"
)

// checkNamespace checks the NetworkPolicies of one namespace.
func (c *checker) checkNamespace(namespace string) {
	policies := slices.SortedFunc(maps.Values(c.Policies[namespace]), func(a, b *NetworkPolicy) int { return cmp.Compare(a.Name, b.Name) })
	pods := slices.SortedFunc(maps.Values(c.PodsIn[namespace]), func(a, b *Pod) int { return cmp.Compare(a.Name, b.Name) })
	for _, p := range policies {
		c.checkPolicy(p, slices.Collect(c.index.pods.Matching(namespace, p.Selector)))
	}
	for _, dir := range Directions() {
		c.checkSharedLimit(pods, dir)
	}
}

func (c *checker) checkPolicy(p *NetworkPolicy, selected []*Pod) {
	var onHost *HostPod
	if len(selected) == 0 {
		onHost = c.HostPodMatching(&PodSelector{Namespace: p.Namespace, Pods: p.Selector}, "")
	}
	switch {
	case onHost != nil:
		c.addf(CodeMatchesNothing, p.Ref(), PartSelector, nil, "the policy polices nothing: its selector %s", onlyHostPods(onHost))
	case len(selected) > 0 || len(c.Pods) == 0:
	case c.externals.selectsAny(&PodSelector{Namespace: p.Namespace, Pods: p.Selector}):
		c.addf(CodeMatchesNothing, p.Ref(), PartSelector, nil, "the policy polices nothing: its selector %s", onlyExternals)
	case len(c.PodsIn[p.Namespace]) == 0:
		c.addf(CodeMatchesNothing, p.Ref(), PartSelector, nil, "namespace %s has no Pods, so the policy polices nothing", p.Namespace)
	default:
		c.addf(CodeMatchesNothing, p.Ref(), PartSelector, nil, "no Pod of namespace %s matches %s, so the policy polices nothing", p.Namespace, p.Selector)
	}
	vpcs := c.vpcsOf(selected)
	for _, dir := range Directions() {
		list := p.Rules[dir].List
		if len(list) > MaxRules {
			c.addf(CodeOverLimit, p.Ref(), dir.part(), nil, "%s has %d rules, and the limit is %d: all %[1]s is denied", dir, len(list), MaxRules)
			continue
		}
		for i := range list {
			rule := &list[i]
			c.checkSelectors(p.Ref(), dir, rule, vpcs, ": admit the nodes' addresses with an ipBlock")
			c.checkPortNames(p.Ref(), dir, rule, selected)
		}
		c.checkPreceded(p.Ref(), LayerNetworkPolicy, &PodSelector{Namespace: p.Namespace, Pods: p.Selector}, dir, list, c.ClusterPolicies)
	}
}

func (c *checker) vpcsOf(pods []*Pod) map[*Vpc]bool {
	vpcs := map[*Vpc]bool{}
	for _, pod := range pods {
		vpcs[c.VpcOf(pod)] = true
	}
	return vpcs
}

// checkSelectors checks the selectors among a rule's peers.
func (c *checker) checkSelectors(owner Ref, dir Direction, rule *Rule, vpcs map[*Vpc]bool, hostAdvice string) {
	for _, peer := range rule.Peers {
		if peer.Selector == nil {
			continue
		}
		c.checkClusterLabel(owner, dir, rule, peer.Selector)
		if reason := c.unmatched(peer.Selector, vpcs, hostAdvice); reason != "" {
			c.addf(CodeMatchesNothing, owner, dir.part(), rule, "%s", reason)
		}
	}
}

const onlyExternals = "fits only machines or remote Pods, to which no policy applies"

// unpoliced says why a selector of the Pods to police has found none, if the model can tell.
func (c *checker) unpoliced(s *PodSelector) string {
	if s.NamesCluster() || len(c.Pods) > 0 && c.externals.selectsAny(s) {
		return "the selector for " + s.String() + " " + onlyExternals
	}
	return c.unmatched(s, nil, "")
}

// unmatched says why a peer matches nothing for Pods of the given Vpcs, if so.
// It adds hostAdvice if the peer fits only hostNetwork Pods.
func (c *checker) unmatched(s *PodSelector, vpcs map[*Vpc]bool, hostAdvice string) string {
	if len(c.Pods) == 0 {
		return ""
	}
	const noPod = "matches no Pod"
	reason := noPod
	for pod := range c.index.selected(s) {
		if len(vpcs) == 0 || vpcs[c.VpcOf(pod)] {
			return ""
		}
		reason = "matches only Pods of other Vpcs, which it cannot see"
	}
	if c.externals.mayAdmit(s) {
		if len(vpcs) == 0 || vpcs[c.Vpcs[DefaultVpc]] {
			return ""
		}
		reason = "matches only peers in other Vpcs, which it cannot see"
	}
	if pod := c.HostPodMatching(s, ""); pod != nil && reason == noPod {
		reason = onlyHostPods(pod) + hostAdvice
	}
	return "the selector for " + s.String() + " " + reason
}

func onlyHostPods(example *HostPod) string {
	return "fits only hostNetwork Pods, such as " + string(example.Name) + ", and those use their node's network, which selectors do not match"
}

// checkPortNames looks for each name on the Pods that could be the destination.
func (c *checker) checkPortNames(owner Ref, dir Direction, rule *Rule, selected []*Pod) {
	for _, port := range rule.Ports {
		if port.Name == "" || len(selected) == 0 {
			continue
		}
		destinations, which := slices.Values(selected), "that the policy selects"
		if dir == Egress {
			destinations, which = c.peersOf(rule), "among the rule's peers"
		}
		found := false
		for pod := range destinations {
			if found = port.among(pod.Ports); found {
				break
			}
		}
		if !found && (dir == Ingress || !c.externals.hasPort(rule, port)) {
			kind := "port"
			if port.Protocol != 0 {
				kind = port.Protocol.String() + " port"
			}
			c.addf(CodeMatchesNothing, owner, dir.part(), rule, "no Pod %s has a %s named %s", which, kind, port.Name)
		}
	}
}

// peersOf yields the Pods that a rule matches, some of them more than once.
func (c *checker) peersOf(rule *Rule) iter.Seq[*Pod] {
	return func(yield func(*Pod) bool) {
		if len(rule.Peers) == 0 || slices.ContainsFunc(rule.Peers, func(p Peer) bool { return p.Selector == nil }) {
			for _, pod := range c.Pods {
				if c.amongPeers(rule, pod) && !yield(pod) {
					return
				}
			}
			return
		}
		for _, peer := range rule.Peers {
			for pod := range c.index.selected(peer.Selector) {
				if !yield(pod) {
					return
				}
			}
		}
	}
}

// amongPeers reports whether a rule matches a Pod in either family.
func (c *checker) amongPeers(rule *Rule, pod *Pod) bool {
	return slices.ContainsFunc(familiesOf(pod), func(family Family) bool {
		return rule.matchesPeer(&resolved{Query: Query{Peer: pod.Address(family)}, model: c.Model, peer: pod.Identity(), identified: true})
	})
}

// checkSharedLimit blames the largest of the policies that pass the limit together.
func (c *checker) checkSharedLimit(pods []*Pod, dir Direction) {
	size := func(p *NetworkPolicy) int { return len(p.Rules[dir].List) }
	victims := map[*NetworkPolicy][]string{}
	for _, pod := range pods {
		var largest *NetworkPolicy
		total := 0
		for _, p := range c.PoliciesOf(pod) {
			if total += size(p); largest == nil || size(p) > size(largest) {
				largest = p
			}
		}
		// A policy that passes it alone has a finding of its own.
		if total > MaxRules && size(largest) <= MaxRules {
			victims[largest] = append(victims[largest], string(pod.Name))
		}
	}
	for p, names := range victims {
		c.addf(CodeOverLimit, p.Ref(), dir.part(), nil, "with the other NetworkPolicies that select %s, its %d rules pass the limit of %d: all %s is denied",
			listSome(names), size(p), MaxRules, dir)
	}
}
