//go:build linux

package store

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

const smallSize = 320 << 10

// fill writes a batch and a span for each step of time, checks the bound after each, and returns all records.
func fill(t *testing.T, s *Store, steps, step int64, batch func(at int64) []history.Record) (all []history.Record) {
	t.Helper()
	for i := range steps {
		at := start + i*step
		records := append(batch(at), span(at))
		write(t, s, records...)
		all = append(all, records...)
		if size := diskUsage(t, s.config.Dir); size > s.config.MaxSize || size != s.Usage().Size {
			t.Fatalf("the files have %d bytes, Usage says %d, and the bound is %d", size, s.Usage().Size, s.config.MaxSize)
		}
	}
	return all
}

// evenTraffic is the same for each of 20 workloads.
func evenTraffic(at int64) (records []history.Record) {
	for i := range 20 {
		src := fmt.Sprintf("shop/%c", 'a'+i)
		records = append(records, drop(at+int64(i), src, "shop/db", 22))
		for port := range uint32(4) {
			records = append(records, flowAt(at, src, "shop/db", port))
		}
	}
	return records
}

func overShare(h *nodev1.History) (owners []string) {
	for _, gap := range h.GetCoverage().GetGaps() {
		if gap.GetCause() == nodev1.GapCause_GAP_CAUSE_OVER_SHARE {
			owners = append(owners, gap.GetOwner())
		}
	}
	return owners
}

func TestOldestGoesFirstAndWhatIsCoveredIsWhole(t *testing.T) {
	s := open(t, t.TempDir(), smallSize)
	write(t, s, edit(start, "the first"))
	records := fill(t, s, 40, minute, evenTraffic)

	for _, part := range []nodev1.HistoryPart{history.Events, history.Flows} {
		req := &nodev1.ListHistoryRequest{Parts: []nodev1.HistoryPart{part}}
		covered := ask(t, s, req).GetCoverage()
		if covered.Since < start+5*minute || covered.Since > start+35*minute || covered.Until != start+40*minute || len(covered.Gaps) > 0 {
			t.Fatalf("%v: covered from minute %d: %v", part, (covered.Since-start)/minute, covered)
		}
		if since := s.Usage().Since; since < covered.Since {
			t.Errorf("%v: Usage says since %d, and the coverage %d", part, since, covered.Since)
		}
		req.Since = covered.Since
		if !proto.Equal(ask(t, s, req), answerOf(t, records, req)) {
			t.Errorf("%v: records of the covered time have gone", part)
		}
	}
	if h := ask(t, s, &nodev1.ListHistoryRequest{Parts: []nodev1.HistoryPart{history.Edits}}); len(h.Edits) != 1 || h.Coverage.Since != start {
		t.Errorf("the edit did not outlive the traffic: %v", h)
	}
}

func TestNoisyOwnerGoesBeforeAQuietOne(t *testing.T) {
	for _, c := range []struct {
		name, gapOwner string
		minutes        int64
		noisy          func(n int64) string
	}{
		{"one owner", "Deployment/shop/noisy", 20, func(int64) string { return "shop/noisy" }},
		{"five owners", "Deployment/c/noisy", 20, func(n int64) string { return fmt.Sprintf("%c/noisy", 'a'+n%5) }},
		{"numbered names", "shop/load*", 9, func(n int64) string { return fmt.Sprint("shop/load-", n) }},
		{"unrelated names", "batch/*", 9, func(n int64) string { return fmt.Sprintf("batch/%c%c%c", 'a'+n%26, 'a'+n/26%26, 'a'+n/676%26) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := open(t, t.TempDir(), smallSize)
			write(t, s, drop(start, "shop/quiet", "shop/db", 5432), flowAt(start, "shop/quiet", "shop/db", 5432), object(start, "shop/quiet"), edit(start, "broke it"))
			var n int64
			fill(t, s, c.minutes, minute, func(at int64) (records []history.Record) {
				for range 25 {
					n++
					records = append(records, drop(at+n, c.noisy(n), "shop/db", uint32(n)), object(at+n, c.noisy(n)))
				}
				return records
			})
			quiet := []string{"workload=quiet"}
			h := ask(t, s, &nodev1.ListHistoryRequest{EventFilters: quiet, FlowFilters: quiet})
			if len(h.Events) != 1 || len(h.Flows) != 1 || len(h.Objects) != 1 || len(h.Edits) != 1 || h.Coverage.Since != start {
				t.Errorf("the quiet Pod's evidence is not whole: %v", h)
			}
			if owners := overShare(h); !slices.Contains(owners, c.gapOwner) || slices.Contains(owners, "Deployment/shop/quiet") {
				t.Errorf("the gaps name %q, want %q and not the quiet Pod", owners, c.gapOwner)
			}
			if h := ask(t, s, events(fmt.Sprint("dport=", n))); len(h.Events) != 1 {
				t.Error("the noisy owner's latest drop has gone")
			}
		})
	}
}

func TestFirstOfAKindOutlivesItsRepeats(t *testing.T) {
	s := open(t, t.TempDir(), smallSize)
	write(t, s, drop(start, "shop/noisy", "shop/db", 5432))
	records := fill(t, s, 20, minute, func(at int64) (records []history.Record) {
		for i := range int64(150) {
			records = append(records, drop(at+i, "shop/noisy", "shop/db", 80))
		}
		return records
	})
	h := ask(t, s, events())
	if len(h.Events) >= 20*150 || h.Events[0].Dport != 5432 || h.Events[1].Time != start || len(overShare(h)) != 1 {
		t.Fatalf("of %d events the oldest are %v, with %v", len(h.Events), h.Events[:2], h.Coverage)
	}
	req := events()
	if req.Since = h.Coverage.Gaps[0].Until; !proto.Equal(ask(t, s, req), answerOf(t, records, req)) {
		t.Error("events after the gap have gone")
	}
}

func TestFloodOfEditsLeavesRoomForDrops(t *testing.T) {
	s := open(t, t.TempDir(), smallSize)
	write(t, s, drop(start, "shop/quiet", "shop/db", 5432))
	fill(t, s, 30, minute, func(at int64) []history.Record { return []history.Record{edit(at, strings.Repeat("x", 10_000))} })
	if h := ask(t, s, events()); len(h.Events) != 1 || h.Coverage.Since != start {
		t.Errorf("the drop has gone: %v", h)
	}
	h := ask(t, s, &nodev1.ListHistoryRequest{Parts: []nodev1.HistoryPart{history.Edits}})
	if first := h.Edits[0].Time; first == start || h.Coverage.Since <= first-minute || h.Coverage.Since > first {
		t.Errorf("the edits begin at %d, and their coverage at %d", first, h.Coverage.Since)
	}
}

func TestQuietOwnerExpiresInTheEnd(t *testing.T) {
	s := open(t, t.TempDir(), smallSize)
	write(t, s, drop(start, "shop/quiet", "shop/db", 5432), edit(start, "long ago"))
	fill(t, s, 24, 72*hour, func(at int64) (records []history.Record) {
		for port := range uint32(20) {
			records = append(records, flowAt(at, "shop/noisy", "shop/db", port))
		}
		return records
	})
	if h := ask(t, s, events()); len(h.Events) > 0 || h.Coverage.Since == start {
		t.Errorf("after ten weeks there still is %v", h.Events)
	}
}

func TestStoreShrinksToALowerBound(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 64<<20)
	fill(t, s, 45, minute, evenTraffic)
	check(t, s.Close())
	if size := diskUsage(t, dir); size <= smallSize {
		t.Fatalf("%d bytes are too few for the test", size)
	}
	s = open(t, dir, smallSize)
	write(t, s, span(start+45*minute))
	if size, h := diskUsage(t, dir), ask(t, s, events()); size > smallSize || len(h.Events) < 100 {
		t.Errorf("%d bytes and %d events are left", size, len(h.Events))
	}
}

func TestExpiryLeavesNothingBehind(t *testing.T) {
	s := open(t, t.TempDir(), 64<<20)
	write(t, s, mixed()...)
	check(t, s.use(t.Context(), func(db *database) {
		db.transact(func() {
			for db.expire(start/hour, stepRows) {
			}
		})
		for _, table := range []string{"records", "series", "names", "mentions", "owners", "kinds WHERE bytes != 0"} {
			var n int
			if db.query(`SELECT count(*) FROM ` + table).scan(&n); n > 0 {
				t.Errorf("%d rows are left in %s", n, table)
			}
		}
	}))
	write(t, s, span(start))
	if got, want := s.Usage().Latest, uint64(len(mixed())+1); got != want {
		t.Errorf("the next sequence number is %d, want %d", got, want)
	}
}

func TestLossesOfManyOwnersAreMerged(t *testing.T) {
	s := open(t, t.TempDir(), 64<<20)
	for i := range int64(maxLosses + 5) {
		write(t, s, drop(start+i, fmt.Sprintf("ns%d/web", i), "shop/db", 80))
		check(t, s.use(t.Context(), func(db *database) { h, _ := db.heaviest(); db.transact(func() { db.trim(h, 1) }) }))
	}
	write(t, s, span(start))
	h := ask(t, s, events())
	if first := h.Coverage.Gaps[0]; len(h.Coverage.Gaps) != maxLosses+1 || first.Owner != "" || first.Since != start || first.Until != start+5 {
		t.Errorf("%d gaps begin with %v", len(h.Coverage.Gaps), first)
	}
}
