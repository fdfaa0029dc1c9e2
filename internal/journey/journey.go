// Package journey joins the events of one packet, from any hook and any node,
// into the path of that packet, and says how the path ends. A [Session] does so for
// a whole trace, for the command and the console alike.
package journey

import (
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
)

// Visit is a packet's stay at one hook.
type Visit struct {
	Node string
	Hook nodev1.Hook
	// Events are in order, and never empty.
	Events []*nodev1.Event
}

func (v Visit) last() *nodev1.Event { return v.Events[len(v.Events)-1] }

// Journey is one packet's way through the hooks. Its Joiner changes it until it
// is Finished.
type Journey struct {
	// Number counts the journeys of a Joiner from 1.
	Number int
	// Visits are in the order in which a packet crosses hooks, whatever the clocks
	// say and whichever node reported first. There is at least one.
	Visits []Visit
	// Reply says that the packet runs from a flow's responder to its initiator.
	Reply bool
	// ReplyTo is the Number of the request that a reply follows, if that was seen.
	ReplyTo int
	// Finished says that no hook's visit will be added: the journey is whole, or the
	// Joiner has stopped waiting for the rest.
	Finished bool
	// Amended says that the journey was returned as Finished before the kernel's drop of
	// its packet was reported. That drop is its last visit, and its only one if it was released.
	Amended bool

	packet packetID
	flow   flow.Flow
	// sent is the flow as its Pod sent it, if pod_egress translated that.
	sent  flow.Flow
	nat   *nat
	heard time.Time
	// overdue says that the next visit was awaited in vain.
	overdue bool
	// left says that pod_egress reported the packet.
	left bool
	// request is what an unfinished reply follows.
	request *Journey
	// translated says that the request arrived without being seen to leave, as
	// when it was sent to a Service that the trace does not follow.
	translated bool
	// hidden says that the flow's replies arrive without being seen to leave, so that
	// the far end sees the flow under other addresses.
	hidden bool
	// unfollowed says that pod_egress gave the packet a port that the trace does not select.
	unfollowed bool
	// unsure says that the packet may have reached a Pod that the trace did not know of yet.
	unsure bool
	// gone says that the Pod which the packet was sent to has ended.
	gone bool
	// stopped says that a hook or the kernel dropped the packet.
	stopped bool
	// batch is the Joiner's count of batches when the journey was finished.
	batch int
	// counted is what a Session has added to its Tally for the journey.
	counted Tally
}

// Packet returns the event that knows the most about the packet: ports that only
// the fragment map supplies are missing from earlier steps.
func (j *Journey) Packet() *nodev1.Event { return j.Visits[0].last() }

// Time returns when the packet met its first hook.
func (j *Journey) Time() time.Time { return time.Unix(0, j.Visits[0].Events[0].GetTime()) }

// Step is one event of a journey.
type Step struct {
	Node  string
	Event *nodev1.Event
	// Elapsed counts from the first step, and never decreases.
	Elapsed time.Duration
}

// Steps returns every event in order. Where a node's clock would have the packet
// arrive before it left, all of that node's times move forward together.
func (j *Journey) Steps() []Step {
	var steps []Step
	start := j.Visits[0].Events[0].GetTime()
	var elapsed, shift time.Duration
	for i, visit := range j.Visits {
		if i > 0 && visit.Node != j.Visits[i-1].Node {
			shift = 0
		}
		for _, e := range visit.Events {
			at := time.Duration(e.GetTime() - start)
			shift = max(shift, elapsed-at)
			elapsed = at + shift
			steps = append(steps, Step{Node: visit.Node, Event: e, Elapsed: elapsed})
		}
	}
	return steps
}

// Order ranks hooks as a packet crosses them. The kernel's drop comes last, wherever it falls.
func Order(hook nodev1.Hook) int {
	switch hook {
	case nodev1.Hook_HOOK_POD_EGRESS:
		return 0
	case nodev1.Hook_HOOK_VXLAN_INGRESS:
		return 1
	case nodev1.Hook_HOOK_KERNEL:
		return 3
	default:
		return 2
	}
}

// whole reports whether both ends of the journey are known. A hook between them
// is on the node of the last, which reports in order.
func (j *Journey) whole() bool {
	first := j.Visits[0]
	begun := first.Hook == nodev1.Hook_HOOK_POD_EGRESS || beforeHooks(first.last()) ||
		first.Hook != nodev1.Hook_HOOK_VXLAN_INGRESS && first.last().GetSrcPod() == "" && !j.nat.fromBackend(first.last())
	return begun && j.Outcome().Fate != Underway
}

// accepts reports whether the visit can belong to this journey, rather than to
// another packet with the same headers.
func (j *Journey) accepts(v Visit) bool {
	for _, known := range j.Visits {
		earlier, later := known, v
		if Order(v.Hook) < Order(known.Hook) {
			earlier, later = v, known
		}
		if Order(earlier.Hook) == Order(later.Hook) || earlier.last().GetVerdict() == nodev1.Verdict_VERDICT_DROP {
			return false
		}
		// After pod_egress, every hook is on the node that the packet ends on.
		if later.Hook == nodev1.Hook_HOOK_KERNEL &&
			(beforeHooks(later.last()) || earlier.Hook != nodev1.Hook_HOOK_POD_EGRESS && earlier.Node != later.Node) {
			return false
		}
	}
	return true
}
