package event

import (
	"cmp"
	"strconv"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	noRule       = nodev1.EventCause_EVENT_CAUSE_NO_RULE
	unrestricted = nodev1.EventCause_EVENT_CAUSE_UNRESTRICTED
	byRule       = nodev1.EventCause_EVENT_CAUSE_RULE
	peerAwaited  = nodev1.EventCause_EVENT_CAUSE_PEER_AWAITED
	passedOn     = nodev1.EventCause_EVENT_CAUSE_PASSED_ON
)

const (
	ruleClause    = "{side} rule {rule} of {policy} denies it"
	awaitedClause = "{side} rule {rule} of {policy} may select the peer, which the node did not know"
)

// cause describes a value of nodev1.EventCause. Its clause and advice are as in a [wording].
type cause struct {
	name string
	// unmatched says that the rules were asked, and none matched.
	unmatched bool
	// brief is set if the packet was denied for want of a conntrack entry. It stands for the cause in a narrow column.
	brief          string
	clause, advice string
}

// causes has a row for each value. A test holds it equal to the enum, and to
// docs/reference/events.md.
var causes = [...]cause{
	nodev1.EventCause_EVENT_CAUSE_RULE:            {name: "rule", clause: ruleClause},
	nodev1.EventCause_EVENT_CAUSE_NO_RULE:         {name: "no_rule", unmatched: true},
	nodev1.EventCause_EVENT_CAUSE_UNRESTRICTED:    {name: "unrestricted"},
	nodev1.EventCause_EVENT_CAUSE_FAILS_CLOSED:    {name: "fails_closed", advice: "The policy cannot be enforced as written, so this direction fails closed: it denies every flow until that is fixed."},
	nodev1.EventCause_EVENT_CAUSE_OWN_NODE:        {name: "own_node", advice: "NetworkPolicy admits whatever a Pod's own node itself sends, so that the kubelet's probes pass. A NetworkACL or SecurityGroup can."},
	nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS:     {name: "no_backends", advice: "NetworkPolicy judges a Service's address by its ready backends, and this port has none. Check the port, the Service's selector and its Pods' readiness."},
	nodev1.EventCause_EVENT_CAUSE_UNDECLARED_PORT: {name: "undeclared_port"},
	nodev1.EventCause_EVENT_CAUSE_MID_STREAM: {
		name: "mid_stream", brief: "mid-stream", clause: "conntrack did not know its connection",
		advice: "This is no SYN, so it is the middle of a connection, and may be a reply. Without an entry it was judged as a new flow from its sender, so a rule is not the cure. The connection may have idled past its lifetime, closed, or begun before the Pod was tracked.",
	},
	nodev1.EventCause_EVENT_CAUSE_RULES_GONE: {name: "rules_gone"},
	nodev1.EventCause_EVENT_CAUSE_NO_PORTS:   {name: "no_ports"},
	nodev1.EventCause_EVENT_CAUSE_NOT_IPV4:   {name: "not_ipv4"},
	nodev1.EventCause_EVENT_CAUSE_NO_ROUTE:   {name: "no_route"},
	nodev1.EventCause_EVENT_CAUSE_BAD_SOURCE: {name: "bad_source"},
	nodev1.EventCause_EVENT_CAUSE_UNTRACKED_REPLY: {
		name: "untracked_reply", brief: "untracked reply", clause: "it answers an allowed flow that conntrack had no room for",
		advice: "The flow went untracked, or its entry was evicted, so this reply was judged as a new flow. A rule is not the cure: look in Conntrack for what fills the table, or raise the agent's --conntrack-entries.",
	},
	nodev1.EventCause_EVENT_CAUSE_NO_ROOM:        {name: "no_room", advice: "A map of the node is full, so this fails closed whatever the rules say. Status names what does not fit: make that smaller, or spread the Pods over more nodes."},
	nodev1.EventCause_EVENT_CAUSE_ROUTER_MESSAGE: {name: "router_message"},
	nodev1.EventCause_EVENT_CAUSE_PEER_AWAITED: {
		name:   "peer_awaited",
		advice: "A new Pod is judged by its labels once the node hears of it. If the address is a node's, list it in that Node's annotation juneau.loutres.me/node-addresses.",
	},
	nodev1.EventCause_EVENT_CAUSE_PASSED_ON:      {name: "passed_on"},
	nodev1.EventCause_EVENT_CAUSE_SERVICE_CLOSED: {name: "service_closed"},
	nodev1.EventCause_EVENT_CAUSE_NAT_FULL:       {name: "nat_full"},

	// The faults explain these.
	nodev1.EventCause_EVENT_CAUSE_FIREWALL:          {name: "firewall"},
	nodev1.EventCause_EVENT_CAUSE_TOO_BIG:           {name: "too_big"},
	nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING:     {name: "not_listening"},
	nodev1.EventCause_EVENT_CAUSE_LOOPBACK_ONLY:     {name: "loopback_only"},
	nodev1.EventCause_EVENT_CAUSE_TARGET_PORT:       {name: "target_port"},
	nodev1.EventCause_EVENT_CAUSE_ACCEPT_QUEUE_FULL: {name: "accept_queue_full"},
	nodev1.EventCause_EVENT_CAUSE_REJECTED:          {name: "rejected"},
	nodev1.EventCause_EVENT_CAUSE_UNREACHABLE:       {name: "unreachable"},
	nodev1.EventCause_EVENT_CAUSE_NO_NEIGHBOUR:      {name: "no_neighbour"},
	nodev1.EventCause_EVENT_CAUSE_REVERSE_PATH:      {name: "reverse_path"},
	nodev1.EventCause_EVENT_CAUSE_BUFFER_FULL:       {name: "buffer_full"},
	nodev1.EventCause_EVENT_CAUSE_QUEUE_FULL:        {name: "queue_full"},
	nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED:      {name: "ttl_exceeded"},
	nodev1.EventCause_EVENT_CAUSE_OTHER_PROGRAM:     {name: "other_program"},
	nodev1.EventCause_EVENT_CAUSE_MALFORMED:         {name: "malformed"},
	nodev1.EventCause_EVENT_CAUSE_KERNEL:            {name: "kernel"},
	nodev1.EventCause_EVENT_CAUSE_NXDOMAIN:          {name: "nxdomain"},
	nodev1.EventCause_EVENT_CAUSE_SERVFAIL:          {name: "servfail"},
	nodev1.EventCause_EVENT_CAUSE_DNS_REFUSED:       {name: "dns_refused"},
	nodev1.EventCause_EVENT_CAUSE_NO_ADDRESS:        {name: "no_address"},
	nodev1.EventCause_EVENT_CAUSE_NO_ANSWER:         {name: "no_answer"},
	nodev1.EventCause_EVENT_CAUSE_DNS_DROPPED:       {name: "dns_dropped"},
	nodev1.EventCause_EVENT_CAUSE_OTHER_FAMILY:      {name: "other_family"},
}

func lookupCause(c nodev1.EventCause) cause {
	if c < 0 || int(c) >= len(causes) {
		return cause{name: strconv.Itoa(int(c))}
	}
	return causes[c]
}

// CauseName returns a cause's word, such as "no_rule".
func CauseName(c nodev1.EventCause) string { return lookupCause(c).name }

// Decision is what the agent knows of how the rules decided a step.
type Decision struct {
	Policy, Rule string
	// Cause is set if something other than a rule, or the lack of one, decided.
	Cause nodev1.EventCause
	// MidStream says that a packet from the middle of a connection was judged as a new flow.
	MidStream bool
	// LostReply says that it answers a flow that went untracked or was evicted.
	LostReply bool
	// PeerAwaited says that the rule acted as it did because the peer's Pod was not known yet.
	PeerAwaited bool
	// PassedOn says that the step admits a flow which the last layer neither allowed nor denied.
	PassedOn bool
}

// CauseOf returns the cause of a step with this reason.
func (r *Reason) CauseOf(d Decision) nodev1.EventCause {
	switch {
	case r.Kind == Kernel || r.Kind == Fail:
		return cmp.Or(d.Cause, r.Cause)
	case !r.ByRules():
		return r.Cause
	case d.LostReply && r.Kind == Deny:
		return nodev1.EventCause_EVENT_CAUSE_UNTRACKED_REPLY
	case d.Cause != 0 || d.Policy == "":
		return d.Cause
	case d.MidStream && r.Kind == Deny:
		return nodev1.EventCause_EVENT_CAUSE_MID_STREAM
	case d.PeerAwaited:
		return peerAwaited
	case d.PassedOn:
		return passedOn
	case d.Rule != "":
		return byRule
	}
	return r.Cause
}

// ContinuesTCP reports whether a packet has a TCP header, and is not a connection's first.
func ContinuesTCP(proto, fragmentOffset, flags uint32) bool {
	return proto == uint32(policy.TCP) && fragmentOffset == 0 && !IsSYN(flags)
}

// AddCauses gives a cause to the events of agents, recordings and flow logs that
// predate the field. Whatever reads events in calls it.
func AddCauses(events ...*nodev1.Event) {
	for _, e := range events {
		e.Cause = causeOf(e)
	}
}

// causeOf returns an event's cause, and works it out if the event has none. It is
// the only reader of a note's text. The texts are those that old agents wrote, and
// must not follow a change to today's.
func causeOf(e *nodev1.Event) nodev1.EventCause {
	if e.GetCause() != 0 {
		return e.GetCause()
	}
	// An audit verdict does not tell whether conntrack knew the flow.
	midStream := e.GetVerdict() == nodev1.Verdict_VERDICT_DROP && ContinuesTCP(e.GetProto(), e.GetFragmentOffset(), e.GetTcpFlags())
	d := Decision{Policy: e.GetPolicy(), Rule: e.GetRule(), MidStream: midStream && e.GetRule() == ""}
	switch note := e.GetNote(); {
	case strings.HasPrefix(d.Policy, "Service/"):
		d.Cause = nodev1.EventCause_EVENT_CAUSE_UNDECLARED_PORT
	case note == "the Pod's own node is always admitted":
		d.Cause = nodev1.EventCause_EVENT_CAUSE_OWN_NODE
	case note == "the Service has no ready backend for this port":
		d.Cause = nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS
	case note == "decided by rules that changed while the agent was away":
		d.Cause = nodev1.EventCause_EVENT_CAUSE_RULES_GONE
	case note != "" && Denied(e):
		d.Cause = nodev1.EventCause_EVENT_CAUSE_FAILS_CLOSED
	}
	return ReasonOf(e).CauseOf(d)
}

// Denied reports whether our programs dropped an event's packet, or would have outside audit mode.
func Denied(e *nodev1.Event) bool {
	return e.GetVerdict() == nodev1.Verdict_VERDICT_DROP && e.GetHook() != nodev1.Hook_HOOK_KERNEL || audited(e)
}

// Failed reports whether an event tells of any trouble: it is [Denied], or [IsFault].
func Failed(e *nodev1.Event) bool { return Denied(e) || IsFault(e) }

// MissingEntry says in a word or two that an event's packet was denied for want of a
// conntrack entry, and that the rules which judged it are not at fault. It is empty otherwise.
func MissingEntry(e *nodev1.Event) string { return lookupCause(causeOf(e)).brief }

// DefaultDeny reports whether an event's packet was denied because no rule matched.
func DefaultDeny(e *nodev1.Event) bool { return Denied(e) && lookupCause(causeOf(e)).unmatched }
