package reach

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// subject is a Pod with its layers, which are costly to collect.
type subject struct {
	*policy.Pod
	vpc    *policy.Vpc
	layers [2][]policy.Layer // by Direction
	// intended has the audited objects too. It is nil for a direction without any.
	intended [2][]policy.Layer
	// open is set on a node in audit mode.
	open bool
}

func newSubject(m *policy.Model, pod *policy.Pod) *subject {
	s := &subject{Pod: pod, vpc: m.VpcOf(pod), open: why.NodeAudit(m, pod) != ""}
	for _, dir := range policy.Directions() {
		s.layers[dir] = m.Layers(pod, dir)
		intended := m.IntendedLayers(pod, dir)
		if !slices.EqualFunc(intended, s.layers[dir], func(a, b policy.Layer) bool { return slices.Equal(a.Owners, b.Owners) }) {
			s.intended[dir] = intended
		}
	}
	return s
}

// allows reports whether the Pod's hook lets a flow pass.
func (s *subject) allows(m *policy.Model, dir policy.Direction, flow policy.Query) bool {
	return s.open || m.Decide(s.layers[dir], s.Pod, dir, flow).Allowed()
}

// flags reports whether a flow that the hook allows gets an audit verdict.
func (s *subject) flags(m *policy.Model, dir policy.Direction, flow policy.Query) bool {
	return s.open && !m.Decide(s.layers[dir], s.Pod, dir, flow).Allowed() || !m.Decide(s.intended[dir], s.Pod, dir, flow).Allowed()
}

func (s *subject) audited() bool {
	return s.open || s.intended[policy.Ingress] != nil || s.intended[policy.Egress] != nil
}

// tolerated reports whether the Pod reaches another only thanks to audit.
func (s *subject) tolerated(m *policy.Model, to *subject, port Port) bool {
	return (s.flags(m, policy.Egress, port.flow(to.IPv4())) || to.flags(m, policy.Ingress, port.flow(s.IPv4()))) && s.reaches(m, to, port)
}

// reaches judges two distinct Pods, or two of one class through a single member.
func (s *subject) reaches(m *policy.Model, to *subject, port Port) bool {
	return s.vpc != nil && s.vpc == to.vpc &&
		s.allows(m, policy.Egress, port.flow(to.IPv4())) && to.allows(m, policy.Ingress, port.flow(s.IPv4()))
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
	for _, rule := range rulesOf(m) {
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
	_, audited := m.AuditedBy(pod)
	open := m.Audited(policy.Ref{Kind: policy.KindNode, Name: pod.Node})
	key := fmt.Appendf(nil, "%q %p %q %q %v %t %t ", pod.Subnet, m.SubnetOf(pod), pod.Groups, isolating, pod.Ports, audited, open)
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

// rulesOf returns every rule of a model, in no set order.
func rulesOf(m *policy.Model) []policy.Rule {
	var rules []policy.Rule
	add := func(both [2]policy.Rules) {
		rules = append(append(rules, both[policy.Ingress].List...), both[policy.Egress].List...)
	}
	for _, acl := range m.ACLs {
		add(acl.Rules)
	}
	for _, group := range m.Groups {
		add(group.Rules)
	}
	for _, policies := range m.Policies {
		for _, p := range policies {
			add(p.Rules)
		}
	}
	return rules
}
