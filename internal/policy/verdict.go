package policy

import "net/netip"

// Query is what one Pod's rules are asked about a flow.
type Query struct {
	// Peer is the address of the other end.
	Peer     netip.Addr
	Protocol Protocol
	// Port is the destination port, where the protocol has one.
	Port uint16
	// Open marks a flow that was admitted before. Without a Backend, it lasts while
	// any backend of its Service is allowed, where a new one needs all of them.
	Open bool
	// Sender matters on ingress.
	Sender Sender
	// Backend is where the node sent a flow to a Service, if that is known. It equals
	// Peer and Port if kube-proxy left them alone.
	Backend netip.AddrPort
}

// Untranslated reports whether the flow is known to have gone to the Service's address itself.
func (q Query) Untranslated() bool {
	return q.Backend.IsValid() && q.Backend == netip.AddrPortFrom(q.Peer, q.Port)
}

// Translated reports whether the flow is known to have gone to Backend instead of its address.
func (q Query) Translated() bool { return q.Backend.IsValid() && !q.Untranslated() }

// Sender says whether the node of a Pod itself opened a flow to it.
type Sender uint8

// The senders.
const (
	// SenderByAddress takes a flow from an address of the node for the node's own.
	SenderByAddress Sender = iota
	// SenderOwnNode is the node, from any address, or the Pod itself through a Service.
	// In an overlay, Peer is then the Pod's own address.
	SenderOwnNode
	// SenderOther is anyone else, even from an address of the node.
	SenderOther
)

// Outcome is what happens to a flow. Of two outcomes, the greater prevails.
type Outcome uint8

// The outcomes.
const (
	Passed Outcome = iota
	// Audited is delivered, but enforcing would drop it.
	Audited
	Dropped
)

// Verdict is what one direction of one Pod does with a flow, and why.
type Verdict struct {
	Outcome Outcome
	// Decisions has one for each attached layer, in order. They go on past a
	// denial, where the programs stop.
	Decisions []Decision
}

// Allowed reports whether the flow is delivered, if only thanks to audit.
func (v Verdict) Allowed() bool { return v.Outcome != Dropped }

// Denial returns the first decision that drops the flow, or else the first that
// would if it were enforced. It is nil for a flow that no layer denies. As in the
// programs, what only the node's audit mode lets through precedes the audited objects.
func (v Verdict) Denial() *Decision {
	var labelled *Decision
	for i := range v.Decisions {
		switch d := &v.Decisions[i]; {
		case d.Allowed() || d.Outcome() != v.Outcome:
		case d.Audit == nil || d.Audit.byNode():
			return d
		case labelled == nil:
			labelled = d
		}
	}
	return labelled
}

// Decision is what one layer does with a flow.
type Decision struct {
	Layer LayerKind
	// Action is that of the Rule, or else the layer's default.
	Action Action
	// By is the object whose Rule decided, or else all that are attached, but for allow-lists beside a policy that isolates.
	By []Ref
	// Rule is nil for an omitted direction, a default deny and a fault.
	Rule *Rule
	// Fault says why the layer fails closed.
	Fault string
	// Note is set when NetworkPolicy decided without its rules.
	Note Note
	// Service is set when the layer judged a Service's address, and Backend
	// when that one of its backends decided. An open flow's Backend may outlast its Service.
	Service *Service
	Backend netip.AddrPort
	// Unasked is set when an earlier layer has ended the matter. The Action is then Pass.
	Unasked bool
	// PeerAwaited is set when the Rule denies a Pod that is not known yet, because its selector may match.
	PeerAwaited bool
	// Audit is set when the decision is reported and not enforced.
	Audit Audit

	// lists are the rules that were tried, if none of them matched.
	lists []RuleList
}

// Allowed reports whether the layer lets the flow go on, be it enforced or not.
func (d Decision) Allowed() bool { return d.Action != Deny }

// Unmatched reports whether the layer denies because no rule matched.
func (d Decision) Unmatched() bool {
	return !d.Allowed() && d.Rule == nil && d.Fault == "" && d.Note == ""
}

// Outcome returns what this decision alone does to the flow.
func (d Decision) Outcome() Outcome {
	switch {
	case d.Allowed():
		return Passed
	case d.Audit != nil:
		return Audited
	}
	return Dropped
}

// Note is a reason that lies outside the rules.
type Note string

// The notes, as events carry them.
const (
	NoteOwnNode    Note = "the Pod's own node is always admitted"
	NoteNoBackends Note = "the Service has no ready backend for this port"
)
