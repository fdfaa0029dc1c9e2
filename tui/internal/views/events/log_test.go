package events

import (
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
)

func update(verdict nodev1.Verdict, port int, at time.Duration) client.Update {
	return client.Update{Node: "worker-1", Events: []*nodev1.Event{{
		Time: int64(at), Verdict: verdict, Proto: 6, Saddr: []byte{10, 0, 0, 1}, Daddr: []byte{10, 0, 0, 2}, Dport: uint32(port),
	}}}
}

func TestFloodOfPassesIsBoundedCountedAndLeavesTheDrop(t *testing.T) {
	const flood = 20 * keptPasses
	l := newLog()
	l.add(update(nodev1.Verdict_VERDICT_DROP, 22, 0), time.Time{})
	for port := range flood {
		l.add(update(nodev1.Verdict_VERDICT_PASS, port, 0), time.Time{})
	}
	s := l.snapshot(time.Time{}, nil)
	if len(s.rows) != keptPasses+1 || len(l.passes.open) != keptPasses || s.forgotten != flood-keptPasses || !s.rows[0].failed() {
		t.Errorf("%d rows, %d open, %d forgotten, and the first is %v", len(s.rows), len(l.passes.open), s.forgotten, s.rows[0].verdict)
	}
}

func TestRepeatAfterASilenceBeginsARow(t *testing.T) {
	l := newLog()
	for _, at := range []time.Duration{0, eventSilence, 3 * eventSilence} {
		l.add(update(nodev1.Verdict_VERDICT_DROP, 22, at), time.Time{})
	}
	if rows := l.snapshot(time.Time{}, nil).rows; len(rows) != 2 || rows[0].count != 1 || rows[1].count != 2 || rows[0].id == rows[1].id {
		t.Errorf("got %+v", rows)
	}
}

// Every event begins a row, as under a port scan.
func BenchmarkFoldDistinctEvents(b *testing.B) {
	l, update := newLog(), update(nodev1.Verdict_VERDICT_DROP, 0, 0)
	b.ReportAllocs()
	for b.Loop() {
		update.Events[0].Dport++
		l.add(update, time.Time{})
	}
	b.ReportMetric(float64(l.drops.rows.Len()), "rows")
}
