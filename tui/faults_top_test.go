package tui

import (
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
)

// dialled returns a step of a SYN that a Pod sends to a port of db.
func (s *shop) dialled(from *nodev1.Pod, port uint32, reason trace.Reason) *nodev1.Event {
	return &nodev1.Event{
		Time: time.Now().UnixNano(), Visit: uint64(s.packets.Add(1)), Hook: egress, Reason: uint32(reason),
		Verdict: nodev1.Verdict_VERDICT_PASS, Direction: nodev1.Direction_DIRECTION_REQUEST,
		VpcId: 2, EtherType: 0x0800, Proto: 6, TcpFlags: 0x02, Sport: 40000 + port, Dport: port,
		Saddr: from.GetAddress(), Daddr: s.db.GetAddress(), SrcPod: from.GetName(), DstPod: s.db.GetName(),
	}
}

func TestTopTellsAFailedConnectionByTheDropBehindIt(t *testing.T) {
	s, c, _ := meteredShop(t)
	// The client dialled a Service, so only its socket ties the two together.
	unanswered := s.dialled(s.api, 80, trace.Unanswered)
	unanswered.Daddr, unanswered.DstPod = []byte{10, 96, 0, 9}, ""
	s.agents["worker-1"].Emit(unanswered)
	c.sees("Failing lately", "shop/api → 10.96.0.9 tcp/80 1×", "Unanswered: no answer from 10.96.0.9 tcp/80")

	drop := s.dialled(s.api, 80, trace.KernelDrop)
	drop.Hook, drop.Verdict, drop.Count = nodev1.Hook_HOOK_KERNEL, nodev1.Verdict_VERDICT_DROP, 3
	drop.Cause, drop.Where = nodev1.EventCause_EVENT_CAUSE_FIREWALL, nodev1.Place_PLACE_NODE
	s.agents["worker-2"].Emit(drop)
	c.sees("shop/api → shop/db tcp/80 3×", "Dropped by netfilter on worker-2.")
	c.everySize()
	c.press("f")
	c.sees("1 fault", "shop/api → shop/db tcp/80 netfilter worker-2 3")
	c.everySize()
	c.press("enter")
	c.sees("A firewall rule did this")
	c.press("esc", "esc")
	// Once both nodes have rates, api is the top row.
	c.sees("340 pkt/s")
	c.press("g", "enter")
	c.sees("shop/api 10.0.0.3 on worker-1", "Dropped by netfilter on worker-2.")
	c.press("enter")
	c.sees("A firewall rule did this")
}

func TestTopBlamesPolicyForTheSilenceThatItCauses(t *testing.T) {
	s, c, _ := meteredShop(t)
	s.denied()
	s.agents["worker-1"].Emit(s.dialled(s.batch, 5432, trace.Unanswered))
	c.sees("shop/batch → shop/db tcp/5432 1×", "Dropped at pod_ingress on worker-2")
}

func TestEventsShowsADropInPlaceOfTheSilenceThatItCauses(t *testing.T) {
	s := newShop(t)
	drop := s.dialled(s.batch, 5432, trace.SGDrop)
	drop.Hook, drop.Verdict, drop.Policy = ingress, nodev1.Verdict_VERDICT_DROP, s.group
	s.agents["worker-2"].Emit(drop)
	s.agents["worker-1"].Emit(s.dialled(s.batch, 5432, trace.Unanswered), s.dialled(s.api, 80, trace.Unanswered))
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("2 rows, 1 explained hidden", "shop/api → shop/db…unanswered", "shop/batch → shop/db…db-sg")
	c.press("a")
	c.sees("Events 3 rows", "shop/batch → shop/db…unanswered")
	c.press("a", "/reason=unanswered", "enter")
	c.sees("2 of 3 rows", "shop/batch → shop/db…unanswered")
}

func TestKeysWaitForTheHistoryThatHasTheDrop(t *testing.T) {
	s := newShop(t)
	drop := s.dialled(s.batch, 5432, trace.SGDrop)
	drop.Hook, drop.Verdict, drop.Policy = ingress, nodev1.Verdict_VERDICT_DROP, s.group
	s.agents["worker-2"].Emit(drop)
	s.agents["worker-1"].Emit(s.dialled(s.batch, 5432, trace.Unanswered))
	slow := make(chan struct{})
	s.agents["worker-2"].Delay = slow
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("shop/batch → shop/db…unanswered")
	c.press("d", "enter")
	close(slow)
	c.sees("Dropped at pod_ingress on worker-2", "Ingress of shop/db")

	c.press("esc", "/reason=connected", "enter")
	s.agents["worker-2"].Send(&nodev1.EventBatch{Backlog: nodev1.Backlog_BACKLOG_ENDS})
	c.until("the view to stop waiting", func() bool {
		c.press("d")
		return strings.Contains(c.text(), "No drop is listed")
	})
}

func TestTopTakesBackAFailureThatConnectsAfterAll(t *testing.T) {
	s, c, _ := meteredShop(t)
	s.agents["worker-1"].Emit(s.dialled(s.api, 80, trace.Unanswered))
	c.sees("Failing lately")
	s.agents["worker-1"].Emit(s.dialled(s.api, 80, trace.Connected))
	c.until("no failure", func() bool {
		painted, _ := c.drawn()
		return !strings.Contains(painted, "Failing lately")
	})
}

func TestTopCountsFailuresAndSplitsTheKernelsDrops(t *testing.T) {
	var polls uint64
	source, err := newShop(t).source.Only("worker-1")
	if err != nil {
		t.Fatal(err)
	}
	c := open(t, restated{source, func(status *nodev1.StatusResponse) {
		polls++
		status.Time = time.Unix(int64(polls), 0).UnixNano()
		status.Endpoints = []*nodev1.Endpoint{{
			Id: 1, Pod: "shop/api", Drops: map[uint32]uint64{uint32(trace.KernelDrop): 9 * polls}, KernelDrops: map[string]uint64{"no_socket": 9 * polls},
			Reasons: map[uint32]uint64{uint32(trace.Connected): polls, uint32(trace.Refused): 2 * polls, uint32(trace.Unanswered): 4 * polls},
		}}
	}}, Options{})
	c.sees("9 drops/s", "Drops 9/s…Failures 6/s", "shop/api…▇ 9 6", "kernel: no socket…9/s")
}

func TestConntrackShowsOutcomesAndHandshakes(t *testing.T) {
	const refused, connected = 3, 4
	s := newShop(t)
	good, bad := connection(s.web, s.api, 8080, shopEpoch), connection(s.api, s.db, 5432, shopEpoch)
	for i := range good {
		good[i].outcome, good[i].handshake, bad[i].outcome = connected, 1234, refused
	}
	s.setMap(conntrack.Map, good, bad)
	c := open(t, s.source, Options{})
	c.resize(200, 60)
	c.press("4")
	c.sees("shop/api → shop/db…✗ refused", "shop/web → shop/api…established 1.2ms")
	c.press("enter")
	c.sees("it was refused")
	c.press("esc", "G", "enter")
	c.sees("outcome connected 1.2ms")
}

func TestDropsThatGoOnStillExplainAnEarlierFailure(t *testing.T) {
	s, c, _ := meteredShop(t)
	for _, step := range []struct {
		reason trace.Reason
		ago    time.Duration
	}{{trace.KernelDrop, time.Minute}, {trace.Unanswered, 58 * time.Second}, {trace.KernelDrop, 0}} {
		e := s.dialled(s.api, 80, step.reason)
		if e.Time -= int64(step.ago); step.reason == trace.KernelDrop {
			e.Hook, e.Verdict = nodev1.Hook_HOOK_KERNEL, nodev1.Verdict_VERDICT_DROP
		}
		s.agents["worker-1"].Emit(e)
	}
	c.sees("tcp/80 2×")
	c.press("f")
	c.sees("Failing lately 1 fault")
}
