package policy

import "github.com/juneau-top/juneau-top/api/v1alpha1"

// HasAuditLabel reports whether labels ask for audit verdicts.
func HasAuditLabel(labels map[string]string) bool { return labels[v1alpha1.LabelAudit] == "true" }

// Audited reports whether an object carries the audit label, to any effect.
func (m *Model) Audited(ref Ref) bool {
	switch o := m.Get(ref).(type) {
	case *NetworkACL:
		return o.Audit
	case *SecurityGroup:
		return o.Audit
	case *NetworkPolicy:
		return o.Audit
	case *Node:
		return o.Audit
	case *Namespace:
		return HasAuditLabel(o.Labels)
	case *Pod:
		return m.AuditPodLabels && HasAuditLabel(o.Labels)
	}
	return false
}

// AuditedBy returns the Namespace or Pod whose label has all of a Pod's
// NetworkPolicies audited. Tenants write those labels, so they reach no other layer.
func (m *Model) AuditedBy(pod *Pod) (Ref, bool) {
	if namespace := (Ref{Kind: KindNamespace, Name: pod.Name.Namespace()}); m.Audited(namespace) {
		return namespace, true
	}
	return pod.Ref(), m.AuditPodLabels && HasAuditLabel(pod.Labels)
}

// Verdict is what becomes of a flow at one Pod. It has at most one decision.
type Verdict struct {
	// Drop is the decision that drops the flow.
	Drop *Decision
	// Audit is the one that would, were it not for audit.
	Audit *Decision
}

// Verdict is Evaluate with audit taken into account.
func (m *Model) Verdict(pod *Pod, dir Direction, flow Query) Verdict {
	denial := m.Evaluate(pod, dir, flow).Denial()
	switch {
	case denial == nil:
		return Verdict{Audit: m.Decide(m.IntendedLayers(pod, dir), pod, dir, flow).Denial()}
	case m.Audited(Ref{Kind: KindNode, Name: pod.Node}) && m.VpcOf(pod) != nil:
		return Verdict{Audit: denial}
	}
	return Verdict{Drop: denial}
}
