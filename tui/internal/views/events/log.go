package events

import (
	"container/list"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/tui/internal/droplog"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const (
	// Each kind of row has its own room, so that passes cannot flush out drops,
	// nor either the gaps.
	keptDrops, keptPasses, keptGaps = 1000, 1000, 48
	// A repeat after this long a silence is news, and begins a row.
	eventSilence, gapSilence = time.Minute, 5 * time.Second
)

// likeness is what the repeats of a row share. It leaves out the client's port
// and the epoch, which change all the time.
type likeness struct {
	cluster, node          string
	flow                   view.Flow
	etherType, reason      uint32
	hook                   nodev1.Hook
	verdict                nodev1.Verdict
	direction              nodev1.Direction
	policy, rule, ruleText string
	note, kernelReason     string
	where                  nodev1.Place
	cause                  nodev1.EventCause
	// stage is set for a gap.
	stage nodev1.LossStage
}

// row is a run of like events, or of losses.
type row struct {
	likeness
	id string
	// event is the latest, and nil for a gap.
	event       *nodev1.Event
	count       uint64
	first, last time.Time

	// These are as of the poll.
	idle  time.Duration
	epoch uint32
	stale bool
	// amongClusters is set if other rows are of another cluster.
	amongClusters bool
	// behind is the drop that explains a failed connection, if a node saw one. It has only what a filter reads.
	behind *row

	// members are the rows that foldReplicas has summed up in this one. The
	// others count the Pods at their two ends, and their nodes.
	members                      []*row
	sources, destinations, nodes int
}

func (r *row) failed() bool  { return event.Failed(r.event) }
func (r *row) dropped() bool { return r.verdict == nodev1.Verdict_VERDICT_DROP }

// shelf keeps the rows that were most lately repeated.
type shelf struct {
	room    int
	silence time.Duration
	// rows holds *row, the most lately repeated at the front.
	rows list.List
	open map[likeness]*list.Element
	// forgotten counts the events of the rows that had to go.
	forgotten uint64
}

func (s *shelf) add(like likeness, e *nodev1.Event, count uint64, at time.Time) {
	element := s.open[like]
	if element == nil || at.Sub(rowOf(element).last) > s.silence {
		element = s.rows.PushFront(&row{likeness: like, first: at})
		s.open[like] = element
	}
	s.rows.MoveToFront(element)
	r := rowOf(element)
	r.count += count
	// An event of the past may stand for several, up to its last time.
	if last := time.Unix(0, max(at.UnixNano(), e.GetLastTime())); !last.Before(r.last) {
		r.event, r.last = e, last
	}
	if s.rows.Len() > s.room {
		oldest := s.rows.Back()
		gone := rowOf(oldest)
		s.rows.Remove(oldest)
		s.forgotten += gone.count
		if s.open[gone.likeness] == oldest {
			delete(s.open, gone.likeness)
		}
	}
}

func rowOf(element *list.Element) *row { return element.Value.(*row) }

// log folds a stream of events into a bounded number of rows. It is safe for
// concurrent use.
type log struct {
	mu                  sync.Mutex
	drops, passes, gaps shelf
	causes              droplog.Log
	// nodes holds each node's latest change of state, and its latest Backlog since then.
	nodes map[string]client.Update
	// history counts the updates with events from before the feed began.
	history int
	// began belongs to the feed's goroutine.
	began time.Time
	// cluster is set on a log of the past.
	cluster string
}

func newLog() *log {
	empty := func(room int, silence time.Duration) shelf {
		return shelf{room: room, silence: silence, open: map[likeness]*list.Element{}}
	}
	return &log{
		drops: empty(keptDrops, eventSilence), passes: empty(keptPasses, eventSilence), gaps: empty(keptGaps, gapSilence),
		nodes: map[string]client.Update{},
	}
}

func (l *log) feed(source view.Source) view.Feed {
	return func(ctx context.Context, changed func()) {
		l.began = source.Now()
		for update := range source.Follow(ctx, client.EventQuery{}).Updates {
			l.add(update, source.Now())
			changed()
		}
	}
}

func (l *log) add(update client.Update, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, heard := l.nodes[update.Node]; !heard || update.State != client.Unchanged {
		l.nodes[update.Node] = client.Update{Node: update.Node, State: update.State, Err: update.Err}
	}
	if node := l.nodes[update.Node]; update.Backlog != nodev1.Backlog_BACKLOG_UNSPECIFIED {
		node.Backlog = update.Backlog
		l.nodes[update.Node] = node
	}
	if len(update.Events) > 0 && update.Events[0].GetTime() < l.began.UnixNano() {
		l.history++
	}
	for _, e := range update.Events {
		l.addEvent(update.Node, e)
	}
	for _, loss := range update.Losses {
		l.gaps.add(likeness{node: update.Node, stage: loss.GetStage()}, nil, loss.GetCount(), now)
	}
}

func (l *log) addEvent(node string, e *nodev1.Event) {
	like := likeness{
		cluster: l.cluster, node: node, flow: view.EventFlow(e), etherType: e.GetEtherType(), reason: e.GetReason(),
		hook: e.GetHook(), verdict: e.GetVerdict(), direction: e.GetDirection(),
		policy: e.GetPolicy(), rule: e.GetRule(), ruleText: e.GetRuleText(), note: e.GetNote(), cause: e.GetCause(),
		kernelReason: e.GetKernelReason(), where: e.GetWhere(),
	}
	like.flow.From.Port = 0
	l.causes.Add(droplog.Sighting{Node: node, Event: e})
	shelf := &l.drops
	if !event.Failed(e) {
		// A row for each of a Service's allowed backends would crowd the others out.
		shelf, like.flow.Backend = &l.passes, netip.AddrPort{}
	}
	shelf.add(like, e, max(1, e.GetCount()), time.Unix(0, e.GetTime()))
}

// snapshot is a log at one moment.
type snapshot struct {
	rows      []*row
	nodes     map[string]client.Update
	forgotten uint64
	history   int
	// past is set if the rows come from history, which has no admitted flows.
	past bool
}

// loaded reports whether that many nodes have been heard from, and none is still sending its history.
func (s snapshot) loaded(nodes int) bool {
	for _, node := range s.nodes {
		if node.Backlog == nodev1.Backlog_BACKLOG_BEGINS {
			return false
		}
	}
	return len(s.nodes) >= nodes
}

func (l *log) snapshot(now time.Time, epochs map[string]uint32) snapshot {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := snapshot{nodes: maps.Clone(l.nodes), history: l.history, forgotten: l.drops.forgotten + l.passes.forgotten}
	for _, shelf := range []*shelf{&l.gaps, &l.drops, &l.passes} {
		for element := shelf.rows.Front(); element != nil; element = element.Next() {
			kept := rowOf(element)
			if kept.id == "" {
				kept.id = fmt.Sprintf("%s %s %d %d %d %d %d %s %s %s", kept.cluster, kept.node, kept.first.UnixNano(), kept.stage, kept.hook, kept.reason,
					kept.flow.Protocol, kept.flow.From.Socket(), kept.flow.To.Socket(), kept.policy)
			}
			r := *kept
			r.idle, r.epoch, r.stale = now.Sub(r.last), epochs[r.node], l.nodes[r.node].Err != nil
			if drop, ok := l.causes.Behind(r.event); ok && !r.dropped() {
				r.behind = &row{likeness: likeness{node: drop.Node}, event: drop.Event, epoch: epochs[drop.Node]}
			}
			s.rows = append(s.rows, &r)
		}
	}
	return s
}
