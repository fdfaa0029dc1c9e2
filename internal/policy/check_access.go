package policy

import (
	"cmp"
	"slices"
)

// checkAccess checks the AccessControlPolicies.
func (c *checker) checkAccess() {
	if len(c.AccessPolicies) == 0 {
		return
	}
	for _, p := range c.AccessPolicies {
		for i, s := range p.Statements {
			if len(s.Rules) > 0 {
				c.checkStatement(p.Ref(), s, p.Statements[:i])
			}
		}
	}
	c.checkAccessLimit()
}

func (c *checker) checkStatement(owner Ref, s Statement, earlier []Statement) {
	rule := &s.Rules[0]
	var selected []*Pod
	for _, resource := range s.Resources {
		before := len(selected)
		if selected = slices.AppendSeq(selected, c.index.selected(resource)); len(selected) > before {
			continue
		}
		if reason := c.unpoliced(resource); reason != "" {
			c.addf(CodeMatchesNothing, owner, PartIngress, rule, "a resource stands for nothing: %s", reason)
		}
	}
	c.checkSelectors(owner, Ingress, rule, c.vpcsOf(selected), ": admit the nodes' addresses with a CIDR")
	c.checkPortNames(owner, Ingress, rule, selected)

	var list []Rule
	for _, other := range earlier {
		if other.coversResources(s) {
			list = append(list, other.Rules...)
		}
	}
	// A tier may deny the statement for one resource and leave it to decide for another.
	if !c.checkShadowed(owner, Ingress, append(list, *rule), len(list)) && len(s.Resources) == 1 {
		c.checkPreceded(owner, LayerNetworkPolicy, s.Resources[0], Ingress, s.Rules, c.ClusterPolicies)
	}
}

// coversResources reports whether a statement applies wherever the other does, whatever Pods there are.
func (s Statement) coversResources(other Statement) bool {
	return !slices.ContainsFunc(other.Resources, func(theirs *PodSelector) bool {
		return !slices.ContainsFunc(s.Resources, func(ours *PodSelector) bool { return ours.covers(theirs) })
	})
}

// checkAccessLimit reports the allow-lists that are left out. Where statements take a Pod
// past the limit, it blames the isolating policy that has the most of them.
func (c *checker) checkAccessLimit() {
	leftOut, denied := map[Ref][]string{}, map[Ref][]string{}
	for _, pod := range c.SortedPods() {
		layer, _ := c.policyLayer(pod, Ingress, true)
		for _, ref := range layer.LeftOut {
			leftOut[ref] = append(leftOut[ref], string(pod.Name))
		}
		if layer.Fault == "" {
			continue
		}
		own := 0
		for _, p := range c.PoliciesOf(pod) {
			own += len(p.Rules[Ingress].List)
		}
		// NetworkPolicies that pass it by themselves have a finding of their own.
		if grants := slices.DeleteFunc(c.grants(pod, Ingress, true), func(g grant) bool { return !g.policy.Isolates }); own <= MaxRules && len(grants) > 0 {
			ref := slices.MaxFunc(grants, func(a, b grant) int { return cmp.Compare(len(a.lists), len(b.lists)) }).policy.Ref()
			denied[ref] = append(denied[ref], string(pod.Name))
		}
	}
	for ref, names := range denied {
		c.addf(CodeOverLimit, ref, PartIngress, nil, "with the other policies that select %s, its statements pass the limit of %d rules: all ingress is denied", listSome(names), MaxRules)
	}
	for ref, names := range leftOut {
		c.addf(CodeOverLimit, ref, PartIngress, nil, "with the other policies that select %s, its statements pass the limit of %d rules: it is left out, and admits nothing there", listSome(names), MaxRules)
	}
}
