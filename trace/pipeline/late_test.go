//go:build linux

package pipeline

import (
	"net/netip"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/internal/fanout"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// lateNames awaits a Pod at stranger, and knows it while arrived is set.
type lateNames struct {
	podsOnly
	arrived *trace.End
}

func (*lateNames) Awaits(_ uint32, addr netip.Addr) bool { return addr == stranger }
func (*lateNames) LastArrival() time.Time                { return time.Now() }

func (n *lateNames) Arrived(uint32, netip.Addr, time.Time, bool) *trace.End { return n.arrived }

func arrivalFrom(from netip.Addr) *bpf.Visit {
	raw := &bpf.Visit{
		Hook: bpf.HookPodIngress, Direction: 1, EtherType: event.EtherTypeIPv4, Proto: 6, StepCount: 1,
		Endpoint: webEndpoint, VpcId: testVpc, Src: bpf.AddressOf(from), Dst: bpf.AddressOf(web),
	}
	raw.Steps[0].Reason, raw.Steps[0].IsEvent = 701, 1
	return raw
}

// lateStream returns a stream that holds events, and the sources of those that it has sent.
func lateStream() (*stream, *lateNames, *[]string) {
	names, sent := &lateNames{podsOnly: podsOnly{new(testNames)}}, new([]string)
	p := &Pipeline{names: names, ends: names, namer: newNamer(names, nil), hub: fanout.New(defaultLimits())}
	s := p.newStream(new(fanout.Subscription), nil, func(batch *nodev1.EventBatch) error {
		for _, e := range batch.Events {
			*sent = append(*sent, e.SrcPod)
		}
		return nil
	})
	s.holds = true
	return s, names, sent
}

func (p *Pipeline) recordFrom(from netip.Addr, age time.Duration) (r visit.Record) {
	p.namer.name(&r, arrivalFrom(from), time.Now().Add(-age).UnixNano())
	return r
}

func TestOnlyFreshEventsOfAnUnknownPodAreHeldAndOnlySoMany(t *testing.T) {
	s, _, sent := lateStream()
	p := s.pipeline
	visits := []visit.Visit{p.recordFrom(stranger, holdTime).Visit, p.recordFrom(db, 0).Visit}
	for range maxHeld + 1 {
		visits = append(visits, p.recordFrom(stranger, -time.Hour).Visit)
	}
	if err := s.deliver(visits); err != nil || len(*sent) != 3 || (*sent)[1] != "shop/db" || len(s.held) != maxHeld {
		t.Errorf("sent %q and held %d: %v", *sent, len(s.held), err)
	}
}

func TestHistoryKeepsALateNameThatTheDirectoryHasForgotten(t *testing.T) {
	s, names, sent := lateStream()
	p := s.pipeline
	p.hub.Publish([]visit.Record{p.recordFrom(stranger, time.Second)})
	names.arrived = &trace.End{Pod: "shop/job"}
	p.amendHistory(time.Now())
	names.arrived = nil
	if err := p.Events(t.Context(), &nodev1.EventsRequest{}, s.send); err != nil || len(*sent) != 1 || (*sent)[0] != "shop/job" {
		t.Errorf("the history names %q: %v", *sent, err)
	}
}

func TestNamingAKnownEndAllocatesNothing(t *testing.T) {
	n, raw := newNamer(new(testNames), nil), arrivalFrom(db)
	var record visit.Record
	if allocs := testing.AllocsPerRun(100, func() { n.name(&record, raw, 0) }); allocs > 0 || record.Visit.Src.Pod != "shop/db" {
		t.Errorf("naming %+v allocates %v times", record.Visit.Src, allocs)
	}
}

func TestEventThatHasLeftThePipelineCanStillBeNamed(t *testing.T) {
	s, names, _ := lateStream()
	p := s.pipeline
	p.hub.Publish([]visit.Record{p.recordFrom(stranger, time.Minute)})
	var e *nodev1.Event
	if _, _, err := p.Recall(t.Context(), 0, func(batch *nodev1.EventBatch) error {
		for _, kept := range batch.GetEvents() {
			e = proto.CloneOf(kept)
		}
		return nil
	}); err != nil || !p.NameLate(e) {
		t.Fatalf("%v awaits no name: %v", e, err)
	}
	names.arrived = &trace.End{Pod: "shop/job", Workload: "Job/shop/job"}
	if p.NameLate(e) || e.GetSrcPod() != "shop/job" || e.GetSrcWorkload() != "Job/shop/job" {
		t.Errorf("the event is %v", e)
	}
}
