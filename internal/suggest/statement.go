package suggest

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

func (d *draft) accessPolicy(p *page, o *object) {
	d.begin(p, o, v1alpha1.Group+"/"+v1alpha1.Version)
	p.indented(1, "statements:")
	for _, r := range o.rules[policy.Ingress] {
		p.indented(2, "- effect: %s", v1alpha1.EffectAllow)
		p.indented(3, "subjects:")
		for _, other := range r.peers {
			if other.workload != nil {
				p.indented(4, "- %s", pinned(other.workload))
			} else {
				p.indented(4, "- %s%s", cidr(other.block), other.comment())
			}
		}
		p.indented(3, "resources: [%s]", pinned(o.workload))
		p.indented(3, "actions: [%s]", text.Join(r.ports, ", ", func(port policy.Port) string {
			if port.To != port.From {
				return fmt.Sprintf("%s/%d-%d", port.Protocol, port.From, port.To)
			}
			return fmt.Sprintf("%s/%d", port.Protocol, port.From)
		}))
	}
}

// pinned writes a workload's selector with its namespace, since anyone can give a Pod elsewhere the same labels.
func pinned(w *workload) string {
	return strconv.Quote(w.labels.String() + "," + policy.NamespaceNameLabel + "=" + w.namespace)
}

// lacksStatements reports, and warns, if an object is an AccessControlPolicy with nothing to admit, which cannot be written.
func (d *draft) lacksStatements(o *object) bool {
	lacks := o.kind == policy.KindAccessControlPolicy && len(o.rules[policy.Ingress]) == 0
	if lacks {
		d.warn("no policy for workloads whose ingress needs no new statement", o.workload.String())
	}
	return lacks
}

// granted reports whether an existing statement admits a flow. Such a flow gets no rule, which would go on admitting it once the statement is deleted.
func (d *draft) granted(pod *policy.Pod, f sighting) bool {
	if f.dir == policy.Egress || !d.byLabels() || len(d.model.AccessPolicies) == 0 {
		return false
	}
	if d.statements[pod] == nil {
		d.statements[pod] = d.statementsOf(d.model, pod)
	}
	return d.statements[pod].Evaluate(d.asked(pod, f)).Allowed()
}

// statementsOf returns an Evaluator that admits only what a Pod's statements do, but for those
// that are audited or that the suggestion replaces.
func (d *draft) statementsOf(m *policy.Model, pod *policy.Pod) *policy.Evaluator {
	own := policy.Layer{Kind: policy.LayerNetworkPolicy}
	for _, layer := range m.IntendedLayers(pod, policy.Ingress) {
		own.Lists = append(own.Lists, slices.DeleteFunc(layer.Lists, func(list policy.RuleList) bool {
			p, _ := m.Get(list.Owner).(*policy.AccessPolicy)
			return p == nil || p.Audit || d.byRef[list.Owner] != nil
		})...)
	}
	return m.Enforcing(pod, policy.Ingress, own)
}
