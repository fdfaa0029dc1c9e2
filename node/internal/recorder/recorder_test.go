//go:build linux

package recorder

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/trace"
)

// bubble runs a test on a fake clock, with a folder for history.
func bubble(t *testing.T, test func(t *testing.T, dir string)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, t.TempDir()) })
}

func TestEveryAnswerCountsEachEventAndFlowOnce(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		n, events, flows := start(t, dir), 0, 0
		// Through the ends of minutes, a ring that has overflowed, a disk that is full for a while, and a restart.
		for step := range 24 {
			n.disk.full.Store(step >= 8 && step < 14)
			if step == 17 {
				n.stop()
				n = start(t, dir)
			}
			for range 20 {
				pass(time.Millisecond)
				n.see(drop("shop/job", 80))
			}
			n.flow()
			events, flows = events+20, flows+1
			for _, way := range []bool{folded, exact} {
				h := n.ask(way, "", history.Events, history.Flows)
				if packets(h) != events || opened(h) != flows || len(h.GetCoverage().GetGaps()) > 0 {
					t.Fatalf("step %d, exact %t: %d events of %d and %d flows of %d, in %v", step, way, packets(h), events, opened(h), flows, h.GetCoverage())
				}
			}
			pass(7 * time.Second)
		}
		if rows := len(n.ask(folded, "", history.Events).GetEvents()); rows > 4*(firstOfKind+1) {
			t.Errorf("three minutes and a restart took %d rows", rows)
		}
	})
}

func TestRepeatsAreExactFromMemoryAndElseASumWithoutTheirPorts(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		n := start(t, dir)
		var last *nodev1.Event
		for range 10 {
			pass(time.Second)
			last = drop("shop/job", 80)
			n.see(last)
		}
		if rows := len(n.ask(exact, "", history.Events).GetEvents()); rows != 10 {
			t.Errorf("memory gave %d of 10 events", rows)
		}
		events := n.ask(folded, "", history.Events).GetEvents()
		if len(events) != firstOfKind+1 || events[0].GetSport() == 0 || events[0].GetCount() != 0 {
			t.Fatalf("the events are %v", events)
		}
		if sum := events[firstOfKind]; sum.GetCount() != 10-firstOfKind || sum.GetLastTime() != last.GetTime() || sum.GetSport() != 0 || sum.GetDport() != 80 {
			t.Errorf("the sum is %v", sum)
		}
	})
}

func TestKilledAgentLeavesAFirstDropItsPodAndAGap(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		n := start(t, dir)
		n.with(func() { n.labels = map[string]string{"app": "backup"} })
		pass(2 * time.Second)
		n.see(drop("shop/job", 80))
		n.Edited([]*nodev1.Edit{{Time: time.Now().UnixNano(), Epoch: 2}}, nil)
		pass(time.Second)
		n.kill()
		pass(time.Hour)

		h := start(t, dir).ask(exact, "", history.Events, history.Edits, history.Objects)
		if packets(h) != 1 || len(h.GetEdits()) != 1 || len(h.GetObjects()) != 1 || h.GetObjects()[0].GetPod().GetLabels()["app"] != "backup" {
			t.Errorf("the history is %v", h)
		}
		gaps := gapsOf(h, nodev1.GapCause_GAP_CAUSE_NOT_RECORDED)
		if len(gaps) != 1 || time.Duration(gaps[0].GetUntil()-gaps[0].GetSince()).Round(time.Minute) != time.Hour {
			t.Errorf("the gaps are %v", gaps)
		}
	})
}

func TestHistoryKeepsTheLabelsThatAMachineHadApartFromAPodOfItsName(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		n := start(t, dir)
		n.with(func() { n.labels = map[string]string{"appid": "888"} })
		pass(2 * time.Second)
		fromMachine := drop("", 80)
		fromMachine.SrcName = "external/shop/job"
		n.see(fromMachine, drop("shop/job", 80))
		pass(time.Second)
		n.stop()

		objects := start(t, dir).ask(exact, "", history.Events, history.Objects).GetObjects()
		if len(objects) != 2 || objects[0].GetExternal().GetLabels()["appid"] != "888" || objects[1].GetPod() == nil {
			t.Errorf("the objects are %v", objects)
		}
	})
}

func TestEarlierAgentsSumsAreThereBeforeTheFirstWrite(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		n := start(t, dir)
		n.flow()
		pass(time.Second)
		n.stop()
		n = start(t, dir, func(n *node) { n.disk.full.Store(true) })
		if h := n.ask(folded, "", history.Flows); opened(h) != 1 {
			t.Errorf("the answer is %v", h)
		}
	})
}

func TestScanIsSummedCoarselyAndLeavesOthersTheirFirstDrop(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		const ports = 3000
		n := start(t, dir)
		pass(time.Second)
		var scan []*nodev1.Event
		for port := range ports {
			scan = append(scan, drop("evil/scan", 1+port))
		}
		n.see(scan...)
		n.see(drop("shop/job", 5432))

		h := n.ask(folded, "src_pod=evil/scan", history.Events)
		if packets(h) != ports || len(h.GetEvents()) != mostKinds+firstOfKind+1 {
			t.Errorf("%d rows hold %d of the scan's %d packets", len(h.GetEvents()), packets(h), ports)
		}
		for _, e := range h.GetEvents() {
			if e.GetCount() > 0 && (e.GetDport() != 0 || e.GetDstPod() != "shop/db" || e.GetNote() != coarseNote) {
				t.Errorf("the sum is %v", e)
			}
		}
		if gaps := gapsOf(h, nodev1.GapCause_GAP_CAUSE_SUMMED); len(gaps) != 1 || gaps[0].GetOwner() != "evil/scan" {
			t.Errorf("the gaps are %v", gaps)
		}
		if quiet := n.ask(folded, "src_pod=shop/job dport=5432", history.Events); packets(quiet) != 1 {
			t.Errorf("the quiet Pod has %v", quiet.GetEvents())
		}
	})
}

func TestKindsAreBoundedHoweverManyPodsSend(t *testing.T) {
	var f folds
	for i := range 3 * fullKinds {
		f.add(drop(fmt.Sprint("evil/p", i), 80))
	}
	own := drop("shop/web", 443)
	own.Hook = nodev1.Hook_HOOK_POD_EGRESS
	if first, _ := f.add(own); !first {
		t.Error("the first drop of a Pod of the node was folded")
	}
	for _, w := range f.windows {
		if len(w.kinds) > fullKinds+2*assuredKinds {
			t.Errorf("a minute has %d kinds", len(w.kinds))
		}
	}
}

func TestEventOfAnUnknownPodIsOnDiskAtOnceAndGetsItsName(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		unknown := func(port int) *nodev1.Event {
			e := drop("", port)
			e.PeerUnknown = true
			return e
		}
		n := start(t, dir)
		n.see(unknown(80))
		pass(time.Second)
		n.kill()

		n = start(t, dir)
		n.see(unknown(81))
		pass(10 * time.Second)
		n.with(func() { n.late = "shop/job" })
		pass(time.Second)
		n.kill()
		if events := start(t, dir).ask(folded, "", history.Events).GetEvents(); len(events) != 2 || events[0].GetSrcPod() != "" || events[1].GetSrcPod() != "shop/job" {
			t.Errorf("the events are %v", events)
		}
	})
}

func TestFullDiskLosesOnlyWhatTheQueueCannotHoldAndSaysSo(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		const sent = 100
		n := start(t, dir)
		pass(time.Second)
		n.disk.full.Store(true)
		for port := range sent {
			e := drop("shop/job", 1+port)
			e.RuleText = strings.Repeat("x", queueBytes/(sent/2))
			n.see(e)
		}
		n.Edited([]*nodev1.Edit{{Time: time.Now().UnixNano()}}, map[string]*nodev1.Object{"Vpc/blue": {Name: "blue"}})
		pass(time.Second)
		status := n.status()
		lost := int(status.GetHistory().GetLost())
		if !status.GetHistory().GetFailing() || lost < sent/2 || len(status.GetProblems()) != 1 || !strings.Contains(status.GetProblems()[0].GetMessage(), "no space left") {
			t.Errorf("the status is %v", status)
		}

		n.disk.full.Store(false)
		pass(retryInterval + time.Second)
		if status = n.status(); status.GetHistory().GetFailing() || len(status.GetProblems()) > 0 {
			t.Errorf("with room again, the status is %v", status)
		}
		n.kill()
		n = start(t, dir)
		h := n.ask(folded, "", history.Events, history.Edits)
		if gaps := gapsOf(h, nodev1.GapCause_GAP_CAUSE_DISK); packets(h) != sent-lost || len(h.GetEdits()) != 1 || len(gaps) != 1 || int(gaps[0].GetCount()) != lost {
			t.Errorf("with %d lost, it has %d events, %d edits and the gaps %v", lost, packets(h), len(h.GetEdits()), gaps)
		}
		if inForce, err := n.disk.InForce(t.Context()); err != nil || len(inForce) != 1 {
			t.Errorf("in force are %v: %v", inForce, err)
		}
	})
}

func TestHangingDiskHoldsUpNeitherAnswersNorTheStop(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		n := start(t, dir)
		pass(time.Minute)
		n.stop()
		n = start(t, dir)
		release := make(chan struct{})
		defer close(release)
		n.disk.hanged.Store(&release)
		n.see(drop("shop/job", 80))
		pass(stallTime + time.Second)

		h := n.ask(folded, "", history.Events)
		if gaps := gapsOf(h, nodev1.GapCause_GAP_CAUSE_DISK); packets(h) != 1 || len(gaps) != 1 || gaps[0].GetUntil() != n.began.UnixNano() {
			t.Errorf("the answer is %v", h)
		}
		if status := n.status(); !status.GetHistory().GetFailing() {
			t.Errorf("the status is %v", status)
		}
		before := time.Now()
		if n.stop(); time.Since(before) > stopGrace {
			t.Errorf("it took %v to stop", time.Since(before))
		}
	})
}

func TestWithoutAStoreCoverageBeginsWhereMemoryIsWhole(t *testing.T) {
	bubble(t, func(t *testing.T, _ string) {
		n := start(t, "")
		n.flow()
		n.Edited([]*nodev1.Edit{{Time: time.Now().UnixNano()}}, nil)
		for range 2 * ringSize {
			pass(time.Second)
			n.see(drop("shop/job", 80))
		}
		if h := n.ask(folded, "", history.Events); packets(h) != ringSize || h.GetCoverage().GetSince() != n.gone+1 {
			t.Errorf("%d events cover %v", packets(h), h.GetCoverage())
		}
		if h := n.ask(folded, "", history.Flows, history.Edits); opened(h) != 1 || len(h.GetEdits()) != 1 || h.GetCoverage().GetSince() != n.began.UnixNano() {
			t.Errorf("the answer is %v", h)
		}
	})
}

func TestAdmissionsComeFromMemoryWithAGapForThoseThatHaveGone(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		n := start(t, dir)
		for range ringSize + 1 {
			pass(time.Millisecond)
			e := drop("shop/job", 80)
			e.Reason, e.Verdict = uint32(trace.ConntrackInstall), nodev1.Verdict_VERDICT_PASS
			n.see(e)
		}
		h := n.ask(folded, "", history.Events, history.Admissions)
		if gaps := gapsOf(h, nodev1.GapCause_GAP_CAUSE_ADMISSIONS); packets(h) != ringSize || len(gaps) != 1 || gaps[0].GetUntil() != n.gone+1 {
			t.Errorf("%d admissions cover %v", packets(h), h.GetCoverage())
		}
		if h := n.ask(exact, "", history.Events); packets(h) > 0 || len(h.GetCoverage().GetGaps()) > 0 {
			t.Errorf("without admissions, the answer is %v", h)
		}
	})
}

func TestLostEventsAreAGap(t *testing.T) {
	bubble(t, func(t *testing.T, dir string) {
		n := start(t, dir)
		pass(10 * time.Second)
		n.batches <- &nodev1.EventBatch{Losses: []*nodev1.Loss{{Stage: nodev1.LossStage_LOSS_STAGE_RATE_LIMIT, Count: 7}}}
		pass(2 * time.Minute)
		if gaps := gapsOf(n.ask(folded, "", history.Events), nodev1.GapCause_GAP_CAUSE_EVENTS_LOST); len(gaps) != 1 || gaps[0].GetCount() != 7 {
			t.Errorf("the gaps are %v", gaps)
		}
	})
}

func TestIPv6PacketsThatDifferInTheirDigestAreOneKind(t *testing.T) {
	var f folds
	for i := range uint32(firstOfKind + 1) {
		e := drop("shop/job", 80)
		e.Time, e.Digest = 1, i+1
		if first, _ := f.add(e); first != (i < firstOfKind) {
			t.Errorf("packet %d is kept: %t", i, first)
		}
	}
}
