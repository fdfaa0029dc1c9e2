package client

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
	"github.com/juneau-top/juneau-top/internal/text"
)

func dropOf(pod string, at time.Time) *nodev1.Event {
	return &nodev1.Event{Time: at.UnixNano(), Verdict: nodev1.Verdict_VERDICT_DROP, SrcPod: pod}
}

func flowRecord(pod string, minute time.Time, opened uint64) history.Record {
	return history.Record{Time: minute.UnixNano(), Flow: &nodev1.Flow{
		Role: nodev1.FlowRole_FLOW_ROLE_CLIENT, Src: &nodev1.FlowEnd{Pod: pod}, Counts: &nodev1.FlowCounts{Opened: opened},
	}}
}

func TestSkewMovesEventsAndAddsNoMinuteOfFlows(t *testing.T) {
	start := time.Now().Add(-time.Hour).Truncate(time.Minute)
	for _, skew := range []time.Duration{-10 * time.Second, 10 * time.Second, 130 * time.Second} {
		a := &clienttest.Agent{Name: "a", Skew: skew}
		for i := range 3 {
			// Of each, only the second is in the period.
			e := dropOf(fmt.Sprint(i), start.Add(skew+time.Duration(i-1)*time.Minute+5*time.Second))
			a.Remember(history.Record{Time: e.GetTime(), Event: e}, flowRecord("a/b", start.Add(skew.Round(time.Minute)+time.Duration(i-1)*time.Minute), 1<<i))
		}
		q := PastQuery{Period: Period{start, start.Add(time.Minute)}, Parts: []nodev1.HistoryPart{history.Events, history.Flows, history.Samples}}
		h := connect(t, a.Start(t)).Past(t.Context(), q)[0].Value
		if events := h.GetEvents(); len(events) != 1 || time.Unix(0, events[0].GetTime()).Sub(start).Round(5*time.Second) != 5*time.Second {
			t.Errorf("skew %v: the events are %v", skew, events)
		}
		if len(h.GetSamples()) != 1 || h.GetFlows()[0].GetCounts().GetOpened() != 2 || h.GetSamples()[0].GetTime() != start.UnixNano() {
			t.Errorf("skew %v: the flows are %v and the samples %v", skew, h.GetFlows(), h.GetSamples())
		}
	}
}

func TestSelectorGoesByTheLabelsOfTheTime(t *testing.T) {
	then := time.Now().Add(-time.Hour).Truncate(time.Minute)
	pod := func(name, app string) *policy.Pod {
		return &policy.Pod{Name: policy.PodName(name), Labels: map[string]string{"app": app}}
	}
	a := &clienttest.Agent{Name: "a", Objects: []policy.Object{pod("shop/relabelled", "job")}}
	for i, p := range []*policy.Pod{pod("shop/gone", "job"), pod("shop/relabelled", "web"), pod("bank/gone", "job")} {
		a.Remember(history.Record{Time: then.UnixNano(), Object: wire.Encode(p)}, history.Record{Time: then.UnixNano(), Event: dropOf(string(p.Name), then)},
			flowRecord(string(p.Name), then, 1<<i))
	}
	scope, _ := ParseScope("shop", "app=job")
	c, err := connect(t, a.Start(t)).Scoped(t.Context(), scope)
	if err != nil {
		t.Fatal(err)
	}
	r := c.Past(t.Context(), PastQuery{Parts: []nodev1.HistoryPart{history.Events, history.Samples}})[0]
	if pods := text.Names(r.Value.GetEvents(), (*nodev1.Event).GetSrcPod); r.Err != nil || !slices.Equal(pods, []string{"shop/gone"}) {
		t.Fatalf("the events are of %v: %v", pods, r.Err)
	}
	if samples := r.Value.GetSamples(); len(samples) != 1 || samples[0].GetClient().GetOpened() != 1 {
		t.Errorf("the samples are %v", samples)
	}
	if !scope.HasPod("shop/relabelled") {
		t.Error("the past has changed today's scope")
	}
}

func TestOldAgentClaimsOnlyWhatItsMemoryHolds(t *testing.T) {
	a, flood := start(t, "a"), time.Now().Add(-10*time.Second)
	for range ringSize {
		a.Emit(dropOf("shop/noisy", flood))
	}
	a.Emit(&nodev1.Event{Time: flood.Add(-time.Minute).UnixNano(), Verdict: nodev1.Verdict_VERDICT_PASS})
	a.SetFlows(&nodev1.FlowReport{Since: 1, Until: time.Now().UnixNano(), Flows: []*nodev1.Flow{flowRecord("a/b", flood, 1).Flow}})
	c := connect(t, a)
	q := PastQuery{Period: Period{Since: flood.Add(-time.Hour)}, Parts: []nodev1.HistoryPart{history.Events}, EventFilters: []string{"pod=shop/quiet"}}
	results := c.Past(t.Context(), q)
	if covered := CoverageOf(results); len(results[0].Value.GetEvents()) > 0 || covered.Since.Sub(flood).Abs() > 5*time.Second {
		t.Errorf("the coverage is %v, want it to begin with the flood at %v", covered, flood)
	}
	q.Parts = []nodev1.HistoryPart{history.Flows}
	if h := c.Past(t.Context(), q)[0].Value; len(h.GetFlows()) != 1 {
		t.Errorf("the flows up to now are %v", h)
	}
	q.Until = flood.Add(-5 * time.Minute)
	if h := c.Past(t.Context(), q)[0].Value; len(h.GetFlows()) > 0 || h.GetCoverage().GetUntil() != 0 {
		t.Errorf("counts that run up to now stand for a period that has ended: %v", h)
	}
}

func TestCoverageNamesWhatEachNodeLacks(t *testing.T) {
	const second = int64(time.Second)
	node := func(name string, since, until int64, gaps ...*nodev1.Gap) Result[*nodev1.History] {
		return Result[*nodev1.History]{Node: name, Value: &nodev1.History{Coverage: &nodev1.Coverage{Since: since * second, Until: until * second, Gaps: gaps}}}
	}
	lost := func(since int64) *nodev1.Gap {
		return &nodev1.Gap{Since: since * second, Until: 300 * second, Cause: nodev1.GapCause_GAP_CAUSE_EVENTS_LOST, Count: 4}
	}
	c := CoverageOf(Results[*nodev1.History]{node("a", 60, 600, lost(240)), node("b", 61, 599, lost(241)), node("late", 120, 600), node("empty", 0, 0)})
	now := time.Unix(900, 0).UTC()
	got := c.Sentence(Period{Since: time.Unix(1, 0)}, now) + "\n" + text.Join(c.Gaps, "\n", func(g Gap) string { return g.Sentence(now) })
	const want = `00:01:00 to 00:10:00; history begins there
00:01:00 to 00:02:00 on late: nothing was recorded
00:01:00 to 00:10:00 on empty: nothing was recorded
00:04:00 to 00:05:00 on a and b: 8 events lost to the rate limit or a full buffer`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestAnEditThatManyNodesSawIsOne(t *testing.T) {
	edit := func(second int64, detail string) *nodev1.Edit {
		return &nodev1.Edit{Time: second * int64(time.Second), Missed: second > 1000, Change: &nodev1.Change{Object: "NetworkACL/db", Detail: detail}}
	}
	node := func(cluster, name string, edits ...*nodev1.Edit) Result[*nodev1.History] {
		return Result[*nodev1.History]{Node: name, Value: &nodev1.History{Cluster: cluster, Edits: edits}}
	}
	merged := EditsOf(Results[*nodev1.History]{
		node("eu", "a", edit(1, "close"), edit(5, "open"), edit(10, "close")),
		node("eu", "slow", edit(20, "close"), edit(21, "open"), edit(22, "close")),
		node("eu", "down", edit(3600, "close")),
		node("eu", "other", edit(500, "open")),
		node("us", "a", edit(2, "close")),
	})
	got := text.Join(merged, "; ", func(e Edit) string {
		return e.Cluster + " " + e.GetChange().GetDetail() + " " + strings.Join(e.Nodes, ",")
	})
	if want := "eu close a,slow; us close a; eu open a,slow; eu close a,slow,down; eu open other"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestEventsThatArriveBeforeTheirMinuteAreNotCalledNothing(t *testing.T) {
	now := time.Now()
	for want, events := range map[string][]*nodev1.Event{"nothing was recorded": nil, "no whole minute yet": {dropOf("shop/db", now)}} {
		results := Results[*nodev1.History]{{Node: "a", Value: &nodev1.History{Events: events}}}
		if got := CoverageOf(results).Sentence(Period{}, now); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
