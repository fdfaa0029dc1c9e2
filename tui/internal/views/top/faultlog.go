package top

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/droplog"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const (
	// faultWindow is how long a fault is listed after its last event.
	faultWindow = 5 * time.Minute
	// A fault that has been quiet for this long goes below those that go on.
	faultQuiet = 15 * time.Second
	// keptFaults bounds the log's memory, since a port scan makes a fault of each port.
	keptFaults = 1024
)

// faultKey is what the repeats of a fault share.
type faultKey struct {
	route                       droplog.Route
	node, kernelReason, dnsName string
	reason                      trace.Reason
	cause                       nodev1.EventCause
}

// fault is a run of like kernel drops, or of like failed connections. It holds the latest.
type fault struct {
	droplog.Sighting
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
	if trace.Reason(f.Event.GetReason()) == trace.Reset {
		rank++
	}
	return rank
}

// involves reports whether a fault concerns a row's Pod or, without one, its node.
func (f fault) involves(r row) bool {
	if r.pod == "" {
		return f.Node == r.node
	}
	return string(f.flow.From.Pod) == r.pod || string(f.flow.To.Pod) == r.pod
}

// faultLog folds the nodes' events into faults. It is safe for concurrent use.
type faultLog struct {
	mu     sync.Mutex
	faults map[faultKey]*fault
	drops  droplog.Log
}

func newFaultLog() *faultLog {
	return &faultLog{faults: map[faultKey]*fault{}}
}

// feed does not announce its news: Top draws once a second.
func (l *faultLog) feed(source view.Source) view.Feed {
	return func(ctx context.Context, _ func()) {
		query := client.EventQuery{Filters: []string{"reason!=" + trace.ConntrackInstall.Name()}, Since: source.Now().Add(-faultWindow)}
		for update := range source.Follow(ctx, query).Updates {
			l.mu.Lock()
			for _, e := range update.Events {
				l.add(droplog.Sighting{Node: update.Node, Event: e})
			}
			l.mu.Unlock()
		}
	}
}

func (l *faultLog) add(s droplog.Sighting) {
	e, f := s.Event, flow.Of(s.Event)
	key := faultKey{droplog.RouteOf(f), s.Node, e.GetKernelReason(), e.GetDnsName(), trace.Reason(e.GetReason()), e.GetCause()}
	l.drops.Add(s)
	if key.reason == trace.Connected {
		l.takeBack(key)
	}
	if !event.IsFault(e) {
		return
	}
	run := l.faults[key]
	if run == nil || s.Time().Sub(run.Time()) > faultWindow {
		l.makeRoom()
		run = &fault{id: fmt.Sprint(key), first: s.Time()}
		l.faults[key] = run
	}
	run.count += max(e.GetCount(), 1)
	if e.GetTime() >= run.Event.GetTime() {
		run.Sighting, run.flow = s, f
	}
}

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
	keys := slices.SortedFunc(maps.Keys(l.faults), func(a, b faultKey) int { return l.faults[a].Time().Compare(l.faults[b].Time()) })
	for _, key := range keys[:keptFaults/2] {
		delete(l.faults, key)
	}
}

// list returns the recent faults: by rank, and then the newest first. A
// failed connection gives way to the drop that caused it, if a picked node saw one.
func (l *faultLog) list(now time.Time) (faults []fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range l.faults {
		f := *run
		if f.idle = now.Sub(f.Time()); f.idle > faultWindow {
			continue
		}
		if drop, ok := l.drops.Behind(run.Event); ok {
			if event.IsFault(drop.Event) {
				continue // It has its own place in the list.
			}
			f.Sighting = drop
		}
		faults = append(faults, f)
	}
	slices.SortFunc(faults, func(a, b fault) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), b.first.Compare(a.first), cmp.Compare(a.id, b.id))
	})
	return faults
}
