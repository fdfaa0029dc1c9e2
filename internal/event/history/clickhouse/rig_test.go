package clickhouse

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	engines "github.com/juneau-top/juneau-top/internal/testenv/clickhouse"
)

const minute = int64(time.Minute)

// midnight is the latest one that is over a day ago. Records around it lie in two partitions.
var midnight = time.Now().Truncate(24 * time.Hour).Add(-24 * time.Hour).UnixNano()

var allParts = []nodev1.HistoryPart{history.Events, history.Flows, history.Samples, history.Edits, history.Objects}

// records is a node's store in memory.
type records struct {
	id   uint64
	last uint64
	all  []history.Record
}

func (s *records) add(all ...history.Record) *records {
	for _, r := range all {
		s.last++
		r.Sequence = s.last
		s.all = append(s.all, r)
	}
	return s
}

func (s *records) After(_ context.Context, sequence uint64, limit int) (uint64, []history.Record, error) {
	from, _ := slices.BinarySearchFunc(s.all, sequence+1, func(r history.Record, n uint64) int { return int(r.Sequence) - int(n) })
	to := from
	for bytes := 0; to < min(from+limit, len(s.all)) && bytes < history.BatchBytes; to++ {
		bytes += s.all[to].Size()
	}
	return s.id, s.all[from:to], nil
}

// answer is what the node itself would say.
func (s *records) answer(tb testing.TB, req *nodev1.ListHistoryRequest, cluster, node string) *nodev1.History {
	tb.Helper()
	q, err := history.ParseQuery(req, time.Now())
	must(tb, err)
	var epoch uint32
	for _, r := range s.all {
		epoch = max(epoch, r.Edit.GetEpoch())
	}
	a := history.NewAnswer(q, node, epoch)
	for _, r := range s.all {
		a.Add(r)
	}
	h := a.History()
	h.Cluster = cluster
	return h
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantEqual(tb testing.TB, req *nodev1.ListHistoryRequest, got, want *nodev1.History) {
	tb.Helper()
	if !proto.Equal(got, want) {
		brief := func(h *nodev1.History) string {
			return fmt.Sprintf("%d events, %d flows, %d samples, %d edits, %d objects, %s", len(h.GetEvents()), len(h.GetFlows()),
				len(h.GetSamples()), len(h.GetEdits()), len(h.GetObjects()), prototext.MarshalOptions{}.Format(h.GetCoverage()))
		}
		tb.Fatalf("%v:\nClickHouse has %s\nthe node has   %s", req, brief(got), brief(want))
	}
}

// fleet is a database of one test's own.
type fleet struct {
	*engines.Server

	// query is the end of its URL.
	query  string
	table  string
	reader *Database
}

func newFleet(tb testing.TB, server *engines.Server, name string) *fleet {
	tb.Helper()
	f := &fleet{Server: server, query: "/?database=" + name, table: name + ".history_v1"}
	var err error
	f.reader, err = Open(f.URL+f.query, Credentials{User: engines.Reader, Password: engines.Password})
	must(tb, err)
	return f
}

func (f *fleet) sender(tb testing.TB, store Store, change ...func(*SenderConfig)) *Sender {
	tb.Helper()
	cfg := SenderConfig{URL: f.URL + f.query, Cluster: "prod", Node: "a", Interval: 10 * time.Millisecond, Log: slog.New(slog.DiscardHandler)}
	for _, apply := range change {
		apply(&cfg)
	}
	s, err := NewSender(cfg, store)
	must(tb, err)
	return s
}

func as(cluster, node string) func(*SenderConfig) {
	return func(c *SenderConfig) { c.Cluster, c.Node = cluster, node }
}

// read returns the answer of node a of prod.
func (f *fleet) read(tb testing.TB, req *nodev1.ListHistoryRequest) *nodev1.History {
	tb.Helper()
	all, err := f.reader.Read(tb.Context(), req, []string{"a"}, "prod")
	if err != nil || len(all) != 1 {
		tb.Fatalf("%v: %d nodes answer: %v", req, len(all), err)
	}
	return all[0].History
}

func (f *fleet) wantAllOf(tb testing.TB, store *records) {
	tb.Helper()
	req := &nodev1.ListHistoryRequest{Parts: allParts}
	wantEqual(tb, req, f.read(tb, req), store.answer(tb, req, "prod", "a"))
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// awkward are texts that mean something to SQL, TabSeparated or a regular expression.
var awkward = []string{
	"", "it's", `back\slash`, `\`, `\N`, "tab\there", "new\nline", "nul\x00", "café", "a%b_c", "a.b", "a+b", "a?b", "[ab]", "(a|b)", "x,y/z", "a/", "A/B/C/d",
	"') OR 1=1 --", "{x:String}", "$^",
}

var pods = []string{"shop/web-1", "shop/web-2", "shop/db-0", "bank/web-1", "bank/Ledger", "kube-system/coredns"}

func someEnd(rng *rand.Rand) *nodev1.FlowEnd {
	address := netip.MustParseAddr(pick(rng, "10.0.0.1", "10.0.0.255", "10.0.1.0", "9.10.13.92", "fd00::db", "::ffff:10.0.0.1")).AsSlice()
	switch pod := pick(rng, pods...); rng.IntN(5) {
	case 0:
		return &nodev1.FlowEnd{Name: pick(rng, awkward...), Address: address}
	case 1:
		return &nodev1.FlowEnd{Name: pick(rng, "node/a", "api.example.com", "external/bank/vm", "remote/east/shop/web-1")}
	default:
		return &nodev1.FlowEnd{Pod: pod, Workload: pick(rng, "", "Deployment/"+pod[:len(pod)-2]), Address: address}
	}
}

func span(since int64, gaps ...*nodev1.Gap) history.Record {
	return history.Record{Time: since, Span: &history.Span{Until: since + minute, Gaps: gaps}}
}

// life returns some minutes of a node's records, of every kind.
func life(rng *rand.Rand, since int64, minutes, perMinute int) (all []history.Record) {
	for at := since; at < since+int64(minutes)*minute; at += minute {
		for range perMinute {
			src, dst, t := someEnd(rng), someEnd(rng), at+rng.Int64N(minute)
			e := &nodev1.Event{
				Time: t, Hook: pick(rng, nodev1.Hook_HOOK_POD_EGRESS, nodev1.Hook_HOOK_POD_INGRESS), Verdict: nodev1.Verdict(rng.IntN(4)),
				Reason: pick[uint32](rng, 301, 720, 9999), Epoch: rng.Uint32N(3), EtherType: pick[uint32](rng, 0x800, 0x800, 0x806),
				Proto: pick[uint32](rng, 6, 17, 1), Sport: rng.Uint32N(65536), Dport: pick[uint32](rng, 53, 80, 5432), TcpFlags: rng.Uint32N(32),
				Saddr: src.GetAddress(), SrcPod: src.GetPod(), SrcWorkload: src.GetWorkload(), SrcName: src.GetName(),
				Daddr: dst.GetAddress(), DstPod: dst.GetPod(), DstWorkload: dst.GetWorkload(), DstName: dst.GetName(),
				Service: pick(rng, "", "shop/db"), Note: pick(rng, awkward...),
				Policy: pick(rng, "NetworkPolicy/shop/db", "SecurityGroup/a,SecurityGroup/b", pick(rng, awkward...)),
			}
			if rng.IntN(3) == 0 {
				e.Count, e.LastTime = 7, t+rng.Int64N(minute)
			}
			f := &nodev1.Flow{
				Role: nodev1.FlowRole(1 + rng.IntN(2)), Src: src, Dst: dst, Proto: e.GetProto(), Dport: e.GetDport(), Service: e.GetService(),
				Counts: &nodev1.FlowCounts{}, LastConnected: pick(rng, 0, t),
			}
			for i := rng.IntN(4); i > 0 && f.GetService() != ""; i-- {
				f.Backends = append(f.Backends, someEnd(rng))
			}
			for _, count := range countsOf(f.GetCounts()) {
				*count = rng.Uint64N(1 << 40)
			}
			all = append(all, history.Record{Time: t, Event: e}, history.Record{Time: at, Flow: f})
			if rng.IntN(2) == 0 {
				all = append(all, history.Record{Time: at, Flow: f}) // as after a restart within the minute
			}
		}
		t := at + rng.Int64N(minute)
		all = append(all,
			history.Record{Time: t, Edit: &nodev1.Edit{
				Time: t, Epoch: rng.Uint32N(3), Cause: nodev1.Cause_CAUSE_POLICY, Missed: rng.IntN(2) == 0, After: &nodev1.Object{Name: "db"},
				Change: &nodev1.Change{Object: "NetworkPolicy/shop/db", Detail: pick(rng, awkward[:4]...)},
			}},
			history.Record{Time: t, Object: &nodev1.Object{Namespace: "shop", Name: pick(rng, "web-1", "db-0", "idle"), Kind: &nodev1.Object_Pod{Pod: &nodev1.PodSpec{Labels: map[string]string{"at": fmt.Sprint(t)}}}}},
			span(at))
	}
	return all
}
