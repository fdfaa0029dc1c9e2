package journey

import (
	"slices"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/trace"
)

// recent holds the journeys of a node's latest visits. A journey is finished at its last
// hook, without waiting for a drop by the kernel. Such a drop follows within microseconds,
// and finds its journey here.
type recent struct {
	journeys [64]*Journey
	next     int
}

func (r *recent) add(j *Journey) {
	r.journeys[r.next] = j
	r.next = (r.next + 1) % len(r.journeys)
}

// find returns the latest journey of a packet that the kernel has dropped, or nil.
func (r *recent) find(p packetID) *Journey {
	for i := range r.journeys {
		j := r.journeys[(r.next+len(r.journeys)-1-i)%len(r.journeys)]
		if j != nil && !j.stopped && j.packet.translatesTo(p) {
			return j
		}
	}
	return nil
}

// translatesTo reports whether q is p, perhaps with one end rewritten by a NAT that the trace does not follow.
func (p packetID) translatesTo(q packetID) bool {
	if p.id != q.id || p.seq != q.seq || p.flags != q.flags || p.offset != q.offset || p.flow.Protocol != q.flow.Protocol {
		return false
	}
	return p == q || p.id|p.seq != 0 && (p.flow.From == q.flow.From || p.flow.To == q.flow.To)
}

// beforeHooks reports whether the kernel dropped a packet inside the Pod that was sending it.
func beforeHooks(e *nodev1.Event) bool {
	return e.GetWhere() == nodev1.Place_PLACE_POD && e.GetPassage() == nodev1.Passage_PASSAGE_SENDING
}

// endsProbe reports whether a drop is that of the answer to a probe, for which the Pod has no socket.
func endsProbe(j *Journey, e *nodev1.Event) bool {
	return j.Reply && e.GetKernelReason() == "no_socket" && e.GetDport() >= flow.FirstProbePort
}

// Fault returns the step that tells of trouble which is not our policy's: the kernel's drop,
// the failure of the packet's flow, or what an ICMP error reports. Its Event is nil if there is none.
func (j *Journey) Fault() Step {
	for _, visit := range slices.Backward(j.Visits) {
		if i := slices.IndexFunc(visit.Events, event.IsFault); i >= 0 {
			return Step{Node: visit.Node, Event: visit.Events[i]}
		}
	}
	last := j.Visits[len(j.Visits)-1]
	if _, quotes := flow.Quoted(last.last()); quotes {
		// Only a flow's first error has a step of its own.
		return Step{Node: last.Node, Event: refusal(last.last(), event.ICMPErrorOf(last.last()).Cause())}
	}
	return Step{}
}

// refusal returns the step that says that e's packet refuses its flow.
func refusal(e *nodev1.Event, cause nodev1.EventCause) *nodev1.Event {
	e = proto.CloneOf(e)
	e.Reason, e.Direction, e.Cause, e.Note = uint32(trace.Refused), nodev1.Direction_DIRECTION_REPLY, cause, ""
	return e
}

// Advice returns the next step after a drop that no rule is the cause of, or after the
// journey's [Journey.Fault], if it has one that policy did not forestall.
func (j *Journey) Advice() []string {
	switch o, fault := j.Outcome(), j.Fault(); {
	case o.Fate == Dropped && event.ReasonOf(o.Event).Kind == event.Invalid:
		return event.Notes(o.Event)
	case o.Fate != Dropped && fault.Event != nil:
		return event.NotesOn(fault.Node, fault.Event)
	}
	return nil
}

// Troubled reports whether the packet has a [Journey.Fault], or is an ICMP error.
func (j *Journey) Troubled() bool { return flow.IsICMPError(j.Packet()) || j.Fault().Event != nil }
