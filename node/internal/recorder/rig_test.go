//go:build linux

package recorder

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/store"
	"github.com/juneau-top/juneau-top/trace"
)

// node is a Recorder with a real store, on the clock of a synctest bubble. It stands in for the pipeline and the flows.
type node struct {
	*Recorder

	t       *testing.T
	disk    *faultyStore
	stop    func()
	batches chan *nodev1.EventBatch
	began   time.Time

	mu sync.Mutex
	// ring holds the latest ringSize events, and gone is the time of the one before.
	ring  []*nodev1.Event
	gone  int64
	flows []history.Record
	// late is the Pod that events without a sender have turned out to be from.
	late   string
	labels map[string]string
}

const ringSize = 100

// faultyStore is a store whose disk can be full, hang, or be gone with its agent.
type faultyStore struct {
	*store.Store

	full   atomic.Bool
	hanged atomic.Pointer[chan struct{}]
}

func (s *faultyStore) Write(ctx context.Context, b store.Batch) error {
	if release := s.hanged.Load(); release != nil {
		<-*release
	}
	if s.full.Load() {
		return errors.New("no space left on device")
	}
	return s.Store.Write(ctx, b)
}

// start starts an agent on the history in dir, or with none. It first calls each of prepare.
func start(t *testing.T, dir string, prepare ...func(*node)) *node {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	n := &node{t: t, batches: make(chan *nodev1.EventBatch), began: time.Now()}
	cfg := Config{Node: "n", Events: n, Flows: n, Epoch: func() uint32 { return 1 }, Object: n.object, Log: slog.New(slog.DiscardHandler)}
	if dir != "" {
		n.disk = &faultyStore{Store: store.New(store.Config{Dir: dir, MaxSize: 64 << 20, Log: cfg.Log})}
		cfg.Store = n.disk
	}
	n.Recorder = New(cfg)
	for _, f := range prepare {
		f(n)
	}
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	n.stop = sync.OnceFunc(func() {
		cancel()
		close(n.batches)
		running.Wait()
	})
	t.Cleanup(n.stop)
	synctest.Wait()
	return n
}

// kill stops the agent without another write.
func (n *node) kill() {
	n.disk.full.Store(true)
	n.stop()
}

// pass lets time pass, and the recorder do what was due.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (n *node) Failures(_ context.Context, send func(*nodev1.EventBatch) error) error {
	for batch := range n.batches {
		if err := send(batch); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) Recall(_ context.Context, since int64, send func(*nodev1.EventBatch) error) (failures, admissions int64, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	kept := slices.DeleteFunc(slices.Clone(n.ring), func(e *nodev1.Event) bool { return e.GetTime() < since })
	return n.gone, n.gone, send(&nodev1.EventBatch{Events: kept})
}

func (n *node) NameLate(e *nodev1.Event) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if e.GetPeerUnknown() {
		e.SrcPod = n.late
	}
	return e.GetPeerUnknown() && n.late == ""
}

func (n *node) Collect() error   { return nil }
func (n *node) Since() time.Time { return n.began }

func (n *node) Minutes(since, until time.Time) []history.Record {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.flows), func(r history.Record) bool {
		return time.Unix(0, r.Time).Before(since) || !time.Unix(0, r.Time).Before(until)
	})
}

func (n *node) object(name string) policy.Object {
	n.mu.Lock()
	defer n.mu.Unlock()
	if name == "shop/job" && n.labels != nil {
		return &policy.Pod{Name: "shop/job", Labels: n.labels}
	}
	if name == "external/shop/job" && n.labels != nil {
		return &policy.External{Namespace: "shop", Name: "job", Labels: n.labels}
	}
	return nil
}

func (n *node) with(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

// drop returns the event of a SYN that shop/db did not admit, now.
func drop(from string, port int) *nodev1.Event {
	now := time.Now().UnixNano()
	return &nodev1.Event{
		Time: now, Hook: nodev1.Hook_HOOK_POD_INGRESS, Reason: uint32(trace.NetpolDrop), Verdict: nodev1.Verdict_VERDICT_DROP,
		Direction: nodev1.Direction_DIRECTION_REQUEST, EtherType: 0x800, Proto: uint32(policy.TCP), Saddr: []byte{10, 0, 0, 1}, Daddr: []byte{10, 0, 0, 2},
		Sport: uint32(1024 + now/1000%60000), Dport: uint32(port), TcpSeq: uint32(now & 0xffffffff), SrcPod: from, DstPod: "shop/db", Policy: "NetworkPolicy/shop/db",
	}
}

// see has the pipeline make events.
func (n *node) see(events ...*nodev1.Event) {
	n.with(func() {
		for _, e := range events {
			if n.ring = append(n.ring, proto.CloneOf(e)); len(n.ring) > ringSize {
				n.gone, n.ring = n.ring[0].GetTime(), n.ring[1:]
			}
		}
	})
	if n.disk != nil {
		n.batches <- &nodev1.EventBatch{Events: slices.DeleteFunc(events, event.IsAdmission)}
	}
	synctest.Wait()
}

// flow counts one flow of shop/job in this minute.
func (n *node) flow() {
	n.with(func() {
		n.flows = append(n.flows, history.Record{Time: time.Now().Truncate(time.Minute).UnixNano(), Flow: &nodev1.Flow{
			Role: nodev1.FlowRole_FLOW_ROLE_CLIENT, Src: &nodev1.FlowEnd{Pod: "shop/job"}, Dst: &nodev1.FlowEnd{Pod: "shop/db"},
			Dport: uint32(len(n.flows)), Counts: &nodev1.FlowCounts{Opened: 1},
		}})
	})
}

// The two ways to ask for events.
const folded, exact = false, true

func (n *node) ask(exact bool, filter string, parts ...nodev1.HistoryPart) *nodev1.History {
	n.t.Helper()
	pass(time.Millisecond)
	q, err := history.ParseQuery(&nodev1.ListHistoryRequest{Parts: parts, EventFilters: []string{filter}}, time.Now())
	if err != nil {
		n.t.Fatal(err)
	}
	h, err := n.Read(n.t.Context(), q, exact)
	if err != nil {
		n.t.Fatal(err)
	}
	return h
}

func (n *node) status() *nodev1.StatusResponse {
	status := &nodev1.StatusResponse{}
	n.Report(status)
	return status
}

// packets counts what the events of an answer stand for.
func packets(h *nodev1.History) (n int) {
	for _, e := range h.GetEvents() {
		n += int(max(e.GetCount(), 1))
	}
	return n
}

func opened(h *nodev1.History) (n int) {
	for _, f := range h.GetFlows() {
		n += int(f.GetCounts().GetOpened())
	}
	return n
}

func gapsOf(h *nodev1.History, cause nodev1.GapCause) []*nodev1.Gap {
	return slices.DeleteFunc(slices.Clone(h.GetCoverage().GetGaps()), func(g *nodev1.Gap) bool { return g.GetCause() != cause })
}
