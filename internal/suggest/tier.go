package suggest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// side is one direction of one Pod.
type side struct {
	pod *policy.Pod
	dir policy.Direction
}

// admin returns an Evaluator of the Admin tier alone.
func (d *draft) admin(s side) *policy.Evaluator {
	if d.admins[s] == nil {
		layers := slices.DeleteFunc(d.model.IntendedLayers(s.pod, s.dir), func(l policy.Layer) bool { return l.Kind != policy.LayerAdmin })
		d.admins[s] = d.model.Enforcing(s.pod, s.dir, layers...)
	}
	return d.admins[s]
}

// warnOfFarEnds tells of a flow that gets a rule, and that the Admin tier denies at the other Pod.
func (d *draft) warnOfFarEnds(o *object, pod *policy.Pod, f sighting, needs []need) {
	if len(d.model.ClusterPolicies) == 0 {
		return
	}
	far, own := policy.Egress, cmp.Or(pod.Address(policy.FamilyOf(f.peer)), pod.Address(0))
	if f.dir == policy.Egress {
		far = policy.Ingress
	}
	for _, n := range needs {
		if n.pod != nil {
			asked := policy.Query{Peer: own, Protocol: n.port.Protocol, Port: n.port.Number}
			d.warnOfDenials(o, f, d.admin(side{n.pod, far}).Evaluate(asked))
		}
	}
}

// warnOfDenials tells of the other layers that deny a flow which an object admits.
func (d *draft) warnOfDenials(o *object, f sighting, verdict policy.Verdict) {
	for _, decision := range verdict.Decisions {
		if decision.Allowed() {
			continue
		}
		message := "another layer, " + policy.JoinRefs(decision.By) + ", denies"
		if decision.Layer == policy.LayerAdmin {
			message = fmt.Sprintf("no %s can admit what %s denies in the Admin tier (ask the cluster's administrators)", o.kind, policy.JoinRefs(decision.By))
		}
		d.warn(message, f.describe(o.workload))
	}
}

// warnOfBaseline tells of the Baseline tier's Deny rules that hold for a Pod today. They are
// not asked once a NetworkPolicy isolates it.
func (d *draft) warnOfBaseline(o *object, pod *policy.Pod) {
	if !d.byLabels() || len(d.model.ClusterPolicies) == 0 {
		return
	}
	for _, dir := range d.directions() {
		layers := d.model.Layers(pod, dir)
		if slices.ContainsFunc(layers, func(l policy.Layer) bool { return l.Kind == policy.LayerNetworkPolicy && !l.Defers }) {
			continue
		}
		i := slices.IndexFunc(layers, func(l policy.Layer) bool { return l.Kind == policy.LayerBaseline })
		if i < 0 {
			continue
		}
		for _, list := range layers[i].Lists {
			if slices.ContainsFunc(list.Rules, func(r policy.Rule) bool { return r.Action == policy.Deny }) {
				d.warn(fmt.Sprintf("%s takes the %s of its Pods out of the Baseline tier, and so out of the Deny rules of", o, dir), list.Owner.String())
			}
		}
	}
}
