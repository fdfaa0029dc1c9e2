package reach

import (
	"fmt"

	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Verdict is what one step makes of a flow.
type Verdict string

// The verdicts. Only Deny stops a flow.
const (
	Allow Verdict = "allow"
	Deny  Verdict = "deny"
	// Audit passes a flow that enforcing would drop.
	Audit Verdict = "audit"
	// Skip is a layer that is not attached.
	Skip Verdict = "skip"
	// Warn passes a flow that is unlikely to get where it was meant to.
	Warn Verdict = "warn"
)

// Step is one layer at one Pod, or what lies between the Pods.
type Step struct {
	// Layer is the kind of a layer of policy, or else KindVpc or KindService.
	Layer   policy.Kind
	Verdict Verdict
	// Pod and Direction say where a layer judges. Pod is nil between the Pods.
	Pod       *policy.Pod
	Direction policy.Direction
	// Port is the one judged, which at a Service's backend is the target port.
	Port Port
	// By is the object that decided, or else all that police the Pod.
	By []policy.Ref
	// Rule is the rule that decided, if one did.
	Rule *policy.Rule
	// Closest is set for a default deny, unless the layer allows nothing.
	Closest *why.Comparison
	// Reason is the verdict's cause in a few words, such as "rule 0" or "no rule
	// matches". Like the names of objects, it is not yet safe for a terminal.
	Reason string
	// Audit says why the layer is not enforced, if it is not.
	Audit string
}

// layerSteps asks every layer of one Pod, the ones that are not attached too.
func layerSteps(m *policy.Model, pod *policy.Pod, dir policy.Direction, flow policy.Query) []Step {
	steps := []Step{
		policy.LayerACL:           {Layer: policy.KindNetworkACL, Reason: "none attached"},
		policy.LayerGroups:        {Layer: policy.KindSecurityGroup, Reason: "none attached"},
		policy.LayerNetworkPolicy: {Layer: policy.KindNetworkPolicy, Reason: "none isolates the Pod"},
	}
	for i := range steps {
		steps[i].Verdict, steps[i].Pod, steps[i].Direction, steps[i].Port = Skip, pod, dir, Port{flow.Protocol, flow.Port}
	}
	rulings, _ := why.Question{Pod: pod.Name, Direction: dir, Flow: flow}.Answer(m)
	for _, r := range rulings {
		step := &steps[r.Layer]
		step.Verdict, step.By, step.Rule, step.Closest = Deny, r.By, r.Rule, r.Closest
		if r.Allowed {
			step.Verdict = Allow
		} else if r.Tolerates() {
			step.Verdict = Audit
		}
		step.Reason, step.Audit = reason(r, dir), r.Audit
		if r.Backend.IsValid() && !r.Allowed {
			step.Reason += fmt.Sprintf(" for backend %s", endAt(m, m.VpcOf(pod), r.Backend.Addr()))
		}
	}
	return steps
}

func reason(r why.Ruling, dir policy.Direction) string {
	switch {
	case r.Rule != nil && r.Layer == policy.LayerACL:
		return fmt.Sprint("priority ", r.Rule.Number)
	case r.Rule != nil:
		return fmt.Sprint("rule ", r.Rule.Number)
	case r.Fault != "":
		return "fails closed: " + r.Fault
	case r.Note != "":
		return string(r.Note)
	case r.Allowed:
		return fmt.Sprintf("%s is not restricted", dir)
	case r.Closest == nil:
		return fmt.Sprintf("allows no %s", dir)
	}
	return "no rule matches"
}
