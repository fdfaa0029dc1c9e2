package why

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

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
	// Overridden is set for a layer whose decision is moot, since the Admin tier drops the flow.
	Overridden bool
	// LeftOut is set for a default deny if the layer lacks an allow-list, and is a clause that says so.
	LeftOut string

	// allowListed is set if an allow-list is among By.
	allowListed bool
	// contender is the External that the Rule denies, if its address is in conflict.
	contender *policy.External
}

// ClosestNeedsOwner reports whether By alone does not tell which object has the Closest rule.
func (r Ruling) ClosestNeedsOwner() bool { return !slices.Equal(r.By, []policy.Ref{r.Closest.Owner}) }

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
	decider, overridden := deciding(answer.Decisions), false
	for i, d := range answer.Decisions {
		r, judged := Ruling{Decision: d, Direction: dir, Overridden: overridden && !d.Unasked}, q
		overridden = overridden || d.Layer == policy.LayerAdmin && d.Outcome() == policy.Dropped
		if d.Backend.IsValid() {
			judged.Peer, judged.Port = d.Backend.Addr(), d.Backend.Port()
			if i == decider {
				r.Via = via(m, pod, q, d, observed)
			}
		}
		r.allowListed = slices.ContainsFunc(d.By, m.IsAllowList)
		r.contender = deniedContender(m, d, judged.Peer)
		if d.Unmatched() {
			r.LeftOut = LeftOut(e.Intended[i])
		}
		if miss, ok := e.Closest(d, judged); ok {
			r.Closest = compare(m, e, judged, miss)
		}
		answer.Rulings = append(answer.Rulings, r)
	}
	return answer, true
}

// deniedContender returns the first contender for an address that the denying rule of a decision selects, or nil.
func deniedContender(m *policy.Model, d policy.Decision, addr netip.Addr) (first *policy.External) {
	if d.Rule == nil || d.Rule.Action != policy.Deny {
		return nil
	}
	for _, x := range m.Contenders(addr) {
		selects := func(p policy.Peer) bool { return p.Selector != nil && m.Selects(p.Selector, x.Identity()) }
		if slices.ContainsFunc(d.Rule.Peers, selects) && (first == nil || x.Ref().Compare(first.Ref()) < 0) {
			first = x
		}
	}
	return first
}

// deciding returns the index of the decision that settles a flow among Kubernetes's layers:
// the first that denies, else the first that allows, else the last.
func deciding(decisions []policy.Decision) int {
	for _, action := range []policy.Action{policy.Deny, policy.Allow} {
		if i := slices.IndexFunc(decisions, func(d policy.Decision) bool { return d.Layer.Kubernetes() && d.Action == action }); i >= 0 {
			return i
		}
	}
	return len(decisions) - 1
}

// via says which backend of a Service decided.
func via(m *policy.Model, source *policy.Pod, q policy.Query, d policy.Decision, observed bool) string {
	backend, limit := d.Backend.String(), m.NATLimit(source)
	if owner := partyAt(m, m.BackendVpc(source, d.Service), d.Backend.Addr()); owner != nil {
		backend = fmt.Sprintf("%s at %s", owner.name, backend)
	}
	lead := q.Peer.String() + " was a Service"
	if d.Service != nil {
		lead = fmt.Sprintf("%s is %s", q.Peer, policy.Describe(d.Service.Ref()))
	}
	if q.Translated() {
		return fmt.Sprintf("%s, judged by the backend that the flow got: %s.", lead, backend)
	}
	switch n := len(m.Path(source, q).Target.Backends); {
	case n == 1:
		return fmt.Sprintf("%s, judged by its backend %s.", lead, backend)
	case d.Allowed() && q.Open:
		return fmt.Sprintf("%s. An open flow needs one of its %d backends allowed, and %s is.", lead, n, backend)
	case d.Allowed():
		return fmt.Sprintf("%s. All its %d backends are allowed; this is the rule for %s.", lead, n, backend)
	case q.Open:
		return fmt.Sprintf("%s. None of its %d backends is allowed, such as %s.", lead, n, backend)
	case m.VpcOf(source).IsOverlay():
		return fmt.Sprintf("%s. A flow is denied when it gets %s, one of its %d backends.", lead, backend, n)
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
	case r.Unasked:
		return "is not asked: an earlier layer has decided"
	case r.Rule != nil:
		verb := [...]string{policy.Allow: "allows it", policy.Deny: "denies it", policy.Pass: "passes it on"}[r.Action]
		return Cite(r.By[0], r.Rule) + " " + verb
	case r.Action == policy.Pass && r.allowListed:
		return "no statement matches, and an allow-list closes nothing"
	case r.Action == policy.Pass:
		return "no rule matches, so it goes on"
	case r.Allowed():
		return fmt.Sprintf("omits %s, which allows all", r.Direction)
	case r.Closest == nil:
		return fmt.Sprintf("has no %s rule that allows anything", r.Direction)
	case r.ClosestNeedsOwner():
		return fmt.Sprintf("no rule matches. Closest is %s of %s:", r.Closest.cite(), r.Closest.Owner.Name)
	}
	return fmt.Sprintf("no rule matches. Closest is %s:", r.Closest.cite())
}

// Remarks are the sentences that a finding leaves unsaid.
func (r Ruling) Remarks() []string {
	remarks := []string{r.Via}
	if r.Note == policy.NoteNoBackends {
		remarks = append(remarks, "The address is that of "+policy.Describe(r.Service.Ref())+".")
	}
	if r.Overridden {
		remarks = append(remarks, "The Admin tier denies it first, so this layer has no say.")
	} else if r.Layer == policy.LayerNetworkPolicy && r.Unmatched() {
		remarks = append(remarks, event.Isolation(r.By[0].Kind, r.Direction))
	}
	if r.LeftOut != "" {
		remarks = append(remarks, r.LeftOut+".")
	}
	remarks = append(remarks, r.Advice())
	if r.Audit != nil {
		remarks = append(remarks, "Audited, not enforced: "+r.Audit.String()+".")
	}
	return slices.DeleteFunc(remarks, func(s string) bool { return s == "" })
}

// Advice says what can change a denial by a rule of a tier, or why an Accept did not hold.
// It is empty for any other ruling.
func (r Ruling) Advice() string {
	switch {
	case r.Rule == nil || r.Overridden || !r.Layer.IsTier():
		return ""
	case r.PeerAwaited:
		return event.AwaitedDenial
	case r.contender != nil:
		return "The address is in conflict, and the rule selects " + r.contender.String() + ", which claims it."
	case r.Action != r.Rule.Action:
		return "The address is in a Pod range and no known Pod has it, so this Accept counts as Pass."
	case r.Allowed():
		return ""
	}
	return event.TierAdvice(r.Layer, r.Direction)
}

// LeftOut says which allow-lists a layer has no room for, or nothing.
func LeftOut(layer policy.Layer) string {
	if len(layer.LeftOut) == 0 {
		return ""
	}
	return policy.Describe(layer.LeftOut...) + " found no room among the Pod's rules, and admits nothing to it"
}

// Cite names a rule of an object: "rule 0 (no-ssh)" or "statement 2".
func Cite(owner policy.Ref, rule *policy.Rule) string {
	return owner.Kind.RuleWord() + " " + RuleName(rule)
}

// RuleName is a rule's number, with its name if it has one: "0" or "0 (no-ssh)".
func RuleName(rule *policy.Rule) string {
	if rule.Name == "" {
		return strconv.Itoa(rule.Number)
	}
	return fmt.Sprintf("%d (%s)", rule.Number, rule.Name)
}
