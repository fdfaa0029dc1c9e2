// Package droplog finds the drop that made a connection fail, which another node may have seen.
package droplog

import (
	"cmp"
	"net/netip"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

const (
	// lead is how far from a failure a drop may be and still explain it.
	lead = 10 * time.Second
	// A drop after this long a silence begins a new run.
	silence = 5 * time.Minute
	// kept bounds a generation of the log, since a port scan makes a drop of each port.
	kept = 8192
)

// Sighting is an event and the node that reported it.
type Sighting struct {
	Node  string
	Event *nodev1.Event
}

// Time is when the event happened.
func (s Sighting) Time() time.Time { return time.Unix(0, s.Event.GetTime()) }

// Route is a flow without the client's port, which changes with each connection.
type Route struct {
	vpc      policy.VpcID
	protocol policy.Protocol
	from     netip.Addr
	to       netip.AddrPort
}

// RouteOf returns a flow's route.
func RouteOf(f flow.Flow) Route {
	return Route{f.Vpc, f.Protocol, f.From.Addr, f.WithoutIdentifier().To.AddrPort()}
}

// trail is what a drop shares with the failure that it causes: the route or, where
// NAT has changed the destination, the client's socket.
type trail struct {
	Route
	clientPort uint16
}

func trailsOf(e *nodev1.Event) [2]trail {
	f := flow.Of(e)
	return [...]trail{{Route{vpc: f.Vpc, protocol: f.Protocol, from: f.From.Addr}, f.From.Port}, {Route: RouteOf(f)}}
}

// run is the latest drop on a trail, and when the drops there began.
type run struct {
	Sighting
	first time.Time
}

func (r run) covers(t time.Time) bool {
	return r.Event != nil && r.first.Sub(t) <= lead && t.Sub(r.Time()) <= lead
}

// Log holds the latest drops, the kernel's or policy's, in two generations. The zero value is empty.
type Log struct{ newer, older map[trail]run }

// Add keeps an event if it is a drop.
func (l *Log) Add(s Sighting) {
	if s.Event.GetVerdict() != nodev1.Verdict_VERDICT_DROP {
		return
	}
	if l.newer == nil || len(l.newer) >= kept {
		l.newer, l.older = map[trail]run{}, l.newer
	}
	for _, t := range trailsOf(s.Event) {
		r := l.on(t)
		if s.Time().Sub(r.Time()) > silence {
			r.first = s.Time()
		}
		l.newer[t] = run{s, r.first}
	}
}

func (l *Log) on(t trail) run { return cmp.Or(l.newer[t], l.older[t]) }

// Behind returns the drop that tells more of a failed connection than its own event does.
func (l *Log) Behind(failure *nodev1.Event) (Sighting, bool) {
	reason, cause := trace.Reason(failure.GetReason()), failure.GetCause()
	silent := cause == nodev1.EventCause_EVENT_CAUSE_NO_ANSWER
	if reason != trace.Unanswered && reason != trace.Refused && !silent {
		return Sighting{}, false
	}
	vague := silent || cause == nodev1.EventCause_EVENT_CAUSE_UNSPECIFIED || cause == nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING
	for _, t := range trailsOf(failure) {
		drop := l.on(t)
		// Policy drops in silence, so it is never behind a refusal.
		if !drop.covers(time.Unix(0, failure.GetTime())) || reason == trace.Refused && event.Denied(drop.Event) {
			continue
		}
		if vague || cause == drop.Event.GetCause() {
			return drop.Sighting, true
		}
	}
	return Sighting{}, false
}
