package event_test

import (
	"os"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/filter"
)

// corpusEvents are the rows of testdata/released_filters.txt, and so must not change.
func corpusEvents() []*nodev1.Event {
	packet := func(from, to string, host byte, proto, port, reason uint32, verdict nodev1.Verdict, note string) *nodev1.Event {
		return &nodev1.Event{
			SrcPod: from, DstPod: to, Saddr: []byte{10, 0, 0, host}, Daddr: []byte{10, 0, 0, host + 1}, EtherType: 0x0800,
			Proto: proto, Sport: 40000, Dport: port, TcpFlags: uint32(host) << 1, Reason: reason, Verdict: verdict, Note: note,
			Hook: nodev1.Hook_HOOK_POD_INGRESS, Epoch: uint32(host), Policy: "SecurityGroup/db-sg",
		}
	}
	const drop, pass, audit = nodev1.Verdict_VERDICT_DROP, nodev1.Verdict_VERDICT_PASS, nodev1.Verdict_VERDICT_AUDIT
	return []*nodev1.Event{
		packet("shop/web", "shop/db", 1, 6, 5432, 301, drop, ""),
		packet("shop/web", "data/db", 9, 6, 443, 701, pass, "a(b) c&d"),
		packet("shop/not", "and/or", 3, 6, 80, 301, audit, "x,y"),
		packet("data/in", "", 5, 17, 53, 701, pass, ""),
		{SrcPod: "shop/web", EtherType: 0x86dd, Reason: 305, Verdict: drop, Hook: nodev1.Hook_HOOK_POD_EGRESS},
	}
}

// matches gives a 1 for each event that a filter keeps, and a 0 for each other.
func matches(f *filter.Filter, events []*nodev1.Event) string {
	var got strings.Builder
	for _, e := range events {
		got.WriteString(map[bool]string{true: "1", false: "0"}[f.Match(&event.Row{Event: e, Node: "worker-1", Epoch: 3})])
	}
	return got.String()
}

// Each line of the file is what the first release matched, a tab, and the filter.
func TestReleasedFiltersKeepTheirResults(t *testing.T) {
	corpus, err := os.ReadFile("testdata/released_filters.txt")
	if err != nil || len(corpus) == 0 {
		t.Fatal("no corpus:", err)
	}
	for line := range strings.Lines(string(corpus)) {
		want, expr, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		if f, err := event.ParseFilter(expr); err != nil {
			t.Error(err)
		} else if got := matches(f, corpusEvents()); got != want || f.Extended() {
			t.Errorf("%s matches %s, and matched %s; refused for older agents: %t", expr, got, want, f.Extended())
		}
	}
}

func TestFiltersGiveWhatWasMeant(t *testing.T) {
	events := corpusEvents()
	events[0].SrcWorkload, events[0].DstWorkload, events[0].Service = "Deployment/shop/web", "StatefulSet/shop/db", "shop/postgres"
	events[1].DstName = "api.example.com"
	events[3].Service, events[3].SrcWorkload = "kube-system/kube-dns", "CronJob/data/report"
	events[4].DstName = "node/worker-7"
	events[2].SrcName, events[3].DstName = "external/legacy/vm-1", "remote/east/bank/db-0"
	for expr, want := range map[string]string{
		"verdict=drop and port=5432": "10000", "port=80,443": "01100", "not port=53": "11101", "verdict=drop,audit": "10101",
		"proto=ipv6": "00001", "proto=0x86dd": "00001", "proto=udp,ipv6": "00011", "proto!=ipv6": "11110", "proto=ipv4": "11110", "proto=arp": "00000",
		"pod=not or pod=in": "00110", "not pod=not": "11011", `not "and/or"`: "11011",
		"workload=db": "10000", "workload=shop/web": "10000", "workload=deploy/web": "10000", "workload=sts/web": "00000",
		"workload=Deployment/shop/web": "10000", "workload=deployments.apps/shop/web": "10000", "workload=cj/report,web": "10010",
		"workload=dep*": "00000", "src_workload=db": "00000", "workload=data/*": "00010", "workload=web,port=53": "00000",
		"service=kube-dns": "00010", "service=shop/postgres": "10000", "service=svc/postgres": "10000", "service=data/postgres": "00000",
		"service=postgres.shop.svc.cluster.local": "10000", "ns=kube-system": "00010", "dst_ns=kube-system": "00010", "src_ns=kube-system": "00000",
		"ns=legacy": "00100", "dst_ns=legacy": "00000", "dst_ns=bank": "00010", "ns=east|remote|node|*.com": "00000", "name=vm-1": "00100", "name=remote/east/*/*": "00010",
		"name=external/*": "00100", "name=ext/legacy/vm-1": "00100", "name=remote/east/*": "00010", "name=remote/bank/*": "00000",
		"name=worker-7": "00001", "name=node/worker-7": "00001", "name=*.example.com.": "01000", "postgres": "10000", "example": "01000",
	} {
		if f, err := event.ParseFilter(expr); err != nil {
			t.Error(err)
		} else if got := matches(f, events); got != want {
			t.Errorf("%s matches %s, want %s", expr, got, want)
		}
	}
}
