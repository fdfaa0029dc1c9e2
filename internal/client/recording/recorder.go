package recording

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
	"github.com/juneau-top/juneau-top/internal/install/version"
)

// beat is how often status is taken and the file is flushed.
const beat = time.Second

// Recorder says what to record.
type Recorder struct {
	Cluster *client.Cluster
	// Duration is zero to record until the context ends.
	Duration time.Duration
	// Interval is the time between snapshots of the maps and the flows. It must be positive.
	Interval time.Duration
	// Rows bounds a snapshot of one map of one node.
	Rows uint32
	// Traces are resolved pairs, whose every step is recorded. Only their ends count.
	Traces []client.Selector
	// Notify, if set, is told of nodes that go and come back, one call at a time.
	Notify func(string)
}

// Tally says what a recording holds.
type Tally struct {
	Length              time.Duration
	Events, Steps, Lost uint64
}

// Run records until the Duration is over or ctx ends. Neither is an error, and
// both leave a whole recording.
func (r Recorder) Run(ctx context.Context, out io.Writer) (Tally, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	header := &recordpb.Header{Target: r.Cluster.Name(), Nodes: r.Cluster.Nodes(), Recorder: version.String()}
	streams := []*client.Stream{r.Cluster.Follow(ctx, client.EventQuery{})}
	for _, s := range r.Traces {
		s = pairOf(s)
		stream, err := r.Cluster.Trace(ctx, s)
		if err != nil {
			return Tally{}, fmt.Errorf("trace %v: %w", s, err)
		}
		streams, header.Traces = append(streams, stream), append(header.Traces, describeTrace(s))
	}
	w, err := newWriter(out)
	if err != nil {
		return Tally{}, err
	}
	t := &recording{Recorder: r, writer: w, start: time.Now(), stop: stop}
	t.put(&recordpb.Record{Body: &recordpb.Record_Header{Header: header}})
	t.flush()
	if r.Duration > 0 {
		defer time.AfterFunc(r.Duration, stop).Stop()
	}

	var group sync.WaitGroup
	for i, stream := range streams {
		group.Go(func() { t.follow(uint32(i), stream) })
	}
	group.Go(func() { every(ctx, beat, t.flush) })
	group.Go(func() { every(ctx, beat, func() { t.takeState(ctx) }) })
	group.Go(func() { every(ctx, r.Interval, func() { t.takeObjects(ctx); t.takeMaps(ctx) }) })
	group.Go(func() { every(ctx, r.Interval, func() { t.takeFlows(ctx) }) })
	group.Wait()

	end := t.now()
	t.tally.Length = time.Duration(end - t.start.UnixNano())
	if t.err != nil {
		return t.tally, t.err
	}
	return t.tally, w.close(end)
}

func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		do()
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// recording is one run of a Recorder.
type recording struct {
	Recorder
	start time.Time
	stop  func()
	// epochs is each node's epoch at its last status. Only takeState uses it.
	epochs map[string]uint32

	// listing is held while Pods and objects are taken, and guards the latest of each.
	listing       sync.Mutex
	pods, objects *recordpb.Record

	mu     sync.Mutex
	writer *writer
	tally  Tally
	// err is the first failure to write, which ends the recording.
	err error
}

// now follows the monotonic clock, so that setting the time cannot reorder records.
func (t *recording) now() int64 { return t.start.UnixNano() + int64(time.Since(t.start)) }

// put writes a record. A snapshot that is too large is recorded as a failure.
func (t *recording) put(record *recordpb.Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return
	}
	record.Time = t.now()
	err := t.writer.write(record)
	if errors.Is(err, errTooLarge) && record.GetEvents() == nil {
		t.notify("warning: a snapshot of %s is %v, and is left out", seriesOf(record), err)
		err = t.writer.write(failed(record, err))
	}
	t.fail(err)
}

func (t *recording) flush() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil {
		t.fail(t.writer.flush())
	}
}

// fail and notify need t.mu.
func (t *recording) fail(err error) {
	if t.err = err; err != nil {
		t.stop()
	}
}

func (t *recording) notify(format string, args ...any) {
	if t.Notify != nil {
		t.Notify(fmt.Sprintf(format, args...))
	}
}

// follow records a stream to its end. An update is one message of the node's, so
// it fits a record, and a visit's steps stay together.
func (t *recording) follow(trace uint32, stream *client.Stream) {
	for u := range stream.Updates {
		for _, line := range u.News {
			t.mu.Lock()
			t.notify("%s", line)
			t.mu.Unlock()
		}
		if u.Selector != nil || u.Backlog == nodev1.Backlog_BACKLOG_ENDS {
			continue
		}
		events := &recordpb.Events{Trace: trace, Batch: &nodev1.EventBatch{Events: u.Events, Losses: u.Losses}}
		if u.Err != nil {
			events.Away = u.Err.Error()
		}
		t.put(&recordpb.Record{Node: u.Node, Body: &recordpb.Record_Events{Events: events}})
		t.count(trace, u)
	}
}

func (t *recording) count(trace uint32, u client.Update) {
	t.mu.Lock()
	defer t.mu.Unlock()
	what, counter := "events", &t.tally.Events
	if trace > 0 {
		what, counter = "the trace of "+pairOf(t.Traces[trace-1]).String(), &t.tally.Steps
	}
	*counter += uint64(len(u.Events))
	t.tally.Lost += u.Lost()
	if u.Err != nil {
		t.notify("warning: %s: not recording %s: %v", u.Node, what, u.Err)
	} else if u.State == client.Back {
		t.notify("%s: recording %s again", u.Node, what)
	}
}
