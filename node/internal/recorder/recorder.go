//go:build linux

// Package recorder writes a node's history, and answers questions about it.
//
// Nothing but its one writer waits for the disk. Records wait in a bounded queue until they are
// written, and an answer joins what the store has with what is still in memory.
package recorder

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/store"
)

const (
	// tick is how often the records that have become final are handed to the writer.
	tick = 500 * time.Millisecond
	// settleTime is how long after its end a minute's sums become final. A flow counts
	// as unanswered, and a new Pod gets its name, some seconds late.
	settleTime = 15 * time.Second
	// nameTime is how long an event stays a draft while its sender's name may still come.
	nameTime = 30 * time.Second
	// stopGrace is how long a stopping agent waits for the disk.
	stopGrace = 2 * time.Second
)

// Store is the disk: a [store.Store].
type Store interface {
	Write(context.Context, store.Batch) error
	Select(context.Context, history.Query, *history.Answer) error
	After(ctx context.Context, sequence uint64, limit int) (uint64, []history.Record, error)
	Usage() store.Usage
	Close() error
}

// Events is the node's events: a pipeline.Pipeline.
type Events interface {
	Failures(context.Context, func(*nodev1.EventBatch) error) error
	Recall(ctx context.Context, since int64, send func(*nodev1.EventBatch) error) (failures, admissions int64, err error)
	NameLate(*nodev1.Event) (awaited bool)
}

// Flows is the node's recent flows: a flowcount.Counter.
type Flows interface {
	Collect() error
	Minutes(since, until time.Time) []history.Record
	Since() time.Time
}

// Config is the parts of an agent that a Recorder works with.
type Config struct {
	Node string
	// Store is nil if the node keeps history only in memory.
	Store  Store
	Events Events
	Flows  Flows
	Epoch  func() uint32
	// Object returns the Pod NAMESPACE/NAME, also one that has just left, or the Namespace NAME, or nil.
	Object func(name string) policy.Object
	Log    *slog.Logger
}

// Recorder is safe for concurrent use.
type Recorder struct {
	cfg     Config
	objects objects
	// due wakes the writer, and reading holds a token for each answer that is being made.
	due, reading chan struct{}

	mu      sync.Mutex
	started time.Time
	queue   queue
	inForce map[string]*nodev1.Object
	folds   folds
	// unnamed holds the events that wait for their sender's name.
	unnamed []*nodev1.Event
	span    span
	// flowsFrom is the first minute whose flows are not final in the store.
	flowsFrom time.Time
	// staleDrafts says that the next write must replace the store's drafts.
	staleDrafts bool
	disk        disk
}

// New returns a Recorder that takes edits. Events and flows are recorded once Run is called.
func New(cfg Config) *Recorder {
	return &Recorder{cfg: cfg, objects: objects{find: cfg.Object, mentioned: history.Mentions{}}, due: make(chan struct{}, 1), reading: make(chan struct{}, maxReaders)}
}

// Edited records edits, and with them changes to the objects of [store.Store.InForce]. It never waits for the disk.
func (r *Recorder) Edited(edits []*nodev1.Edit, inForce map[string]*nodev1.Object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, edit := range edits {
		if record := (history.Record{Time: edit.GetTime(), Edit: edit}); r.cfg.Store != nil {
			r.queue.add(record)
		} else {
			r.queue.rotate(record)
		}
	}
	if inForce != nil && r.cfg.Store != nil {
		r.inForce = merged(r.inForce, inForce)
	}
}

// merged returns the earlier changes, updated by the later.
func merged(earlier, later map[string]*nodev1.Object) map[string]*nodev1.Object {
	if earlier == nil {
		return maps.Clone(later)
	}
	maps.Copy(earlier, later)
	return earlier
}

// Run records until ctx ends and the events have, and then closes the store. It leaves a disk that hangs behind.
func (r *Recorder) Run(ctx context.Context) {
	r.begin(time.Now())
	if r.cfg.Store == nil {
		return
	}
	// The last events are read, and the last records written, after ctx has ended.
	last, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	followed, written := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(followed)
		// It ends only when the pipeline does, or with last.
		_ = r.cfg.Events.Failures(last, func(batch *nodev1.EventBatch) error { r.fold(batch, time.Now()); return nil })
	}()
	stop := make(chan struct{})
	go func() {
		defer close(written)
		r.keepWriting(last, stop)
	}()

	for ticks := time.Tick(tick); ctx.Err() == nil; {
		r.advance(time.Now())
		select {
		case <-ctx.Done():
		case <-ticks:
		}
	}
	defer time.AfterFunc(stopGrace, giveUp).Stop()
	<-followed
	if err := r.cfg.Flows.Collect(); err != nil {
		r.cfg.Log.Error("count flows", "error", err)
	}
	r.advance(time.Now())
	close(stop)
	select {
	case <-written:
	case <-last.Done():
		r.cfg.Log.Error("stopping without the last records of history: its disk is too slow")
	}
}

// begin notes when recording began, unless it has.
func (r *Recorder) begin(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started.IsZero() {
		r.started, r.flowsFrom = now, now.Truncate(time.Minute)
		r.folds.started = now.UnixNano()
		r.span = span{since: now.UnixNano(), until: now.UnixNano()}
	}
}

// fold takes in a batch of the pipeline.
func (r *Recorder) fold(batch *nodev1.EventBatch, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, loss := range batch.GetLosses() {
		// The pipeline counts its losses once a second.
		since := max(now.Add(-time.Second).UnixNano(), r.started.UnixNano())
		r.span.lack(&nodev1.Gap{Since: since, Until: now.UnixNano(), Cause: nodev1.GapCause_GAP_CAUSE_EVENTS_LOST, Count: loss.GetCount()})
	}
	for _, e := range batch.GetEvents() {
		if event.IsAdmission(e) {
			continue
		}
		first, crowder := r.folds.add(e)
		if crowder != "" {
			r.span.lack(&nodev1.Gap{Since: e.GetTime(), Until: e.GetTime() + 1, Cause: nodev1.GapCause_GAP_CAUSE_SUMMED, Owner: crowder})
		}
		if !first {
			continue
		}
		if e = proto.CloneOf(e); r.cfg.Events.NameLate(e) {
			r.unnamed, r.staleDrafts = append(r.unnamed, e), true
		} else {
			r.queue.add(recordOf(e))
		}
		r.objects.mention(e)
	}
}

// advance queues the records that have become final by now, and wakes the writer.
func (r *Recorder) advance(now time.Time) {
	counted := r.cfg.Flows.Since().Truncate(time.Minute)

	r.mu.Lock()
	r.settleEvents(now)
	if r.flowsFrom.Before(counted) {
		r.queue.lose(r.flowsFrom.UnixNano(), counted.UnixNano(), 0)
		r.flowsFrom = counted
	}
	r.advanceSpan(now.UnixNano())
	r.mu.Unlock()

	r.recordObjects(now)
	select {
	case r.due <- struct{}{}:
	default:
	}
}

// settleEvents makes final the events that have got their name or waited long enough, and the sums of past minutes.
func (r *Recorder) settleEvents(now time.Time) {
	var waiting []*nodev1.Event
	settle := func(e *nodev1.Event) {
		r.queue.add(recordOf(e))
		r.objects.mention(e)
		r.staleDrafts = true
	}
	for _, e := range r.unnamed {
		// A copy, since a write or an answer may be reading the draft.
		if e = proto.CloneOf(e); r.cfg.Events.NameLate(e) && now.Sub(time.Unix(0, e.GetTime())).Abs() < nameTime {
			waiting = append(waiting, e)
		} else {
			settle(e)
		}
	}
	r.unnamed = waiting
	for _, sum := range r.folds.close(now.Add(-settleTime).UnixNano()) {
		r.cfg.Events.NameLate(sum)
		settle(sum)
	}
}

// recordObjects queues the objects that have been mentioned, unless the store has them as they are.
func (r *Recorder) recordObjects(now time.Time) {
	r.objects.record(now, func(record history.Record) bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.queue.add(record)
	})
}

// drafts returns the records that may still change, other than flows. The caller holds mu.
func (r *Recorder) drafts(now time.Time) []history.Record {
	r.advanceSpan(now.UnixNano())
	drafts := []history.Record{r.span.record(r.queue.gap)}
	for _, e := range r.unnamed {
		drafts = append(drafts, recordOf(e))
	}
	for _, sum := range r.folds.open() {
		r.cfg.Events.NameLate(sum)
		drafts = append(drafts, recordOf(sum))
	}
	return drafts
}

func recordOf(e *nodev1.Event) history.Record { return history.Record{Time: e.GetTime(), Event: e} }
