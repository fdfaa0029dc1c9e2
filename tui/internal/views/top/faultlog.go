package top

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const (
	// faultWindow is how long a fault is listed after its last event.
	faultWindow = 5 * time.Minute
	// A fault that has been quiet for this long goes below those that go on.
	faultQuiet = 15 * time.Second
	// dropLead is how far from a failure a drop may be and still explain it.
	dropLead = 10 * time.Second
	// keptFaults and keptDrops bound the log's memory, since a port scan makes a fault of each port.
	keptFaults, keptDrops = 1024, 8192
)

// sighting is an event and the node that reported it.
type sighting struct {
	node  string
	event *nodev1.Event
}

func (s sighting) time() time.Time { return time.Unix(0, s.event.GetTime()) }

// route is a flow without the client's port, which changes with each connection.
type route struct {
	vpc      policy.VpcID
	protocol policy.Protocol
	from     netip.Addr
	to       netip.AddrPort
}

func routeOf(f flow.Flow) route {
	return route{f.Vpc, f.Protocol, f.From.Addr, f.WithoutIdentifier().To.AddrPort()}
}

// trail is what a drop shares with the failure that it causes: the route or, where
// NAT has changed the destination, the client's socket.
type trail struct {
	route
	clientPort uint16
}

func trailsOf(f flow.Flow) [2]trail {
	return [...]trail{{route{vpc: f.Vpc, protocol: f.Protocol, from: f.From.Addr}, f.From.Port}, {route: routeOf(f)}}
}

// dropRun is the latest drop on a trail, and when the drops there began.
type dropRun struct {
	sighting
	first time.Time
}

func (d dropRun) covers(t time.Time) bool {
	return d.event != nil && d.first.Sub(t) <= dropLead && t.Sub(d.time()) <= dropLead
}

// faultKey is what the repeats of a fault share.
type faultKey struct {
	route
	node, kernelReason, dnsName string
	reason                      trace.Reason
	cause                       nodev1.EventCause
}

// fault is a run of like kernel drops, or of like failed connections. It holds the latest.
type fault struct {
	sighting
	flow  flow.Flow
	id    string
	count uint64
	first time.Time
	// idle is as of the poll.
	idle time.Duration
}

// rank puts the faults that go on first. Resets follow the others, which are often their cause.
func (f fault) rank() (rank int) {
	if f.idle >= faultQuiet {
		rank += 2
	}
	if trace.Reason(f.event.GetReason()) == trace.Reset {
		rank++
	}
	return rank
}

// involves reports whether a fault concerns a row's Pod or, without one, its node.
func (f fault) involves(r row) bool {
	if r.pod == "" {
		return f.node == r.node
	}
	return string(f.flow.From.Pod) == r.pod || string(f.flow.To.Pod) == r.pod
}

// faultLog folds the nodes' events into faults. It is safe for concurrent use.
type faultLog struct {
	mu     sync.Mutex
	faults map[faultKey]*fault
	// drops holds the drops on each trail, the kernel's or policy's, in two generations.
	drops, olderDrops map[trail]dropRun
}

func newFaultLog() *faultLog {
	return &faultLog{faults: map[faultKey]*fault{}, drops: map[trail]dropRun{}}
}

// feed does not announce its news: Top draws once a second.
func (l *faultLog) feed(source view.Source) view.Feed {
	return func(ctx context.Context, _ func()) {
		query := client.EventQuery{Filters: []string{"reason!=" + trace.ConntrackInstall.Name()}, Since: source.Now().Add(-faultWindow)}
		for update := range source.Follow(ctx, query).Updates {
			l.mu.Lock()
			for _, e := range update.Events {
				l.add(sighting{update.Node, e})
			}
			l.mu.Unlock()
		}
	}
}

func (l *faultLog) add(s sighting) {
	e, f := s.event, flow.Of(s.event)
	key := faultKey{routeOf(f), s.node, e.GetKernelReason(), e.GetDnsName(), trace.Reason(e.GetReason()), e.GetCause()}
	if e.GetVerdict() == nodev1.Verdict_VERDICT_DROP {
		if len(l.drops) >= keptDrops {
			l.drops, l.olderDrops = map[trail]dropRun{}, l.drops
		}
		for _, t := range trailsOf(f) {
			run := l.dropsOn(t)
			if s.time().Sub(run.time()) > faultWindow {
				run.first = s.time()
			}
			l.drops[t] = dropRun{s, run.first}
		}
	}
	if key.reason == trace.Connected {
		l.takeBack(key)
	}
	if !event.IsFault(e) {
		return
	}
	run := l.faults[key]
	if run == nil || s.time().Sub(run.time()) > faultWindow {
		l.makeRoom()
		run = &fault{id: fmt.Sprint(key), first: s.time()}
		l.faults[key] = run
	}
	run.count += max(e.GetCount(), 1)
	if e.GetTime() >= run.event.GetTime() {
		run.sighting, run.flow = s, f
	}
}

func (l *faultLog) dropsOn(t trail) dropRun { return cmp.Or(l.drops[t], l.olderDrops[t]) }

// takeBack forgets one failure of a flow that has connected after all.
func (l *faultLog) takeBack(connected faultKey) {
	for key, run := range l.faults {
		if key.route == connected.route && key.node == connected.node && (key.reason == trace.Unanswered || key.reason == trace.Refused) {
			if run.count--; run.count == 0 {
				delete(l.faults, key)
			}
			return
		}
	}
}

// makeRoom lets the older half of a full log go.
func (l *faultLog) makeRoom() {
	if len(l.faults) < keptFaults {
		return
	}
	keys := slices.SortedFunc(maps.Keys(l.faults), func(a, b faultKey) int { return l.faults[a].time().Compare(l.faults[b].time()) })
	for _, key := range keys[:keptFaults/2] {
		delete(l.faults, key)
	}
}

// dropBehind returns the drop that tells more of a failed connection than its own event does.
func (l *faultLog) dropBehind(f *fault) (sighting, bool) {
	reason, cause := trace.Reason(f.event.GetReason()), f.event.GetCause()
	silent := cause == nodev1.EventCause_EVENT_CAUSE_NO_ANSWER
	if reason != trace.Unanswered && reason != trace.Refused && !silent {
		return sighting{}, false
	}
	vague := silent || cause == nodev1.EventCause_EVENT_CAUSE_UNSPECIFIED || cause == nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING
	for _, t := range trailsOf(f.flow) {
		drop := l.dropsOn(t)
		// Policy drops in silence, so it is never behind a refusal.
		if !drop.covers(f.time()) || reason == trace.Refused && event.Denied(drop.event) {
			continue
		}
		if vague || cause == drop.event.GetCause() {
			return drop.sighting, true
		}
	}
	return sighting{}, false
}

// list returns the recent faults: by rank, and then the newest first. A
// failed connection gives way to the drop that caused it, if a picked node saw one.
func (l *faultLog) list(now time.Time) (faults []fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range l.faults {
		f := *run
		if f.idle = now.Sub(f.time()); f.idle > faultWindow {
			continue
		}
		if drop, ok := l.dropBehind(run); ok {
			if event.IsFault(drop.event) {
				continue // It has its own place in the list.
			}
			f.sighting = drop
		}
		faults = append(faults, f)
	}
	slices.SortFunc(faults, func(a, b fault) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), b.first.Compare(a.first), cmp.Compare(a.id, b.id))
	})
	return faults
}
