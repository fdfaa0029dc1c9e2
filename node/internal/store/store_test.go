//go:build linux

package store

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

var start = time.Date(2026, 3, 1, 2, 0, 0, 0, time.UTC).UnixNano()

var allParts = []nodev1.HistoryPart{history.Events, history.Flows, history.Samples, history.Edits, history.Objects}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func open(tb testing.TB, dir string, size int64) *Store {
	s := New(Config{Dir: dir, MaxSize: size})
	tb.Cleanup(func() { check(tb, s.Close()) })
	return s
}

func write(tb testing.TB, s *Store, records ...history.Record) {
	tb.Helper()
	check(tb, s.Write(tb.Context(), Batch{Final: records}))
}

func newAnswer(tb testing.TB, req *nodev1.ListHistoryRequest) (history.Query, *history.Answer) {
	tb.Helper()
	if req.Parts == nil {
		req.Parts = allParts
	}
	q, err := history.ParseQuery(req, time.Unix(0, start).AddDate(0, 6, 0))
	check(tb, err)
	return q, history.NewAnswer(q, "node", 1)
}

func ask(tb testing.TB, s *Store, req *nodev1.ListHistoryRequest) *nodev1.History {
	tb.Helper()
	q, answer := newAnswer(tb, req)
	check(tb, s.Select(tb.Context(), q, answer))
	return answer.History()
}

// answerOf is what a store that offered every record would answer.
func answerOf(tb testing.TB, records []history.Record, req *nodev1.ListHistoryRequest) *nodev1.History {
	_, answer := newAnswer(tb, req)
	for i, r := range records {
		r.Sequence = uint64(i + 1)
		answer.Add(r)
	}
	return answer.History()
}

func events(filters ...string) *nodev1.ListHistoryRequest {
	return &nodev1.ListHistoryRequest{Parts: []nodev1.HistoryPart{history.Events}, EventFilters: filters}
}

// end returns a Pod of the Deployment NAMESPACE/NAME.
func end(workload string) *nodev1.FlowEnd {
	sum := checksum(workload)
	return &nodev1.FlowEnd{Pod: workload + "-7d9c6b5f48-x2k4q", Workload: "Deployment/" + workload, Address: []byte{10, 1, byte(sum >> 8), byte(sum)}}
}

func drop(at int64, src, dst string, port uint32) history.Record {
	from, to, n := end(src), end(dst), uint32(checksum(fmt.Sprint(at)))
	return history.Record{Time: at, Event: &nodev1.Event{
		Time: at, Hook: nodev1.Hook_HOOK_POD_EGRESS, Reason: 301, Verdict: nodev1.Verdict_VERDICT_DROP, Epoch: 412, EtherType: 0x800, Proto: 6,
		Saddr: from.Address, Daddr: to.Address, Sport: 32768 + n%28000, Dport: port, IpId: n >> 16, TcpSeq: n, TcpFlags: 2, Length: 74, Visit: uint64(n),
		SrcPod: from.Pod, DstPod: to.Pod, SrcWorkload: from.Workload, DstWorkload: to.Workload,
		Policy: "NetworkPolicy/" + src + "-egress", Note: "no egress rule matches",
	}}
}

func flowAt(at int64, src, dst string, port uint32) history.Record {
	n := uint64(uint32(checksum(fmt.Sprint(at, src, dst))))%300 + 1
	return history.Record{Time: at, Flow: &nodev1.Flow{
		Role: nodev1.FlowRole_FLOW_ROLE_CLIENT, Src: end(src), Dst: end(dst), Proto: 6, Dport: port, Service: dst, LastConnected: at + minute - 1,
		Counts: &nodev1.FlowCounts{Opened: n, Connected: n, Handshakes: n, HandshakeUs: n * 310, SentBytes: n * 1900, ReceivedBytes: n * 23000},
	}}
}

func span(at int64, gaps ...*nodev1.Gap) history.Record {
	return history.Record{Time: at, Span: &history.Span{Until: at + minute, Gaps: gaps}}
}

func edit(at int64, detail string) history.Record {
	return history.Record{Time: at, Edit: &nodev1.Edit{Time: at, Epoch: 7, Change: &nodev1.Change{Object: "NetworkPolicy/shop/db", Detail: detail, Manager: "kubectl-edit"}}}
}

func object(at int64, workload string) history.Record {
	namespace, name, _ := strings.Cut(end(workload).Pod, "/")
	return history.Record{Time: at, Object: &nodev1.Object{Namespace: namespace, Name: name, Kind: &nodev1.Object_Pod{Pod: &nodev1.PodSpec{
		Workload: end(workload).Workload, Labels: map[string]string{"app": name, "pod-template-hash": "7d9c6b5f48", "revision": fmt.Sprint(at / hour)},
	}}}}
}

// mixed returns three hours of all kinds of record, with an outage. The fixture of version 1 holds them.
func mixed() (records []history.Record) {
	random := rand.New(rand.NewPCG(1, 2))
	workloads := []string{"shop/web", "shop/db", "shop/cart", "batch/report", "kube-system/coredns"}
	pick := func() string { return workloads[random.Uint64()%uint64(len(workloads))] }
	for m := range int64(180) {
		at := start + m*minute
		if m >= 70 && m < 130 {
			continue
		}
		folded, toService := drop(at+50e9, pick(), pick(), 5432), flowAt(at, pick(), pick(), 80)
		folded.Event.Count, folded.Event.LastTime = 9, at+100e9
		toService.Flow.Dst, toService.Flow.Backends = &nodev1.FlowEnd{Name: "api.example.com"}, []*nodev1.FlowEnd{end(pick()), end(pick())}
		records = append(records, folded, toService, flowAt(at, pick(), pick(), 443), span(at))
		if m%10 == 0 {
			records = append(records, edit(at+1, fmt.Sprint(m)), object(at+2, pick()))
		}
	}
	return records
}

func TestAnswersAreThoseOfAllRecords(t *testing.T) {
	s, records := open(t, t.TempDir(), 64<<20), mixed()
	split := len(records) - 4
	check(t, s.Write(t.Context(), Batch{Final: records[:split], Drafts: records[split:]}))
	for _, expr := range []string{
		"", "pod=shop/web-*", "workload=deploy/db", "ns=batch", "src_ns=shop dst_workload=cart", "ns=batch or port=443", "not ns=shop",
		"not (pod!=db-* and ns!=batch)", "name=*.example.com", "service=shop/db", `dst_pod=""`, "coredns", "pod=nobody",
	} {
		for _, period := range [][2]int64{{-5, 200}, {31, 62}, {80, 100}, {100, 140}} {
			req := &nodev1.ListHistoryRequest{
				Since: start + period[0]*minute + 20e9, Until: start + period[1]*minute,
				Parts: allParts[:4], EventFilters: []string{expr}, FlowFilters: []string{expr}, Limit: 40,
			}
			if period[0] < 0 {
				req.Parts = allParts
				req.Limit = 0
			}
			if got, want := ask(t, s, req), answerOf(t, records, req); !proto.Equal(got, want) {
				t.Errorf("%q in minutes %v: got %d events, %d flows, %d objects, %v; want %d, %d, %d, %v", expr, period,
					len(got.Events), len(got.Flows), len(got.Objects), got.Coverage, len(want.Events), len(want.Flows), len(want.Objects), want.Coverage)
			}
		}
	}
}

func TestFilterOnNamesReadsOnlyTheirSeries(t *testing.T) {
	s := open(t, t.TempDir(), 64<<20)
	write(t, s, drop(start, "shop/web", "shop/db", 80), drop(start, "shop/cart", "shop/db", 80), drop(start, "batch/report", "shop/db", 80))
	for expr, want := range map[string]int{"pod=shop/web-7d9c6b5f48-x2k4q": 1, "workload=web|cart port=80": 2, "ns=batch workload=db": 1, "port=80": 3} {
		q, answer := newAnswer(t, events(expr))
		sel := selection{store: s, answer: answer}
		if got := sel.series(t.Context(), search{kind: eventKind, needs: q.EventFilter.Needs(nameColumns...)}, start/hour); len(got) != want {
			t.Errorf("%s reads %d series, want %d", expr, len(got), want)
		}
	}
}

func sameRecord(a, b history.Record) bool {
	return a.Time == b.Time && proto.Equal(a.Event, b.Event) && proto.Equal(a.Flow, b.Flow) && proto.Equal(a.Edit, b.Edit) &&
		proto.Equal(a.Object, b.Object) && fmt.Sprint(a.Span) == fmt.Sprint(b.Span)
}

func TestLongSeriesIsReadWhole(t *testing.T) {
	s := open(t, t.TempDir(), 64<<20)
	var records []history.Record
	for i := range int64(stepRows + 100) {
		records = append(records, drop(start+i%2*minute+i, "shop/web", "shop/db", 80))
	}
	write(t, s, records...)
	if !proto.Equal(ask(t, s, events()), answerOf(t, records, events())) {
		t.Error("Select lost or repeated events")
	}
	_, got, err := s.After(t.Context(), 10, stepRows+50)
	check(t, err)
	if !slices.EqualFunc(got, records[10:stepRows+60], sameRecord) || got[0].Sequence != 11 {
		t.Errorf("After returned %d records, which are not the ones after the tenth", len(got))
	}
}

func TestDraftsAreReplacedAndOutliveTheAgent(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 64<<20)
	last := flowAt(start, "shop/web", "shop/db", 443)
	check(t, s.Write(t.Context(), Batch{Drafts: []history.Record{flowAt(start, "shop/web", "shop/db", 80)}}))
	check(t, s.Write(t.Context(), Batch{Drafts: []history.Record{last}}))
	write(t, s, span(start))
	id, records, err := s.After(t.Context(), 0, 10)
	if check(t, err); len(records) != 1 {
		t.Fatalf("the final records are %v, want only the span", records)
	}
	before := ask(t, s, &nodev1.ListHistoryRequest{})
	check(t, s.Close())

	s = open(t, dir, 64<<20)
	again, records, err := s.After(t.Context(), 1, 10)
	if check(t, err); again != id || len(records) != 1 || !sameRecord(records[0], last) {
		t.Errorf("store %d has %v, want store %d with the last draft", again, records, id)
	}
	if latest := s.Usage().Latest; latest != 2 {
		t.Errorf("Usage says that the latest record is %d, want 2", latest)
	}
	if after := ask(t, s, &nodev1.ListHistoryRequest{}); len(after.Flows) != 1 || !proto.Equal(before, after) {
		t.Errorf("the answer changed from %v to %v", before, after)
	}
}

func TestInForceTellsNoneFromNever(t *testing.T) {
	s := open(t, t.TempDir(), 64<<20)
	policy := &nodev1.Object{Name: "db"}
	for i, step := range []struct{ update, want map[string]*nodev1.Object }{
		{nil, nil},
		{map[string]*nodev1.Object{}, map[string]*nodev1.Object{}},
		{map[string]*nodev1.Object{"a": policy, "b": {}}, map[string]*nodev1.Object{"a": policy, "b": {}}},
		{map[string]*nodev1.Object{"b": nil}, map[string]*nodev1.Object{"a": policy}},
	} {
		check(t, s.Write(t.Context(), Batch{InForce: step.update}))
		got, err := s.InForce(t.Context())
		if check(t, err); (got == nil) != (step.want == nil) || len(got) != len(step.want) || !proto.Equal(got["a"], step.want["a"]) {
			t.Errorf("step %d: got %v, want %v", i, got, step.want)
		}
	}
}

func TestBadBatchWritesNothing(t *testing.T) {
	s := open(t, t.TempDir(), 1<<20)
	for want, bad := range map[string]Batch{
		"empty":       {Drafts: []history.Record{{Time: start}}},
		"before 1970": {Drafts: []history.Record{span(-1)}},
	} {
		bad.Final = []history.Record{span(start)}
		if err := s.Write(t.Context(), bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if _, records, err := s.After(t.Context(), 0, 10); err != nil || len(records) > 0 {
		t.Errorf("got %v, %v, want no records", records, err)
	}
}

func TestWhatCannotExpireNeverCrowdsOutDrops(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 1<<20)
	check(t, s.Write(t.Context(), Batch{InForce: map[string]*nodev1.Object{"a": {}}}))
	batch := Batch{
		Final:   []history.Record{drop(start, "shop/web", "shop/db", 1)},
		Drafts:  []history.Record{span(start)},
		InForce: map[string]*nodev1.Object{"b": {Name: strings.Repeat("x", 1<<19)}},
	}
	const flows = 4000
	for port := range uint32(flows) {
		batch.Drafts = append(batch.Drafts, flowAt(start, "shop/web", "shop/db", port))
	}
	batch.Drafts = append(batch.Drafts, drop(start+1, "shop/web", "shop/db", 2))
	check(t, s.Write(t.Context(), batch))

	h := ask(t, s, &nodev1.ListHistoryRequest{})
	gaps := h.GetCoverage().GetGaps()
	if len(h.Events) != 2 || len(gaps) != 1 || gaps[0].Cause != nodev1.GapCause_GAP_CAUSE_DISK || len(h.Flows)+int(gaps[0].Count) != flows {
		t.Errorf("got %d drops, %d flows and gaps %v, want both drops and a gap for the other flows", len(h.Events), len(h.Flows), gaps)
	}
	if objects, err := s.InForce(t.Context()); err != nil || objects != nil {
		t.Errorf("got %d objects, %v, want no claim to know what is in force", len(objects), err)
	}
}

func TestLargeEditsAreReadAFewAtATime(t *testing.T) {
	s := open(t, t.TempDir(), 64<<20)
	for i := range int64(5) {
		write(t, s, edit(start+i, strings.Repeat("x", history.BatchBytes/2)))
	}
	if _, records, err := s.After(t.Context(), 0, 100); err != nil || len(records) != 2 {
		t.Errorf("got %d records, %v, want 2", len(records), err)
	}
	if h := ask(t, s, &nodev1.ListHistoryRequest{}); len(h.Edits) != 5 {
		t.Errorf("an answer has %d of 5 edits", len(h.Edits))
	}
}

func diskUsage(tb testing.TB, dir string) (size int64) {
	entries, err := os.ReadDir(dir)
	check(tb, err)
	for _, entry := range entries {
		size += sizeOf(filepath.Join(dir, entry.Name()))
	}
	return size
}
