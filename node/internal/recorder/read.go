//go:build linux

package recorder

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

// maxReaders bounds the answers that are made at once, and so their memory. Further callers wait.
const maxReaders = 2

var errHangs = errors.New("the disk does not answer")

// Read answers a query, up to the moment of the call. With exact, the events in memory stand in for
// the store's folded ones, for as far back as memory has them all. A store that
// cannot be read leaves what is in memory, and the coverage says so.
func (r *Recorder) Read(ctx context.Context, q history.Query, exact bool) (*nodev1.History, error) {
	select {
	case r.reading <- struct{}{}:
		defer func() { <-r.reading }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r.begin(time.Now())
	if q.Wants(history.Flows, history.Samples) {
		if err := r.cfg.Flows.Collect(); err != nil {
			return nil, err
		}
	}
	m, err := r.recall(ctx, q, exact || r.cfg.Store == nil)
	if err != nil {
		return nil, err
	}
	if r.cfg.Store == nil {
		return r.fromMemory(q, m), nil
	}
	h, err := r.fromStore(ctx, q, m)
	switch {
	case err == nil:
		return h, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !errors.Is(err, errHangs):
		r.cfg.Log.Error("read history", "error", err)
	}
	if m, err = r.recall(ctx, q, true); err != nil {
		return nil, err
	}
	return r.fromMemory(q, m), nil
}

// memory is the events that the pipeline still has of a query.
type memory struct {
	failures, admissions []*nodev1.Event
	// It has all of each sort from these times on. failuresFrom is zero if they were not asked for.
	failuresFrom, admissionsFrom int64
	lost                         uint64
}

// recall returns the admissions that a query wants and, if asked to, its failures.
func (r *Recorder) recall(ctx context.Context, q history.Query, failures bool) (m memory, err error) {
	admissions := q.Wants(history.Admissions)
	if failures = failures && q.Wants(history.Events, history.Admissions); !failures && !admissions {
		return m, nil
	}
	row := event.Row{Node: r.cfg.Node, Epoch: r.cfg.Epoch()}
	failureGone, admissionGone, err := r.cfg.Events.Recall(ctx, q.Since, func(batch *nodev1.EventBatch) error {
		for _, loss := range batch.GetLosses() {
			m.lost += loss.GetCount()
		}
		for _, row.Event = range batch.GetEvents() {
			list, wanted := &m.failures, failures
			if event.IsAdmission(row.Event) {
				list, wanted = &m.admissions, admissions
			}
			if wanted && row.Event.GetTime() < q.Until && q.EventFilter.Match(&row) {
				*list = append(*list, proto.CloneOf(row.Event))
			}
		}
		return nil
	})
	started := r.started.UnixNano()
	if m.admissionsFrom = max(admissionGone+1, started); failures {
		m.failuresFrom = max(failureGone+1, started)
	}
	return m, err
}

// fromStore joins the store's records with those that it does not have yet.
func (r *Recorder) fromStore(ctx context.Context, q history.Query, m memory) (*nodev1.History, error) {
	if err := r.unlessHanging(ctx, r.open); err != nil {
		return nil, err
	}
	r.mu.Lock()
	unwritten := r.drafts(time.Now())
	unwritten = append(unwritten, r.queue.records...)
	latest, flowsFrom := r.disk.latest, r.flowsFrom
	r.mu.Unlock()

	// Memory takes over where no sum reaches across: at the agent's start, or at that of a minute.
	exactFrom := q.Until
	if minute := int64(time.Minute); m.failuresFrom > r.started.UnixNano() {
		exactFrom = (m.failuresFrom + minute - 1) / minute * minute
	} else if m.failuresFrom != 0 {
		exactFrom = m.failuresFrom
	}
	isExact := func(record history.Record) bool { return record.Event != nil && record.Time >= exactFrom }

	// The store picks objects by the records that the answer has, so those in memory go first.
	answer := history.NewAnswer(q, r.cfg.Node, r.cfg.Epoch())
	for _, e := range m.failures {
		if record := recordOf(e); isExact(record) {
			answer.Add(record)
		}
	}
	for _, record := range unwritten {
		if !isExact(record) {
			answer.Add(record)
		}
	}
	r.addFlows(answer, q, flowsFrom)
	answer.Except = func(record history.Record) bool {
		// Memory has the drafts as they are now, and had whatever has been written since.
		return record.Sequence == 0 || record.Sequence > latest || isExact(record)
	}
	if err := r.unlessHanging(ctx, func(ctx context.Context) error { return r.cfg.Store.Select(ctx, q, answer) }); err != nil {
		return nil, err
	}
	answer.Except = nil
	return r.finish(answer, q, m), nil
}

// unlessHanging runs a call of the store, and gives up on it when ctx ends or writes have come to hang.
func (r *Recorder) unlessHanging(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	hangs := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.disk.hangs(time.Now())
	}
	if hangs() {
		return errHangs
	}
	done := make(chan error, 1)
	go func() { done <- call(ctx) }()
	for ticks := time.Tick(tick); !hangs(); {
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-ticks:
		}
	}
	return errHangs
}

// fromMemory answers without the store. It covers the time for which memory has all that the query wants.
func (r *Recorder) fromMemory(q history.Query, m memory) *nodev1.History {
	answer, now := history.NewAnswer(q, r.cfg.Node, r.cfg.Epoch()), time.Now().UnixNano()
	for _, e := range m.failures {
		answer.Add(recordOf(e))
	}
	r.addFlows(answer, q, time.Time{})
	since := max(r.started.UnixNano(), m.failuresFrom)
	if q.Wants(history.Flows, history.Samples) {
		since = max(since, r.cfg.Flows.Since().UnixNano())
	}

	r.mu.Lock()
	unwritten := r.queue.records
	if q.Wants(history.Edits) {
		since = max(since, r.queue.editGone+1)
	}
	r.mu.Unlock()
	for _, record := range unwritten {
		if record.Edit != nil || record.Object != nil {
			answer.Add(record)
		}
	}

	span := &history.Span{Until: now}
	if m.lost > 0 {
		span.Gaps = append(span.Gaps, &nodev1.Gap{Since: since, Until: now, Cause: nodev1.GapCause_GAP_CAUSE_EVENTS_LOST, Count: m.lost})
	}
	if r.cfg.Store != nil {
		// The disk may hold more, and the gap says why it is missing.
		first := min(r.started.UnixNano(), cmp.Or(r.cfg.Store.Usage().Since, since))
		if first < since {
			span.Gaps = append(span.Gaps, &nodev1.Gap{Since: first, Until: since, Cause: nodev1.GapCause_GAP_CAUSE_DISK})
		}
	}
	answer.Add(history.Record{Time: since, Span: span})
	return r.finish(answer, q, m)
}

// addFlows adds the flows in memory from a minute on.
func (r *Recorder) addFlows(answer *history.Answer, q history.Query, from time.Time) {
	if !q.Wants(history.Flows, history.Samples) {
		return
	}
	since, until := q.Minutes()
	if first := time.Unix(0, since); from.Before(first) {
		from = first
	}
	for _, record := range r.cfg.Flows.Minutes(from, time.Unix(0, until)) {
		answer.Add(record)
	}
}

// finish adds what only memory has: the admissions, and the objects that no record holds.
func (r *Recorder) finish(answer *history.Answer, q history.Query, m memory) *nodev1.History {
	for _, e := range m.admissions {
		answer.Add(recordOf(e))
	}
	if q.Wants(history.Admissions) {
		answer.Lacks(&nodev1.Gap{Since: q.Since, Until: m.admissionsFrom, Cause: nodev1.GapCause_GAP_CAUSE_ADMISSIONS})
	}
	// Today's labels must not pass for those of a period that ended long ago.
	if q.Wants(history.Objects) && time.Since(time.Unix(0, q.Until)) < history.MaxSpan {
		for _, name := range answer.Names() {
			if object := r.objects.lookup(name); object != nil {
				answer.Add(history.Record{Time: q.Until, Object: object})
			}
		}
	}
	return answer.History()
}
