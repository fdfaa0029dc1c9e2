package pcap

import (
	"cmp"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/trace"
)

// entry is a packet that waits to be written.
type entry struct {
	time   time.Time
	visits []journey.Visit
	// packet is nil if its bytes were lost.
	packet   *nodev1.Packet
	reply    bool
	sentence string
	state    state
}

// state is what has become of an entry.
type state int

const (
	waiting state = iota
	written
	passedOver
)

func (e *entry) first() *nodev1.Event { return e.visits[0].Events[0] }

func (e *entry) last() *nodev1.Event {
	events := e.visits[len(e.visits)-1].Events
	return events[len(events)-1]
}

// verdict is that of the gravest step.
func (e *entry) verdict() string {
	verdict := "pass"
	for _, visit := range e.visits {
		for _, step := range visit.Events {
			if step.GetVerdict() == nodev1.Verdict_VERDICT_DROP {
				return "drop"
			}
			if step.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT {
				verdict = "audit"
			}
		}
	}
	return verdict
}

// comment reads like:
//
//	shop/web -> shop/db; hooks: pod_egress on worker-1, pod_ingress on worker-2; verdict: pass. Delivered to …
func (e *entry) comment() string {
	// A block's option holds at most 64 KiB.
	const longest = 4096
	// name takes an end as the hook nearest to it saw it, and as the other did.
	name := func(near, far flow.End) string {
		return cmp.Or(string(near.Pod), string(far.Pod), near.ExternalName(), flow.End{Addr: near.Addr}.Socket(), "unknown")
	}
	first, last := flow.OfPacket(e.first()), flow.OfPacket(e.last())
	from, to := name(first.From, last.From), name(last.To, first.To)
	hooks := text.Join(e.visits, ", ", func(v journey.Visit) string { return trace.HookName(v.Hook) + " on " + v.Node })
	comment := text.Line(from + " -> " + to + "; hooks: " + hooks + "; verdict: " + e.verdict() + ". " + e.sentence)
	if len(comment) > longest {
		return string([]rune(comment[:longest])) + "…"
	}
	return comment
}

// fingerprint is what NAT leaves alone in a packet.
type fingerprint struct{ vpc, etherType, proto, id, offset, seq, flags uint32 }

func (e *entry) fingerprint() fingerprint {
	p := e.first()
	return fingerprint{p.GetVpcId(), p.GetEtherType(), p.GetProto(), event.PacketID(p), p.GetFragmentOffset(), p.GetTcpSeq(), p.GetTcpFlags()}
}

// continuedBy reports whether an entry with the same fingerprint is the rest of this
// packet's way. A trace that does not follow a Service shows one journey that only leaves,
// and another that only arrives, though they still share a port. A kernel's drop may
// also be reported after its journey was finished.
func (e *entry) continuedBy(tail *entry) bool {
	left, arrived := flow.OfPacket(e.first()), flow.OfPacket(tail.first())
	next := tail.first().GetHook()
	follows := next == nodev1.Hook_HOOK_KERNEL || e.last().GetHook() == nodev1.Hook_HOOK_POD_EGRESS && next != nodev1.Hook_HOOK_POD_EGRESS
	return follows && e.verdict() != "drop" && tail.time.Sub(e.time).Abs() < journey.Patience/2 &&
		(e.first().GetLength() == tail.first().GetLength() || tail.first().GetMoreFragments()) &&
		(left.From.Port == arrived.From.Port || left.To.Port == arrived.To.Port)
}

// showsBetter reports whether the bytes at a later step replace those at the first. Those of a
// reply's delivery do, so that both directions have the initiator's addresses whatever NAT lies
// between. So do those of a first fragment, since the other fragments are written too.
func (e *entry) showsBetter(later *nodev1.Event) bool {
	return e.reply && later.GetHook() == nodev1.Hook_HOOK_POD_INGRESS || later.GetMoreFragments() && !e.first().GetMoreFragments()
}

// join makes one entry of a packet's two halves.
func join(head, tail *entry) entry {
	joined := entry{
		time: head.time, visits: slices.Concat(head.visits, tail.visits), sentence: tail.sentence, state: waiting,
		packet: cmp.Or(head.packet, tail.packet), reply: head.reply || tail.reply,
	}
	if joined.showsBetter(tail.last()) {
		joined.packet = cmp.Or(tail.packet, head.packet)
	}
	return joined
}
