package fanout

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

func testLimits() Limits {
	queue := QueueLimit{Reserve: chunkVisits, Max: 4 * chunkVisits}
	return Limits{Readers: 3, History: 4, Events: queue, Trace: queue, Spare: 3 * chunkVisits}
}

// record makes a visit of two steps, the second of which is an ordinary event.
func record(id uint64, verdict nodev1.Verdict) visit.Record {
	path := visit.NewPath([]visit.Step{{}, {Verdict: verdict, Ordinary: true}})
	return visit.Record{Visit: visit.Visit{ID: id, Time: int64(id) * int64(time.Second), Path: path}, Monotonic: id}
}

func publish(h *Hub, verdict nodev1.Verdict, from, to uint64) {
	for id := from; id <= to; id++ {
		h.Publish([]visit.Record{record(id, verdict)})
	}
}

func subscribe(t *testing.T, h *Hub, since int64, follow bool) *Subscription {
	t.Helper()
	s, err := h.Events(since, follow)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// drain reads a subscription to its end: that of the history, or of the Hub.
func drain(t *testing.T, s *Subscription) (ids []uint64, lost Losses) {
	t.Helper()
	visits := make([]visit.Visit, 100)
	for {
		n, more, err := s.Next(t.Context(), visits)
		if errors.Is(err, io.EOF) || errors.Is(err, ErrClosed) {
			return ids, lost
		}
		if err != nil {
			t.Fatal(err)
		}
		lost.add(more)
		for _, v := range visits[:n] {
			ids = append(ids, v.ID)
		}
	}
}

func TestAllowedTrafficCannotFlushDropsOutOfTheHistory(t *testing.T) {
	h := New(testLimits())
	publish(h, nodev1.Verdict_VERDICT_DROP, 1, 1)
	publish(h, nodev1.Verdict_VERDICT_AUDIT, 2, 2)
	publish(h, nodev1.Verdict_VERDICT_PASS, 3, 98)
	publish(h, nodev1.Verdict_VERDICT_DROP, 99, 99)
	publish(h, nodev1.Verdict_VERDICT_PASS, 100, 100)

	if ids, _ := drain(t, subscribe(t, h, 0, false)); !slices.Equal(ids, []uint64{1, 2, 96, 97, 98, 99, 100}) {
		t.Errorf("the history is %v", ids)
	}
	if ids, _ := drain(t, subscribe(t, h, 98*int64(time.Second), false)); !slices.Equal(ids, []uint64{98, 99, 100}) {
		t.Errorf("the history since 98 is %v", ids)
	}
}

func TestHistoryTellsOfTheLossesInItsPeriod(t *testing.T) {
	h := New(testLimits())
	publish(h, nodev1.Verdict_VERDICT_DROP, 10, 10)
	h.Lose(int64(5*time.Second), Losses{Kernel: 1000}, nil)
	h.Lose(int64(20*time.Second), Losses{Kernel: 1}, nil)
	h.Lose(int64(30*time.Second), Losses{RateLimit: 2}, nil)
	h.Lose(int64(30*time.Second)+1, Losses{RateLimit: 3}, nil)

	for since, want := range map[time.Duration]Losses{0: {Kernel: 1, RateLimit: 5}, 25 * time.Second: {RateLimit: 5}, time.Minute: {}} {
		if _, lost := drain(t, subscribe(t, h, int64(since), false)); lost != want {
			t.Errorf("since %v: lost %+v, want %+v", since, lost, want)
		}
	}
}

func TestLongRunOfLossesIsNotForgotten(t *testing.T) {
	h := New(testLimits())
	publish(h, nodev1.Verdict_VERDICT_DROP, 1, 1)
	for i := range int64(3 * lossSeconds) {
		h.Lose((i+1)*int64(time.Second), Losses{RateLimit: 1}, nil)
	}
	if _, lost := drain(t, subscribe(t, h, 0, false)); lost.RateLimit != 3*lossSeconds {
		t.Errorf("lost %d, want %d", lost.RateLimit, 3*lossSeconds)
	}
}

func TestLiveEventsFollowTheHistoryWithNoGapOrRepeat(t *testing.T) {
	const last, readers = 20_000, 20
	h := New(Limits{Readers: readers, History: last, Events: QueueLimit{Reserve: last}})
	started := make(chan struct{})
	go func() {
		defer h.Close()
		for i := range uint64(readers) {
			started <- struct{}{}
			publish(h, nodev1.Verdict_VERDICT_PASS, i*last/readers+1, (i+1)*last/readers)
		}
		<-started
	}()
	var subs []*Subscription
	for range readers {
		<-started
		subs = append(subs, subscribe(t, h, 0, true))
	}
	close(started)
	for _, s := range subs {
		ids, _ := drain(t, s)
		if len(ids) != last || !slices.IsSorted(ids) || len(slices.Compact(ids)) != last {
			t.Fatalf("got %d visits, want 1 to %d once each", len(ids), last)
		}
	}
}

func TestStalledReadersLeaveOthersTheirReserve(t *testing.T) {
	h := New(testLimits())
	first := subscribe(t, h, 0, true)
	publish(h, nodev1.Verdict_VERDICT_PASS, 1, 2000)
	second := subscribe(t, h, 1<<62, true)
	publish(h, nodev1.Verdict_VERDICT_PASS, 2001, 3000)
	h.Close()

	if ids, lost := drain(t, first); len(ids) != 4*chunkVisits || len(ids)+int(lost.Queue) != 3000 {
		t.Errorf("the first got %d and lost %d of 3000", len(ids), lost.Queue)
	}
	if ids, lost := drain(t, second); len(ids) != chunkVisits || len(ids)+int(lost.Queue) != 1000 {
		t.Errorf("the second got %d and lost %d of 1000", len(ids), lost.Queue)
	}
	if got := h.Losses().Queue; got != 4000-5*chunkVisits {
		t.Errorf("the total lost is %d", got)
	}
}

func TestReaderThatLeavesFreesItsPlaceAndItsRoom(t *testing.T) {
	h := New(testLimits())
	subs := []*Subscription{subscribe(t, h, 0, true), subscribe(t, h, 0, true), subscribe(t, h, 0, false)}
	if _, err := h.Events(0, true); !errors.Is(err, ErrTooManyReaders) {
		t.Fatalf("a fourth reader got %v", err)
	}
	publish(h, nodev1.Verdict_VERDICT_PASS, 1, 2000)
	for _, s := range subs {
		s.Close()
	}
	s := subscribe(t, h, 1<<62, true)
	publish(h, nodev1.Verdict_VERDICT_PASS, 2001, 4000)
	h.Close()
	if ids, _ := drain(t, s); len(ids) != 4*chunkVisits {
		t.Errorf("the queue took %d, want %d", len(ids), 4*chunkVisits)
	}
}

func TestTraceGetsOnlyItsOwnSlotSinceItWasArmed(t *testing.T) {
	h := New(testLimits())
	s, err := h.Trace(2, 10)
	if err != nil {
		t.Fatal(err)
	}
	for id, traces := range map[uint64]uint32{9: 0b100, 10: 0b101, 11: 0b011} {
		r := record(id, nodev1.Verdict_VERDICT_PASS)
		r.Traces = traces
		h.Publish([]visit.Record{r})
	}
	h.Lose(0, Losses{Kernel: 100, RateLimit: 100}, []uint64{1, 2, 3})
	h.Close()
	if ids, lost := drain(t, s); !slices.Equal(ids, []uint64{10}) || lost != (Losses{Kernel: 3}) {
		t.Errorf("got %v and lost %+v", ids, lost)
	}
}

func TestWaitingEndsWithTheContext(t *testing.T) {
	s := subscribe(t, New(testLimits()), 0, true)
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, _, err := s.Next(ctx, make([]visit.Visit, 1)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
