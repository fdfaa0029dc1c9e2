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
}

func newSubject(m *policy.Model, pod *policy.Pod) *subject {
	if pod == nil {
		return nil
	}
	return &subject{pod, networkOf(m, pod), [2]*policy.Evaluator{m.Evaluator(pod, policy.Ingress), m.Evaluator(pod, policy.Egress)}}
}

// reaches judges a flow between two Pods at both ends. Given the same subject
// twice, it answers for two Pods of that class.
func (s *subject) reaches(to *subject, port Port) policy.Outcome {
	if s == nil || to == nil || s.vpc == nil || s.vpc != to.vpc {
		return policy.Dropped
	}
	sent := s.rules[policy.Egress].Evaluate(port.query(to.IPv4())).Outcome
	if sent == policy.Dropped {
		return sent
	}
	return max(sent, to.rules[policy.Ingress].Evaluate(port.query(s.IPv4())).Outcome)
}

// meets judges a flow between the Pod and an address that is no Pod's. Only Vpc
// default has a route to those.
func (s *subject) meets(dir policy.Direction, addr netip.Addr, port Port) policy.Outcome {
	if s == nil || s.vpc == nil || s.vpc.Name != policy.DefaultVpc {
		return policy.Dropped
	}
	return s.rules[dir].Evaluate(port.query(addr)).Outcome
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
	if m.PodAt(m.VpcOf(pod), pod.IPv4()) != pod || c.nodeAddrs[pod.IPv4()] || len(m.ServicesAt(pod.IPv4())) > 0 {
		// Its address means something else as well.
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
	for i, prefix := range c.prefixes {
		if prefix.Contains(pod.IPv4()) {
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
