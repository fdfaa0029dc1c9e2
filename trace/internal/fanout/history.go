package fanout

import (
	"time"

	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// ring keeps the latest values, and grows to its limit only as they come.
type ring[T any] struct {
	limit  int
	values []T
	oldest int
}

func (r *ring[T]) add(value *T) {
	if len(r.values) < r.limit {
		r.values = append(r.values, *value)
		return
	}
	r.values[r.oldest] = *value
	r.oldest = (r.oldest + 1) % r.limit
}

func (r *ring[T]) len() int { return len(r.values) }

// at counts from the oldest value.
func (r *ring[T]) at(i int) *T { return &r.values[(r.oldest+i)%len(r.values)] }

// lossSeconds is how many seconds with a loss the history remembers apart.
const lossSeconds = 1024

type timedLosses struct {
	// The Unix nanoseconds of the first and the latest loss.
	first, last int64
	losses      Losses
}

// Horizon holds the Unix nanoseconds after which the history has every visit of
// each sort. They are zero until it has had to drop one.
type Horizon struct{ Allowed, Denied int64 }

// history is the recent past of ordinary events.
type history struct {
	// Drops, audit verdicts and failed flows are apart, so that allowed traffic
	// cannot flush them out.
	allowed, denied ring[visit.Visit]
	lost            ring[timedLosses]
	// gone holds the times of the latest visits that the two have dropped.
	gone Horizon
}

func newHistory(visits int) history {
	return history{
		allowed: ring[visit.Visit]{limit: visits},
		denied:  ring[visit.Visit]{limit: visits},
		lost:    ring[timedLosses]{limit: lossSeconds},
	}
}

func (h *history) add(v *visit.Visit) {
	visits, gone := &h.allowed, &h.gone.Allowed
	if v.Denied() {
		visits, gone = &h.denied, &h.gone.Denied
	}
	if visits.len() == visits.limit {
		*gone = max(*gone, visits.at(0).Time)
	}
	visits.add(v)
}

func (h *history) lose(now int64, losses Losses) {
	if n := h.lost.len(); n > 0 {
		if latest := h.lost.at(n - 1); now-latest.first < int64(time.Second) {
			latest.last = now
			latest.losses.add(losses)
			return
		}
	}
	if h.lost.len() == h.lost.limit {
		// Loss is never silent: the entry that goes hands its count to the next.
		h.lost.at(1).losses.add(h.lost.at(0).losses)
	}
	h.lost.add(&timedLosses{first: now, last: now, losses: losses})
}

// replay yields the visits from a time on, in the order they were read. It
// returns what was lost in the period that they cover.
func (h *history) replay(since int64, yield func(*visit.Visit)) Losses {
	for a, d := 0, 0; a < h.allowed.len() || d < h.denied.len(); {
		var v *visit.Visit
		if d == h.denied.len() || a < h.allowed.len() && h.allowed.at(a).ID < h.denied.at(d).ID {
			v, a = h.allowed.at(a), a+1
		} else {
			v, d = h.denied.at(d), d+1
		}
		if v.Time >= since {
			yield(v)
		}
	}
	var losses Losses
	since = max(since, h.start())
	for i := range h.lost.len() {
		if entry := h.lost.at(i); entry.last >= since {
			losses.add(entry.losses)
		}
	}
	return losses
}

// start returns the time of the oldest visit, or zero if there is none.
func (h *history) start() int64 {
	switch {
	case h.allowed.len() > 0 && h.denied.len() > 0:
		return min(h.allowed.at(0).Time, h.denied.at(0).Time)
	case h.allowed.len() > 0:
		return h.allowed.at(0).Time
	case h.denied.len() > 0:
		return h.denied.at(0).Time
	}
	return 0
}
