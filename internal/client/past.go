package client

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// Period is a stretch of time on this machine's clock. A zero Since is as far
// back as history goes, and a zero Until is now.
type Period struct{ Since, Until time.Time }

// PastQuery asks what happened in a period. [nodev1.ListHistoryRequest] describes the fields.
type PastQuery struct {
	Period
	Parts                     []nodev1.HistoryPart
	EventFilters, FlowFilters []string
	Limit, SampleMinutes      uint32
}

// PastReader reads history: from the nodes, from ClickHouse or from a file.
type PastReader interface {
	Past(context.Context, PastQuery) Results[*nodev1.History]
}

// Request returns the query for a clock that is ahead of this machine's by offset.
func (q PastQuery) Request(offset time.Duration) *nodev1.ListHistoryRequest {
	at := func(t time.Time) int64 {
		if t.IsZero() {
			return 0
		}
		return max(1, t.Add(offset).UnixNano())
	}
	return &nodev1.ListHistoryRequest{
		Since: at(q.Since), Until: at(q.Until), Parts: q.Parts,
		EventFilters: q.EventFilters, FlowFilters: q.FlowFilters, Limit: q.Limit, SampleMinutes: q.SampleMinutes,
	}
}

// Past asks every node what it has recorded.
func (c *Cluster) Past(ctx context.Context, q PastQuery) Results[*nodev1.History] {
	return askAll(ctx, c.nodes, listTimeout, func(ctx context.Context, s session) (*nodev1.History, error) {
		stream, err := s.ListHistory(ctx, q.Request(s.offset))
		if err != nil {
			return nil, err
		}
		all := &nodev1.History{}
		return all, drain(stream, func(part *nodev1.History) error {
			proto.Merge(all, part)
			return nil
		})
	})
}
