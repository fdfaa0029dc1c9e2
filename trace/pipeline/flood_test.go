//go:build linux

package pipeline

import (
	"testing"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

const (
	lostInKernel = nodev1.LossStage_LOSS_STAGE_KERNEL
	lostToRate   = nodev1.LossStage_LOSS_STAGE_RATE_LIMIT
	lostInQueue  = nodev1.LossStage_LOSS_STAGE_QUEUE
)

// overflow returns more packets than the ring buffer holds: no visit is as
// small as 64 bytes.
func overflow(r *rig) uint32 { return r.datapath.EventRing.MaxEntries() / 64 }

func (r *rig) wantTotal(stage nodev1.LossStage, want uint64) {
	r.tb.Helper()
	if got := r.Losses()[stage-1]; got.Stage != stage || got.Count != want || want == 0 {
		r.tb.Errorf("the total is %v, want %d at %v, and more than none", got, want, stage)
	}
}

func TestSlowReaderIsToldWhatItLostAndCostsOthersNothing(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	slow, quick := r.events(&nodev1.EventsRequest{Follow: true}), r.events(&nodev1.EventsRequest{Follow: true})
	const bursts, burst = 20, 10_000
	func() {
		slow.stall.Lock()
		defer slow.stall.Unlock()
		for i := range uint64(bursts) {
			r.receive(denied(), burst)
			quick.await((i + 1) * burst)
		}
	}()
	slow.await(bursts * burst)
	if len(quick.lost) > 0 {
		t.Errorf("the quick reader lost %v", quick.lost)
	}
	r.wantTotal(lostInQueue, slow.lost[lostInQueue])
}

func TestStalledTraceTakesABurstWhole(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	stalled, pace := r.trace(&nodev1.TraceRequest{}), r.events(&nodev1.EventsRequest{Follow: true})
	// As many visits as 100,000 packets and their replies make on one node.
	const bursts, burst = 40, 10_000
	func() {
		stalled.stall.Lock()
		defer stalled.stall.Unlock()
		for i := range uint64(bursts) {
			r.receive(denied(), burst)
			pace.await((i + 1) * burst)
		}
	}()
	stalled.await(bursts * burst * deniedSteps)
	if len(stalled.lost) > 0 {
		t.Errorf("lost %v", stalled.lost)
	}
}

func TestFullRingBufferIsCountedForEventsAndTraces(t *testing.T) {
	r := newRig(t, defaultLimits())
	events, traced := r.events(&nodev1.EventsRequest{Follow: true}), r.trace(&nodev1.TraceRequest{})
	packets := overflow(r)
	r.receive(denied(), packets)
	r.start()

	events.await(uint64(packets))
	traced.await(uint64(packets) * deniedSteps)
	r.wantTotal(lostInKernel, events.lost[lostInKernel]+traced.lost[lostInKernel])
}

func TestRateLimitIsCountedAndSparesTraces(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.setRate(10)
	r.start()
	events, traced := r.events(&nodev1.EventsRequest{Follow: true}), r.trace(&nodev1.TraceRequest{})
	r.receive(denied(), 1000)

	events.await(1000)
	r.wantTotal(lostToRate, events.lost[lostToRate])
	traced.await(1000 * deniedSteps)
	if len(traced.lost) > 0 {
		t.Errorf("the trace lost %v", traced.lost)
	}
	r.events(&nodev1.EventsRequest{}).await(1000)
}

// newMover returns a function that takes one batch from the ring buffer to the
// wire, for a trace and for a filtered reader of events, and counts the events.
func newMover(r *rig) (move func(), events *int) {
	var wire []byte
	events = new(int)
	send := func(batch *nodev1.EventBatch) (err error) {
		*events += len(batch.Events)
		wire, err = proto.MarshalOptions{}.MarshalAppend(wire[:0], batch)
		return err
	}
	match, err := event.ParseFilter("verdict=drop ip=10.0.0.0/8")
	r.must(err)
	ordinary, err := r.hub.Events(0, true)
	r.must(err)
	traced, err := r.hub.Trace(0, 0)
	r.must(err)
	all, err := traceFilter(&nodev1.TraceRequest{})
	r.must(err)
	r.must(r.slots.Arm(0, all))

	streams := []*stream{r.newStream(ordinary, match, send), r.newStream(traced, nil, send)}
	return func() {
		r.must(r.readBatch())
		for _, s := range streams {
			_, err := s.forward(r.tb.Context())
			r.must(err)
		}
	}, events
}

func TestNothingIsAllocatedFromRingBufferToWire(t *testing.T) {
	r := newRig(t, defaultLimits())
	move, events := newMover(r)
	const runs = 100
	// AllocsPerRun warms up with one more run.
	r.receive(denied(), (runs+1)*batchVisits)
	if n := testing.AllocsPerRun(runs, move); n != 0 {
		t.Errorf("%v allocations per %d visits", n, batchVisits)
	}
	if want := (runs + 1) * batchVisits * (deniedSteps + 1); *events != want {
		t.Errorf("moved %d events, want %d", *events, want)
	}
}

func TestLongRulesMakeSmallerBatches(t *testing.T) {
	r := newRig(t, defaultLimits())
	long := visit.NewPath([]visit.Step{{Ordinary: true, RuleText: string(make([]byte, 32<<10))}})
	records := make([]visit.Record, 1000)
	for i := range records {
		records[i].Visit.Path = long
	}
	r.hub.Publish(records)

	events := 0
	r.must(r.Events(t.Context(), &nodev1.EventsRequest{}, func(batch *nodev1.EventBatch) error {
		events += len(batch.Events)
		if size := proto.Size(batch); size > 1<<20 {
			t.Fatalf("a batch has %d bytes", size)
		}
		return nil
	}))
	if events != len(records) {
		t.Errorf("got %d events, want %d", events, len(records))
	}
}
