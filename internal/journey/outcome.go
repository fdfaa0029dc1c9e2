package journey

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/trace"
)

// Fate is how a journey ends.
type Fate int

// The fates of a packet.
const (
	// Underway: the packet was sent on, and the next hook has not reported yet.
	Underway Fate = iota
	// Delivered: the destination Pod's hook let it in.
	Delivered
	// Dropped: a hook dropped it.
	Dropped
	// Forwarded: the hooks passed it to the kernel, for an address that is no Pod's.
	Forwarded
	// Missing: it was sent on, and the next hook never reported it.
	Missing
	// Discarded: the kernel dropped it, on a node or inside a Pod.
	Discarded
)

// Outcome is a journey's Fate and the step that shows it.
type Outcome struct {
	Fate Fate
	Node string
	// Event is the drop, or else the last step.
	Event *nodev1.Event

	// awaited names the Pods that a packet for a Service may reach.
	awaited []string
	// translated says that a reply goes on under an address that is not traced.
	translated bool
	// hidden says that a request's flow is answered from where the trace does not see it.
	hidden bool
	// unfollowed, unsure and gone are the journey's.
	unfollowed, unsure, gone bool
	path                     path
}

// Outcome returns how the journey ends, as far as is known.
func (j *Journey) Outcome() Outcome {
	visit := j.Visits[len(j.Visits)-1]
	if visit.Hook == nodev1.Hook_HOOK_KERNEL {
		return Outcome{Fate: Discarded, Node: visit.Node, Event: visit.last()}
	}
	if drop := j.first(nodev1.Verdict_VERDICT_DROP); drop.Event != nil {
		return drop
	}
	return j.after(visit)
}

// after returns the outcome of a packet that a visit let go on, and that was not seen again.
func (j *Journey) after(visit Visit) Outcome {
	o := Outcome{Node: visit.Node, Event: visit.last(), hidden: j.hidden, unfollowed: j.unfollowed, unsure: j.unsure, gone: j.gone, path: j.path()}
	switch {
	case visit.Hook == nodev1.Hook_HOOK_POD_INGRESS:
		o.Fate = Delivered
	case o.Event.GetVerdict() != nodev1.Verdict_VERDICT_REDIRECT && Receiver(o.Event) == "":
		return j.onward(o)
	case j.overdue:
		o.Fate = Missing
		o.translated = j.translated && event.ReasonOf(o.Event).Kind == event.Forward
	}
	return o
}

// Locator names the node of a Pod, or "" if that is unknown, and says whether the
// trace is armed there. A packet is lost only if somebody was waiting for it.
type Locator func(pod string) (node string, watched bool)

// Sentence says what became of the packet, in text that is safe for a terminal:
//
//	Dropped at pod_ingress on worker-2, epoch 14: no ingress rule of SecurityGroup db-sg matches.
//
// locate may be nil.
func (j *Journey) Sentence(locate Locator) string {
	o := j.Outcome()
	e := o.Event
	var s, through string
	to, service := destination(e), j.Service()
	switch {
	case service != "" && Receiver(e) == "":
		to = "Service " + service
	case service != "":
		through = " through Service " + service
	}
	switch o.Fate {
	case Discarded:
		s = strings.TrimSuffix(event.FaultSentence(o.Node, e), ".")
	case Dropped:
		if through != "" {
			through = " on its way to " + to + through
		}
		s = fmt.Sprintf("Dropped at %s on %s%s, epoch %d: %s", trace.HookName(e.GetHook()), o.Node, through, e.GetEpoch(), event.Clause(e))
	case Delivered:
		s = fmt.Sprintf("Delivered to %s on %s%s, epoch %d%s", to, o.Node, through, e.GetEpoch(), admission(j.Visits[len(j.Visits)-1]))
	case Forwarded:
		if e.GetRealKind() == nodev1.RealKind_REAL_KIND_OUTSIDE {
			to += " through a NATGateway"
		}
		s = fmt.Sprintf("Passed to the kernel of %s for %s, epoch %d%s", o.Node, to, e.GetEpoch(), admission(j.Visits[0]))
	case Missing:
		s = missing(o, locate)
		if service != "" && Receiver(e) == "" && !o.hidden && !o.unsure && e.GetVerdict() != nodev1.Verdict_VERDICT_REDIRECT {
			s = missingBackend(o, to, locate)
		}
	case Underway:
		s = fmt.Sprintf("Passed %s on %s, on its way to %s", trace.HookName(e.GetHook()), o.Node, to)
	}
	s += "."
	if o.Fate == Delivered || o.Fate == Forwarded {
		s = j.withFault(s, to)
	}
	return text.Line(s + j.audit())
}

// withFault corrects the sentence about a packet that passed, if the packet itself is bad news.
func (j *Journey) withFault(passed, to string) string {
	fault, e := j.Fault(), j.Packet()
	switch {
	case flow.IsICMPError(e) && fault.Event != nil:
		return event.FaultSentence(fault.Node, fault.Event)
	case flow.IsICMPError(e):
		return fmt.Sprintf("%s turned back a packet of %s, with ICMP '%s' (code %d).", flow.OfPacket(e).From, to, Label(e), e.GetIcmpCode())
	case fault.Event != nil:
		return event.FaultSentence(fault.Node, fault.Event) + " This packet: " + strings.ToLower(passed[:1]) + passed[1:]
	}
	return passed
}

// Audit returns the first drop that was only reported. Its Event is nil if there is none.
func (j *Journey) Audit() Outcome { return j.first(nodev1.Verdict_VERDICT_AUDIT) }

func (j *Journey) first(denial nodev1.Verdict) Outcome {
	for _, visit := range j.Visits {
		for _, e := range visit.Events {
			if e.GetVerdict() == denial {
				return Outcome{Fate: Dropped, Node: visit.Node, Event: e}
			}
		}
	}
	return Outcome{}
}

// Denial returns the outcome to explain: the drop, or else the first audit verdict.
func (j *Journey) Denial() Outcome {
	o := j.Outcome()
	if audit := j.Audit(); o.Fate != Dropped && audit.Event != nil {
		return audit
	}
	return o
}

// audit returns a sentence about [Journey.Audit], after a space.
func (j *Journey) audit() string {
	o := j.Audit()
	if o.Event == nil {
		return ""
	}
	return fmt.Sprintf(" Audit: it would be dropped by %s on %s, since %s.", trace.HookName(o.Event.GetHook()), o.Node, event.Clause(o.Event))
}

func missingBackend(o Outcome, service string, locate Locator) string {
	switch {
	case len(o.awaited) == 0:
		return fmt.Sprintf("Passed to the kernel of %s, but %s has no ready backend", o.Node, service)
	case o.Unwatched(locate):
		return fmt.Sprintf("Passed to the kernel of %s; the trace does not see all that reaches the backends of %s", o.Node, service)
	case flow.Translated(o.Event):
		return fmt.Sprintf("Passed to the kernel of %s, and not seen at %s, a backend of %s: check the network, routes and firewalls on the way", o.Node, o.awaited[0], service)
	}
	return fmt.Sprintf("Passed to the kernel of %s, and not seen at a backend of %s. If kube-proxy masquerades it to another node, it may have arrived unseen; if not, check kube-proxy and the network between the nodes", o.Node, service)
}

// Unwatched reports whether a Missing packet went where the trace does not see
// it, so that it may well have arrived.
func (o Outcome) Unwatched(locate Locator) bool {
	if unseen := o.translated || o.hidden || o.unfollowed || o.unsure || o.gone; o.Fate != Missing || locate == nil || unseen {
		return o.Fate == Missing && unseen
	}
	unwatched := func(pod string) bool {
		_, watched := locate(pod)
		return pod != "" && !watched
	}
	return unwatched(Receiver(o.Event)) || slices.ContainsFunc(o.awaited, unwatched)
}

func missing(o Outcome, locate Locator) string {
	var far string
	if locate != nil {
		far, _ = locate(Receiver(o.Event))
	}
	reason := trace.Reason(o.Event.GetReason())
	switch {
	case o.gone:
		return fmt.Sprintf("%s. The packet passed %s on %s", client.GoneSentence(Receiver(o.Event)), trace.HookName(o.Event.GetHook()), o.Node)
	case o.translated:
		return fmt.Sprintf("Passed to the kernel of %s; %s seems to have dialled a Service, so trace that Service to see the reply arrive", o.Node, destination(o.Event))
	case o.hidden:
		return fmt.Sprintf("Passed %s on %s; its flow is answered, but the trace does not see the far end, as when a node masquerades it", trace.HookName(o.Event.GetHook()), o.Node)
	case o.unfollowed:
		return fmt.Sprintf("Sent on from %s to %s, on a port that the trace does not select: trace Service %s to see it arrive", o.Node, destination(o.Event), o.Event.GetService())
	case o.unsure:
		return fmt.Sprintf("Passed %s on %s; it may have reached a Pod that the trace did not know of yet", trace.HookName(o.Event.GetHook()), o.Node)
	case o.Unwatched(locate) && far == "":
		return fmt.Sprintf("Passed %s on %s; the trace cannot find the node of %s", trace.HookName(o.Event.GetHook()), o.Node, destination(o.Event))
	case o.Unwatched(locate):
		return fmt.Sprintf("Passed %s on %s; the trace does not see all that reaches %s, the node of %s", trace.HookName(o.Event.GetHook()), o.Node, far, destination(o.Event))
	case reason == trace.RedirectVXLAN:
		return fmt.Sprintf("Left %s and never reached %s: check that the nodes can reach each other's tunnel port", o.Node, cmp.Or(far, "the node of "+destination(o.Event)))
	case reason == trace.RedirectIfindex:
		return fmt.Sprintf("Redirected on %s and never reached %s: check that its interface is up", o.Node, destination(o.Event))
	}
	return fmt.Sprintf("Passed to the kernel of %s and never reached %s: no drop was reported, so check the network, routes and firewalls on the way", o.Node, destination(o.Event))
}

func destination(e *nodev1.Event) string {
	if to := flow.OfPacket(e).To; to.Addr.IsValid() && Receiver(e) == "" {
		return cmp.Or(to.ExternalName(), to.Addr.String())
	}
	return cmp.Or(Receiver(e), "its destination")
}

// admission says why a visit let the packet pass, after a colon.
func admission(visit Visit) string {
	var allowed, passed []string
	for _, e := range visit.Events {
		switch kind := event.ReasonOf(e).Kind; {
		case kind == event.Tracked:
			return ": " + event.Clause(e)
		case kind.Admits(): // It repeats the rule of the step before.
		case e.GetVerdict() != nodev1.Verdict_VERDICT_PASS || e.GetRule() == "":
		case kind == event.Defer:
			passed = append(passed, event.PassedOn(e))
		default:
			allowed = append(allowed, event.Cited(e)+" of "+event.Objects(e))
		}
	}
	switch {
	case len(allowed) > 0:
		return ": allowed by " + strings.Join(allowed, " and ")
	case len(passed) > 0:
		return ": " + strings.Join(passed, ", ") + ", and no later layer drops it"
	}
	return ""
}

// Decider names the objects and rule behind a step without their kind, which the
// step's label gives: "db-acl 100". It is safe for a terminal.
func Decider(e *nodev1.Event) string {
	if event.ReasonOf(e).Kind == event.Defer && e.GetRule() == "" {
		return "no rule matches"
	}
	names := text.Join(strings.Split(e.GetPolicy(), ","), ",", func(ref string) string { return ref[strings.IndexByte(ref, '/')+1:] })
	rule := event.Rule(e)
	if rule != "" && strings.HasPrefix(e.GetPolicy(), string(policy.KindAccessControlPolicy)+"/") {
		rule = event.Cited(e) // A bare number would read as a NetworkPolicy's rule.
	}
	return text.Safe(strings.TrimSpace(names + " " + rule))
}
