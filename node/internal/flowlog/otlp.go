//go:build linux

package flowlog

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

const (
	// queueBytes bounds the records that wait for the collector, and requestBytes those that go at once.
	queueBytes, requestBytes = 8 << 20, 1 << 20
	// batchDelay is how long a record waits for others, and the first wait after a failure.
	batchDelay = time.Second
	// lastRetry bounds the wait after a failure, before its jitter.
	lastRetry = 15 * time.Second
)

var errQueueFull = errors.New("the collector is too slow, and the queue is full")

// Exporter sends events to an OpenTelemetry collector, as log records over OTLP/HTTP.
// Only Run and Close wait for the network.
type Exporter struct {
	node      string
	resource  *resourcepb.Resource
	collector Collector
	log       *slog.Logger
	delay     time.Duration
	// queued wakes Run when the queue has grown.
	queued, closing, done chan struct{}

	mu    sync.Mutex
	queue []chunk
	size  int
	// untold holds the losses that the collector has not been told of yet.
	untold  losses
	lost    uint64
	failure error
}

// chunk is an encoded request. Joined chunks are a request too, since protobuf merges messages.
type chunk struct {
	data   []byte
	events uint64
}

// NewExporter returns an Exporter of a node's events. The cluster's name may be empty.
func NewExporter(cluster, node string, collector Collector, log *slog.Logger) *Exporter {
	return &Exporter{
		node: node, resource: newResource(cluster, node), collector: collector, log: log, delay: batchDelay,
		queued: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}), untold: losses{},
	}
}

// Write queues a batch. If there is no room, its events are counted as lost, and
// the next request that succeeds says so.
func (e *Exporter) Write(batch *nodev1.EventBatch) {
	data, err := encode(e.resource, eventRecords(e.node, batch.GetEvents()))
	c := chunk{data, uint64(len(batch.GetEvents()))}

	e.mu.Lock()
	defer e.mu.Unlock()
	e.untold.add(batch.GetLosses())
	switch {
	case c.events == 0:
		return
	case err != nil:
		e.lose(c.events, err)
	case e.size+len(c.data) <= queueBytes:
		e.queue, e.size = append(e.queue, c), e.size+len(c.data)
	case e.failure == nil:
		e.lose(c.events, errQueueFull)
	default:
		e.lose(c.events, e.failure)
	}
	select {
	case e.queued <- struct{}{}:
	default:
	}
}

// Run sends what is queued, until ctx ends or Close has been called and nothing is left.
func (e *Exporter) Run(ctx context.Context) {
	defer close(e.done)
	defer e.collector.close()
	for closing := e.closing; e.gather(ctx); {
		retries := wait.Backoff{Duration: e.delay, Cap: lastRetry, Factor: 2, Jitter: 1, Steps: math.MaxInt32}
		for again, after := e.send(ctx); again; again, after = e.send(ctx) {
			select {
			case <-time.After(max(after, retries.Step())):
			case <-closing:
				closing = nil // One try at once, since the agent will not wait long.
			case <-ctx.Done():
				return
			}
		}
	}
}

// Close has Run send the rest without waiting for more, and returns when Run does.
func (e *Exporter) Close() {
	close(e.closing)
	<-e.done
}

// gather waits until a request is due, and reports whether one is.
func (e *Exporter) gather(ctx context.Context) bool {
	var due <-chan time.Time
	for ctx.Err() == nil {
		switch size := e.waiting(); {
		case size >= requestBytes:
			return true
		case size > 0 && due == nil:
			due = time.After(e.delay)
		}
		select {
		case <-due:
			return true
		case <-e.closing:
			return e.waiting() > 0
		case <-e.queued:
		case <-ctx.Done():
		}
	}
	return false
}

func (e *Exporter) waiting() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.size
}

// send posts the head of the queue, after the losses so far. It reports whether
// to try again, and how long the collector asks to wait for that.
func (e *Exporter) send(ctx context.Context) (again bool, after time.Duration) {
	head, told := e.head()
	request, err := encode(e.resource, lossRecords(e.node, told))
	var events uint64
	for _, c := range head {
		request, events = append(request, c.data...), events+c.events
	}
	result := outcome{err: err}
	if err == nil {
		result = e.collector.post(ctx, request)
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if result.again {
		e.fail(result.err)
		return true, result.after
	}
	for _, c := range head {
		e.size -= len(c.data)
	}
	clear(e.queue[:len(head)]) // The queue's array would keep their bytes.
	e.queue = e.queue[len(head):]
	switch {
	case result.rejected > 0:
		e.untold.remove(told)
		e.lose(min(result.rejected, events), result.err)
	case result.err != nil:
		e.lose(events, result.err)
	default:
		e.untold.remove(told)
		// While the queue overflows, some requests succeed too.
		if e.failure != nil && e.untold[nodev1.LossStage_LOSS_STAGE_OTLP] == 0 {
			e.failure = nil
			e.log.Info("events reach the OpenTelemetry collector again", "lost", e.lost)
		}
	}
	return false, 0
}

// head returns the chunks of the next request, which stay in the queue, and the untold losses.
func (e *Exporter) head() ([]chunk, []*nodev1.Loss) {
	e.mu.Lock()
	defer e.mu.Unlock()
	n := 0
	for size := 0; n < len(e.queue) && size < requestBytes; n++ {
		size += len(e.queue[n].data)
	}
	return e.queue[:n], e.untold.list()
}

// lose counts events that will not reach the collector. The caller holds e.mu.
func (e *Exporter) lose(events uint64, why error) {
	e.untold[nodev1.LossStage_LOSS_STAGE_OTLP] += events
	e.lost += events
	e.fail(why)
}

// fail sets the error, and logs the first of a series. The caller holds e.mu.
func (e *Exporter) fail(why error) {
	if e.failure == nil {
		e.log.Warn("events do not reach the OpenTelemetry collector", "error", why)
	}
	e.failure = why
}

// Lost counts the events that were given up.
func (e *Exporter) Lost() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.lost
}

// Err returns why events are late or lost, or nil once they arrive again.
func (e *Exporter) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.failure
}
