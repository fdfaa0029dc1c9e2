package clickhouse

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/wait"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/filter"
	engines "github.com/juneau-top/juneau-top/internal/testenv/clickhouse"
)

// TestEngines starts each engine once, and gives every behaviour a database in it.
func TestEngines(t *testing.T) {
	for _, engine := range []engines.Engine{engines.Debian, engines.Chdb} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			server := engines.Start(t, engine)
			for name, test := range map[string]func(*testing.T, *fleet){
				"SameRowsAsTheNodes":               sameRowsAsTheNodes,
				"FiltersBoundWhatMatches":          filtersBoundWhatMatches,
				"AnyTextStaysText":                 anyTextStaysText,
				"BrokenInsertsLoseAndAddNothing":   brokenInsertsLoseAndAddNothing,
				"RecordsThatLeftFirstAreAGap":      recordsThatLeftFirstAreAGap,
				"OldDaysExpire":                    oldDaysExpire,
				"LimitIsSharedByTheNodes":          limitIsSharedByTheNodes,
				"NoMinuteIsCoveredBeforeItsSums":   noMinuteIsCoveredBeforeItsSums,
				"LargeEditsAllArrive":              largeEditsAllArrive,
				"InsertsAreGatheredIfTheServerCan": func(t *testing.T, f *fleet) { insertsAreGathered(t, f, engine == engines.Chdb) },
			} {
				t.Run(name, func(t *testing.T) { test(t, newFleet(t, server, name)) })
			}
		})
	}
}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func sameRowsAsTheNodes(t *testing.T, f *fleet) {
	if _, err := f.reader.Read(t.Context(), &nodev1.ListHistoryRequest{}, nil, ""); err == nil || !strings.Contains(err.Error(), "no agent has written") {
		t.Errorf("before any agent: %v", err)
	}
	origins, stores := []origin{{"it's test", "a"}, {"prod", "a"}, {"prod", "b"}}, map[origin]*records{}
	for i, o := range origins {
		rng := seeded(uint64(i))
		stores[o] = (&records{id: 1}).add(life(rng, midnight-10*minute, 15, 4)...)
		// An outage of ten minutes, and then a disk that was full for two.
		stores[o].add(span(midnight+17*minute, &nodev1.Gap{Since: midnight + 15*minute, Until: midnight + 17*minute, Cause: nodev1.GapCause_GAP_CAUSE_DISK, Count: 5}))
		stores[o].add(life(rng, midnight+18*minute, 3, 4)...)
		must(t, f.sender(t, stores[o], as(o.cluster, o.node)).CatchUp(t.Context()))
	}
	for _, req := range []*nodev1.ListHistoryRequest{
		{},
		{Since: midnight - 150e9, Until: midnight + 90e9, SampleMinutes: 7},
		{Since: midnight + 7*minute, Until: midnight + 9*minute},
		{Since: midnight + 3*minute, Until: midnight + 16*minute},
		{EventFilters: []string{"pod=shop/db-0 not port=53"}, FlowFilters: []string{"dst_pod=db-0 or ip=10.0.0.0/24"}},
		{EventFilters: []string{"epoch=current node=a not ledger"}, FlowFilters: []string{"not ledger", "ns=shop"}},
		{EventFilters: []string{"ns=bank" + strings.Repeat("|x", 2000)}, FlowFilters: []string{"ns=bank" + strings.Repeat("|x", 2000)}},
		{EventFilters: []string{"ns=bank" + strings.Repeat("|x", 45)}, FlowFilters: []string{"ns=bank" + strings.Repeat("|x", 45)}},
	} {
		req.Parts = allParts
		got, err := f.reader.Read(t.Context(), req, nil, "")
		if err != nil || len(got) != len(origins) {
			t.Fatalf("%v: %d nodes answer: %v", req, len(got), err)
		}
		for i, o := range origins {
			if got[i].Node != o.node {
				t.Errorf("answer %d is of %s, want %s", i, got[i].Node, o.node)
			}
			wantEqual(t, req, got[i].History, stores[o].answer(t, req, o.cluster, o.node))
		}
	}
	for _, req := range []*nodev1.ListHistoryRequest{
		{Parts: []nodev1.HistoryPart{history.Events}, Limit: 5},
		{Parts: []nodev1.HistoryPart{history.Events}, Limit: 5, EventFilters: []string{"tcp_flags=syn"}},
		{Parts: []nodev1.HistoryPart{history.Edits}, Limit: 3},
	} {
		wantEqual(t, req, f.read(t, req), stores[origins[1]].answer(t, req, "prod", "a"))
	}
}

func someFilter(rng *rand.Rand, terms []string, depth int) string {
	switch n := rng.IntN(6); {
	case depth > 0 && n < 2:
		return "(" + someFilter(rng, terms, depth-1) + pick(rng, " and ", " or ") + someFilter(rng, terms, depth-1) + ")"
	case depth > 0 && n == 2:
		return "not (" + someFilter(rng, terms, depth-1) + ")"
	case n == 3:
		text := pick(rng, awkward...)
		cut := rng.IntN(len(text) + 1)
		return pick(rng, "", "name=", "dst_name!=", "src_name=") + `"` + pick(rng, text, text[:cut]+"*", "*"+text[cut:]) + `"`
	}
	return pick(rng, terms...)
}

func filtersBoundWhatMatches(t *testing.T, f *fleet) {
	rng := seeded(1)
	store := (&records{}).add(life(rng, midnight, 2, 100)...)
	must(t, f.sender(t, store).CatchUp(t.Context()))

	flowTerms := strings.Fields(`pod=web-1 pod=shop/web-* dst_pod=*/db-0 pod!=LEDGER src_pod="" ns=shop ns=b* ns="" ns=a/b ns=node|east|*.com dst_ns=shop
		workload=web workload=deploy/shop/* dst_workload=*/* service=db service=db.shop.svc name=node/a name=*.example.com.
		ip=10.0.0.0/24 daddr=10.0.0.255 ip=fd00::/8 ip=0.0.0.0/0 proto=ipv6 proto=tcp|udp port=80 port<80 port>=80 port!=53 db 543 tcp web*1 *`)
	eventTerms := append(strings.Fields(`node=A verdict=drop hook=ingress reason=301 label=acl_drop epoch>1 epoch<=18446744073709551615 epoch=current sport>30000
		policy=b policy=securitygroup/* policy=z policy="x,y" policy="" policy=*/db note=*a* tcp_flags=syn proto=arp acl "drop"`), flowTerms...)
	var exact int
	check := func(k kind, columns []filter.Column, terms []string, sql func(*filter.Filter) filter.Condition, matches func(*filter.Filter, history.Record) bool) {
		exprs := slices.Clone(terms)
		for range 60 {
			exprs = append(exprs, someFilter(rng, terms, 2))
		}
		for chunk := range slices.Chunk(exprs, 20) {
			var filters []*filter.Filter
			selected := "sequence"
			for _, expr := range chunk {
				parsed, err := filter.Parse(columns, expr)
				if err != nil && slices.Contains(terms, expr) {
					t.Fatal(err)
				}
				condition := sql(parsed)
				filters, selected = append(filters, parsed), selected+", "+condition.Maybe+" + 2 * "+condition.Surely
				if condition.Exact() {
					exact++
				}
			}
			must(t, f.reader.query(t.Context(), fmt.Sprintf("SELECT %s FROM %s WHERE kind = '%s'", selected, f.table, k), func(row *fields) bool {
				record := store.all[row.int()-1]
				for i, parsed := range filters {
					if bounds, match := row.int(), matches(parsed, record); match && bounds&1 == 0 || !match && bounds&2 != 0 {
						t.Fatalf("%q is %t for %v%v, but its bounds are %02b: %+v", chunk[i], match, record.Event, record.Flow, bounds, sql(parsed))
					}
				}
				return true
			}))
		}
	}
	check(eventRow, eventColumns, eventTerms, func(f *filter.Filter) filter.Condition { return f.SQL(filterTable()) },
		func(f *filter.Filter, r history.Record) bool {
			return f.Match(&event.Row{Event: r.Event, Node: "a", Epoch: 1})
		})
	check(flowRow, flowColumns, flowTerms, flowCondition, func(f *filter.Filter, r history.Record) bool {
		return slices.ContainsFunc(append([]*nodev1.FlowEnd{r.Flow.GetDst()}, r.Flow.GetBackends()...), func(dst *nodev1.FlowEnd) bool {
			return f.Match(&history.FlowRow{Flow: r.Flow, Dst: dst})
		})
	})
	if exact < 100 {
		t.Errorf("SQL decides only %d filters", exact)
	}
}

func anyTextStaysText(t *testing.T, f *fleet) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	texts := append([]string{string(everyByte)}, awkward[1:]...)
	must(t, f.reader.query(t.Context(), "SELECT arrayJoin(["+strings.Trim(list(texts), "()")+"])", func(row *fields) bool {
		if got := row.text(); got != texts[0] {
			t.Errorf("%q came back as %q", texts[0], got)
		}
		texts = texts[1:]
		return true
	}))
	if len(texts) > 0 {
		t.Errorf("%q did not come back", texts)
	}
	must(t, f.sender(t, (&records{}).add(span(midnight))).CatchUp(t.Context()))
	if got, err := f.reader.Read(t.Context(), &nodev1.ListHistoryRequest{}, awkward, "' OR '1' = '1"); err != nil || len(got) > 0 {
		t.Errorf("names of nothing select %v: %v", got, err)
	}
}

func proxyTo(t *testing.T, f *fleet) http.Handler {
	t.Helper()
	target, err := url.Parse(f.URL)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise the answer's header closes the request's body, and a proxy that has
		// yet to read the end of that cuts the answer short. A recorder has no such mode.
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	})
}

func insertsAreGathered(t *testing.T, f *fleet, can bool) {
	var asked atomic.Pointer[url.Values]
	proxy := proxyTo(t, f)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if parameters := r.URL.Query(); parameters.Has("query") {
			asked.Store(&parameters)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer front.Close()
	store := (&records{}).add(life(seeded(1), midnight, 1, 1)...)
	must(t, f.sender(t, store, func(c *SenderConfig) { c.URL = front.URL + f.query }).CatchUp(t.Context()))
	if got := asked.Load(); (got.Get("async_insert")+got.Get("wait_for_async_insert") == "11") != can {
		t.Errorf("the insert has %v", got)
	}
	f.wantAllOf(t, store)
}

func largeEditsAllArrive(t *testing.T, f *fleet) {
	store := &records{}
	for i := range int64(3) {
		store.add(history.Record{Time: midnight + i, Edit: &nodev1.Edit{Change: &nodev1.Change{Detail: strings.Repeat("x", history.BatchBytes/2)}}})
	}
	must(t, f.sender(t, store).CatchUp(t.Context()))
	if n := f.Number("SELECT count() FROM " + f.table); n != 3 {
		t.Errorf("%d of 3 edits arrived", n)
	}
}

func brokenInsertsLoseAndAddNothing(t *testing.T, f *fleet) {
	// Of every two inserts the first arrives, in part or whole, and is then reported as failed.
	var inserts atomic.Int32
	proxy := proxyTo(t, f)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("query") || inserts.Add(1)%2 == 0 {
			proxy.ServeHTTP(w, r)
			return
		}
		if inserts.Load()%4 == 1 {
			in, _ := gzip.NewReader(r.Body)
			rows, _ := io.ReadAll(in)
			// The later half, as when only one of two partitions is written.
			_, rows, _ = bytes.Cut(rows[len(rows)/2:], []byte("\n"))
			var half bytes.Buffer
			out := gzip.NewWriter(&half)
			_, _ = out.Write(rows)
			_ = out.Close()
			r.Body, r.ContentLength = io.NopCloser(&half), int64(half.Len())
		}
		proxy.ServeHTTP(httptest.NewRecorder(), r)
		http.Error(w, "gone away", http.StatusBadGateway)
	}))
	defer front.Close()
	viaFront := func(c *SenderConfig) { c.URL = front.URL + f.query }

	rng, store := seeded(2), &records{id: 1 << 63}
	s := f.sender(t, store, viaFront)
	for round := range int64(4) {
		store.add(life(rng, midnight+(2*round-3)*minute, 2, 10)...)
		if err := s.CatchUp(t.Context()); err == nil || s.Progress().Err == nil {
			t.Fatal("a failed insert went unnoticed")
		}
		if round >= 2 {
			s = f.sender(t, store, viaFront) // The agent dies too.
		}
		must(t, s.CatchUp(t.Context()))
		f.wantAllOf(t, store)
	}
	if p := s.Progress(); p.Sent == 0 || p.Sent > store.last/3 || p.Missed != 0 || p.Err != nil {
		t.Errorf("a new agent should send only the last batch of %d records again: %+v", store.last, p)
	}

	// A store that starts anew counts from one again.
	anew := (&records{id: 2}).add(life(rng, midnight+5*minute, 2, 10)...)
	both := (&records{}).add(store.all...).add(anew.all...)
	*store = *anew
	inserts.Store(1)
	must(t, s.CatchUp(t.Context()))
	f.wantAllOf(t, both)
}

func recordsThatLeftFirstAreAGap(t *testing.T, f *fleet) {
	rng := seeded(3)
	store := (&records{}).add(life(rng, midnight, 2, 1)...)
	must(t, f.sender(t, store).CatchUp(t.Context()))
	sent := len(store.all)
	gone := len(store.add(life(rng, midnight+2*minute, 180, 1)...).all)
	store.add(life(rng, midnight+182*minute, 5, 1)...)
	store.all = store.all[gone:]

	s := f.sender(t, store)
	must(t, s.CatchUp(t.Context()))
	want := &nodev1.Coverage{Since: midnight + 80*minute, Until: midnight + 90*minute}
	want.Gaps = []*nodev1.Gap{{Since: want.GetSince(), Until: want.GetUntil(), Cause: nodev1.GapCause_GAP_CAUSE_NOT_SENT, Count: uint64(gone - sent)}}
	got := f.read(t, &nodev1.ListHistoryRequest{Since: want.GetSince(), Until: want.GetUntil()}).GetCoverage()
	if !proto.Equal(got, want) || s.Progress().Missed != uint64(gone-sent) {
		t.Errorf("coverage is %v and progress %+v, want %v", got, s.Progress(), want)
	}
}

func noMinuteIsCoveredBeforeItsSums(t *testing.T, f *fleet) {
	drop := func(at int64) history.Record { return history.Record{Time: at, Event: &nodev1.Event{Time: at}} }
	store := (&records{}).add(span(midnight))
	must(t, f.sender(t, store).CatchUp(t.Context()))
	// Two batches go out in the seconds after the next minute's end.
	store.add(span(midnight+minute), drop(midnight+2*minute), drop(midnight+2*minute+1))
	at := position{acknowledged: 1, highest: 1}
	for _, part := range [][]history.Record{store.all[1:3], store.all[3:]} {
		b := newBatch(SenderConfig{Cluster: "prod", Node: "a"}, at, time.Unix(5, midnight+2*minute))
		_, err := b.pack(part)
		must(t, err)
		writer, _ := Open(f.URL+f.query, Credentials{})
		must(t, writer.insert(t.Context(), b.gzipped.Bytes()))
		at = b.position
	}
	if h := f.read(t, &nodev1.ListHistoryRequest{Parts: allParts}); h.GetCoverage().GetUntil() != midnight+minute || len(h.GetEvents()) != 2 {
		t.Errorf("want both drops, and only the first minute covered: %v", h)
	}
	// The span is not forgotten with the agent that held it.
	must(t, f.sender(t, store).CatchUp(t.Context()))
	f.wantAllOf(t, store)
}

func oldDaysExpire(t *testing.T, f *fleet) {
	const day = 24 * 60 * minute
	store := &records{}
	for age := int64(3); age >= 0; age-- {
		store.add(span(midnight - age*day))
	}
	must(t, f.sender(t, store).CatchUp(t.Context()))
	if n := f.Number("SELECT count() FROM " + f.table); n != 4 {
		t.Fatalf("without a retention, %d of 4 days are kept", n)
	}
	// It ends at noon, so that the test does not depend on the time of day.
	retention := time.Since(time.Unix(0, midnight-2*day+day/2))
	for _, node := range []string{"a", "b"} {
		must(t, f.sender(t, store, as("prod", node), func(c *SenderConfig) { c.Retention = retention }).CatchUp(t.Context()))
		got, err := f.reader.Read(t.Context(), &nodev1.ListHistoryRequest{}, []string{node}, "")
		if err != nil || got[0].History.GetCoverage().GetSince() != midnight-2*day {
			t.Errorf("node %s should begin 2 days back, at %d: %v, %v", node, midnight-2*day, got, err)
		}
	}
}

func limitIsSharedByTheNodes(t *testing.T, f *fleet) {
	for i, node := range []string{"a", "b"} {
		at := midnight + int64(i+1)*1e9
		store := (&records{}).add(span(midnight), history.Record{Time: at, Event: &nodev1.Event{Time: at}})
		must(t, f.sender(t, store, as("prod", node)).CatchUp(t.Context()))
	}
	got, err := f.reader.Read(t.Context(), &nodev1.ListHistoryRequest{Parts: allParts, Limit: 1}, nil, "prod")
	must(t, err)
	want := &nodev1.Gap{Since: midnight, Until: midnight + 2e9, Cause: nodev1.GapCause_GAP_CAUSE_LIMIT}
	for i, node := range got {
		if gaps := node.History.GetCoverage().GetGaps(); len(got) != 2 || len(node.History.GetEvents()) != i || len(gaps) != 1 || !proto.Equal(gaps[0], want) {
			t.Errorf("node %s of %d answers %v, want %d events and the gap %v", node.Node, len(got), node.History, i, want)
		}
	}
}

func TestSenderOutlastsWrongCredentialsAndACrashOfTheServer(t *testing.T) {
	t.Parallel()
	f := newFleet(t, engines.Start(t, engines.Debian), "juneau")
	front := httptest.NewTLSServer(proxyTo(t, f))
	defer front.Close()
	secret := t.TempDir()
	write := func(name, content string) { must(t, os.WriteFile(filepath.Join(secret, name), []byte(content), 0o600)) }

	store := (&records{}).add(life(seeded(4), midnight, 20, 200)...)
	s := f.sender(t, store, func(c *SenderConfig) { c.URL, c.Secret = front.URL, secret })
	failsWith := func(want string) {
		t.Helper()
		if err := s.CatchUp(t.Context()); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Fatalf("got %v, want an error with %q and no password", err, want)
		}
	}
	failsWith("has no username")
	write("username", engines.Reader+"\n")
	failsWith("unknown authority")
	write("ca.crt", "nonsense")
	failsWith("no certificate in PEM")
	write("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})))
	write("password", "close sesame")
	failsWith("Wrong password")
	write("password", engines.Password+"\n")
	failsWith("readonly")
	write("username", engines.Writer)

	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() { s.Run(ctx); close(stopped) }()
	defer func() { stop(); <-stopped }()
	until := func(holds func(Progress) bool) {
		t.Helper()
		if wait.PollUntilContextTimeout(ctx, time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(s.Progress()), nil }) != nil {
			t.Fatalf("stuck at %+v", s.Progress())
		}
	}
	until(func(p Progress) bool { return p.Sent > 0 })
	f.Restart()
	restarted := time.Now()
	until(func(p Progress) bool { return p.CaughtUp.After(restarted) && p.Err == nil })
	f.wantAllOf(t, store)
}

func TestOpenNamesTheMistakeButNoPassword(t *testing.T) {
	for address, want := range map[string]string{
		"clickhouse:8123":                 "no URL",
		"tcp://clickhouse:9000":           "no URL",
		"http://me:sesame@click house":    "no URL",
		"http://me:sesame@clickhouse":     "user or a password",
		"http://ch/?password=sesame":      "user or a password",
		"http://ch/?password=sesame;x=%z": "malformed",
		"http://ch/?database=a`b":         "letters, digits",
	} {
		if _, err := Open(address, Credentials{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s: got %v, want %q", address, err, want)
		}
	}
}

func TestAnotherKindOfServerIsAnError(t *testing.T) {
	for _, page := range []string{"<html>Welcome</html>\n", "1\t2\n", "1\t2\t3"} {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) }))
		f := newFleet(t, &engines.Server{URL: other.URL}, "juneau")
		_, err := f.reader.Read(t.Context(), &nodev1.ListHistoryRequest{}, nil, "")
		for _, err := range []error{err, f.sender(t, (&records{}).add(span(midnight))).CatchUp(t.Context()), f.reader.insert(t.Context(), []byte{})} {
			if err == nil || !strings.Contains(err.Error(), "is this its HTTP interface?") {
				t.Errorf("%q: got %v", page, err)
			}
		}
		other.Close()
	}
}

func TestABatchHasFewerDaysThanTheServerAllows(t *testing.T) {
	store := &records{}
	for day := range int64(110) {
		store.add(span(day * 24 * 60 * minute))
	}
	b := newBatch(SenderConfig{}, position{}, time.Now())
	if more, err := b.pack(store.all); err != nil || !more || len(b.days) > 100 || b.acknowledged > uint64(len(b.days))+1 {
		t.Errorf("%d days up to record %d, more: %t, %v", len(b.days), b.acknowledged, more, err)
	}
}
