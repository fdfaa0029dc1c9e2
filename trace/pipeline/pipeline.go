//go:build linux

package pipeline

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace/internal/fanout"
	"github.com/juneau-top/juneau-top/trace/internal/kernel"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

const (
	// batchVisits is how many visits move on at once.
	batchVisits = 256
	// linger is the pause after the ring buffer runs dry. The kernel wakes only
	// a reader that has caught up, so under load this makes one wake-up of many.
	linger = 2 * time.Millisecond
	// tick is how often losses are counted and the clock is checked.
	tick = time.Second
)

func defaultLimits() fanout.Limits {
	const (
		// 100,000 packets and their replies, each crossing two hooks.
		burst = 409_600
		// Four times the whole history, which each new reader is handed.
		backlog = 1 << 16
		reserve = 1024
	)
	return fanout.Limits{
		Readers: 64,
		History: 8192,
		Events:  fanout.QueueLimit{Reserve: reserve, Max: backlog},
		Trace:   fanout.QueueLimit{Reserve: reserve, Max: burst},
		Spare:   burst + backlog,
		Kept:    backlog,
	}
}

// Config is what a Pipeline works with.
type Config struct {
	// Node is the node's name, which filters can ask for.
	Node string
	// Datapath must stay open until the Pipeline is closed.
	Datapath *bpf.Datapath
	Names    Names
	// Watcher adds the kernel's own drops, and must stay open as long. It may be nil.
	Watcher *bpf.Watcher
	// Diagnose, if set, returns a better Cause for a Fault, and perhaps a Note. It must
	// be quick, and safe for concurrent use.
	Diagnose func(Fault) Decision
}

// Pipeline is the only reader of a datapath's events. Its methods are safe for
// concurrent use.
type Pipeline struct {
	node   string
	names  Names
	ends   Ends
	limits fanout.Limits
	hub    *fanout.Hub
	ring   *kernel.Ring
	slots  *kernel.Slots
	clock  kernel.Clock
	// These are nil without Config.Watcher.
	watcher  *bpf.Watcher
	dropRing *kernel.DropRing

	// publishMu keeps the visits of both rings in the order of their ids.
	publishMu sync.Mutex
	lastID    uint64

	captures captures

	// Only Run uses these.
	namer   *namer
	records [batchVisits]visit.Record

	// lossMu is held until the hub has what was taken from losses, so that no
	// reader who joins after a count is told of losses before it.
	lossMu sync.Mutex
	// losses is nil once the Pipeline is closed.
	losses *kernel.LossCounter
}

// New opens the ring buffer and disarms the traces of an earlier agent. Events
// flow once Run is called.
func New(config Config) (*Pipeline, error) { return newPipeline(config, defaultLimits()) }

func newPipeline(config Config, limits fanout.Limits) (*Pipeline, error) {
	p := &Pipeline{
		node:   config.Node,
		names:  config.Names,
		limits: limits,
		hub:    fanout.New(limits),
		namer:  newNamer(config.Names, config.Diagnose),
		ends:   endsOf(config.Names),
	}
	p.captures = captures{slotMap: config.Datapath.CaptureSlots, ring: config.Datapath.CaptureRing, bySlot: map[int]*capture{}}
	p.clock.Sync()
	var err error
	if p.slots, err = kernel.NewSlots(config.Datapath.TraceArmedMap, config.Datapath.TraceFilterMap); err != nil {
		return nil, err
	}
	if p.losses, err = kernel.NewLossCounter(config.Datapath.EventLossMap); err != nil {
		return nil, err
	}
	if p.ring, err = kernel.OpenRing(config.Datapath.EventRing); err != nil {
		return nil, err
	}
	if p.watcher = config.Watcher; p.watcher != nil {
		if p.dropRing, err = kernel.OpenDropRing(p.watcher.Ring()); err != nil {
			return nil, errors.Join(err, p.ring.Close())
		}
	}
	return p, nil
}

// Run reads events until ctx ends, Close is called or the kernel fails it. Only
// the last is an error. It closes the Pipeline, and may be called once.
func (p *Pipeline) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	ctx, stop := context.WithCancel(ctx)
	group.Go(func() error {
		defer stop()
		return p.read()
	})
	if p.watcher != nil {
		group.Go(p.readDrops)
		group.Go(func() error { return p.flushDrops(ctx) })
	}
	group.Go(func() error { return errors.Join(p.watch(ctx), p.Close()) })
	return group.Wait()
}

// Close disarms every trace, stops Run, and ends each stream once it has sent
// what it has queued. It may be called again.
func (p *Pipeline) Close() error {
	err := errors.Join(p.slots.Close(), p.captures.close(), p.ring.Close(), p.countLosses())
	if p.dropRing != nil {
		err = errors.Join(err, p.dropRing.Close())
	}
	p.lossMu.Lock()
	p.losses = nil
	p.lossMu.Unlock()
	p.hub.Close()
	return err
}

// Losses returns each stage's total since New, summed over all readers.
func (p *Pipeline) Losses() []*nodev1.Loss {
	_ = p.countLosses() // Run reports a failure; the totals are then a tick old
	total := p.hub.Losses()
	return []*nodev1.Loss{
		{Stage: nodev1.LossStage_LOSS_STAGE_KERNEL, Count: total.Kernel},
		{Stage: nodev1.LossStage_LOSS_STAGE_RATE_LIMIT, Count: total.RateLimit},
		{Stage: nodev1.LossStage_LOSS_STAGE_QUEUE, Count: total.Queue},
	}
}

func (p *Pipeline) read() error {
	for {
		err := p.readBatch()
		switch {
		case errors.Is(err, kernel.ErrClosed):
			return nil
		case err != nil:
			return err
		case p.ring.Drained():
			time.Sleep(linger)
		case p.ring.Crowded():
			// A trace may end before the next tick, and must know its losses by then.
			if err := p.countLosses(); err != nil {
				return err
			}
		}
	}
}

// readBatch waits for one visit, and publishes it with those that follow at once.
func (p *Pipeline) readBatch() error {
	n := 0
	defer func() { p.publish(p.records[:n]) }()
	for n == 0 || n < len(p.records) && !p.ring.Drained() {
		raw, err := p.ring.Read()
		if err != nil {
			return err
		}
		p.namer.name(&p.records[n], raw, p.clock.Wall(raw.TimeNs))
		n++
	}
	return nil
}

// publish numbers the visits and hands them to the readers.
func (p *Pipeline) publish(records []visit.Record) {
	p.publishMu.Lock()
	defer p.publishMu.Unlock()
	for i := range records {
		p.lastID++
		records[i].Visit.ID = p.lastID
		p.captures.add(&records[i])
	}
	p.hub.Publish(records)
}

func (p *Pipeline) watch(ctx context.Context) error {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		p.clock.Sync()
		p.amendHistory(time.Now())
		if err := errors.Join(p.countLosses(), p.captures.expire()); err != nil {
			return err
		}
	}
}

// countLosses passes what the kernel has lost on to the readers of now.
func (p *Pipeline) countLosses() error {
	p.lossMu.Lock()
	defer p.lossMu.Unlock()
	if p.losses == nil {
		return nil
	}
	lost, err := p.losses.Take()
	if err != nil {
		return err
	}
	p.hub.Lose(time.Now().UnixNano(), fanout.Losses{Kernel: lost.RingFull, RateLimit: lost.RateLimited}, lost.Traces[:])
	return nil
}
