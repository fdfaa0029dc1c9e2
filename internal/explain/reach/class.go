package reach

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// subject is a Pod with an evaluator for each direction. A nil subject is a Pod
// that does not exist.
type subject struct {
	*policy.Pod
	vpc   *policy.Vpc
	rules [2]*policy.Evaluator
	// unjudged is set if the Pod's agent does not judge IPv6, all of which then meets ipv6Fate.
	unjudged bool
	ipv6Fate policy.Outcome
}

func newSubject(m *policy.Model, pod *policy.Pod) *subject {
	if pod == nil {
		return nil
	}
	s := &subject{Pod: pod, vpc: networkOf(m, pod), rules: [2]*policy.Evaluator{m.Evaluator(pod, policy.Ingress), m.Evaluator(pod, policy.Egress)}}
	s.ipv6Fate, s.unjudged = ipv6Fate(m, pod)
	return s
}

// has reports whether the Pod has a family, be its address known or not. One that has no address yet counts as IPv4.
func (s *subject) has(family policy.Family) bool {
	if s == nil {
		return false
	}
	if family == policy.IPv6 {
		return s.HasIPv6()
	}
	return len(s.Addresses) == 0 || s.Addresses[0].Is4()
}

// judge asks one direction of the Pod about a flow.
func (s *subject) judge(dir policy.Direction, family policy.Family, peer netip.Addr, port Port) policy.Outcome {
	if s.unjudged && family == policy.IPv6 {
		return s.ipv6Fate
	}
	return s.rules[dir].Evaluate(port.In(family).query(peer)).Outcome
}

// reaches judges a flow between two Pods at both ends. Given the same subject
// twice, it answers for two Pods of that class.
func (s *subject) reaches(to *subject, family policy.Family, port Port) policy.Outcome {
	if !s.has(family) || !to.has(family) || s.vpc == nil || s.vpc != to.vpc {
		return policy.Dropped
	}
	sent := s.judge(policy.Egress, family, to.Address(family), port)
	if sent == policy.Dropped {
		return sent
	}
	return max(sent, to.judge(policy.Ingress, family, s.Address(family), port))
}

// meets judges a flow between the Pod and an address that is no Pod's. Only Vpc
// default has a route to those.
func (s *subject) meets(dir policy.Direction, addr netip.Addr, port Port) policy.Outcome {
	family := policy.FamilyOf(addr)
	if !s.has(family) || s.vpc == nil || s.vpc.Name != policy.DefaultVpc {
		return policy.Dropped
	}
	return s.judge(dir, family, addr, port)
}

// layers returns the enforced layers and then the intended ones.
func (s *subject) layers(dir policy.Direction) []policy.Layer {
	if s == nil {
		return nil
	}
	return slices.Concat(s.rules[dir].Enforced, s.rules[dir].Intended)
}

// classifier tells which Pods no rule of a model can tell apart. One of them can
// then be judged for all, so that replicas cost nothing.
type classifier struct {
	model     *policy.Model
	prefixes  []netip.Prefix
	selectors []*policy.PodSelector
	nodeAddrs map[netip.Addr]bool
}

func newClassifier(m *policy.Model) classifier {
	c := classifier{model: m, nodeAddrs: map[netip.Addr]bool{}}
	prefixes, selectors := map[netip.Prefix]bool{}, map[string]*policy.PodSelector{}
	var rules []policy.Rule
	for _, object := range m.Objects() {
		both, _ := policy.RulesOf(object)
		rules = append(append(rules, both[policy.Ingress].List...), both[policy.Egress].List...)
	}
	for _, rule := range rules {
		for _, peer := range rule.Peers {
			if peer.Selector != nil {
				selectors[peer.Selector.String()] = peer.Selector
			} else if peer.CIDR.IsValid() {
				prefixes[peer.CIDR] = true
			}
			for _, except := range peer.Except {
				prefixes[except] = true
			}
		}
	}
	c.prefixes, c.selectors = slices.Collect(maps.Keys(prefixes)), slices.Collect(maps.Values(selectors))
	for _, node := range m.Nodes {
		for _, addr := range node.Addresses {
			c.nodeAddrs[addr] = true
		}
	}
	return c
}

// class is everything about a Pod that the evaluator reads, as either end.
func (c classifier) class(pod *policy.Pod) string {
	m := c.model
	ambiguous := func(addr netip.Addr) bool {
		return !addr.IsUnspecified() && (m.PodAt(m.VpcOf(pod), addr) != pod || c.nodeAddrs[addr] || len(m.ServicesAt(addr)) > 0)
	}
	if len(pod.Addresses) == 0 || slices.ContainsFunc(pod.Addresses, ambiguous) {
		// It has no address, or one that means something else as well.
		return string(pod.Name)
	}
	var isolating []string
	for name, p := range m.Policies[pod.Name.Namespace()] {
		if p.Selects(pod) {
			isolating = append(isolating, p.Namespace+"/"+name)
		}
	}
	slices.Sort(isolating)
	key := fmt.Appendf(nil, "%q %p %q %q %v %t %t ", pod.Subnet, m.SubnetOf(pod), pod.Groups, isolating, pod.Ports, m.TenantAudit(pod) != nil, m.NodeAudit(pod) != nil)
	if pod.Unfit != nil {
		key = fmt.Append(key, pod.Unfit)
	}
	if pod.HasIPv6() {
		fate, unjudged := ipv6Fate(m, pod)
		key = fmt.Append(key, "ipv6", len(pod.Addresses), fate, unjudged)
	}
	for i, prefix := range c.prefixes {
		if slices.ContainsFunc(pod.Addresses, prefix.Contains) {
			key = fmt.Append(key, "p", i)
		}
	}
	for i, selector := range c.selectors {
		if m.Selects(selector, pod.Identity()) {
			key = fmt.Append(key, "s", i)
		}
	}
	return string(key)
}
