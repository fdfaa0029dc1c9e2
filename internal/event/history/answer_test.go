package history_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

// at returns the time so many seconds after 03:00.
func at(seconds int) int64 { return time.Date(2026, 1, 2, 3, 0, seconds, 0, time.UTC).UnixNano() }

func answerTo(t interface{ Fatal(...any) }, req *nodev1.ListHistoryRequest, records ...history.Record) *nodev1.History {
	q, err := history.ParseQuery(req, time.Unix(0, at(3600)))
	if err != nil {
		t.Fatal(err)
	}
	answer := history.NewAnswer(q, "worker-1", 0)
	for _, r := range records {
		answer.Add(r)
	}
	return answer.History()
}

func asking(since, until int, parts ...nodev1.HistoryPart) *nodev1.ListHistoryRequest {
	return &nodev1.ListHistoryRequest{Since: at(since), Until: at(until), Parts: parts}
}

func dropAt(second int, pod string) history.Record {
	return history.Record{Time: at(second), Event: &nodev1.Event{Time: at(second), SrcPod: pod, Verdict: nodev1.Verdict_VERDICT_DROP}}
}

func flowIn(minute int, src, backend string, opened uint64) history.Record {
	return history.Record{Time: at(60 * minute), Flow: &nodev1.Flow{
		Role: nodev1.FlowRole_FLOW_ROLE_CLIENT, Src: &nodev1.FlowEnd{Pod: src}, Service: "shop/db", Backends: []*nodev1.FlowEnd{{Pod: backend}},
		Counts: &nodev1.FlowCounts{Opened: opened}, LastConnected: at(60*minute + 5),
	}}
}

func spanOf(since, until int, gaps ...*nodev1.Gap) history.Record {
	return history.Record{Time: at(since), Span: &history.Span{Until: at(until), Gaps: gaps}}
}

func gapOf(since, until int, cause nodev1.GapCause, count uint64) *nodev1.Gap {
	return &nodev1.Gap{Since: at(since), Until: at(until), Cause: cause, Count: count}
}

func TestAnswerHasTheEventsThatReachIntoThePeriod(t *testing.T) {
	folded := dropAt(5, "shop/folded")
	folded.Event.LastTime = at(15)
	req := asking(10, 20, history.Events)
	req.EventFilters = []string{"not pod=shop/other"}
	h := answerTo(t, req, dropAt(20, "shop/late"), dropAt(10, "shop/first"), dropAt(9, "shop/early"), dropAt(11, "shop/other"), folded)
	var pods []string
	for _, e := range h.GetEvents() {
		pods = append(pods, e.GetSrcPod())
	}
	if want := []string{"shop/folded", "shop/first"}; !slices.Equal(pods, want) {
		t.Errorf("events of %v, want %v", pods, want)
	}
}

func TestAnswerPastItsLimitKeepsTheLatestAndSaysSo(t *testing.T) {
	records := []history.Record{spanOf(0, 60)}
	for second := range 10 {
		records = append(records, dropAt(second, "shop/web"))
	}
	req := asking(0, 60, history.Events)
	req.Limit = 2
	h := answerTo(t, req, records...)
	want := &nodev1.History{
		Events:   []*nodev1.Event{records[9].Event, records[10].Event},
		Coverage: &nodev1.Coverage{Since: at(0), Until: at(60), Gaps: []*nodev1.Gap{gapOf(0, 8, nodev1.GapCause_GAP_CAUSE_LIMIT, 0)}},
	}
	if !proto.Equal(h, want) {
		t.Errorf("got %v, want %v", h, want)
	}
}

func TestFlowsAreSummedOverWholeMinutesAndFoundByBackend(t *testing.T) {
	req := asking(70, 130, history.Flows, history.Samples)
	req.FlowFilters = []string{"dst_pod=db-*"}
	h := answerTo(t, req, flowIn(0, "shop/web", "shop/db-0", 1), flowIn(1, "shop/web", "shop/db-0", 2), flowIn(2, "shop/web", "shop/db-1", 4),
		flowIn(2, "shop/api", "shop/cache", 8), flowIn(3, "shop/web", "shop/db-0", 16))
	if len(h.GetFlows()) != 1 || len(h.GetSamples()) != 2 {
		t.Fatalf("got %v, want one flow and two samples", h)
	}
	if f := h.GetFlows()[0]; f.GetCounts().GetOpened() != 6 || len(f.GetBackends()) != 2 || f.GetLastConnected() != at(125) {
		t.Errorf("got %v, want 6 flows to two backends, the last at 03:02:05", f)
	}
	if s := h.GetSamples()[1]; s.GetTime() != at(120) || s.GetClient().GetOpened() != 4 {
		t.Errorf("got %v, want 4 flows at 03:02", s)
	}
}

func TestObjectsHaveTheLabelsOfTheTime(t *testing.T) {
	labelled := func(second int, name, version string) history.Record {
		pod := &nodev1.PodSpec{Labels: map[string]string{"version": version}}
		return history.Record{Time: at(second), Object: &nodev1.Object{Namespace: "shop", Name: name, Kind: &nodev1.Object_Pod{Pod: pod}}}
	}
	h := answerTo(t, asking(100, 110, history.Events, history.Objects), dropAt(105, "shop/web"), dropAt(109, "shop/job"),
		labelled(115, "web", "later"), labelled(50, "web", "then"), labelled(10, "web", "earlier"),
		labelled(112, "job", "later"), labelled(111, "job", "then"), labelled(105, "unnamed", "then"))
	var got []string
	for _, o := range h.GetObjects() {
		got = append(got, o.GetName()+" "+o.GetPod().GetLabels()["version"])
	}
	if want := []string{"job then", "web then"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCoverageSaysWhereHistoryBeginsAndWhatItLacks(t *testing.T) {
	const outage, lost, disk = nodev1.GapCause_GAP_CAUSE_NOT_RECORDED, nodev1.GapCause_GAP_CAUSE_EVENTS_LOST, nodev1.GapCause_GAP_CAUSE_DISK
	records := []history.Record{
		spanOf(30, 60, gapOf(40, 50, lost, 3)), spanOf(60, 90, gapOf(70, 80, lost, 4)),
		spanOf(100, 120), spanOf(300, 360, gapOf(120, 300, disk, 9)),
	}
	for _, test := range []struct {
		since, until int
		want         *nodev1.Coverage
	}{
		{0, 600, &nodev1.Coverage{Since: at(30), Until: at(360), Gaps: []*nodev1.Gap{gapOf(40, 80, lost, 7), gapOf(90, 100, outage, 0), gapOf(120, 300, disk, 9)}}},
		{95, 110, &nodev1.Coverage{Since: at(95), Until: at(110), Gaps: []*nodev1.Gap{gapOf(95, 100, outage, 0)}}},
		{0, 20, &nodev1.Coverage{}},
	} {
		if got := answerTo(t, asking(test.since, test.until, history.Events), records...).GetCoverage(); !proto.Equal(got, test.want) {
			t.Errorf("from second %d to %d: got %v, want %v", test.since, test.until, got, test.want)
		}
	}
}

func TestAnswerDoesNotDependOnTheOrderOfRecords(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var records []history.Record
		for i, second := range rapid.SliceOfN(rapid.IntRange(0, 200), 1, 20).Draw(t, "seconds") {
			pod := fmt.Sprint("shop/web-", second%3)
			records = append(records, dropAt(second/10*10, fmt.Sprint(pod, i)), flowIn(second/60, pod, fmt.Sprint("shop/db-", i%2), 1), spanOf(second, second+20))
		}
		for i := range records {
			records[i].Sequence = uint64(i + 1)
		}
		req := asking(20, 170, history.Events, history.Flows, history.Samples)
		req.Limit = 3
		if a, b := answerTo(t, req, records...), answerTo(t, req, rapid.Permutation(records).Draw(t, "order")...); !proto.Equal(a, b) {
			t.Fatalf("got %v, and then %v", a, b)
		}
	})
}

func TestAnswerKeepsTheLatestOfLargeEdits(t *testing.T) {
	records, large := []history.Record{spanOf(0, 60)}, strings.Repeat("x", 1<<20)
	for second := range 40 {
		records = append(records, history.Record{Time: at(second), Edit: &nodev1.Edit{Time: at(second), Change: &nodev1.Change{Detail: large}}})
	}
	// A small one that comes last would fit, but lies in the gap.
	h := answerTo(t, asking(0, 60, history.Edits), append(records, history.Record{Time: at(1), Edit: &nodev1.Edit{Time: at(1)}})...)
	want := &nodev1.Coverage{Since: at(0), Until: at(60), Gaps: []*nodev1.Gap{gapOf(0, 33, nodev1.GapCause_GAP_CAUSE_LIMIT, 0)}}
	if len(h.GetEdits()) != 7 || !proto.Equal(h.GetCoverage(), want) {
		t.Errorf("got %d edits and %v, want 7 and %v", len(h.GetEdits()), h.GetCoverage(), want)
	}
}
