package reach

import (
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Verdict is how a step is shown: the outcome of its layer, or Skip, or Warn.
type Verdict string

// The verdicts. Only Deny stops a flow.
const (
	Allow Verdict = "allow"
	Deny  Verdict = "deny"
	// Audit passes a flow that enforcing would drop.
	Audit Verdict = "audit"
	// Pass leaves a flow to the next layer.
	Pass Verdict = "pass"
	// Skip is a layer that is not attached, or not asked.
	Skip Verdict = "skip"
	// Warn passes a flow that is unlikely to get where it was meant to.
	Warn Verdict = "warn"
)

// Step is one layer at one Pod, or what lies between the Pods.
type Step struct {
	// Ruling is the layer's. Between the Pods it has only By and Audit.
	why.Ruling
	// Kind is that of a layer of policy, or else of what lies between the Pods.
	Kind    policy.Kind
	Verdict Verdict
	// Pod is nil between the Pods.
	Pod *policy.Pod
	// Port is the one judged, which at a Service's backend is the target port.
	Port Port
	// Reason is the verdict's cause in a few words, such as "rule 0" or "no rule
	// matches". Like the names of objects, it is not yet safe for a terminal.
	Reason string
	// DeadEnd is set where a Vpc's path ends. Reason is then a whole sentence.
	DeadEnd policy.DeadEnd
}

func (s Step) denies() bool { return s.Verdict == Deny }

// Title names the step's tier, or else its kind. Both kinds of External share one.
func (s Step) Title() string {
	if s.Layer.IsTier() {
		return s.Layer.String()
	}
	if s.Kind.IsExternal() {
		return "External"
	}
	return string(s.Kind)
}

// Objects names the step's objects. Of a tier in which no rule decided, it only counts them if they are many.
func (s Step) Objects() string {
	if s.Layer.IsTier() && len(s.By) > 2 {
		return text.Count(len(s.By), "policy")
	}
	return policy.Describe(s.By...)
}

// layerSteps returns a step for every layer, attached or not, in one direction of a flow, but
// none for a tier that has no policy. It returns none if that end is no Pod, and one for its node
// if that does not judge the flow's family.
func layerSteps(m *policy.Model, f flow.Flow, dir policy.Direction, open bool) []Step {
	answer, isPod := why.Ask(m, f, dir, open)
	if !isPod {
		return nil
	}
	own, _ := f.Ends(dir)
	if pod := m.Pods[own.Pod]; f.Family() == policy.IPv6 {
		if fate, unjudged := ipv6Fate(m, pod); unjudged {
			step := Step{Kind: policy.KindNode, Verdict: verdictOf(fate), Pod: pod, Port: Port{f.Protocol, f.Query(dir).Port}, Reason: notJudged}
			step.Direction, step.By = dir, []policy.Ref{{Kind: policy.KindNode, Name: pod.Node}}
			return []Step{step}
		}
	}
	steps := make([]Step, policy.LayerCount)
	for layer := range policy.LayerCount {
		steps[layer] = Step{
			Ruling: why.Ruling{Decision: policy.Decision{Layer: layer}, Direction: dir},
			Kind:   layer.Info().Kind, Verdict: Skip, Reason: layer.Info().Absent,
			Pod: m.Pods[own.Pod], Port: Port{f.Protocol, f.Query(dir).Port},
		}
	}
	for _, r := range answer.Rulings {
		step := &steps[r.Layer]
		step.Ruling, step.Reason = r, reason(r)
		switch step.Verdict = verdictOf(r.Outcome()); {
		case r.Unasked:
			step.Verdict = Skip
		case r.Action == policy.Pass:
			step.Verdict = Pass
		}
		if r.Backend.IsValid() && !r.Allowed() {
			step.Reason += fmt.Sprintf(" for backend %s", endAt(m, m.BackendVpc(step.Pod, r.Service), r.Backend.Addr()))
		}
		if r.LeftOut != "" {
			step.Reason += " (" + r.LeftOut + ")"
		}
		if r.Overridden {
			step.Reason += " (the Admin tier denies first)"
		}
	}
	return slices.DeleteFunc(steps, func(s Step) bool {
		return s.Layer.IsTier() && !slices.ContainsFunc(m.ClusterPolicies, func(p *policy.ClusterPolicy) bool { return p.Tier == s.Layer })
	})
}

func verdictOf(outcome policy.Outcome) Verdict {
	return [...]Verdict{policy.Passed: Allow, policy.Audited: Audit, policy.Dropped: Deny}[outcome]
}

func reason(r why.Ruling) string {
	switch {
	case r.Unasked:
		return "not asked, since an earlier layer has decided"
	case r.Action == policy.Pass:
		return r.Finding()
	case r.Rule != nil && r.Layer == policy.LayerNetworkPolicy:
		return why.Cite(r.By[0], r.Rule)
	case r.Rule != nil:
		return r.Layer.Info().RuleWord + " " + why.RuleName(r.Rule)
	case r.Fault != "":
		return "fails closed: " + r.Fault
	case r.Note != "":
		return string(r.Note)
	case r.Allowed():
		return fmt.Sprintf("%s is not restricted", r.Direction)
	case r.Closest == nil:
		return fmt.Sprintf("allows no %s", r.Direction)
	}
	return "no rule matches"
}
