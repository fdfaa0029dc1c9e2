package client

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
)

// EventQuery selects events.
type EventQuery struct {
	// Filters are expressions of the filter language; all must hold.
	Filters []string
	// Since is on this machine's clock. Zero asks for all that the nodes have kept.
	Since time.Time
}

func (q EventQuery) request(s session) *nodev1.EventsRequest {
	request := &nodev1.EventsRequest{Filters: q.Filters}
	if !q.Since.IsZero() {
		request.Since = max(0, q.Since.Add(s.offset).UnixNano())
	}
	return request
}

// events opens a stream of the events that match the request and lie in the scope.
func (s session) events(ctx context.Context, scope *Scope, request *nodev1.EventsRequest) (receiver[*nodev1.EventBatch], error) {
	// The agent refuses what does not parse, and may know more columns.
	if f, _ := event.ParseFilter(request.GetFilters()...); f.Extended() && !s.extendedFilters {
		return nil, errOldFilters
	}
	if scope.Namespace() != "" {
		request.Filters = append(slices.Clip(request.Filters), "ns="+scope.Namespace())
	}
	stream, err := s.Events(ctx, request)
	if err != nil || scope == nil {
		return stream, err
	}
	return scopedEvents{stream, scope, func(pods []string) error { return s.meet(ctx, scope, pods) }}, nil
}

// History asks every node for the events that it has kept.
func (c *Cluster) History(ctx context.Context, q EventQuery) Results[*nodev1.EventBatch] {
	return askAll(ctx, c.nodes, listTimeout, func(ctx context.Context, s session) (*nodev1.EventBatch, error) {
		all, err := s.keptEvents(ctx, c.scope, q.request(s))
		for _, e := range all.GetEvents() {
			e.Time = s.local(e.GetTime())
		}
		return all, err
	})
}

// Losses asks every node how many events it has lost in a period, at each stage.
func (c *Cluster) Losses(ctx context.Context, p Period) Results[[]*nodev1.Loss] {
	return askAll(ctx, c.nodes, listTimeout, func(ctx context.Context, s session) ([]*nodev1.Loss, error) {
		all, err := s.losses(ctx, p.Since)
		if err != nil || p.Until.IsZero() {
			return all, err
		}
		later, err := s.losses(ctx, p.Until)
		after := map[nodev1.LossStage]uint64{}
		for _, loss := range later {
			after[loss.GetStage()] += loss.GetCount()
		}
		return slices.DeleteFunc(all, func(loss *nodev1.Loss) bool {
			n := min(loss.GetCount(), after[loss.GetStage()])
			loss.Count -= n
			after[loss.GetStage()] -= n
			return loss.GetCount() == 0
		}), err
	})
}

func (s session) losses(ctx context.Context, since time.Time) ([]*nodev1.Loss, error) {
	// No Pod is called "/", so no event is sent.
	all, err := s.keptEvents(ctx, nil, EventQuery{Filters: []string{"pod=/"}, Since: since}.request(s))
	return all.GetLosses(), err
}

// keptEvents returns the events that the node has in memory, with the times of its clock.
func (s session) keptEvents(ctx context.Context, scope *Scope, request *nodev1.EventsRequest) (*nodev1.EventBatch, error) {
	stream, err := s.events(ctx, scope, request)
	if err != nil {
		return nil, err
	}
	all := &nodev1.EventBatch{}
	err = drain(stream, func(batch *nodev1.EventBatch) error {
		all.Events = append(all.Events, batch.GetEvents()...)
		all.Losses = append(all.Losses, batch.GetLosses()...)
		return nil
	})
	event.AddCauses(all.GetEvents()...)
	return all, err
}

// Follow streams every node's history and then its live events, until ctx ends.
// A node that comes back resumes from its history where the stream broke, so no
// event comes twice, and none that the node has kept is missed.
func (c *Cluster) Follow(ctx context.Context, q EventQuery) *Stream {
	return c.merge(ctx, func() subscription { return &eventSubscription{query: q, scope: c.scope} })
}

const (
	// Overlap is how far before its newest event a stream resumes. CPUs submit
	// events slightly out of order, and an agent holds one back for up to three
	// seconds while it lacks the sender's name, so the newest is no exact boundary.
	Overlap = 4 * time.Second
	// remembered is how many events are kept to recognise those of the overlap.
	remembered = 4096
)

type eventID struct {
	time   int64
	visit  uint64
	reason uint32
}

type eventSubscription struct {
	query EventQuery
	scope *Scope
	// recent is a ring of the last events delivered; the oldest is at cursor.
	recent []eventID
	cursor int
	// resume is the time to ask from: late enough for recent to hold every
	// delivered event from then on.
	resume int64
	// delivered is recent as it was at the last reconnection.
	delivered sets.Set[eventID]
}

func (e *eventSubscription) open(ctx context.Context, s session) (receiver[*nodev1.EventBatch], error) {
	request := e.query.request(s)
	request.Follow = true
	request.Since = max(request.GetSince(), e.resume)
	e.delivered = sets.New(e.recent...)
	return s.events(ctx, e.scope, request)
}

func (e *eventSubscription) admit(events []*nodev1.Event) []*nodev1.Event {
	return slices.DeleteFunc(events, func(event *nodev1.Event) bool {
		id := eventID{event.GetTime(), event.GetVisit(), event.GetReason()}
		if e.delivered.Has(id) {
			return true
		}
		e.resume = max(e.resume, id.time-int64(Overlap))
		if len(e.recent) < remembered {
			e.recent = append(e.recent, id)
			return false
		}
		e.resume = max(e.resume, e.recent[e.cursor].time+1)
		e.recent[e.cursor] = id
		e.cursor = (e.cursor + 1) % remembered
		return false
	})
}
