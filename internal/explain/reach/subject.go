package reach

import (
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// subject is a Pod with an evaluator for each direction. A nil subject is a Pod
// that does not exist.
type subject struct {
	*policy.Pod
	model *policy.Model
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
	s := &subject{Pod: pod, model: m, vpc: networkOf(m, pod), rules: [2]*policy.Evaluator{m.Evaluator(pod, policy.Ingress), m.Evaluator(pod, policy.Egress)}}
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

// meets judges a flow between the Pod and an address that is no Pod's. An overlay
// Vpc has only its way out, and its nodes' probes.
func (s *subject) meets(dir policy.Direction, addr netip.Addr, port Port) policy.Outcome {
	family := policy.FamilyOf(addr)
	switch {
	case !s.has(family) || s.vpc == nil:
		return policy.Dropped
	case !s.vpc.IsOverlay():
	case dir == policy.Ingress && !probes(s.model, s.Pod, addr, port),
		dir == policy.Egress && s.model.Path(s.Pod, port.query(addr)).Leads != policy.ToOutside:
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
