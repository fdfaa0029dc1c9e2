//go:build linux

package recorder

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

const (
	// maxGaps bounds the gaps of a span that name an owner.
	maxGaps = 32
	// leap is a step of the clock so long that the time it skipped was not recorded: the clock was set, or the agent was frozen.
	leap = 30 * time.Second
)

// span is the stretch of time that is being recorded, in Unix nanoseconds. It ends with its minute.
type span struct {
	since, until int64
	gaps         []*nodev1.Gap
}

// lack adds a gap, or extends the one of the same cause and owner.
func (s *span) lack(gap *nodev1.Gap) {
	find := func() int {
		return slices.IndexFunc(s.gaps, func(g *nodev1.Gap) bool { return g.GetCause() == gap.GetCause() && g.GetOwner() == gap.GetOwner() })
	}
	i := find()
	if i < 0 && len(s.gaps) >= maxGaps {
		gap.Owner = ""
		i = find()
	}
	if i < 0 {
		s.gaps = append(s.gaps, gap)
	} else {
		widen(s.gaps[i], gap)
	}
}

func widen(gap, by *nodev1.Gap) {
	gap.Since, gap.Until = min(gap.GetSince(), by.GetSince()), max(gap.GetUntil(), by.GetUntil())
	gap.Count += by.GetCount()
}

// record returns a copy of the span, with one more gap unless that is nil.
func (s *span) record(more *nodev1.Gap) history.Record {
	copied := &history.Span{Until: s.until}
	for _, gap := range append(slices.Clip(s.gaps), more) {
		if gap != nil {
			copied.Gaps = append(copied.Gaps, proto.CloneOf(gap))
		}
	}
	return history.Record{Time: s.since, Span: copied}
}

// advanceSpan extends the span until now, or queues it and begins the next. The caller holds mu.
func (r *Recorder) advanceSpan(now int64) {
	next := r.span.since - r.span.since%int64(history.MaxSpan) + int64(history.MaxSpan)
	switch {
	case time.Duration(now-r.span.until).Abs() > leap:
		next = now
	case now < next:
		r.span.until = max(r.span.until, now)
		return
	default:
		r.span.until = next
	}
	if r.queue.add(r.span.record(r.queue.gap)) {
		r.queue.gap = nil
	}
	r.span, r.staleDrafts = span{since: next, until: now}, true
}
