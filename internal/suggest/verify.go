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
		for _, a := range o.admits {
			pod, dir, asked := after.Pods[a.pod.Name], a.flow.dir, d.asked(a.pod, a.flow)
			// Where some backends are left out, one of the others stands for them.
			if target, ok := d.service(a.pod, a.flow); ok {
				if wanted := d.wantedBackends(a.flow, target); len(wanted) > 0 && len(wanted) < len(target.Backends) {
					asked.Backend = wanted[0]
				}
			}
			var alone []policy.Layer
			for _, layer := range after.IntendedLayers(pod, dir) {
				if !slices.Contains(layer.Owners, o.ref()) {
					if denial := after.Enforcing(pod, dir, layer).Evaluate(asked).Denial(); denial != nil {
						d.warn("another layer, "+policy.JoinRefs(denial.By)+", denies", a.flow.describe(o.workload))
					}
					continue
				}
				if layer.Fault != "" {
					return fmt.Errorf("%s would deny all %s: %s", o, dir, layer.Fault)
				}
				for _, list := range layer.Lists {
					if list.Owner != o.ref() && len(list.Rules) > 0 {
						d.warn(o.String()+" adds to objects that may admit more", list.Owner.String())
					}
				}
				layer.Lists = slices.DeleteFunc(layer.Lists, func(list policy.RuleList) bool { return list.Owner != o.ref() })
				alone = append(alone, layer)
			}
			if len(alone) != 1 || alone[0].Open || !after.Enforcing(pod, dir, alone...).Evaluate(asked).Allowed() {
				return fmt.Errorf("%s does not admit %s", o, a.flow.describe(o.workload))
			}
		}
	}
	return nil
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
