package policy

import (
	"slices"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

// HasAuditLabel reports whether labels ask for audit verdicts.
func HasAuditLabel(labels map[string]string) bool { return labels[v1alpha1.LabelAudit] == "true" }

// Audited reports whether an object has an audit label that takes effect.
func (m *Model) Audited(ref Ref) bool {
	switch o := m.Get(ref).(type) {
	case *NetworkACL:
		return o.Audit
	case *SecurityGroup:
		return o.Audit
	case *NetworkPolicy:
		return o.Audit
	case *AccessPolicy:
		return o.Audit
	case *ClusterPolicy:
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

// Audit is the reason why a layer is not enforced: its Node in audit mode, or the
// objects that have the audit label. It is nil for a layer that is enforced.
type Audit []Ref

// The kinds of an Audit that no object's label explains.
const (
	kindObserver Kind = "observing Node"
	kindBypassed Kind = "bypassed Pod"
)

// byNode reports whether the Audit is one of [Model.NodeAudit].
func (a Audit) byNode() bool {
	return a[0].Kind == KindNode || a[0].Kind == kindObserver || a[0].Kind == kindBypassed
}

// String reads "Namespace shop has the audit label". It is empty for nil.
func (a Audit) String() string {
	switch {
	case len(a) == 0:
		return ""
	case a[0].Kind == KindNode:
		return "node " + a[0].Name + " is in audit mode"
	case a[0].Kind == kindObserver:
		return "node " + a[0].Name + " only observes and drops nothing"
	case a[0].Kind == kindBypassed:
		return "the CNI delivers past the hooks of Pod " + a[0].Name
	case len(a) == 1:
		return Describe(a...) + " has the audit label"
	}
	return Describe(a...) + " have the audit label"
}

// AuditOf returns why some of the given objects are not enforced for a Pod, or nil.
func (m *Model) AuditOf(pod *Pod, layer LayerKind, owners ...Ref) Audit {
	if by := m.TenantAudit(pod); by != nil && layer == LayerNetworkPolicy {
		return by
	}
	if labelled := slices.DeleteFunc(slices.Clone(owners), func(ref Ref) bool { return !m.Audited(ref) }); len(labelled) > 0 {
		return labelled
	}
	return m.NodeAudit(pod)
}

// TenantAudit returns the Namespace or Pod whose label audits all of a Pod's
// NetworkPolicies, or nil. Tenants write those labels, so they affect no other layer.
func (m *Model) TenantAudit(pod *Pod) Audit {
	if namespace := (Ref{Kind: KindNamespace, Name: pod.Name.Namespace()}); m.Audited(namespace) {
		return Audit{namespace}
	}
	if m.AuditPodLabels && HasAuditLabel(pod.Labels) {
		return Audit{pod.Ref()}
	}
	return nil
}

// NodeAudit returns why the Pod's node enforces no layer for it, or nil. A Pod
// without a Vpc has no network, unless its node only observes.
func (m *Model) NodeAudit(pod *Pod) Audit {
	switch node := m.Nodes[pod.Node]; {
	case node == nil:
	case node.Observing:
		return Audit{{Kind: kindObserver, Name: node.Name}}
	case node.Audit && m.VpcOf(pod) != nil:
		return Audit{node.Ref()}
	case slices.Contains(node.Bypassed, pod.Name):
		return Audit{{Kind: kindBypassed, Name: string(pod.Name)}}
	}
	return nil
}
