package tracing

import (
	"cmp"
	"context"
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

// collector reads a trace's stream into a session, and makes rows of its journeys.
// It is safe for concurrent use.
type collector struct {
	// wanted is the selector as it was picked, which may not be resolved.
	wanted client.Selector
	// trap is set while the user waits for a drop.
	trap atomic.Pointer[trap]

	mu    sync.Mutex
	trace *journey.Session
	// err says why the trace has not begun, or has stopped.
	err error
	// finished holds the packets that can no longer change, by number.
	finished map[int]*packet
	folds    folds
}

// trap catches the first packet that is stopped and matches.
type trap struct {
	match  func(*packet) bool
	caught atomic.Pointer[packet]
}

func newCollector(wanted client.Selector) *collector {
	return &collector{wanted: wanted, trace: journey.NewSession(joinWindow), folds: folds{}}
}

// change runs do under the lock, unless ctx has ended: another feed may have taken over.
func (c *collector) change(ctx context.Context, do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() == nil {
		do()
	}
}

// feed runs the trace, and starts it again whenever it fails.
func (c *collector) feed(source view.Source) view.Feed {
	return func(ctx context.Context, changed func()) {
		for ctx.Err() == nil {
			err := c.follow(ctx, source, changed)
			c.change(ctx, func() { c.err = err; changed() })
			select {
			case <-ctx.Done():
			case <-time.After(retryAfter):
			}
		}
	}
}

func (c *collector) follow(ctx context.Context, source view.Source, changed func()) error {
	selector, err := source.Resolve(ctx, c.wanted)
	if err != nil {
		return err
	}
	var stream *client.Stream
	c.change(ctx, func() {
		stream, err = c.trace.Open(ctx, source, selector)
		c.err = err
	})
	if stream == nil {
		return err
	}
	for update := range stream.Updates {
		c.change(ctx, func() { c.fold(c.trace.Add(update, source.Now())) })
		changed()
		err = update.Err
	}
	return err
}

// fold adds finished journeys to their folds, and shows those that were stopped to the trap.
func (c *collector) fold(finished []*journey.Journey) {
	for _, j := range finished {
		locate, fate := c.trace.Locator(j), c.trace.Fate(j)
		if j.Amended {
			// The packet was folded and shown before the kernel's drop joined it.
			before := *j
			before.Visits = j.Visits[:len(j.Visits)-1]
			c.folds.remove(kindOf(&before, before.Outcome().Unwatched(locate)))
			delete(c.finished, j.Number)
		}
		c.folds.add(kindOf(j, j.Outcome().Unwatched(locate)), j.Time(), j.Size(), func() *packet { return newPacket(j, locate) })
		if t := c.trap.Load(); t != nil && t.caught.Load() == nil && (fate == journey.Dropped || fate == journey.Discarded || fate == journey.Missing) {
			if p := newPacket(j, locate); t.match(p) {
				t.caught.Store(p)
			}
		}
	}
}

// snapshot is a trace at one moment, in values that never change.
type snapshot struct {
	journey.Progress
	err error
	// total counts the packets, finished or not.
	total int
	// singles has a row for each of the latest packets, and folded one for each kind.
	singles, folded []row
	// probe is the packet of the probe that was sought, once it is finished.
	probe *packet
	// outcome is what became of that probe, once that is known.
	outcome *outcome
}

func (s snapshot) allArmed() bool {
	return len(s.Nodes) > 0 && len(s.Nodes.ArmedNodes()) == len(s.Nodes)
}

func (c *collector) snapshot(now time.Time, sought *nodev1.ProbeResponse) snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fold(c.trace.Settle(now))

	s := snapshot{Progress: c.trace.Snapshot(), err: c.err, total: c.trace.Count(), folded: c.folds.rows()}
	journeys := c.trace.Journeys()
	if sought != nil {
		a := c.trace.Attempt(sought, now)
		if a.Request != nil && a.Request.Finished {
			s.probe = newPacket(a.Request, c.trace.Locator(a.Request))
		}
		if a.Done {
			s.outcome = &outcome{result: a.Result, sentence: a.Sentence, advice: a.Advice, trySmall: a.TrySmall}
		}
	}
	finished := make(map[int]*packet, len(c.finished))
	for _, j := range journeys[max(len(journeys)-keptPackets, 0):] {
		p := c.finished[j.Number]
		if p == nil {
			p = newPacket(j, c.trace.Locator(j))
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
	advice   []string
	// missed names where a packet that never arrived was awaited.
	missed string
}

func newPacket(j *journey.Journey, locate journey.Locator) *packet {
	o := j.Outcome()
	unwatched := o.Unwatched(locate)
	p := &packet{Journey: *j, kind: kindOf(j, unwatched), steps: j.Steps(), sentence: j.Sentence(locate), advice: j.Advice()}
	p.Visits = slices.Clone(j.Visits)
	if o.Fate == journey.Missing && !unwatched {
		if p.missed, _ = locate(journey.Receiver(o.Event)); p.missed == "" || p.missed == o.Node {
			p.missed = cmp.Or(journey.Receiver(o.Event), "its destination")
			if journey.Receiver(o.Event) == "" && j.Service() != "" {
				p.missed = "a backend"
			}
		}
	}
	return p
}
