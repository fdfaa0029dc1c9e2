package recording

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// version1 is a recording of the demo. Every release must open it: never make it again.
func version1() []byte { return must(os.ReadFile("testdata/version1.jrec")) }

func openAtEnd(ctx context.Context, data []byte) *Player {
	p := must(Open(ctx, bytes.NewReader(data)))
	p.Seek(p.Length())
	return p
}

func header() *recordpb.Record {
	return &recordpb.Record{Body: &recordpb.Record_Header{Header: &recordpb.Header{Nodes: []string{"a"}}}}
}

func eventAt(second int64, away string) *recordpb.Record {
	batch := &nodev1.EventBatch{Events: []*nodev1.Event{{Time: second * 1e9}}}
	return &recordpb.Record{Time: second * 1e9, Node: "a", Body: &recordpb.Record_Events{Events: &recordpb.Events{Batch: batch, Away: away}}}
}

// file returns a whole recording, and its size after each record.
func file(records ...*recordpb.Record) (data []byte, sizes []int) {
	var out bytes.Buffer
	w := must(newWriter(&out))
	for _, record := range records {
		must(0, errors.Join(w.write(record), w.flush()))
		sizes = append(sizes, out.Len())
	}
	must(0, w.close(records[len(records)-1].GetTime()))
	return out.Bytes(), sizes
}

// compressed returns a file around any content.
func compressed(content []byte) []byte {
	var out bytes.Buffer
	w := must(newWriter(&out))
	must(w.stream.Write(content))
	must(0, w.stream.Close())
	return out.Bytes()
}

func TestVersion1Opens(t *testing.T) {
	ctx := t.Context()
	p := openAtEnd(ctx, version1())
	if p.Flaw() != nil || !slices.Equal(p.Nodes(), []string{"worker-1", "worker-2"}) {
		t.Fatalf("the flaw is %v and the nodes %v", p.Flaw(), p.Nodes())
	}
	drops := p.History(ctx, client.EventQuery{Filters: []string{"verdict=drop src_pod=shop/batch dport=5432"}})[1].Value.GetEvents()
	if len(drops) == 0 || slices.ContainsFunc(drops, func(e *nodev1.Event) bool { return e.GetPolicy() != "SecurityGroup/db-sg" }) {
		t.Errorf("the drops of shop/batch are %v, want some, all by db-sg", drops)
	}
	dump := p.Dump(ctx, &nodev1.DumpMapRequest{Name: "policy_ct_map", Filters: []string{"dport=8080"}, Limit: 2})[0].Value
	if len(dump.Rows) != 2 || !dump.Cut || dump.Matched >= dump.Total || dump.Rows[0].Get("dport").Number != 8080 {
		t.Errorf("the dump has %d rows of %d that match, of %d", len(dump.Rows), dump.Matched, dump.Total)
	}
	if model := must(p.Model(ctx, "shop/db")); len(model.Pods) != 1 {
		t.Errorf("the model of one Pod has %d", len(model.Pods))
	}
	if p.Status(ctx)[0].Value.GetEpoch() == 0 || len(p.Epochs(ctx)[0].Value) == 0 || len(p.RuleHits(ctx)[0].Value) == 0 {
		t.Error("status, epochs or rule hits are missing")
	}
	last := p.Status(ctx)[0].Value.GetEpoch()
	p.Seek(0)
	if first := p.Status(ctx)[0].Value.GetEpoch(); first >= last {
		t.Errorf("the epoch is %d at the start and %d at the end, want it to grow", first, last)
	}
}

func TestRecordingWithoutFlowsSaysSo(t *testing.T) {
	err := openAtEnd(t.Context(), version1()).Flows(t.Context(), client.FlowQuery{}).Err()
	if err == nil || !strings.Contains(err.Error(), "no snapshot of flows") {
		t.Errorf("got %v", err)
	}
}

func TestBadRequestsAreRefusedAsOnANode(t *testing.T) {
	ctx := t.Context()
	p := openAtEnd(ctx, version1())
	bad := []string{"nonsense=1"}
	for _, err := range []error{
		p.History(ctx, client.EventQuery{Filters: bad}).Err(),
		(<-p.Follow(ctx, client.EventQuery{Filters: bad}).Updates).Err,
		p.Dump(ctx, &nodev1.DumpMapRequest{Name: "policy_ct_map", Filters: bad}).Err(),
		p.Dump(ctx, &nodev1.DumpMapRequest{Name: "nonsense"}).Err(),
	} {
		if !client.IsBadRequest(err) || !strings.Contains(err.Error(), "nonsense") {
			t.Errorf("got %v, want a bad request that names its cause", err)
		}
	}
}

func TestTraceHasEveryStepOnlyOfARecordedPair(t *testing.T) {
	ctx := t.Context()
	p := openAtEnd(ctx, version1())
	trace := func(from policy.PodName) *client.Stream {
		f := flow.Flow{From: flow.End{Pod: from}, To: flow.End{Pod: "shop/db", Port: 5432}, Protocol: policy.TCP}
		return must(p.Trace(ctx, must(p.Resolve(ctx, client.Selector{Flow: f}))))
	}
	if note := trace("shop/api").Note; !strings.Contains(note, "shop/batch → shop/db") {
		t.Errorf("the note of a pair that was not traced is %q, want the pairs that were", note)
	}
	stream := trace("shop/batch")
	if stream.Note != "" {
		t.Fatalf("a traced pair has the note %q", stream.Note)
	}
	for u := range stream.Updates {
		for _, e := range u.Events {
			if e.GetDport() != 5432 {
				t.Fatalf("the trace has %v", e)
			}
			if e.GetHook() == nodev1.Hook_HOOK_VXLAN_INGRESS {
				return
			}
		}
	}
}

func TestCutFileOpensUpToItsLastWholeRecord(t *testing.T) {
	data, sizes := file(header(), eventAt(1, ""), eventAt(2, ""), eventAt(3, ""))
	for size := sizes[0]; size < len(data); size++ {
		p := openAtEnd(t.Context(), data[:size])
		whole, _ := slices.BinarySearch(sizes, size+1)
		if got := len(p.History(t.Context(), client.EventQuery{})[0].Value.GetEvents()); got != whole-1 || !errors.Is(p.Flaw(), ErrCut) {
			t.Errorf("%d of %d bytes give %d events and %v, want %d and a cut", size, len(data), got, p.Flaw(), whole-1)
		}
	}
}

func TestFilesThatCannotOpenSayWhy(t *testing.T) {
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"empty":       {nil, ErrForeign},
		"foreign":     {[]byte("apiVersion: v1\nkind: Pod\n"), ErrForeign},
		"newer":       {[]byte(magic + "\x00\x02"), ErrNewer},
		"no header":   {version1()[:preambleSize+3], ErrCut},
		"not zstd":    {[]byte(magic + "\x00\x01 and some text"), ErrDamaged},
		"huge record": {compressed(binary.AppendUvarint(nil, maxRecord+1)), ErrDamaged},
	} {
		if _, err := Open(t.Context(), bytes.NewReader(c.data)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestRecordingPastTheBudgetLoadsInPart(t *testing.T) {
	data, _ := file(header(), eventAt(1, ""), eventAt(2, ""))
	if tape := must(load(bytes.NewReader(data), 2*entryCost)); len(tape.streams[0]) != 1 || !errors.Is(tape.flaw, ErrCut) {
		t.Errorf("loaded %d records with %v, want 1 and a cut", len(tape.streams[0]), tape.flaw)
	}
}

func TestFollowReplaysANodeThatGoesAndComesBack(t *testing.T) {
	data, _ := file(header(), eventAt(10, "gone"), eventAt(20, ""))
	p := must(Open(t.Context(), bytes.NewReader(data)))
	p.SetPaused(true)
	updates := p.Follow(t.Context(), client.EventQuery{}).Updates
	for i, want := range []client.State{client.Armed, client.Away, client.Back} {
		p.Seek(time.Duration(i) * 10 * time.Second)
		if u := <-updates; u.State != want {
			t.Fatalf("update %d is %v, want state %v", i, u, want)
		}
	}
}

func TestClockPausesSpeedsAndStopsAtTheEnd(t *testing.T) {
	var wall time.Time
	c := newClock(wall, 10*time.Second, func() time.Time { return wall })
	for i, step := range []struct {
		do   func()
		want time.Duration
	}{
		{func() {}, 1},
		{func() { c.SetSpeed(4) }, 5},
		{func() { c.SetPaused(true) }, 5},
		{func() { c.Seek(-time.Hour); c.SetPaused(false) }, 4},
		{func() { c.SetSpeed(64) }, 10},
	} {
		step.do()
		if wall = wall.Add(time.Second); c.Position() != step.want*time.Second {
			t.Fatalf("a second after step %d the position is %v, want %ds", i, c.Position(), step.want)
		}
	}
}

func TestRecordingWithoutCausesCanBeFilteredByCause(t *testing.T) {
	found := 0
	for _, node := range openAtEnd(t.Context(), version1()).History(t.Context(), client.EventQuery{Filters: []string{"cause=no_rule"}}) {
		found += len(node.Value.GetEvents())
	}
	if found == 0 {
		t.Error("no event has the cause no_rule")
	}
}
