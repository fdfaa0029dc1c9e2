package why

import (
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Audit says why some objects of one layer are not enforced for a Pod, as in
// "Namespace shop has the audit label". It is empty if they all are.
func Audit(m *policy.Model, pod *policy.Pod, layer policy.LayerKind, owners []policy.Ref) string {
	if by, audited := m.AuditedBy(pod); audited && layer == policy.LayerNetworkPolicy {
		return Labelled(by)
	}
	if labelled := slices.DeleteFunc(slices.Clone(owners), func(ref policy.Ref) bool { return !m.Audited(ref) }); len(labelled) > 0 {
		return Labelled(labelled...)
	}
	return NodeAudit(m, pod)
}

// NodeAudit is empty unless the Pod's node passes all that the Pod's layers deny.
func NodeAudit(m *policy.Model, pod *policy.Pod) string {
	if m.Audited(policy.Ref{Kind: policy.KindNode, Name: pod.Node}) && m.VpcOf(pod) != nil {
		return "node " + pod.Node + " is in audit mode"
	}
	return ""
}

// Labelled says that objects have the audit label.
func Labelled(refs ...policy.Ref) string {
	if len(refs) > 1 {
		return Objects(refs) + " have the audit label"
	}
	return Objects(refs) + " has the audit label"
}
