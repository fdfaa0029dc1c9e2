//go:build linux

package pipeline

import (
	"context"
	"encoding/binary"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
	"github.com/juneau-top/juneau-top/trace/internal/fanout"
)

// The rig has one Pod, web, which may send anything and receive only replies.
const (
	testVpc, webEndpoint = 1, 7
	testEpoch            = 14
	// The programs deny by a layer that they cannot find.
	closedLayer = 0xc105ed
	// BPF_PROG_RUN makes packets arrive on the loopback interface.
	loopback = 1
)

var (
	web      = netip.MustParseAddr("10.0.1.5")
	db       = netip.MustParseAddr("10.0.2.7")
	stranger = netip.MustParseAddr("10.0.9.9")

	web6, db6 = netip.MustParseAddr("fd00:1::5"), netip.MustParseAddr("fd00:2::7")
)

type testNames struct{ renamed atomic.Bool }

func (*testNames) Epoch() uint32 { return testEpoch }

func (*testNames) PodOf(endpoint uint32) string {
	if endpoint == webEndpoint {
		return "shop/web"
	}
	return ""
}

func (*testNames) PodAt(vpcID uint32, addr netip.Addr) string {
	if vpcID == testVpc && (addr == db || addr == db6) {
		return "shop/db"
	}
	return ""
}

func (n *testNames) Rule(set uint64, index uint16) Decision {
	switch {
	case set != closedLayer || index != bpf.NoRule:
		return Decision{}
	case n.renamed.Load():
		return Decision{Policy: "SecurityGroup/new"}
	}
	return Decision{Policy: "SecurityGroup/web", Note: "a note"}
}

// rig is a Pipeline on a private copy of the real programs.
type rig struct {
	*Pipeline
	tb       testing.TB
	datapath *bpf.Datapath
	names    testNames
}

func newRig(tb testing.TB, limits fanout.Limits) *rig {
	tb.Helper()
	kerneltest.Require(tb)
	r := &rig{tb: tb}
	var err error
	r.datapath, err = bpf.Load(bpf.Options{ConntrackEntries: 1024})
	r.must(err)
	tb.Cleanup(func() { r.datapath.Close() })

	self := bpf.Endpoint{Endpoint: webEndpoint, VpcId: testVpc, Addr: bpf.FromAddr(web), Addr6: bpf.AddressOf(web6)}
	self.Ingress.Groups, self.Ingress.PolicedBy = closedLayer, closedLayer
	r.must(r.datapath.IfindexSubnet.Put(uint32(loopback), &self))
	r.must(r.datapath.PolicyEpochMap.Put(uint32(0), uint32(testEpoch)))
	for _, hook := range []bpf.Hook{bpf.HookPodEgress, bpf.HookPodIngress} {
		key := bpf.CounterKey{Endpoint: webEndpoint, Hook: hook}
		r.must(r.datapath.CounterMap.Put(&key, make([]bpf.Counters, ebpf.MustPossibleCPU())))
	}
	r.setRate(1 << 30)
	r.open(limits)
	return r
}

func (r *rig) open(limits fanout.Limits) {
	p, err := newPipeline(Config{Node: "worker-1", Datapath: r.datapath, Names: &r.names}, limits)
	r.must(err)
	r.Pipeline = p
	r.tb.Cleanup(func() { r.must(p.Close()) })
}

func (r *rig) must(err error) {
	r.tb.Helper()
	if err != nil {
		r.tb.Fatal(err)
	}
}

func (r *rig) setRate(perSecond uint32) {
	r.must(r.datapath.ConfigMap.Put(uint32(0), &bpf.Config{EventRate: perSecond, TrackAll: 1}))
}

func (r *rig) start() {
	done := make(chan error, 1)
	go func() { done <- r.Run(r.tb.Context()) }()
	r.tb.Cleanup(func() { r.must(<-done) })
}

func (r *rig) armed() (mask uint32) {
	r.must(r.datapath.TraceArmedMap.Lookup(uint32(0), &mask))
	return mask
}

// transmit has web send a frame.
func (r *rig) transmit(frame []byte) {
	_, err := r.datapath.PodEgress.Run(&ebpf.RunOptions{Data: frame})
	r.must(err)
}

// receive hands web a frame some times.
func (r *rig) receive(frame []byte, times uint32) {
	// A signal would interrupt the run, which package ebpf then starts over. The runtime preempts with SIGURG.
	var preemption unix.Sigset_t
	preemption.Val[0] = 1 << (unix.SIGURG - 1)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r.must(unix.PthreadSigmask(unix.SIG_BLOCK, &preemption, nil))
	defer func() { r.must(unix.PthreadSigmask(unix.SIG_UNBLOCK, &preemption, nil)) }()
	_, err := r.datapath.PodIngress.Run(&ebpf.RunOptions{Data: frame, Repeat: times})
	r.must(err)
}

const syn, synAck = 0x02, 0x12

// tcp builds a frame with sequence number 77, and in IPv4 with IP id 9.
func tcp(src, dst netip.Addr, sport, dport uint16, flags byte) []byte {
	b := append(make([]byte, 12), 0x08, 0x00, 0x45, 0, 0, 40, 0, 9, 0, 0, 64, 6, 0, 0)
	if src.Is6() {
		b = append(b[:12], 0x86, 0xdd, 0x60, 0, 0, 0, 0, 20, 6, 64)
	}
	b = append(append(b, src.AsSlice()...), dst.AsSlice()...)
	b = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, sport), dport)
	return append(b, 0, 0, 0, 77, 0, 0, 0, 0, 0x50, flags, 0, 0, 0, 0, 0, 0)
}

// deniedSteps is how many steps a denied frame takes: enter, miss and drop.
const deniedSteps = 3

func denied() []byte { return tcp(db, web, 40000, 80, syn) }

// reader is the client's end of a stream.
type reader struct {
	tb      testing.TB
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
	changed chan struct{}
	// stall blocks the stream while a test holds it.
	stall sync.Mutex

	mu sync.Mutex
	// first holds copies of the first events.
	first    []*nodev1.Event
	received uint64
	lost     map[nodev1.LossStage]uint64
	// marks has the count of events received at each mark of the backlog.
	marks map[nodev1.Backlog][]uint64
}

func (r *rig) events(req *nodev1.EventsRequest) *reader {
	return r.read(func(ctx context.Context, send func(*nodev1.EventBatch) error) error { return r.Events(ctx, req, send) })
}

func (r *rig) trace(req *nodev1.TraceRequest) *reader {
	return r.read(func(ctx context.Context, send func(*nodev1.EventBatch) error) error { return r.Trace(ctx, req, send) })
}

// read returns once the stream has sent its first batch, or has failed.
func (r *rig) read(serve func(context.Context, func(*nodev1.EventBatch) error) error) *reader {
	ctx, cancel := context.WithCancel(r.tb.Context())
	c := &reader{tb: r.tb, cancel: cancel, done: make(chan struct{}), changed: make(chan struct{}, 1), lost: map[nodev1.LossStage]uint64{}, marks: map[nodev1.Backlog][]uint64{}}
	go func() {
		defer close(c.done)
		c.err = serve(ctx, c.take)
	}()
	r.tb.Cleanup(c.stop)
	select {
	case <-c.changed:
	case <-c.done:
	}
	return c
}

func (c *reader) take(batch *nodev1.EventBatch) error {
	c.stall.Lock()
	defer c.stall.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.received += uint64(len(batch.Events))
	if batch.Backlog != nodev1.Backlog_BACKLOG_UNSPECIFIED {
		c.marks[batch.Backlog] = append(c.marks[batch.Backlog], c.received)
	}
	for _, e := range batch.Events[:min(len(batch.Events), 100-len(c.first))] {
		c.first = append(c.first, proto.CloneOf(e))
	}
	for _, loss := range batch.Losses {
		c.lost[loss.Stage] += loss.Count
	}
	select {
	case c.changed <- struct{}{}:
	default:
	}
	return nil
}

func (c *reader) stop() {
	c.cancel()
	<-c.done
}

// await waits until exactly so many events are received or reported lost.
func (c *reader) await(want uint64) {
	c.tb.Helper()
	for {
		c.mu.Lock()
		got := c.received
		for _, count := range c.lost {
			got += count
		}
		c.mu.Unlock()
		if got == want {
			return
		}
		if got > want {
			c.tb.Fatalf("%d events are accounted for, want %d", got, want)
		}
		select {
		case <-c.changed:
		case <-time.After(time.Minute):
			c.tb.Fatalf("only %d of %d events are accounted for", got, want)
		}
	}
}
