package tracing

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const (
	// keptPackets bounds the packets, and the folds, that a trace shows.
	keptPackets = 500
	// joinWindow is how many packets one node's report may lag behind another's.
	joinWindow = 4096
	retryAfter = time.Second
)

// resolver finds the Pods of a trace.
type resolver func(context.Context, view.Source) (client.Selector, error)

// progress is how a trace stands.
type progress struct {
	// selector is nil until it is resolved.
	selector *client.Selector
	// err says why the trace has not begun.
	err error
	// note says why the trace has only some steps, if it does.
	note string
	// nodes holds the latest change of each node that takes part.
	nodes                          map[string]client.Update
	total, dropped, vanished, lost uint64
}

func (p progress) armed(node string) bool {
	state := p.nodes[node].State
	return state == client.Armed || state == client.Back
}

func (p progress) allArmed() bool {
	for node := range p.nodes {
		if !p.armed(node) {
			return false
		}
	}
	return len(p.nodes) > 0
}

// collector joins a trace's events as they come. It is safe for concurrent use.
type collector struct {
	resolve resolver
	// trap is set while the user waits for a drop.
	trap atomic.Pointer[trap]

	mu sync.Mutex
	progress
	joiner *journey.Joiner
	// finished holds the packets that can no longer change, by number.
	finished map[int]*packet
	folds    folds
	// homes holds each Pod's node, for the ends that the selector leaves open.
	homes map[string]string
	// blind holds when each node last lost events, went away or was armed.
	blind map[string]time.Time
}

// trap catches the first packet that is stopped and matches.
type trap struct {
	match  func(*packet) bool
	caught atomic.Pointer[packet]
}

func newCollector(resolve resolver) *collector {
	return &collector{resolve: resolve, joiner: journey.NewJoiner(joinWindow), folds: folds{}, blind: map[string]time.Time{}}
}

func (c *collector) change(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// feed keeps the trace going, through whatever keeps it from beginning.
func (c *collector) feed(source view.Source) view.Feed {
	return func(ctx context.Context, changed func()) {
		for {
			err := c.follow(ctx, source, changed)
			if ctx.Err() != nil {
				return
			}
			c.change(func() { c.err = err })
			changed()
			select {
			case <-ctx.Done():
				return
			case <-time.After(retryAfter):
			}
		}
	}
}

func (c *collector) follow(ctx context.Context, source view.Source, changed func()) error {
	selector, err := c.resolve(ctx, source)
	if err != nil {
		return err
	}
	homes := map[string]string{}
	if selector.Source.Pod == nil || selector.Destination.Pod == nil {
		pods, err := source.Pods(ctx)
		if err != nil {
			return err
		}
		for _, pod := range pods {
			homes[pod.GetName()] = pod.GetNode()
		}
	}
	stream, err := source.Trace(ctx, selector)
	if err != nil {
		return err
	}
	nodes := map[string]client.Update{}
	for _, node := range stream.Nodes {
		nodes[node] = client.Update{Node: node}
	}
	c.change(func() {
		c.selector, c.nodes, c.homes, c.note, c.err = &selector, nodes, homes, stream.Note, nil
		c.joiner.Follow(selector.NAT())
	})
	// What a recording sends happened long before it comes.
	_, replays := source.(view.Player)
	for update := range stream.Updates {
		c.change(func() {
			if update.State != client.Unchanged {
				nodes[update.Node] = client.Update{Node: update.Node, State: update.State, Err: update.Err}
				err = update.Err
			}
			if update.State != client.Unchanged && !replays || len(update.Losses) > 0 {
				c.blind[update.Node] = source.Now()
			}
			for _, loss := range update.Losses {
				c.lost += loss.GetCount()
			}
			c.count(c.joiner.Add(update.Node, update.Events, source.Now()))
		})
		changed()
	}
	return err
}

// locator counts a node as watched if it has missed nothing since the packet set out.
func (c *collector) locator(j *journey.Journey) journey.Locator {
	return func(pod string) (string, bool) {
		node := cmp.Or(c.selector.NodeOf(pod), c.homes[pod])
		return node, c.note == "" && c.armed(node) && !c.blind[node].After(j.Time())
	}
}

func (c *collector) count(finished []*journey.Journey) {
	for _, j := range finished {
		outcome, locate := j.Outcome(), c.locator(j)
		unwatched := outcome.Unwatched(locate)
		c.folds.add(kindOf(j, unwatched), j.Time(), func() *packet { return newPacket(j, locate) })
		switch {
		case outcome.Fate == journey.Dropped:
			c.dropped++
		case outcome.Fate == journey.Missing && !unwatched:
			c.vanished++
		default:
			continue
		}
		if t := c.trap.Load(); t != nil && t.caught.Load() == nil {
			if p := newPacket(j, locate); t.match(p) {
				t.caught.Store(p)
			}
		}
	}
}

// snapshot is a trace at one moment, in values that never change.
type snapshot struct {
	progress
	// singles has a row for each of the latest packets, and folded one for each kind.
	singles, folded []row
	// probe is the packet of the probe that was sought, once it is finished.
	probe *packet
}

func (c *collector) snapshot(now time.Time, sought *nodev1.ProbeResponse) snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count(c.joiner.Settle(now))
	c.total = uint64(max(c.joiner.Count(), 0))

	s := snapshot{progress: c.progress, folded: c.folds.rows()}
	s.nodes = maps.Clone(s.nodes)
	journeys := c.joiner.Journeys()
	if sought != nil {
		if i := slices.IndexFunc(journeys, func(j *journey.Journey) bool { return j.Finished && j.Is(sought) }); i >= 0 {
			s.probe = newPacket(journeys[i], c.locator(journeys[i]))
		}
	}
	finished := make(map[int]*packet, len(c.finished))
	for _, j := range journeys[max(len(journeys)-keptPackets, 0):] {
		p := c.finished[j.Number]
		if p == nil {
			p = newPacket(j, c.locator(j))
		}
		if j.Finished {
			finished[j.Number] = p
		}
		s.singles = append(s.singles, single(p))
	}
	c.finished = finished
	return s
}

// packet is a journey at one moment.
type packet struct {
	journey.Journey
	kind     kind
	steps    []journey.Step
	sentence string
	// missed names where a packet that vanished was awaited.
	missed string
}

func newPacket(j *journey.Journey, locate journey.Locator) *packet {
	o := j.Outcome()
	unwatched := o.Unwatched(locate)
	p := &packet{Journey: *j, kind: kindOf(j, unwatched), steps: j.Steps(), sentence: j.Sentence(locate)}
	p.Visits = slices.Clone(j.Visits)
	if o.Fate == journey.Missing && !unwatched {
		if p.missed, _ = locate(o.Event.GetDstPod()); p.missed == "" || p.missed == o.Node {
			p.missed = cmp.Or(o.Event.GetDstPod(), "its destination")
			if o.Event.GetDstPod() == "" && j.Service() != "" {
				p.missed = "a backend"
			}
		}
	}
	return p
}

func (p *packet) isAmong(probes []*nodev1.ProbeResponse) bool {
	return slices.ContainsFunc(probes, p.Is)
}
