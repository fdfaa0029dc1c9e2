// Package why explains a verdict in an operator's words: what a reason means,
// which rule came closest to allowing a flow, and what has changed since.
package why

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Judged reports whether an event's hook asked the rules about its packet. None
// does at the tunnel, or for a packet without an address or ports.
func Judged(e *nodev1.Event) bool {
	f := flow.Of(e)
	return flow.JudgedBy(e) != "" && f.From.Addr.IsValid() && f.To.Addr.IsValid() && event.ReasonOf(e).Kind != event.Unreadable
}

// Rejudge asks a model what an event's hook asked. It reports false if the Pod is gone.
func Rejudge(m *policy.Model, e *nodev1.Event) (Answer, bool) {
	dir, _ := flow.Side(e)
	return ask(m, flow.Of(e), dir, event.ReasonOf(e).Kind == event.Revoke, true)
}

// Pods names the Pods and Externals that a model needs to explain an event. It returns none,
// which asks for all, if an address had no owner: any of them may have it by now.
func Pods(e *nodev1.Event) []string { return PodsOf(flow.OfPacket(e)) }

// PodsOf is Pods for a flow.
func PodsOf(f flow.Flow) (names []string) {
	for _, end := range []flow.End{f.From, f.To} {
		if end.Pod == "" && end.ExternalName() == "" {
			return nil
		}
		names = append(names, cmp.Or(string(end.Pod), end.Name))
	}
	return names
}

// Closest says, in text that is safe for a terminal, which rule came nearest to
// allowing a packet that no rule matched:
//
//	Closest: rule 0 allows tcp/5432 from group api-sg; shop/batch has batch-sg.
//
// If the model no longer denies the packet in that way, it says so instead. For
// any other event it returns nothing.
func Closest(m *policy.Model, e *nodev1.Event) string {
	if !Judged(e) || m == nil || !event.DefaultDeny(e) {
		return ""
	}
	since := fmt.Sprintf("The objects have changed since epoch %d: ", e.GetEpoch())
	answer, known := Rejudge(m, e)
	switch {
	case !known:
		return text.Line(since + string(flow.JudgedBy(e)) + " is gone.")
	case answer.Outcome == policy.Passed:
		return since + "they now allow it."
	}
	// Of several audited denials, prefer the one that the event reported.
	r := answer.Rulings[slices.IndexFunc(answer.Rulings, func(r Ruling) bool { return r.Outcome() == answer.Outcome })]
	reported := func(r Ruling) bool { return !r.Allowed() && policy.JoinRefs(r.By) == e.GetPolicy() }
	if i := slices.IndexFunc(answer.Rulings, reported); i >= 0 && answer.Outcome == policy.Audited {
		r = answer.Rulings[i]
	}
	var s string
	switch {
	case r.Rule != nil || r.Fault != "" || !reported(r):
		s = since + "it is now denied by " + policy.Describe(r.By...)
	case r.Note == policy.NoteNoBackends:
		s = since + string(r.Note)
	case r.Closest == nil:
		s = fmt.Sprintf("No %s rule there allows anything", r.Direction)
	case r.ClosestNeedsOwner():
		s = "Closest: " + r.Closest.Owner.Name + " " + r.Closest.String()
	default:
		s = "Closest: " + r.Closest.String()
	}
	if r.Audit != nil {
		s += ". Not enforced: " + r.Audit.String()
	}
	return text.Line(strings.TrimSpace(s + ". " + r.Via))
}

// WithStatus returns a model that knows what only each node's own agent does: whether
// the node audits, observes or judges IPv6, the addresses of its interfaces, what its maps lack, and which of its
// Pods are bypassed, have a Service judged by all backends, or have rules that do not fit. It leaves m as it is.
func WithStatus(m *policy.Model, statuses []*nodev1.StatusResponse) *policy.Model {
	m = withUnfit(m, statuses)
	var nodes []*policy.Node
	for _, status := range statuses {
		if status == nil {
			continue
		}
		node := policy.Node{Name: status.GetNode()}
		if known := m.Nodes[node.Name]; known != nil {
			node = *known
		}
		node.Audit = node.Audit || status.GetMode() == nodev1.Mode_MODE_AUDIT
		if node.Reported = len(status.GetAddresses()) > 0; node.Reported {
			node.Addresses = nil
		}
		for _, raw := range status.GetAddresses() {
			if addr, ok := netip.AddrFromSlice(raw); ok {
				node.Addresses = append(node.Addresses, addr)
			}
		}
		node.Observing, node.Bypassed = status.GetObserving(), nil
		for _, ep := range status.GetEndpoints() {
			// An agent that judges IPv6 lists all addresses of each Pod.
			node.IPv4Only = node.IPv4Only || len(ep.GetAddress()) > 0 && len(ep.GetAddresses()) == 0
			if ep.GetBypassed() {
				node.Bypassed = append(node.Bypassed, policy.PodName(ep.GetPod()))
			}
		}
		node.NATLimits, node.NoRoom = natLimits(status), noRoom(status)
		nodes = append(nodes, &node)
	}
	return m.WithNodes(nodes...)
}

func natLimits(status *nodev1.StatusResponse) map[policy.PodName]string {
	limits := map[policy.PodName]string{}
	for _, ep := range status.GetEndpoints() {
		if name := policy.PodName(ep.GetPod()); ep.GetNatLimit() != "" {
			limits[name] = ep.GetNatLimit()
		} else if ep.NatLimit == nil && ep.GetId() != 0 {
			limits[name] = "the node's agent is of an earlier release"
		}
	}
	return limits
}

// StaleClusters says, a sentence each, which remote clusters the nodes know only as they were some time ago.
func StaleClusters(statuses []*nodev1.StatusResponse) (sentences []string) {
	said := map[string]bool{}
	for _, status := range statuses {
		for _, c := range status.GetRemoteClusters() {
			if !c.GetStale() || said[c.GetName()] {
				continue
			}
			state := "are not known, since it has never been synced"
			if c.GetSynced() != 0 {
				state = fmt.Sprintf("are taken as they were %s ago, when it was last synced", time.Duration(status.GetTime()-c.GetSynced()).Round(time.Second))
			}
			sentences, said[c.GetName()] = append(sentences, "the Pods of RemoteCluster "+c.GetName()+" "+state), true
		}
	}
	return sentences
}
