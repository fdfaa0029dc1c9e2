package tracing

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const (
	// keptPackets bounds a trace's memory.
	keptPackets = 500
	retryAfter  = time.Second
)

// resolver finds the Pods of a trace.
type resolver func(context.Context, view.Source) (client.Selector, error)

// progress is how a trace stands.
type progress struct {
	// selector is nil until it is resolved.
	selector *client.Selector
	// err says why the trace has not begun.
	err error
	// nodes holds the latest change of each node that takes part.
	nodes                map[string]client.Update
	total, dropped, lost uint64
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

func (p progress) locate(pod string) (node string, watched bool) {
	node = p.selector.NodeOf(pod)
	return node, p.armed(node)
}

// collector joins a trace's events as they come. It is safe for concurrent use.
type collector struct {
	resolve resolver

	mu sync.Mutex
	progress
	joiner *journey.Joiner
	// finished holds the packets that can no longer change, by number.
	finished map[int]*packet
}

func newCollector(resolve resolver) *collector {
	return &collector{resolve: resolve, joiner: journey.NewJoiner(keptPackets)}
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
	stream, err := source.Trace(ctx, selector)
	if err != nil {
		return err
	}
	nodes := map[string]client.Update{}
	for _, node := range stream.Nodes {
		nodes[node] = client.Update{Node: node}
	}
	c.change(func() { c.selector, c.nodes, c.err = &selector, nodes, nil })
	for update := range stream.Updates {
		c.change(func() {
			if update.State != client.Unchanged {
				nodes[update.Node] = client.Update{Node: update.Node, State: update.State, Err: update.Err}
				err = update.Err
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

func (c *collector) count(finished []*journey.Journey) {
	for _, j := range finished {
		if j.Outcome().Fate == journey.Dropped {
			c.dropped++
		}
	}
}

// snapshot returns the trace as of now, in values that never change.
func (c *collector) snapshot(now time.Time) (progress, []*packet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count(c.joiner.Settle(now))
	c.total = uint64(max(c.joiner.Count(), 0))

	journeys := c.joiner.Journeys()
	packets, finished := make([]*packet, len(journeys)), make(map[int]*packet, len(journeys))
	for i, j := range journeys {
		if packets[i] = c.finished[j.Number]; packets[i] == nil {
			packets[i] = newPacket(j, c.locate)
		}
		if j.Finished {
			finished[j.Number] = packets[i]
		}
	}
	c.finished = finished

	p := c.progress
	p.nodes = maps.Clone(p.nodes)
	return p, packets
}

// packet is a journey at one moment.
type packet struct {
	journey.Journey
	steps    []journey.Step
	sentence string
}

func newPacket(j *journey.Journey, locate journey.Locator) *packet {
	p := &packet{Journey: *j, steps: j.Steps(), sentence: j.Sentence(locate)}
	p.Visits = slices.Clone(j.Visits)
	return p
}

func (p *packet) isAmong(probes []*nodev1.ProbeResponse) bool {
	return slices.ContainsFunc(probes, p.Is)
}
