//go:build linux

package pipeline

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace"
)

func wantSteps(t *testing.T, c *reader, want ...string) {
	t.Helper()
	c.await(uint64(len(want)))
	var got []string
	for _, e := range c.first {
		got = append(got, fmt.Sprintf("%s>%s %s", e.SrcPod, e.DstPod, trace.Reason(e.Reason)))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got  %q\nwant %q", got, want)
	}
}

func wantStatus(t *testing.T, c *reader, code codes.Code, text string) {
	t.Helper()
	<-c.done
	if status.Code(c.err) != code || !strings.Contains(status.Convert(c.err).Message(), text) {
		t.Errorf("got %v, want %v with %q", c.err, code, text)
	}
}

func TestDropArrivesWithItsPacketAndItsNames(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	c := r.events(&nodev1.EventsRequest{Follow: true})
	before := time.Now()
	r.receive(denied(), 1)
	after := time.Now()
	c.await(1)

	got := c.first[0]
	if at := time.Unix(0, got.Time); at.Before(before.Add(-time.Millisecond)) || at.After(after.Add(time.Millisecond)) {
		t.Errorf("the time %v is not between %v and %v", at, before, after)
	}
	want := &nodev1.Event{
		Time: got.Time, Hook: nodev1.Hook_HOOK_POD_INGRESS, Reason: uint32(trace.SGDrop), Verdict: nodev1.Verdict_VERDICT_DROP,
		Direction: nodev1.Direction_DIRECTION_REQUEST, Epoch: testEpoch, VpcId: testVpc, EtherType: 0x0800, Proto: 6,
		Saddr: db.AsSlice(), Daddr: web.AsSlice(), Sport: 40000, Dport: 80, IpId: 9, TcpSeq: 77, TcpFlags: syn, Length: 54,
		SrcPod: "shop/db", DstPod: "shop/web", Policy: "SecurityGroup/web", Note: "a note", PeerUnknown: true, Visit: 1,
		Cause: nodev1.EventCause_EVENT_CAUSE_NO_RULE,
		// A test run has a socket and came in on no interface.
		RealKind: nodev1.RealKind_REAL_KIND_OWN_NODE,
	}
	if !proto.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestTraceGetsEveryStepBothWaysAndEventsOnlyTheAdmission(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	events := r.events(&nodev1.EventsRequest{Follow: true})
	traced := r.trace(&nodev1.TraceRequest{Saddr: web.AsSlice(), Daddr: db.AsSlice(), Proto: proto.Uint32(6), Port: proto.Uint32(5432)})
	r.transmit(tcp(web, stranger, 40000, 5432, syn))
	r.transmit(tcp(web, db, 40000, 5433, syn))
	r.transmit(tcp(web, db, 40000, 5432, syn))
	r.receive(tcp(db, web, 5432, 40000, synAck), 1)

	wantSteps(t, events, "shop/web> conntrack install", "shop/web>shop/db conntrack install", "shop/web>shop/db conntrack install")
	wantSteps(t, traced,
		"shop/web>shop/db enter pod_egress", "shop/web>shop/db conntrack miss",
		"shop/web>shop/db conntrack install", "shop/web>shop/db pass to kernel",
		"shop/db>shop/web enter pod_ingress", "shop/db>shop/web conntrack hit", "shop/db>shop/web connected", "shop/db>shop/web pass to kernel")
	if steps := traced.first; steps[0].Visit != steps[3].Visit || steps[3].Visit == steps[4].Visit || steps[3].Time <= steps[0].Time {
		t.Errorf("the steps of a visit need one number and rising times: %v", steps)
	}
	traced.stop()
	if mask := r.armed(); mask != 0 {
		t.Errorf("the mask is %#x after the trace", mask)
	}
}

func TestOwnEndIsTheInterfacesOwnerWhateverThePacketClaims(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	c := r.events(&nodev1.EventsRequest{Follow: true})
	r.transmit(tcp(db, stranger, 1, 2, syn))
	r.receive(slices.Concat(make([]byte, 12), []byte{0x88, 0xcc, 0x60}, make([]byte, 39)), 1)
	wantSteps(t, c, "shop/web> source address drop", ">shop/web policy drop (not ipv4)")
	if e := c.first[1]; e.Saddr != nil || e.Daddr != nil || e.EtherType != 0x88cc {
		t.Errorf("a frame that is not IP became %v", e)
	}
}

func TestIPv6EventHasItsAddressesNamesAndDigest(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	c := r.events(&nodev1.EventsRequest{Follow: true})
	r.receive(tcp(db6, web6, 40000, 80, syn), 1)
	r.receive(tcp(netip.IPv6Unspecified(), web6, 40000, 80, syn), 1)
	wantSteps(t, c, "shop/db>shop/web sg drop", ">shop/web sg drop")
	if e := c.first[0]; !slices.Equal(e.Saddr, db6.AsSlice()) || !slices.Equal(e.Daddr, web6.AsSlice()) || e.Dport != 80 || e.Digest == 0 || e.IpId != 0 {
		t.Errorf("got %v", e)
	}
	if e := c.first[1]; !slices.Equal(e.Saddr, netip.IPv6Unspecified().AsSlice()) {
		t.Errorf("a packet from :: became %v", e)
	}
}

func TestTraceTakesItsFamilyAlone(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	ports := map[*reader][]uint32{
		r.trace(&nodev1.TraceRequest{}):                     {4, 6},
		r.trace(&nodev1.TraceRequest{Family: 4}):            {4},
		r.trace(&nodev1.TraceRequest{Family: 6}):            {6},
		r.trace(&nodev1.TraceRequest{Saddr: db6.AsSlice()}): {6},
	}
	// A packet that a trace should not take would come before the last that it should.
	for range 2 {
		r.receive(tcp(db, web, 40000, 4, syn), 1)
		r.receive(tcp(db6, web6, 40000, 6, syn), 1)
	}
	for c, want := range ports {
		c.await(uint64(2 * len(want) * deniedSteps))
		for i, e := range c.first {
			if e.Dport != want[i/deniedSteps%len(want)] {
				t.Errorf("a trace of the ports %v got %v", want, e)
			}
		}
	}
}

func TestTraceOfICMPTakesICMPv6(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	c := r.trace(&nodev1.TraceRequest{Proto: new(uint32(unix.IPPROTO_ICMP))})
	const nextHeader, icmpType, echo = 14 + 6, 14 + 40, 128
	ping := tcp(db6, web6, 0, 0, 0)
	ping[nextHeader], ping[icmpType] = unix.IPPROTO_ICMPV6, echo
	r.receive(tcp(db6, web6, 40000, 80, syn), 1)
	r.receive(ping, 1)
	c.await(deniedSteps)
	if e := c.first[0]; e.Proto != unix.IPPROTO_ICMPV6 {
		t.Errorf("got %v, want the ping", e)
	}
}

func TestHistoryKeepsTheNamesOfItsTime(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.receive(denied(), 1)
	r.must(r.readBatch())
	r.names.renamed.Store(true)
	r.receive(denied(), 1)
	r.must(r.readBatch())

	c := r.events(&nodev1.EventsRequest{})
	wantStatus(t, c, codes.OK, "")
	if len(c.first) != 2 || c.first[0].Policy != "SecurityGroup/web" || c.first[1].Policy != "SecurityGroup/new" {
		t.Errorf("the history is %v", c.first)
	}
}

func TestFollowerIsToldWhereTheBacklogBeginsAndEnds(t *testing.T) {
	const kept = batchVisits + 10
	r := newRig(t, defaultLimits())
	early := r.events(&nodev1.EventsRequest{Follow: true})
	r.start()
	r.receive(denied(), kept)
	early.await(kept)

	late := r.events(&nodev1.EventsRequest{Follow: true})
	late.await(kept)
	r.receive(denied(), 1)
	late.await(kept + 1)
	early.stop()
	late.stop()
	want := map[nodev1.Backlog][]uint64{nodev1.Backlog_BACKLOG_BEGINS: {0}, nodev1.Backlog_BACKLOG_ENDS: {kept}}
	if !maps.EqualFunc(late.marks, want, slices.Equal) || len(early.marks) > 0 {
		t.Errorf("the marks are %v, want %v; without a backlog they are %v, want none", late.marks, want, early.marks)
	}
}

func TestFiltersRunOnTheNode(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	c := r.events(&nodev1.EventsRequest{Follow: true, Filters: []string{"verdict=drop node=worker-1", "epoch=current pod=db"}})
	r.transmit(tcp(web, db, 1, 2, syn))
	r.receive(tcp(stranger, web, 1, 2, syn), 1)
	r.receive(denied(), 1)
	wantSteps(t, c, "shop/db>shop/web sg drop")
}

func TestBadRequestsAreRefusedWithTheirCause(t *testing.T) {
	r := newRig(t, defaultLimits())
	wantStatus(t, r.events(&nodev1.EventsRequest{Filters: []string{"verdcit=drop"}}), codes.InvalidArgument, "verdict")
	for text, req := range map[string]*nodev1.TraceRequest{
		"source: an address has 4 or 16 bytes": {Saddr: []byte{1, 2, 3}},
		"fd00:2::7 is not IPv4":                {Saddr: web.AsSlice(), Daddr: db6.AsSlice()},
		"10.0.1.5 is not IPv6":                 {Saddr: web.AsSlice(), Family: 6},
		"family 260":                           {Family: 260},
		"destination: :: cannot be traced":     {Daddr: make([]byte, 16)},
		"0.0.0.0 cannot be traced":             {Saddr: make([]byte, 4)},
		"protocol 262":                         {Proto: proto.Uint32(262)},
		"port 65616":                           {Port: proto.Uint32(65616)},
		"icmp has no ports":                    {Proto: proto.Uint32(1), Port: proto.Uint32(80)},
	} {
		wantStatus(t, r.trace(req), codes.InvalidArgument, text)
	}
}

func TestReadersPastTheLimitsAreRefused(t *testing.T) {
	limits := defaultLimits()
	limits.Readers = 1
	r := newRig(t, limits)
	r.events(&nodev1.EventsRequest{Follow: true})
	wantStatus(t, r.events(&nodev1.EventsRequest{}), codes.ResourceExhausted, "readers")
	for range bpf.MaxTraces {
		r.trace(&nodev1.TraceRequest{})
	}
	wantStatus(t, r.trace(&nodev1.TraceRequest{}), codes.ResourceExhausted, "32 traces")
}

func TestReusedSlotGetsNeitherRecordsNorLossesOfItsPredecessor(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.setRate(0)
	for range bpf.MaxTraces - 1 {
		r.trace(&nodev1.TraceRequest{VpcId: testVpc + 1})
	}
	old := r.trace(&nodev1.TraceRequest{})
	r.receive(denied(), overflow(r))
	old.stop()

	c := r.trace(&nodev1.TraceRequest{Saddr: stranger.AsSlice()})
	for r.must(r.readBatch()); !r.ring.Drained(); {
		r.must(r.readBatch())
	}
	r.receive(tcp(stranger, web, 1, 2, syn), 1)
	r.must(r.readBatch())
	r.must(r.Close())
	<-c.done
	wantSteps(t, c, ">shop/web enter pod_ingress", ">shop/web conntrack miss", ">shop/web sg drop")
}

func TestNewAgentDisarmsOldTracesAndReadsWhatItMissed(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.must(r.Close())
	r.must(r.datapath.TraceArmedMap.Put(uint32(0), uint32(0b101)))
	r.receive(denied(), 1)

	r.open(defaultLimits())
	if mask := r.armed(); mask != 0 {
		t.Errorf("the mask is %#x at the start", mask)
	}
	r.start()
	wantSteps(t, r.events(&nodev1.EventsRequest{Follow: true}), "shop/db>shop/web sg drop")
}

func TestClosingEndsStreamsAndDisarms(t *testing.T) {
	r := newRig(t, defaultLimits())
	r.start()
	events, traced := r.events(&nodev1.EventsRequest{Follow: true}), r.trace(&nodev1.TraceRequest{})
	r.must(r.Close())
	if mask := r.armed(); mask != 0 {
		t.Errorf("the mask is %#x after Close", mask)
	}
	for _, c := range []*reader{events, traced, r.events(&nodev1.EventsRequest{}), r.trace(&nodev1.TraceRequest{})} {
		wantStatus(t, c, codes.Unavailable, "stopping")
	}
}
