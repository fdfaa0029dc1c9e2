package fanout

import (
	"testing"

	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

func TestStalledTracesLeaveRoomForTheHistory(t *testing.T) {
	const kept, spare = 2 * chunkVisits, 5 * chunkVisits
	h := New(Limits{Readers: 1, History: kept, Events: QueueLimit{Max: kept}, Trace: QueueLimit{Max: spare}, Spare: spare, Kept: kept})
	if _, err := h.Trace(0, 0); err != nil {
		t.Fatal(err)
	}
	records, path := make([]visit.Record, spare), visit.NewPath([]visit.Step{{Ordinary: true}})
	for i := range records {
		records[i] = visit.Record{Visit: visit.Visit{Path: path}, Traces: 1}
	}
	h.Publish(records)
	if _, err := h.Events(0, false); err != nil {
		t.Fatal(err)
	}
	if got := h.Losses().Queue; got != kept {
		t.Errorf("%d visits were lost, want the trace's %d and none of the history", got, kept)
	}
}
