package client

import (
	"context"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

// PastQuery asks what happened in a period. [nodev1.ListHistoryRequest] describes the fields.
type PastQuery struct {
	Period
	Parts                     []nodev1.HistoryPart
	EventFilters, FlowFilters []string
	Limit, SampleMinutes      uint32
	// Cluster and Nodes, if set, narrow what a [Fleet] reads. Other readers are of one cluster, and ignore both.
	Cluster string
	Nodes   []string
}

// PastReader reads history: from the nodes, from ClickHouse or from a file. Nodes of
// two clusters may have one name, and their histories say which cluster they are of.
type PastReader interface {
	Past(context.Context, PastQuery) Results[*nodev1.History]
}

// PastFunc makes a PastReader of a function.
type PastFunc func(context.Context, PastQuery) Results[*nodev1.History]

// Past calls f.
func (f PastFunc) Past(ctx context.Context, q PastQuery) Results[*nodev1.History] { return f(ctx, q) }

// Request returns the query for a clock that is ahead of this machine's by offset.
func (q PastQuery) Request(offset time.Duration) *nodev1.ListHistoryRequest {
	at := func(t time.Time) int64 {
		if t.IsZero() {
			return 0
		}
		// Unlike UnixNano, Sub does not wrap around for a year such as 9999.
		return min(max(1, int64(t.Add(offset).Sub(time.Unix(0, 0)))), math.MaxInt64/2)
	}
	return &nodev1.ListHistoryRequest{
		Since: at(q.Since), Until: at(q.Until), Parts: q.Parts,
		EventFilters: q.EventFilters, FlowFilters: q.FlowFilters, Limit: q.Limit, SampleMinutes: q.SampleMinutes,
	}
}

func (q PastQuery) wants(parts ...nodev1.HistoryPart) bool {
	return slices.ContainsFunc(parts, func(p nodev1.HistoryPart) bool { return slices.Contains(q.Parts, p) })
}

func (q PastQuery) without(parts ...nodev1.HistoryPart) PastQuery {
	q.Parts = slices.DeleteFunc(slices.Clone(q.Parts), func(p nodev1.HistoryPart) bool { return slices.Contains(parts, p) })
	return q
}

// Past asks every node what it has recorded, narrowed to the scope as [Scope.Past] describes.
// An agent that keeps no history answers with what it has in memory.
func (c *Cluster) Past(ctx context.Context, q PastQuery) Results[*nodev1.History] {
	return c.scope.Past(PastFunc(c.wholePast)).Past(ctx, q)
}

func (c *Cluster) wholePast(ctx context.Context, q PastQuery) Results[*nodev1.History] {
	results := askAll(ctx, c.nodes, listTimeout, func(ctx context.Context, s session) (*nodev1.History, error) {
		h, err := s.past(ctx, q)
		if status.Code(err) == codes.Unimplemented {
			return s.recall(ctx, q)
		}
		return h, err
	})
	// The nodes are of one cluster, also while a rollout changes its name.
	name, histories := "", results.Values()
	for _, h := range histories {
		name = max(name, h.GetCluster())
	}
	for _, h := range histories {
		h.Cluster = name
	}
	return results
}

// past asks a node for its history. A node sums flows by the minutes of its own clock, so for
// them only whole minutes of its offset count. Otherwise a clock that is a millisecond off would add a minute.
func (s session) past(ctx context.Context, q PastQuery) (*nodev1.History, error) {
	timed, summed, minutes := q.without(history.Flows, history.Samples), q.without(history.Events, history.Admissions, history.Edits), s.offset.Round(time.Minute)
	switch {
	case minutes == s.offset || !summed.wants(history.Flows, history.Samples):
		return s.listHistory(ctx, q, s.offset)
	case !timed.wants(history.Events, history.Admissions, history.Edits):
		return s.listHistory(ctx, q, minutes)
	}
	h, err := s.listHistory(ctx, timed, s.offset)
	if err != nil {
		return nil, err
	}
	sums, err := s.listHistory(ctx, summed, minutes)
	if err != nil {
		return nil, err
	}
	h.Flows, h.Samples, h.Objects = sums.GetFlows(), sums.GetSamples(), append(h.Objects, sums.GetObjects()...)
	for _, gap := range sums.GetCoverage().GetGaps() {
		if gap.GetCause() == nodev1.GapCause_GAP_CAUSE_LIMIT && h.Coverage != nil {
			h.Coverage.Gaps = append(h.Coverage.Gaps, gap)
		}
	}
	return h, nil
}

func (s session) listHistory(ctx context.Context, q PastQuery, offset time.Duration) (*nodev1.History, error) {
	stream, err := s.ListHistory(ctx, q.Request(offset))
	if err != nil {
		return nil, err
	}
	h := &nodev1.History{}
	err = drain(stream, func(part *nodev1.History) error {
		proto.Merge(h, part)
		return nil
	})
	moveBack(h, offset)
	for _, sample := range h.GetSamples() {
		// The nodes' samples must line up to be summed.
		step := int64(max(q.SampleMinutes, 1)) * int64(time.Minute)
		sample.Time = (sample.GetTime() + step/2) / step * step
	}
	return h, err
}

// moveBack moves every time in a history from a clock that is ahead by offset to this machine's.
func moveBack(h *nodev1.History, offset time.Duration) {
	move := func(times ...*int64) {
		for _, t := range times {
			if *t != 0 {
				*t -= int64(offset)
			}
		}
	}
	for _, e := range h.GetEvents() {
		move(&e.Time, &e.LastTime)
	}
	for _, f := range h.GetFlows() {
		move(&f.LastConnected)
	}
	for _, sample := range h.GetSamples() {
		move(&sample.Time)
	}
	for _, edit := range h.GetEdits() {
		move(&edit.Time)
	}
	if c := h.GetCoverage(); c != nil {
		move(&c.Since, &c.Until)
		for _, gap := range c.GetGaps() {
			move(&gap.Since, &gap.Until)
		}
	}
}
