package flowcount

import (
	"fmt"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func from(pod string, port int) key {
	return key{role: nodev1.FlowRole_FLOW_ROLE_CLIENT, src: flow.End{Pod: policy.PodName(pod)}, protocol: policy.TCP, port: uint16(port)}
}

func total(report *nodev1.FlowReport) (sum flow.Counts) {
	for _, f := range report.GetFlows() {
		sum.Add(flow.CountsOf(f.GetCounts()))
	}
	return sum
}

var oneFlow = row{Counts: flow.Counts{Opened: 1}}

func TestReportCoversWholeMinutesAndSaysWhich(t *testing.T) {
	ms := minutes{since: noon}
	var now time.Time
	for i := range 20 {
		now = noon.Add(time.Duration(i)*time.Minute + 30*time.Second)
		ms.add(now, from("a/a", 80), oneFlow)
		ms.trim(now)
	}
	for since, minutes := range map[time.Time]int{{}: 16, now.Add(-time.Minute): 2} {
		report := ms.report(since, now)
		period := time.Duration(report.GetUntil() - report.GetSince())
		if got := total(report).Opened; got != uint64(minutes) || period != time.Duration(minutes)*time.Minute-30*time.Second {
			t.Errorf("since %v: %d flows in %v, want those of %d minutes", since, got, period, minutes)
		}
	}
}

func TestLateAnswerTakesBackAFailureOfAnEarlierMinute(t *testing.T) {
	ms, k := minutes{since: noon}, from("a/a", 80)
	ms.add(noon, k, row{Counts: flow.Counts{Opened: 2, Unanswered: 2}})
	ms.add(noon.Add(time.Minute), k, row{Counts: flow.Counts{Connected: 1}})
	ms.takeBack(k, 0, 1)
	if got, want := total(ms.report(noon, noon.Add(time.Hour))), (flow.Counts{Opened: 2, Connected: 1, Unanswered: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestScansAreBoundedAndLeaveOtherPodsTheirRows(t *testing.T) {
	const scanners, ports = 10, 3000
	ms := minutes{since: noon}
	var now time.Time
	for i := range 5 {
		now = noon.Add(time.Duration(i) * time.Minute)
		for scanner := range scanners {
			for port := range ports {
				ms.add(now, from(fmt.Sprint("scan/", scanner), port), oneFlow)
			}
		}
		ms.add(now, from("shop/web", 5432), oneFlow)
		ms.trim(now)
	}
	rows := 0
	for _, m := range ms.kept {
		rows += len(m.rows)
	}
	covered := uint64(now.Sub(ms.since)/time.Minute) + 1
	if got := total(ms.report(time.Time{}, now)).Opened; rows > keptRows || got != covered*(scanners*ports+1) {
		t.Errorf("%d rows hold %d flows of %d minutes", rows, got, covered)
	}
	summed := ms.overflows()
	if _, hidden := summed["shop/web"]; hidden || summed["scan/0"] != covered*(ports-mostRows) {
		t.Errorf("the summed flows are %v", summed)
	}
}

func TestRecordsAreByTheMinuteWithTheLatestConnection(t *testing.T) {
	ms, k := minutes{since: noon}, from("a/a", 80)
	ms.add(noon, k, row{Counts: oneFlow.Counts, lastConnected: 7})
	ms.add(noon.Add(time.Second), k, oneFlow)
	ms.add(noon.Add(time.Minute), k, oneFlow)
	got := ms.records(noon, noon.Add(time.Minute))
	if len(got) != 1 || got[0].Time != noon.UnixNano() || got[0].Flow.GetCounts().GetOpened() != 2 || got[0].Flow.GetLastConnected() != 7 {
		t.Errorf("the first minute is %v", got)
	}
}
