package why

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Ruling is what one layer makes of a flow.
type Ruling struct {
	policy.Decision
	// Closest is set for a default deny, unless the layer allows nothing.
	Closest *Comparison
	// Via is a sentence on the Service's backend that was judged in place of its address.
	Via string
	// Audit says why the ruling is not enforced. A denial then lets the flow pass.
	Audit string
}

// Drops reports whether the ruling stops the flow.
func (r Ruling) Drops() bool { return !r.Allowed && r.Audit == "" }

// Tolerates reports whether the ruling would stop the flow, were it not for audit.
func (r Ruling) Tolerates() bool { return !r.Allowed && r.Audit != "" }

// Answer returns each layer's ruling, in order, and false if the model lacks the Pod.
// Audited objects rule a layer where the enforced ones are absent, or allow what they deny.
func (q Question) Answer(m *policy.Model) ([]Ruling, bool) {
	pod := m.Pods[q.Pod]
	if pod == nil {
		return nil, false
	}
	rulings := q.rule(m, pod, m.Layers(pod, q.Direction))
	for i := range rulings {
		if !rulings[i].Allowed {
			rulings[i].Audit = NodeAudit(m, pod)
		}
	}
	intended := m.IntendedLayers(pod, q.Direction)
	for i, r := range q.rule(m, pod, intended) {
		r.Audit = Audit(m, pod, r.Layer, intended[i].Owners)
		at, enforced := slices.BinarySearchFunc(rulings, r.Layer, func(r Ruling, kind policy.LayerKind) int { return cmp.Compare(r.Layer, kind) })
		if !enforced {
			rulings = slices.Insert(rulings, at, r)
		} else if rulings[at].Allowed && !r.Allowed {
			rulings[at] = r
		}
	}
	return rulings, true
}

func (q Question) rule(m *policy.Model, pod *policy.Pod, layers []policy.Layer) []Ruling {
	rulings := make([]Ruling, len(layers))
	for i, d := range m.Decide(layers, pod, q.Direction, q.Flow) {
		rulings[i].Decision = d
		judged := q
		if d.Backend.IsValid() {
			judged.Flow.Peer, judged.Flow.Port = d.Backend.Addr(), d.Backend.Port()
			rulings[i].Via = q.via(m, d)
		}
		if !rulings[i].unmatched() {
			continue
		}
		if miss, ok := m.Closest(pod, q.Direction, layers[i], judged.Flow); ok {
			rulings[i].Closest = judged.compare(m, pod, miss)
		}
	}
	return rulings
}

func (q Question) via(m *policy.Model, d policy.Decision) string {
	backend := d.Backend.String()
	if pod := m.PodAt(m.Vpcs[policy.DefaultVpc], d.Backend.Addr()); pod != nil {
		backend = fmt.Sprintf("%s at %s", pod.Name, backend)
	}
	lead := fmt.Sprintf("%s is %s", q.Flow.Peer, Objects([]policy.Ref{d.Service.Ref()}))
	target, _ := m.Target(q.Flow)
	switch n := len(target.Backends); {
	case n == 1:
		return fmt.Sprintf("%s, judged by its backend %s.", lead, backend)
	case d.Allowed && q.Flow.Open:
		return fmt.Sprintf("%s. An open flow needs one of its %d backends allowed, and %s is.", lead, n, backend)
	case d.Allowed:
		return fmt.Sprintf("%s. All its %d backends are allowed; this is the rule for %s.", lead, n, backend)
	case q.Flow.Open:
		return fmt.Sprintf("%s. None of its %d backends is allowed, such as %s.", lead, n, backend)
	default:
		return fmt.Sprintf("%s. A new flow needs all its %d backends allowed, and %s is not.", lead, n, backend)
	}
}

// unmatched reports whether the layer denies since no rule matched.
func (r Ruling) unmatched() bool { return !r.Allowed && r.Rule == nil && r.Fault == "" && r.Note == "" }

// Finding is what follows the names of the ruling's objects, as in "rule 0 allows it".
func (r Ruling) Finding(dir policy.Direction) string {
	switch {
	case r.Fault != "":
		return "fails closed: " + r.Fault
	case r.Note != "" && r.Allowed:
		return "does not apply: " + string(r.Note)
	case r.Note != "":
		return "denies it: " + string(r.Note)
	case r.Rule != nil && r.Allowed:
		return fmt.Sprintf("rule %d allows it", r.Rule.Number)
	case r.Rule != nil:
		return fmt.Sprintf("rule %d denies it", r.Rule.Number)
	case r.Allowed:
		return fmt.Sprintf("omits %s, which allows all", dir)
	case r.Closest == nil:
		return fmt.Sprintf("has no %s rule that allows anything", dir)
	case len(r.By) > 1:
		return fmt.Sprintf("no rule matches. Closest is rule %d of %s:", r.Closest.Rule.Number, r.Closest.Owner.Name)
	}
	return fmt.Sprintf("no rule matches. Closest is rule %d:", r.Closest.Rule.Number)
}

// Remarks are the sentences that a finding leaves unsaid.
func (r Ruling) Remarks(dir policy.Direction) []string {
	remarks := []string{r.Via}
	if r.Note == policy.NoteNoBackends {
		remarks = append(remarks, "The address is that of "+Objects([]policy.Ref{r.Service.Ref()})+".")
	}
	if r.Layer == policy.LayerNetworkPolicy && r.unmatched() {
		remarks = append(remarks, event.Isolation(dir))
	}
	if r.Audit != "" {
		remarks = append(remarks, "Audited, not enforced: "+r.Audit+".")
	}
	return slices.DeleteFunc(remarks, func(s string) bool { return s == "" })
}
