package manifest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/manifest/internal/document"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// requireClusterFields refuses a cluster policy that lacks what its CRD requires, where the decoded object
// cannot tell. A missing priority would read as the first, and a missing podSelector as every Pod.
func (w *written) requireClusterFields(o origin, undecoded map[string]bool) {
	spec := o.doc.Get("spec")
	if o.ref.Kind != policy.KindBaselineAdminNetworkPolicy && spec.Get("priority").IsNull() {
		w.fail(o.problem("spec.priority", "is required: use 0 to 1000, of which the lowest is asked first"))
	}
	requireSelector := func(at string, pods document.Value) {
		switch at += ".pods.podSelector"; {
		case !pods.IsMapping() || !pods.Get("podSelector").IsNull():
		case o.ref.Kind == policy.KindClusterNetworkPolicy:
			w.fail(o.problem(at, "is required: write {} for every Pod"))
		default:
			// Published policies of the older kinds leave it out.
			w.notice(o.problem(at, "is read as {}, which is every Pod, but the API server requires it"))
		}
	}
	requireSelector("spec.subject", spec.Get("subject").Get("pods"))
	for _, dir := range policy.Directions() {
		key := [...]string{policy.Ingress: "from", policy.Egress: "to"}[dir]
		for i, rule := range spec.Get(dir.String()).Items() {
			for j, peer := range rule.Get(key).Items() {
				at := fmt.Sprintf("spec.%s[%d].%s[%d]", dir, i, key, j)
				requireSelector(at, peer.Get("pods"))
				isSet := func(name string) bool { return !peer.Get(name).IsNull() }
				if len(undecoded) == 0 && !slices.ContainsFunc([]string{"namespaces", "pods", "nodes", "networks", "domainNames"}, isSet) {
					w.fail(o.problem(at, "the peer is empty: write namespaces: {} for every Pod"))
				}
			}
		}
	}
}

// warnUnenforced gives each rule that fails closed a warning, in place of its notice in the report.
func (w *written) warnUnenforced(o origin, p *policy.ClusterPolicy, report *convert.Report) {
	for _, part := range p.Unenforced {
		w.warn(policy.CodeNotEnforced, o.problem("", "%s", part))
		report.Notices = slices.DeleteFunc(report.Notices, func(n convert.Remark) bool { return strings.HasSuffix(part, n.Message) })
	}
}
