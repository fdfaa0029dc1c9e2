package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// verify reads the YAML as an agent would, and has the reference evaluator judge
// each flow by the suggested object alone, so that no other covers for a missing rule.
func (d *draft) verify(documents string) error {
	after, err := d.applied(documents)
	if err != nil {
		return err
	}
	for _, o := range d.objects {
		// The flows are sorted by Pod and direction.
		var alone, others *policy.Evaluator
		for _, a := range o.admits {
			pod, dir, asked := after.Pods[a.pod.Name], a.flow.dir, d.asked(a.pod, a.flow)
			if alone == nil || alone.Pod != pod || alone.Direction != dir {
				if alone, others, err = d.evaluators(after, o, side{pod, dir}); err != nil {
					return err
				}
			}
			// Where some backends are left out, one of the others stands for them.
			if target, ok := d.service(a.pod, a.flow); ok {
				if wanted := d.wantedBackends(a.flow, target); len(wanted) > 0 && len(wanted) < len(target.Backends) {
					asked.Backend = wanted[0]
				}
			}
			if len(alone.Enforced) != 1 || alone.Enforced[0].Open || !alone.Evaluate(asked).Allowed() {
				return fmt.Errorf("%s does not admit %s", o, a.flow.describe(o.workload))
			}
			d.warnOfDenials(o, a.flow, others.Evaluate(asked))
		}
		// The new rules may leave an allow-list no room.
		statements := map[*policy.Pod]*policy.Evaluator{}
		for _, a := range o.granted {
			if statements[a.pod] == nil {
				statements[a.pod] = d.statementsOf(after, after.Pods[a.pod.Name])
			}
			if !statements[a.pod].Evaluate(d.asked(a.pod, a.flow)).Allowed() {
				return fmt.Errorf("with %s, no statement admits %s any more", o, a.flow.describe(o.workload))
			}
		}
	}
	return nil
}

// evaluators returns one that has only an object's rules, and one of the other layers that a flow still meets.
func (d *draft) evaluators(after *policy.Model, o *object, s side) (alone, others *policy.Evaluator, err error) {
	var own, rest []policy.Layer
	for _, layer := range after.IntendedLayers(s.pod, s.dir) {
		if !slices.Contains(layer.Owners, o.ref()) {
			if layer.Kind != policy.LayerBaseline || !d.byLabels() {
				rest = append(rest, layer)
			}
			continue
		}
		if layer.Fault != "" {
			return nil, nil, fmt.Errorf("%s would deny all %s: %s", o, s.dir, layer.Fault)
		}
		for _, list := range layer.Lists {
			if list.Owner != o.ref() && len(list.Rules) > 0 {
				d.warn(o.String()+" adds to objects that may admit more", list.Owner.String())
			}
		}
		layer.Lists = slices.DeleteFunc(layer.Lists, func(list policy.RuleList) bool { return list.Owner != o.ref() })
		own = append(own, layer)
	}
	return after.Enforcing(s.pod, s.dir, own...), after.Enforcing(s.pod, s.dir, rest...), nil
}

// applied returns the model with the suggestion applied, and its groups attached.
func (d *draft) applied(documents string) (*policy.Model, error) {
	scopes := policy.NewModel()
	for _, vpc := range d.model.Vpcs {
		scopes.Put(vpc)
	}
	overlay, err := manifest.LoadOver([]string{"-"}, strings.NewReader(documents), scopes, scopes)
	if err != nil {
		return nil, err
	}
	after := policy.NewModel(d.model.Objects()...)
	for _, object := range overlay.Objects {
		if object.Ref().Kind == d.Kind {
			after.Put(object)
		}
	}
	for _, o := range d.objects {
		for _, pod := range o.workload.pods {
			if o.kind == policy.KindSecurityGroup && !slices.Contains(pod.Groups, o.name) {
				member := *pod
				member.Groups = slices.Sorted(slices.Values(slices.Concat(pod.Groups, []string{o.name})))
				after.Put(&member)
			}
		}
	}
	return after, nil
}
