// Package clienttest provides a stand-in agent, for tests of what lies on the
// client's side of the gRPC API. It judges no packet: it sends the events that
// the test gives it.
package clienttest

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

// Agent serves the node API. Set its fields before Start.
type Agent struct {
	nodev1.UnimplementedNodeServer

	Name, Version string
	// Skew is how far the agent's clock is ahead.
	Skew    time.Duration
	Pods    []*nodev1.Pod
	State   *nodev1.StatusResponse
	Objects []policy.Object
	// Foreign follows Objects as it is, for kinds that only a newer agent has.
	Foreign []*nodev1.Object
	Hits    []*nodev1.RuleHits
	// OldFilters makes it an agent that predates and, or and not in filters.
	OldFilters bool
	// OnlyIPv4 makes it an agent that does not judge IPv6.
	OnlyIPv4 bool
	// NoTiers makes it an agent that ignores cluster policies.
	NoTiers bool
	// Refusal, if set, answers every request for events.
	Refusal error
	// Delay, if set, has a request for events announce the history, and hold it back until Delay is closed.
	Delay   <-chan struct{}
	OnProbe func(*nodev1.ProbeRequest) *nodev1.ProbeResponse
	// Socket is set by the first Start.
	Socket string

	stop func()

	mu      sync.Mutex
	history []*nodev1.Event
	streams []chan *nodev1.EventBatch
	traces  []*nodev1.TraceRequest
	calls   int
	flows   *nodev1.FlowReport
	records []history.Record
}

// Start serves on a Unix socket until Stop or the end of the test. An agent that
// starts again has the same socket and history.
func (a *Agent) Start(t testing.TB) *Agent {
	t.Helper()
	if a.Socket == "" {
		// t.TempDir can be too long for the path of a socket.
		dir, err := os.MkdirTemp("", "agent")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { os.RemoveAll(dir) })
		a.Socket = filepath.Join(dir, "sock")
	}
	listener, err := net.Listen("unix", a.Socket)
	if err != nil {
		t.Fatal(err)
	}
	a.Serve(t, listener)
	return a
}

// Serve is Start for a listener of the test's own.
func (a *Agent) Serve(t testing.TB, listener net.Listener, opts ...grpc.ServerOption) {
	server := grpc.NewServer(append(opts, grpc.WaitForHandlers(true))...)
	nodev1.RegisterNodeServer(server, a)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // It fails only if stopped first.
	a.stop = func() {
		server.Stop()
		serving.Wait() // Until Serve has run, the listener is open.
	}
	t.Cleanup(a.stop)
}

// Stop breaks every connection, as a crash would.
func (a *Agent) Stop() { a.stop() }

// Emit adds the events to the history, and sends them on every open stream.
func (a *Agent) Emit(events ...*nodev1.Event) { a.Send(&nodev1.EventBatch{Events: events}) }

// Send is Emit for a whole batch.
func (a *Agent) Send(batch *nodev1.EventBatch) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.history = append(a.history, batch.GetEvents()...)
	for _, stream := range a.streams {
		stream <- batch
	}
}

// Put adds objects to Objects while the agent runs.
func (a *Agent) Put(objects ...policy.Object) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.Objects = slices.Concat(a.Objects, objects)
}

// Traces returns every trace request so far.
func (a *Agent) Traces() []*nodev1.TraceRequest {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.traces)
}

// Contacted reports whether a client has ever asked who the agent is.
func (a *Agent) Contacted() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.calls > 0
}

// Identify reads the skewed clock.
func (a *Agent) Identify(context.Context, *nodev1.IdentifyRequest) (*nodev1.IdentifyResponse, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls++
	return &nodev1.IdentifyResponse{Node: a.Name, Version: a.Version, Time: time.Now().Add(a.Skew).UnixNano(), ExtendedFilters: !a.OldFilters, JudgesIpv6: !a.OnlyIPv4, EnforcesTiers: !a.NoTiers}, nil
}

// Status returns State under the agent's name and clock.
func (a *Agent) Status(_ context.Context, r *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	status := &nodev1.StatusResponse{Node: a.Name, Time: time.Now().Add(a.Skew).UnixNano()}
	if !a.NoTiers {
		status.ClusterPolicies = new(uint32(0))
	}
	proto.Merge(status, a.State)
	if !r.GetListNodes() {
		status.Nodes = nil
	}
	return status, nil
}

// ListPods sends the Pods that the request selects.
func (a *Agent) ListPods(r *nodev1.ListPodsRequest, stream grpc.ServerStreamingServer[nodev1.ListPodsResponse]) error {
	pods := slices.DeleteFunc(slices.Clone(a.Pods), func(pod *nodev1.Pod) bool {
		owns := func(address []byte) bool {
			return bytes.Equal(address, pod.GetAddress()) || slices.ContainsFunc(pod.GetAddresses(), func(own []byte) bool { return bytes.Equal(address, own) })
		}
		return len(r.GetNames())+len(r.GetAddresses()) > 0 &&
			!slices.Contains(r.GetNames(), pod.GetName()) && !slices.ContainsFunc(r.GetAddresses(), owns)
	})
	return stream.Send(&nodev1.ListPodsResponse{Pods: pods})
}

// ListObjects sends the Objects that the request selects.
func (a *Agent) ListObjects(r *nodev1.ListObjectsRequest, stream grpc.ServerStreamingServer[nodev1.ListObjectsResponse]) error {
	a.mu.Lock()
	objects := wire.EncodeAll(wire.Requested(policy.NewModel(a.Objects...), r))
	a.mu.Unlock()
	return stream.Send(&nodev1.ListObjectsResponse{Objects: append(objects, a.Foreign...)})
}

// ListRuleHits returns Hits.
func (a *Agent) ListRuleHits(context.Context, *nodev1.ListRuleHitsRequest) (*nodev1.ListRuleHitsResponse, error) {
	return &nodev1.ListRuleHitsResponse{Rules: a.Hits}, nil
}

// Probe calls OnProbe.
func (a *Agent) Probe(_ context.Context, r *nodev1.ProbeRequest) (*nodev1.ProbeResponse, error) {
	return a.OnProbe(r), nil
}

// Events sends the history from the requested time on. It ignores filters.
func (a *Agent) Events(r *nodev1.EventsRequest, stream grpc.ServerStreamingServer[nodev1.EventBatch]) error {
	if a.Refusal != nil {
		return a.Refusal
	}
	if a.Delay != nil {
		if err := stream.Send(&nodev1.EventBatch{Backlog: nodev1.Backlog_BACKLOG_BEGINS}); err != nil {
			return err
		}
		select {
		case <-a.Delay:
		case <-stream.Context().Done():
			return nil
		}
	}
	return a.serveEvents(stream, r.GetFollow(), func() []*nodev1.Event {
		return slices.DeleteFunc(slices.Clone(a.history), func(e *nodev1.Event) bool { return e.GetTime() < r.GetSince() })
	})
}

// Trace sends whatever is emitted from now on.
func (a *Agent) Trace(r *nodev1.TraceRequest, stream grpc.ServerStreamingServer[nodev1.EventBatch]) error {
	return a.serveEvents(stream, true, func() []*nodev1.Event {
		a.traces = append(a.traces, r)
		return nil
	})
}

// serveEvents calls first under the lock that also opens the stream.
func (a *Agent) serveEvents(stream grpc.ServerStreamingServer[nodev1.EventBatch], follow bool, first func() []*nodev1.Event) error {
	live := make(chan *nodev1.EventBatch, 1024)
	a.mu.Lock()
	batch := &nodev1.EventBatch{Events: first()}
	a.streams = append(a.streams, live)
	a.mu.Unlock()
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.streams = slices.DeleteFunc(a.streams, func(c chan *nodev1.EventBatch) bool { return c == live })
	}()
	for {
		if err := stream.Send(batch); err != nil || !follow {
			return err
		}
		select {
		case batch = <-live:
		case <-stream.Context().Done():
			return nil
		}
	}
}
