//go:build linux

package pipeline

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/trace/internal/fanout"
	"github.com/juneau-top/juneau-top/trace/internal/kernel"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// Events serves the RPC of that name, and fails with a gRPC status or with the
// error of send. A batch is reused once send returns, so the server must have no
// stats handler or interceptor that keeps messages.
func (p *Pipeline) Events(ctx context.Context, req *nodev1.EventsRequest, send func(*nodev1.EventBatch) error) error {
	match, err := event.ParseFilter(req.GetFilters()...)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if err := p.countLosses(); err != nil {
		return p.status(err)
	}
	sub, err := p.hub.Events(req.GetSince(), req.GetFollow())
	if err != nil {
		return p.status(err)
	}
	defer sub.Close()
	s := p.newStream(sub, match, send)
	if req.GetFollow() {
		s.holds, s.backlog = true, sub.Backlog()
	}
	return s.run(ctx)
}

// Trace serves the RPC of that name, on the terms of Events. The kernel is armed
// until it returns.
func (p *Pipeline) Trace(ctx context.Context, req *nodev1.TraceRequest, send func(*nodev1.EventBatch) error) error {
	return p.trace(ctx, req, nil, send)
}

// trace runs a trace, and unless c is nil fills that with its packets.
func (p *Pipeline) trace(ctx context.Context, req *nodev1.TraceRequest, c *capture, send func(*nodev1.EventBatch) error) (err error) {
	match, err := traceFilter(req)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	slot, err := p.slots.Take()
	if err != nil {
		return p.status(err)
	}
	defer func() { err = cmp.Or(p.status(p.slots.Release(slot)), err) }()
	if c != nil {
		defer func() { err = cmp.Or(p.status(p.captures.stop(slot)), err) }()
		if err := p.captures.start(slot, c); err != nil {
			return p.status(err)
		}
	}

	// What the slot has lost so far was its previous owner's.
	if err := p.countLosses(); err != nil {
		return p.status(err)
	}
	sub, err := p.hub.Trace(slot, uint64(bpfmap.Now()))
	if err != nil {
		return p.status(err)
	}
	defer sub.Close()
	if err := p.slots.Arm(slot, match); err != nil {
		return p.status(err)
	}
	return p.newStream(sub, nil, send).run(ctx)
}

func (p *Pipeline) status(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kernel.ErrNoSlot):
		return status.Errorf(codes.ResourceExhausted, "%d traces are running, the most a node takes: end one and try again", bpf.MaxTraces)
	case errors.Is(err, errTooManyCaptures):
		return status.Errorf(codes.ResourceExhausted, "%d captures are running, the most a node takes: end one and try again", maxCaptures)
	case errors.Is(err, fanout.ErrTooManyReaders):
		return status.Errorf(codes.ResourceExhausted, "%d readers have events open, the most a node takes: end one and try again", p.limits.Readers)
	case errors.Is(err, fanout.ErrClosed), errors.Is(err, kernel.ErrClosed):
		return status.Error(codes.Unavailable, "the agent is stopping")
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(err).Err()
	}
	return status.Error(codes.Internal, err.Error())
}

// stream sends one reader's queue. The filter runs here, behind the queue, so
// that a costly one slows nobody else.
type stream struct {
	pipeline *Pipeline
	sub      *fanout.Subscription
	send     func(*nodev1.EventBatch) error
	match    *filter.Filter
	row      event.Row
	visits   [batchVisits]visit.Visit
	batch    visit.Batch
	// holds lets visits wait in held for a name, while later ones pass them.
	holds bool
	held  []visit.Visit
	// backlog counts the visits until the reader is told that it has caught up.
	backlog int
}

func (p *Pipeline) newStream(sub *fanout.Subscription, match *filter.Filter, send func(*nodev1.EventBatch) error) *stream {
	return &stream{pipeline: p, sub: sub, send: send, match: match, row: event.Row{Node: p.node}}
}

func (s *stream) run(ctx context.Context) error {
	// An empty batch says that the subscription stands.
	first := &nodev1.EventBatch{}
	if s.backlog > 0 {
		first.Backlog = nodev1.Backlog_BACKLOG_BEGINS
	}
	err := s.send(first)
	for more := true; more && err == nil; {
		more, err = s.forward(ctx)
	}
	return err
}

// forward waits for the queue and sends some of it. It reports whether more may come.
func (s *stream) forward(ctx context.Context) (bool, error) {
	n, lost, err := s.next(ctx)
	if err != nil {
		if errors.Is(err, io.EOF) {
			return false, nil
		}
		if errors.Is(err, fanout.ErrClosed) {
			// No name will come any more.
			s.holds = false
			if err := s.deliver(nil); err != nil {
				return false, err
			}
		}
		return false, s.pipeline.status(err)
	}
	s.batch.Lose(nodev1.LossStage_LOSS_STAGE_KERNEL, lost.Kernel)
	s.batch.Lose(nodev1.LossStage_LOSS_STAGE_RATE_LIMIT, lost.RateLimit)
	s.batch.Lose(nodev1.LossStage_LOSS_STAGE_QUEUE, lost.Queue)
	if err := s.deliver(s.visits[:n]); err != nil || s.backlog == 0 {
		return true, err
	}
	if s.backlog = max(0, s.backlog-n); s.backlog > 0 {
		return true, nil
	}
	return true, s.send(&nodev1.EventBatch{Backlog: nodev1.Backlog_BACKLOG_ENDS})
}

// next waits for the queue. While visits are held, it returns after holdPoll at the latest.
func (s *stream) next(ctx context.Context) (int, fanout.Losses, error) {
	if len(s.held) == 0 {
		return s.sub.Next(ctx, s.visits[:])
	}
	brief, cancel := context.WithTimeout(ctx, holdPoll)
	defer cancel()
	n, lost, err := s.sub.Next(brief, s.visits[:])
	if errors.Is(err, context.DeadlineExceeded) {
		err = ctx.Err()
	}
	return n, lost, err
}

// deliver sends the held visits that need wait no longer, and then sends or holds each fresh one.
func (s *stream) deliver(fresh []visit.Visit) error {
	ends, now := s.pipeline.ends, time.Now()
	s.row.Epoch = s.pipeline.names.Epoch()
	earlier := s.held
	s.held = s.held[:0]
	for _, visits := range [...][]visit.Visit{earlier, fresh} {
		for i := range visits {
			v := &visits[i]
			if s.holds && len(s.held) < maxHeld && awaitsName(ends, v, now) {
				s.held = append(s.held, *v)
				continue
			}
			if v.Time < ends.LastArrival().UnixNano() {
				nameLate(ends, v)
			}
			if s.batch.Full() {
				if err := s.batch.Flush(s.send); err != nil {
					return err
				}
			}
			s.batch.Add(v, s.sub.Steps(), s.keep)
		}
	}
	if s.batch.Empty() {
		return nil
	}
	return s.batch.Flush(s.send)
}

func (s *stream) keep(e *nodev1.Event) bool {
	s.row.Event = e
	return s.match.Match(&s.row)
}
