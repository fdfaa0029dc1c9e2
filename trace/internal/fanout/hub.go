// Package fanout hands visits to many readers, none of which can slow the
// publisher or another reader, and keeps the recent ones for readers to come.
package fanout

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// Errors of a Hub and its subscriptions.
var (
	ErrTooManyReaders = errors.New("too many readers")
	ErrClosed         = errors.New("closed")
)

// Losses counts lost events by stage.
type Losses struct {
	Kernel, RateLimit, Queue uint64
}

func (l *Losses) add(other Losses) {
	l.Kernel += other.Kernel
	l.RateLimit += other.RateLimit
	l.Queue += other.Queue
}

// Limits bounds a Hub's memory. Sizes count visits.
type Limits struct {
	// Readers is the most subscriptions to ordinary events.
	Readers int
	// History sizes each of its two buffers.
	History int
	// Events and Trace size the queue of one subscription.
	Events, Trace QueueLimit
	// Spare is what all queues together may hold beyond their reserves.
	Spare int
	// Kept is the part of Spare that traces leave to the readers of events.
	Kept int
}

// QueueLimit says how far a queue grows: to Reserve whatever the others hold,
// and to Max while there is spare room.
type QueueLimit struct {
	Reserve, Max int
}

// Hub is safe for concurrent use.
type Hub struct {
	limits Limits
	arena  arena

	// mu also guards the subscriptions. It is never held while a reader waits
	// or works, and one hold covers both replay and joining, which leaves no
	// gap between history and live.
	mu      sync.Mutex
	history history
	subs    []*Subscription
	readers int
	total   Losses
	closed  bool
}

// New returns a Hub with no history.
func New(limits Limits) *Hub {
	h := &Hub{limits: limits, history: newHistory(limits.History)}
	h.arena.spare = chunksFor(limits.Spare)
	return h
}

// Publish copies the records to the history and to the queues that want them.
func (h *Hub) Publish(records []visit.Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range records {
		if v := &records[i].Visit; v.Count(visit.Ordinary) > 0 {
			h.history.add(v)
		}
	}
	for _, s := range h.subs {
		for i := range records {
			if s.wants(&records[i]) {
				s.push(&records[i].Visit)
			}
		}
		s.notify()
	}
}

// Amend lets change rewrite the history's visits from a time on, in Unix nanoseconds. It must be quick.
func (h *Hub) Amend(since int64, change func(*visit.Visit)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, visits := range [...]*ring[visit.Visit]{&h.history.allowed, &h.history.denied} {
		for i := visits.len() - 1; i >= 0 && visits.at(i).Time >= since; i-- {
			change(visits.at(i))
		}
	}
}

// Lose tells the readers what the kernel has lost by now, in Unix nanoseconds:
// ordinary events, and the steps of the trace in each slot.
func (h *Hub) Lose(now int64, events Losses, traces []uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.total.add(events)
	for _, steps := range traces {
		h.total.Kernel += steps
	}
	if events != (Losses{}) {
		h.history.lose(now, events)
	}
	for _, s := range h.subs {
		switch {
		case s.steps == visit.All:
			s.lost.Kernel += traces[s.slot]
		case s.follow:
			s.lost.add(events)
		}
		s.notify()
	}
}

// Losses returns the totals. They add up the losses of every queue and trace.
func (h *Hub) Losses() Losses {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.total
}

// Close ends each subscription once its queue is read, and refuses new ones.
func (h *Hub) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for _, s := range h.subs {
		s.notify()
	}
}

// Events subscribes to the ordinary events kept from a time on, in Unix
// nanoseconds, and with follow to all later ones.
func (h *Hub) Events(since int64, follow bool) (*Subscription, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, ErrClosed
	}
	if h.readers >= h.limits.Readers {
		return nil, ErrTooManyReaders
	}
	h.readers++
	s := h.join(visit.Ordinary, h.limits.Events)
	s.follow, s.counted, s.horizon = follow, true, h.history.gone
	past := h.history.replay(since, s.push)
	s.lost.add(past)
	s.backlog = s.queue.len()
	return s, nil
}

// Denied subscribes to the denied visits, both the kept and all later ones. It takes no reader's place.
func (h *Hub) Denied() *Subscription {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.join(visit.Ordinary, h.limits.Events)
	s.follow, s.onlyDenied = true, true
	s.lost.add(h.history.replay(0, func(v *visit.Visit) {
		if v.Denied() {
			s.push(v)
		}
	}))
	return s
}

// Trace subscribes to the records that matched the filter in a slot. Those made
// before armed, on the monotonic clock, were for the slot's previous owner.
func (h *Hub) Trace(slot int, armed uint64) (*Subscription, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, ErrClosed
	}
	s := h.join(visit.All, h.limits.Trace)
	s.follow, s.slot, s.armed = true, slot, armed
	s.queue.leave = chunksFor(h.limits.Kept)
	return s, nil
}

func (h *Hub) join(steps visit.Steps, limit QueueLimit) *Subscription {
	s := &Subscription{
		hub:   h,
		steps: steps,
		wake:  make(chan struct{}, 1),
		queue: queue{arena: &h.arena, reserve: chunksFor(limit.Reserve), limit: chunksFor(limit.Max)},
	}
	h.subs = append(h.subs, s)
	return s
}

// Subscription is one reader's queue. The reader must close it.
type Subscription struct {
	hub    *Hub
	steps  visit.Steps
	follow bool
	slot   int
	armed  uint64
	wake   chan struct{}
	// counted says that it takes one of Limits.Readers.
	counted, onlyDenied bool
	horizon             Horizon
	backlog             int

	queue queue
	// lost is what the reader has not been told yet.
	lost Losses
}

// Backlog returns how many of the first visits are from before the subscription.
func (s *Subscription) Backlog() int { return s.backlog }

// Steps says which steps of its visits are the subscription's.
func (s *Subscription) Steps() visit.Steps { return s.steps }

// Horizon says how far back the history was whole when [Hub.Events] replayed it.
func (s *Subscription) Horizon() Horizon { return s.horizon }

// Next waits for visits or losses. It moves the oldest visits to dst and returns
// their number, with what was lost since the previous call. It fails with io.EOF
// at the end of a history that is not followed, with ErrClosed once the Hub is,
// or with the context's error.
func (s *Subscription) Next(ctx context.Context, dst []visit.Visit) (int, Losses, error) {
	for ctx.Err() == nil {
		s.hub.mu.Lock()
		n, lost, closed := s.queue.pop(dst), s.lost, s.hub.closed
		s.lost = Losses{}
		s.hub.mu.Unlock()
		switch {
		case n > 0 || lost != Losses{}:
			return n, lost, nil
		case !s.follow:
			return 0, Losses{}, io.EOF
		case closed:
			return 0, Losses{}, ErrClosed
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
	return 0, Losses{}, ctx.Err()
}

// Close frees the queue and the reader's place.
func (s *Subscription) Close() {
	h := s.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.Index(h.subs, s)
	if i < 0 {
		return
	}
	h.subs = slices.Delete(h.subs, i, i+1)
	if s.counted {
		h.readers--
	}
	s.queue.discard()
}

func (s *Subscription) wants(r *visit.Record) bool {
	if s.steps == visit.All {
		return r.Traces&(1<<s.slot) != 0 && r.Monotonic >= s.armed
	}
	return s.follow && r.Visit.Count(visit.Ordinary) > 0 && (!s.onlyDenied || r.Visit.Denied())
}

func (s *Subscription) push(v *visit.Visit) {
	if !s.queue.push(v) {
		lost := Losses{Queue: uint64(v.Count(s.steps))}
		s.lost.add(lost)
		s.hub.total.add(lost)
	}
}

// notify wakes the reader if Next has something for it.
func (s *Subscription) notify() {
	if s.queue.empty() && s.lost == (Losses{}) && !s.hub.closed {
		return
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
