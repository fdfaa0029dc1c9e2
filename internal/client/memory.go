package client

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

// ringSize is how many denials an agent has in memory, and how many admissions.
const ringSize = 8192

// Memory is what a node tells without a history: all that an old agent knows, or a recording holds.
type Memory struct {
	Node string
	// Asked is when the node was asked for the events that it had kept. Later ones were followed up to Until.
	Asked, Until int64
	Events       []*nodev1.Event
	// Gaps says which events are missing.
	Gaps []*nodev1.Gap
	// Epochs are oldest first.
	Epochs []*nodev1.Epoch
	// Flows is nil if the node cannot tell those of the period.
	Flows   *nodev1.FlowReport
	Objects []*nodev1.Object
}

// Check returns the query as a node with a clock that is ahead by offset takes it, or the error that the node would give.
func (q PastQuery) Check(offset time.Duration) (history.Query, error) {
	checked, err := history.ParseQuery(q.Request(offset), time.Now().Add(offset))
	if err != nil {
		return checked, &callError{code: codes.InvalidArgument, cause: err}
	}
	return checked, nil
}

// Answer returns the history that the memory holds. Its coverage is that of the events, else of the edits,
// else of the flows. A report of flows cannot be narrowed, so theirs may be wider than the period.
func (m *Memory) Answer(q history.Query) *nodev1.History {
	var epoch uint32
	if n := len(m.Epochs); n > 0 {
		epoch = m.Epochs[n-1].GetEpoch()
	}
	a := history.NewAnswer(q, m.Node, epoch)
	for i, e := range m.Events {
		if q.Wants(history.Admissions) || event.Failed(e) {
			a.Add(history.Record{Sequence: uint64(i), Time: e.GetTime(), Event: e})
		}
	}
	for _, f := range m.Flows.GetFlows() {
		a.Add(history.Record{Time: q.Since, Flow: f})
	}
	for _, object := range m.Objects {
		a.Add(history.Record{Time: 1, Object: object})
	}
	m.addEdits(a, q)

	since, timed := m.Asked, q.Wants(history.Events, history.Admissions, history.Edits)
	if len(m.Epochs) > 0 {
		since = m.Epochs[0].GetTime()
	}
	if q.Wants(history.Events, history.Admissions) {
		since = m.eventsSince(a, q, since)
	}
	a.Add(history.Record{Time: since, Span: &history.Span{Until: m.Until}})
	if timed && (q.Wants(history.Samples) || q.Wants(history.Flows) && m.Flows == nil) {
		a.Lacks(&nodev1.Gap{Since: since, Until: m.Until})
	}
	h := a.History()
	h.Samples = nil
	if !timed {
		h.Coverage = &nodev1.Coverage{}
		if q.Wants(history.Flows) {
			h.Coverage.Since, h.Coverage.Until = m.Flows.GetSince(), m.Flows.GetUntil()
		}
	}
	return h
}

var workloadKinds = []policy.Kind{policy.KindPod, policy.KindService, policy.KindEndpointSlice}

// addEdits offers the changes that the epochs list.
func (m *Memory) addEdits(a *history.Answer, q history.Query) {
	for _, e := range m.Epochs {
		changes := e.GetChanges()
		if cause := e.GetCause(); cause == nodev1.Cause_CAUSE_START || len(changes) == 0 {
			changes = []*nodev1.Change{nil} // A start lists all that it found, which is no edit.
		} else if more := e.GetMoreChanges(); more > 0 && cause == nodev1.Cause_CAUSE_POLICY && q.Wants(history.Edits) {
			a.Lacks(&nodev1.Gap{Since: e.GetTime(), Until: e.GetTime() + 1, Count: uint64(more)})
		}
		for _, change := range changes {
			edit := &nodev1.Edit{Time: e.GetTime(), Epoch: e.GetEpoch(), Cause: e.GetCause(), Change: change}
			// An epoch that policy started also lists what else changed at that moment.
			if kind, _, _ := strings.Cut(change.GetObject(), "/"); slices.Contains(workloadKinds, policy.Kind(kind)) {
				edit.Cause = nodev1.Cause_CAUSE_PODS
			}
			a.Add(history.Record{Time: e.GetTime(), Edit: edit})
		}
	}
}

// eventsSince notes the gaps in the events, and returns from when on the denials are whole, given that the agent ran from start on.
func (m *Memory) eventsSince(a *history.Answer, q history.Query, start int64) int64 {
	var denials, admissions []int64
	for _, e := range m.Events {
		switch start = min(start, e.GetTime()); {
		case e.GetTime() > m.Asked:
		case event.Failed(e), event.ReasonOf(e).Kind == event.Connect: // A late answer is kept with the failure that it takes back.
			denials = append(denials, e.GetTime())
		default:
			admissions = append(admissions, e.GetTime())
		}
	}
	if len(admissions) >= ringSize && q.Wants(history.Admissions) {
		a.Lacks(&nodev1.Gap{Since: start, Until: slices.Min(admissions), Cause: nodev1.GapCause_GAP_CAUSE_ADMISSIONS})
	}
	for _, gap := range m.Gaps {
		a.Lacks(gap)
	}
	if len(denials) >= ringSize {
		return slices.Min(denials)
	}
	return start
}

// recall answers for an agent that lacks ListHistory.
func (s session) recall(ctx context.Context, q PastQuery) (*nodev1.History, error) {
	checked, err := q.Check(s.offset)
	if err != nil {
		return nil, err
	}
	epochs, err := s.ListEpochs(ctx, &nodev1.ListEpochsRequest{})
	if err != nil && status.Code(err) != codes.Unimplemented {
		return nil, err
	}
	m := &Memory{Node: s.node, Epochs: epochs.GetEpochs()}
	if q.wants(history.Events, history.Admissions) {
		if err := s.recallEvents(ctx, m); err != nil {
			return nil, err
		}
	}
	m.Asked = time.Now().Add(s.offset).UnixNano()
	m.Until = m.Asked
	if q.Until.IsZero() {
		checked.Until = m.Until
	}
	// Its counts run up to now, so they say nothing of a period that has ended.
	if _, until := checked.Minutes(); q.wants(history.Flows) && (q.Until.IsZero() || until >= m.Until) {
		if m.Flows, err = s.flows(ctx, checked.Since); err != nil {
			return nil, err
		}
	}
	if pods := podsOf(m.Events, m.Flows.GetFlows()); q.wants(history.Objects) && len(pods) > 0 {
		model, err := s.model(ctx, &nodev1.ListObjectsRequest{Pods: pods})
		if err != nil {
			return nil, err
		}
		m.Objects = wire.EncodeAll(model.Objects())
	}
	h := m.Answer(checked)
	moveBack(h, s.offset)
	return h, nil
}

// recallEvents asks for all events, since only their number shows whether some have gone.
func (s session) recallEvents(ctx context.Context, m *Memory) error {
	all, err := s.keptEvents(ctx, nil, &nodev1.EventsRequest{})
	m.Events = all.GetEvents()
	if lost := (Update{Losses: all.GetLosses()}).Lost(); lost > 0 {
		m.Gaps = append(m.Gaps, &nodev1.Gap{Until: time.Now().Add(s.offset).UnixNano(), Cause: nodev1.GapCause_GAP_CAUSE_EVENTS_LOST, Count: lost})
	}
	return err
}
