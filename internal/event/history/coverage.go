package history

import (
	"cmp"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// coverage gathers when the agent was recording, and what it lost.
type coverage struct {
	spans []period
	gaps  []*nodev1.Gap
}

type period struct{ since, until int64 }

func (c *coverage) add(since int64, span *Span) {
	c.spans = append(c.spans, period{since, span.Until})
	c.gaps = append(c.gaps, span.Gaps...)
	for _, gap := range span.Gaps {
		// The agent ran then, so that time has this cause and no other.
		if gap.GetSince() < since {
			c.spans = append(c.spans, period{gap.GetSince(), since})
		}
	}
}

// within returns the coverage of a period. Time between two spans is a gap, so a store that
// also offers the spans next to the period has an outage at either end of it named as one.
func (c *coverage) within(since, until int64) *nodev1.Coverage {
	if len(c.spans) == 0 {
		return &nodev1.Coverage{}
	}
	slices.SortFunc(c.spans, func(a, b period) int { return cmp.Compare(a.since, b.since) })
	gaps, end := slices.Clone(c.gaps), c.spans[0].since
	for _, span := range c.spans {
		if span.since > end {
			gaps = append(gaps, &nodev1.Gap{Since: end, Until: span.since, Cause: nodev1.GapCause_GAP_CAUSE_NOT_RECORDED})
		}
		end = max(end, span.until)
	}
	covered := &nodev1.Coverage{Since: max(since, c.spans[0].since), Until: min(until, end)}
	if covered.Since >= covered.Until {
		return &nodev1.Coverage{}
	}

	slices.SortStableFunc(gaps, func(a, b *nodev1.Gap) int {
		return cmp.Or(cmp.Compare(a.GetSince(), b.GetSince()), cmp.Compare(a.GetCause(), b.GetCause()), cmp.Compare(a.GetOwner(), b.GetOwner()))
	})
	type kind struct {
		cause nodev1.GapCause
		owner string
	}
	last := map[kind]*nodev1.Gap{}
	for _, gap := range gaps {
		if gap.GetUntil() <= covered.Since || gap.GetSince() >= covered.Until {
			continue
		}
		k := kind{gap.GetCause(), gap.GetOwner()}
		// Losses that recur in each span are told as one. An outage keeps its exact ends.
		if previous := last[k]; previous == nil || k.cause == nodev1.GapCause_GAP_CAUSE_NOT_RECORDED || gap.GetSince() > previous.Until+int64(time.Minute) {
			last[k] = &nodev1.Gap{Since: max(gap.GetSince(), covered.Since), Cause: k.cause, Owner: k.owner}
			covered.Gaps = append(covered.Gaps, last[k])
		}
		last[k].Until = max(last[k].Until, min(gap.GetUntil(), covered.Until))
		last[k].Count += gap.GetCount()
	}
	return covered
}
