package why

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Answer is a verdict, with the words for each of its decisions.
type Answer struct {
	policy.Verdict
	Rulings []Ruling
}

// Ruling is one layer's decision, with the words for it.
type Ruling struct {
	policy.Decision
	Direction policy.Direction
	// Closest is set for a default deny, unless the layer allows nothing.
	Closest *Comparison
	// Via is a sentence on the Service's backend that was judged in place of its address.
	Via string
}

// Ask judges a new or an open flow by its initiator's egress rules, or by its
// responder's ingress rules. It reports false if the model lacks that Pod.
func Ask(m *policy.Model, f flow.Flow, dir policy.Direction, open bool) (Answer, bool) {
	return ask(m, f, dir, open, false)
}

// ask is Ask. With observed, a flow that names no backend was judged by all of them.
func ask(m *policy.Model, f flow.Flow, dir policy.Direction, open, observed bool) (Answer, bool) {
	own, _ := f.Ends(dir)
	pod := m.Pods[own.Pod]
	if pod == nil {
		return Answer{}, false
	}
	e, q := m.Evaluator(pod, dir), f.Query(dir)
	q.Open = open
	if dir == policy.Egress && !observed && !q.Backend.IsValid() && m.ServedOnNode(pod, q.Peer) {
		q.Backend = netip.AddrPortFrom(q.Peer, q.Port)
	}
	answer := Answer{Verdict: e.Evaluate(q)}
	for _, d := range answer.Decisions {
		r, judged := Ruling{Decision: d, Direction: dir}, q
		if d.Backend.IsValid() {
			judged.Peer, judged.Port, r.Via = d.Backend.Addr(), d.Backend.Port(), via(m, q, d, m.NATLimit(pod), observed)
		}
		if miss, ok := e.Closest(d, judged); ok {
			r.Closest = compare(m, e, judged, miss)
		}
		answer.Rulings = append(answer.Rulings, r)
	}
	return answer, true
}

// via says which backend of a Service decided. limit is the source's [policy.Model.NATLimit].
func via(m *policy.Model, q policy.Query, d policy.Decision, limit string, observed bool) string {
	backend := d.Backend.String()
	if pod := m.PodAt(m.Vpcs[policy.DefaultVpc], d.Backend.Addr()); pod != nil {
		backend = fmt.Sprintf("%s at %s", pod.Name, backend)
	}
	lead := q.Peer.String() + " was a Service"
	if d.Service != nil {
		lead = fmt.Sprintf("%s is %s", q.Peer, policy.Describe(d.Service.Ref()))
	}
	if q.Translated() {
		return fmt.Sprintf("%s, judged by the backend that the flow got: %s.", lead, backend)
	}
	target, _ := m.Target(q)
	switch n := len(target.Backends); {
	case n == 1:
		return fmt.Sprintf("%s, judged by its backend %s.", lead, backend)
	case d.Allowed() && q.Open:
		return fmt.Sprintf("%s. An open flow needs one of its %d backends allowed, and %s is.", lead, n, backend)
	case d.Allowed():
		return fmt.Sprintf("%s. All its %d backends are allowed; this is the rule for %s.", lead, n, backend)
	case q.Open:
		return fmt.Sprintf("%s. None of its %d backends is allowed, such as %s.", lead, n, backend)
	case limit != "":
		return fmt.Sprintf("%s. A new flow needs all its %d backends allowed (%s), and %s is not.", lead, n, limit, backend)
	case observed || q.Untranslated():
		return fmt.Sprintf("%s. A new flow needs all its %d backends allowed, and %s is not.", lead, n, backend)
	default:
		return fmt.Sprintf("%s. A flow is denied when kube-proxy picks %s, one of its %d backends.", lead, backend, n)
	}
}

// Finding is what follows the names of the ruling's objects, as in "rule 0 allows it".
func (r Ruling) Finding() string {
	switch {
	case r.Fault != "":
		return "fails closed: " + r.Fault
	case r.Note != "" && r.Allowed():
		return "does not apply: " + string(r.Note)
	case r.Note != "":
		return "denies it: " + string(r.Note)
	case r.Rule != nil && r.Allowed():
		return fmt.Sprintf("rule %d allows it", r.Rule.Number)
	case r.Rule != nil:
		return fmt.Sprintf("rule %d denies it", r.Rule.Number)
	case r.Allowed():
		return fmt.Sprintf("omits %s, which allows all", r.Direction)
	case r.Closest == nil:
		return fmt.Sprintf("has no %s rule that allows anything", r.Direction)
	case len(r.By) > 1:
		return fmt.Sprintf("no rule matches. Closest is rule %d of %s:", r.Closest.Rule.Number, r.Closest.Owner.Name)
	}
	return fmt.Sprintf("no rule matches. Closest is rule %d:", r.Closest.Rule.Number)
}

// Remarks are the sentences that a finding leaves unsaid.
func (r Ruling) Remarks() []string {
	remarks := []string{r.Via}
	if r.Note == policy.NoteNoBackends {
		remarks = append(remarks, "The address is that of "+policy.Describe(r.Service.Ref())+".")
	}
	if r.Layer == policy.LayerNetworkPolicy && r.Unmatched() {
		remarks = append(remarks, event.Isolation(r.Direction))
	}
	if r.Audit != nil {
		remarks = append(remarks, "Audited, not enforced: "+r.Audit.String()+".")
	}
	return slices.DeleteFunc(remarks, func(s string) bool { return s == "" })
}
