//go:build linux

package flowcount

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/names"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
)

const (
	// interval divides a minute, so that all nodes end their minutes together.
	interval = 5 * time.Second
	// pausePerEntry spaces out the scans of a large conntrack table, however often consoles ask.
	pausePerEntry = 20 * time.Microsecond
)

// Config is the parts of an agent that a Counter reads.
type Config struct {
	Node     string
	Datapath *bpf.Datapath
	Sweeper  *sweep.Sweeper
	Names    *names.Directory
	// View lends the objects in force.
	View func(read func(*policy.Model))
}

// Counter counts one node's flows. It is safe for concurrent use.
type Counter struct {
	cfg Config

	// collecting is held while counts are taken from the kernel, and guards scanDue.
	collecting sync.Mutex
	scanDue    time.Time

	mu        sync.Mutex
	minutes   minutes
	collected time.Time
}

// New returns a Counter that has not begun.
func New(cfg Config) *Counter { return &Counter{cfg: cfg} }

// Begin starts the count, unless it has started. It discards what conntrack's entries have gathered
// so far, since nothing says when that was. So an upgrade must have copied its entries by then.
func (c *Counter) Begin() error {
	c.collecting.Lock()
	defer c.collecting.Unlock()
	if !c.collected.IsZero() {
		return nil
	}
	_, scanErr := c.cfg.Sweeper.Tally()
	_, err := c.cfg.Datapath.TakeTallies()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.collected = time.Now()
	c.minutes.since = c.collected
	return errors.Join(scanErr, err)
}

// Run collects the kernel's counts until ctx ends.
func (c *Counter) Run(ctx context.Context, log *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(time.Now().Truncate(interval).Add(interval))):
		}
		if err := c.Collect(); err != nil {
			log.Error("count flows", "error", err)
		}
	}
}

// Report returns the flows from the minute that holds a time until now.
func (c *Counter) Report(since time.Time) (*nodev1.FlowReport, error) {
	if err := c.Collect(); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.minutes.report(since, c.collected), nil
}

// Minutes returns what has been collected in the minutes that start from since and before until.
func (c *Counter) Minutes(since, until time.Time) []history.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.minutes.records(since, until)
}

// Since returns the time from which it still has every flow.
func (c *Counter) Since() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.minutes.since
}

// Overflows returns, for each Pod that has lately lacked room for rows, how many flows were summed.
func (c *Counter) Overflows() map[policy.PodName]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.minutes.overflows()
}

// Collect moves the kernel's counts into the minute in which the last collection ended.
func (c *Counter) Collect() error {
	if err := c.Begin(); err != nil {
		return err
	}
	c.collecting.Lock()
	defer c.collecting.Unlock()
	now := time.Now()
	if !now.Before(c.scanDue) {
		entries, err := c.cfg.Sweeper.Tally()
		if err != nil {
			return err
		}
		c.scanDue = now.Add(time.Duration(entries) * pausePerEntry)
	}
	tallies, err := c.cfg.Datapath.TakeTallies()

	type named struct {
		key      key
		backends []flow.End
		tally    bpf.Tally
	}
	var rows []named
	namer := namer{Config: c.cfg, backends: map[policy.Query][]flow.End{}}
	for raw, tally := range tallies {
		if tally.Rows = 0; tally != (bpf.Tally{}) {
			k, backends := namer.name(&raw)
			rows = append(rows, named{k, backends, tally})
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range rows {
		r := &rows[i]
		counted := row{Counts: countsOf(r.key, &r.tally), backends: r.backends}
		if counted.Connected > 0 {
			// The earliest that it can have been, so that no flow seems to have worked after it broke.
			counted.lastConnected = c.collected.UnixNano()
		}
		c.minutes.add(c.collected, r.key, counted)
		if refused, unanswered := r.tally.Flows[bpf.FlowsRefused], r.tally.Flows[bpf.FlowsUnanswered]; min(refused, unanswered) < 0 {
			c.minutes.takeBack(r.key, positive(-refused), positive(-unanswered))
		}
	}
	c.minutes.trim(now)
	c.collected = now
	return err
}

func positive[N int32 | int64](n N) uint64 { return uint64(max(n, 0)) }

func countsOf(k key, t *bpf.Tally) flow.Counts {
	counts := flow.Counts{
		Opened: positive(t.Flows[bpf.FlowsOpened]), Connected: positive(t.Flows[bpf.FlowsConnected]),
		Refused: positive(t.Flows[bpf.FlowsRefused]), Unanswered: positive(t.Flows[bpf.FlowsUnanswered]),
		Reset: positive(t.Flows[bpf.FlowsReset]), Audited: positive(t.Flows[bpf.FlowsAudited]),
		Denied: positive(t.Flows[bpf.FlowsDenied]), Revoked: positive(t.Flows[bpf.FlowsRevoked]),
		KernelDropped: positive(t.Flows[bpf.FlowsKernelDropped]),
		SentBytes:     positive(t.Sent), ReceivedBytes: positive(t.Received),
	}
	if k.role == nodev1.FlowRole_FLOW_ROLE_CLIENT && k.protocol == policy.TCP {
		counts.Handshakes, counts.HandshakeMicros = counts.Connected, t.HandshakeUs
	}
	return counts
}
