package journey

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/trace"
)

const µs = time.Microsecond

var (
	now      = time.Unix(1000, 0)
	toTunnel = jt.Redirect(trace.RedirectVXLAN)
	toVeth   = jt.Redirect(trace.RedirectIfindex)
	hit      = jt.Pass(trace.ConntrackHit)
	sgDrop   = jt.Drop(trace.SGDrop).By("SecurityGroup/db-sg", "")
)

func route(j *Journey) string {
	var hooks []string
	for _, v := range j.Visits {
		hooks = append(hooks, v.Node+":"+trace.HookName(v.Hook))
	}
	return strings.Join(hooks, " ")
}

func only(t *testing.T, journeys []*Journey) *Journey {
	t.Helper()
	if len(journeys) != 1 {
		t.Fatalf("got %d journeys, want 1", len(journeys))
	}
	return journeys[0]
}

func TestVisitsJoinInCausalOrderWhicheverNodeReportsFirst(t *testing.T) {
	p, j := jt.SYN(1), NewJoiner(10)
	if early := j.Add("b", slices.Concat(p.Tunnel(30*µs), p.Ingress(35*µs, sgDrop)), now); len(early) != 0 {
		t.Fatal("finished before the source's node had reported")
	}
	got := route(only(t, j.Add("a", p.Egress(µs, toTunnel), now)))
	if want := "a:pod_egress b:vxlan_ingress b:pod_ingress"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSlowClockGivesNoNegativeTimeAndKeepsItsNodesIntervals(t *testing.T) {
	p, j := jt.SYN(1), NewJoiner(10)
	j.Add("a", p.Egress(time.Second, toTunnel), now)
	var got []time.Duration
	for _, step := range only(t, j.Add("b", slices.Concat(p.Tunnel(30*µs), p.Ingress(40*µs, hit)), now)).Steps() {
		got = append(got, step.Elapsed/µs)
	}
	if want := []time.Duration{0, 1, 1, 2, 11, 12}; !slices.Equal(got, want) {
		t.Errorf("got %d µs, want %d", got, want)
	}
}

func TestPacketsThatDifferInOneFieldStayApart(t *testing.T) {
	for field, change := range map[string]func(jt.Packet){
		"ip id":    func(p jt.Packet) { p.IpId++ },
		"sequence": func(p jt.Packet) { p.TcpSeq++ },
		"flags":    func(p jt.Packet) { p.TcpFlags = 0x10 },
		"offset":   func(p jt.Packet) { p.FragmentOffset = 1480 },
		"protocol": func(p jt.Packet) { p.Proto = 17 },
		"source":   func(p jt.Packet) { p.Saddr = []byte{10, 0, 1, 6} },
		"port":     func(p jt.Packet) { p.Sport++ },
		"vpc":      func(p jt.Packet) { p.VpcId++ },
	} {
		j, other := NewJoiner(10), jt.SYN(1)
		change(other)
		j.Add("a", slices.Concat(jt.SYN(1).Egress(µs, toVeth), other.Ingress(9*µs, hit)), now)
		if j.Count() != 2 {
			t.Errorf("packets that differ in %s were joined", field)
		}
	}
}

func TestLaterFragmentJoinsThoughTheTunnelHookSeesNoPorts(t *testing.T) {
	withPorts, without, j := jt.SYN(1), jt.SYN(1), NewJoiner(10)
	withPorts.FragmentOffset, without.FragmentOffset, without.Sport, without.Dport = 1480, 1480, 0, 0
	j.Add("a", withPorts.Egress(µs, toTunnel), now)
	if got := only(t, j.Add("b", slices.Concat(without.Tunnel(9*µs), withPorts.Ingress(20*µs, hit)), now)); len(got.Visits) != 3 {
		t.Errorf("got %s", route(got))
	}
}

func TestIdenticalPacketsPairUpInOrderAndNeverPassADrop(t *testing.T) {
	p, j := jt.SYN(0), NewJoiner(10)
	finished := j.Add("a", slices.Concat(p.Egress(10*µs, sgDrop), p.Egress(20*µs, toVeth), p.Egress(30*µs, toVeth),
		p.Ingress(40*µs, hit), p.Ingress(50*µs, sgDrop)), now)
	var got []string
	for _, f := range finished {
		got = append(got, fmt.Sprint(f.Number, len(f.Visits), f.Outcome().Fate == Dropped))
	}
	if want := []string{"1 1 true", "2 2 false", "3 2 true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInterleavedVisitsAreSeparated(t *testing.T) {
	a, b := jt.SYN(1).Egress(10*µs, sgDrop), jt.SYN(2).Egress(20*µs, sgDrop)
	finished := NewJoiner(10).Add("a", []*nodev1.Event{a[0], b[0], a[1], b[1]}, now)
	if len(finished) != 2 || len(finished[0].Steps()) != 2 || len(finished[1].Steps()) != 2 {
		t.Errorf("got %d journeys", len(finished))
	}
}

func TestReplyNamesItsRequest(t *testing.T) {
	untracked, unreachable := jt.SYN(2).Reply(), jt.SYN(2).Reply()
	untracked.Direction = nodev1.Direction_DIRECTION_REQUEST
	unreachable.Direction, unreachable.Proto, unreachable.IcmpType, unreachable.Sport, unreachable.Dport = 0, 1, 3, 0, 0
	for name, reply := range map[string]jt.Packet{"tracked": jt.SYN(2).Reply(), "untracked": untracked, "icmp error": unreachable} {
		j := NewJoiner(10)
		j.Add("a", slices.Concat(jt.SYN(1).Egress(10*µs, toVeth), jt.SYN(2).Egress(20*µs, toVeth), reply.Egress(30*µs, toVeth)), now)
		if got := j.Journeys()[2]; !got.Reply || got.ReplyTo != 2 || j.Journeys()[1].Reply {
			t.Errorf("%s: reply %v to #%d", name, got.Reply, got.ReplyTo)
		}
	}
}

func TestFloodKeepsMemoryBoundedAndReturnsEveryJourneyOnce(t *testing.T) {
	const capacity, packets = 300, 5000
	j, returned := NewJoiner(capacity), map[int]int{}
	note := func(journeys []*Journey) {
		for _, journey := range journeys {
			returned[journey.Number]++
		}
	}
	for i := range uint32(packets) {
		p := jt.SYN(0)
		if i > packets/2 { // The first half are twins.
			p.Sport = i
		}
		note(j.Add("a", p.Egress(time.Duration(i+1)*µs, toTunnel), now))
	}
	if len(j.Journeys()) != capacity || len(j.open) > capacity || len(j.requests) > 2*capacity {
		t.Errorf("holds %d journeys, %d open, %d requests", len(j.Journeys()), len(j.open), len(j.requests))
	}
	note(j.Flush())
	for number := 1; number <= packets; number++ {
		if returned[number] != 1 {
			t.Fatalf("#%d was returned %d times", number, returned[number])
		}
	}
}

func TestPacketIsMissingOnlyAfterPatienceAndOnlyWhereWatched(t *testing.T) {
	j := NewJoiner(10)
	j.Add("worker-1", jt.SYN(1).Egress(µs, toTunnel), now)
	if len(j.Settle(now.Add(Patience-1))) != 0 || j.Journeys()[0].Outcome().Fate != Underway {
		t.Fatal("gave up early")
	}
	lost := only(t, j.Settle(now.Add(Patience)))
	for watched, want := range map[bool]string{
		true:  "Left worker-1 and never reached worker-2:",
		false: "Passed pod_egress on worker-1; the trace does not see all that reaches worker-2",
	} {
		if got := lost.Sentence(func(string) (string, bool) { return "worker-2", watched }); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q…", got, want)
		}
	}
}

func TestSentenceNamesPlaceEpochAndCause(t *testing.T) {
	p, outside := jt.SYN(1), jt.SYN(1)
	outside.DstPod = ""
	for want, events := range map[string][]*nodev1.Event{
		"Dropped at pod_ingress on n, epoch 14: no ingress rule of SecurityGroup db-sg matches.": p.Ingress(µs, sgDrop),
		"Dropped at pod_egress on n, epoch 14: no egress rule of SecurityGroup a or b matches.":  p.Egress(µs, sgDrop.By("SecurityGroup/a,SecurityGroup/b", "")),
		"Dropped at pod_egress on n, epoch 14: egress rule 50 of NetworkACL x\\x1b denies it.":   p.Egress(µs, jt.Drop(trace.ACLDrop).By("NetworkACL/x\x1b", "50")),
		"Dropped at pod_egress on n, epoch 14: the Vpc has no route to 10.0.2.7.":                p.Egress(µs, jt.Drop(trace.NoRouteDrop)),
		"Dropped at pod_egress on n, epoch 14: reason 799.":                                      p.Egress(µs, jt.Drop(799)),
		"Delivered to shop/db on n, epoch 14: conntrack knows its flow.":                         p.Ingress(µs, hit),
		"Passed to the kernel of n for 10.0.2.7, epoch 14.":                                      outside.Egress(µs, jt.Pass(trace.PassToKernel)),
		"Delivered to shop/db on n, epoch 14: allowed by rule 0 of SecurityGroup db-sg.": p.Ingress(µs,
			jt.Pass(trace.SGPass).By("SecurityGroup/db-sg", "0"), jt.Pass(trace.ConntrackInstall).By("SecurityGroup/db-sg", "0")),
	} {
		j := NewJoiner(1)
		j.Add("n", events, now)
		if got := only(t, j.Journeys()).Sentence(nil); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func BenchmarkJoinCrossNodePacket(b *testing.B) {
	p, j := jt.SYN(1), NewJoiner(4096)
	near, far := p.Egress(µs, hit, toTunnel), slices.Concat(p.Tunnel(9*µs), p.Ingress(20*µs, hit))
	b.ReportAllocs()
	for b.Loop() {
		j.Add("a", near, now)
		j.Add("b", far, now)
	}
}
