package recording

import (
	"bytes"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/flow"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/trace"
)

func TestALoggedFlowCountsOnceThoughTwoNodesSawItAndItsSYNWasRepeated(t *testing.T) {
	var log []byte
	for port := range uint32(2) {
		syn := jt.SYN(1)
		syn.Sport += port
		// The client's hook sees only the Service.
		sent := syn.Egress(time.Hour, jt.Pass(trace.ConntrackInstall))[1]
		sent.Service, sent.Daddr, sent.Dport, sent.DstPod = "shop/db", []byte{10, 96, 0, 1}, 80, ""
		log = append(event.AppendEvent(log, "a", sent), '\n')
		for retry := range 3 {
			log = append(event.AppendEvent(log, "b", syn.Ingress(time.Hour+time.Duration(retry)*time.Second, jt.Drop(trace.ACLDrop))[1]), '\n')
		}
	}
	logs := Logs{Paths: []string{"-"}, Stdin: bytes.NewReader(log), Warn: t.Errorf}
	rows := traffic.OfHistory(logs.Past(t.Context(), client.PastQuery{Parts: []nodev1.HistoryPart{history.Flows}}), nil).Rows
	if len(rows) != 1 || rows[0].Service != "shop/db" || rows[0].Counts != (flow.Counts{Opened: 2, Denied: 2}) {
		t.Errorf("got %+v, want two flows, both denied", rows)
	}
}

func TestTheTimeThatANodeWasAwayIsAGap(t *testing.T) {
	data, _ := file(header(), eventAt(10, ""), eventAt(20, "gone"), eventAt(30, ""), eventAt(40, ""))
	results := openAtEnd(t.Context(), data).Past(t.Context(), client.PastQuery{Parts: []nodev1.HistoryPart{history.Admissions}})
	gaps := client.CoverageOf(results).Gaps
	if len(results[0].Value.GetEvents()) != 4 || len(gaps) != 1 || gaps[0].Since.Unix() != 20 || gaps[0].Until.Unix() != 30 {
		t.Errorf("got %v, want four events and a gap from 20 to 30", results)
	}
}

func TestFlowsThatOnlyOneHookLoggedTakeBoundedMemory(t *testing.T) {
	flows := &logFlows{halves: map[packet]half{}}
	for id := range uint32(remembered + 1) {
		if flows.forgot {
			t.Fatalf("forgot after only %d flows", id)
		}
		flows.join(packet{id: id}, half{})
	}
	if len(flows.halves) > remembered || !flows.forgot {
		t.Errorf("holds %d flows, and forgot is %t", len(flows.halves), flows.forgot)
	}
}
