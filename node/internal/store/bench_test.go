//go:build linux

package store

import (
	"fmt"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

const defaultSize = 512 << 20

func workload(i int) string { return fmt.Sprintf("payments-production/checkout-service-%d", i) }

// traffic is a minute in which each Pod has flows with some peers, and the first few Pods a drop.
func traffic(at int64, pods, peers, drops int) (records []history.Record) {
	for pod := range pods {
		for peer := range peers {
			records = append(records, flowAt(at, workload(pod), workload(1000+(pod+peer)%pods), 8080))
		}
	}
	for pod := range drops {
		records = append(records, drop(at+int64(pod+1)*123456789, workload(pod), workload(1000), 5432))
	}
	return records
}

func filled(b *testing.B, hours int64, records func(at int64) []history.Record) *Store {
	s := open(b, b.TempDir(), defaultSize)
	for m := range hours * 60 {
		write(b, s, records(start+m*minute)...)
	}
	return s
}

// BenchmarkTargetPodHour reads one Pod's events and flows of one hour, from a store that
// has ten times the rows for either reason.
func BenchmarkTargetPodHour(b *testing.B) {
	store := func(hours int64, pods int) *Store {
		return filled(b, hours, func(at int64) []history.Record { return append(traffic(at, pods, 10, pods), span(at)) })
	}
	pod := []string{"pod=" + end(workload(3)).Pod}
	read := func(s *Store) func() float64 {
		return func() float64 {
			began := time.Now()
			h := ask(b, s, &nodev1.ListHistoryRequest{Since: start, Until: start + hour, EventFilters: pod, FlowFilters: pod})
			if len(h.Events) != 60 || len(h.Flows) != 10 {
				b.Fatalf("got %d events and %d flows", len(h.Events), len(h.Flows))
			}
			return time.Since(began).Seconds() * 1000
		}
	}
	reference := read(store(2, 20))
	for _, c := range []struct {
		name  string
		hours int64
		pods  int
	}{{"Pods", 2, 200}, {"hours", 20, 20}} {
		b.Run(c.name, func(b *testing.B) {
			bench.Row{
				Name: "one Pod's hour among ten times the " + c.name, Unit: "ms", Rounds: 31,
				Subject: read(store(c.hours, c.pods)), Reference: reference, Target: bench.AtMost(2),
			}.Run(b)
		})
	}
}

// BenchmarkTargetHistorySize measures how the file grows in two hours, indexes included.
func BenchmarkTargetHistorySize(b *testing.B) {
	const hours, pods, peers, drops = 2, 50, 10, 20
	used := func(s *Store) float64 { check(b, s.Close()); return float64(s.size(fileName)) }
	empty := used(filled(b, 1, func(int64) []history.Record { return nil }))
	perMinute := func(records func(at int64) []history.Record) float64 {
		return (used(filled(b, hours, records)) - empty) / hours / 60
	}
	flow := perMinute(func(at int64) []history.Record { return traffic(at, pods, peers, 0) }) / pods / peers
	event := perMinute(func(at int64) []history.Record { return traffic(at, 0, 0, pods) }) / pods
	node := perMinute(func(at int64) []history.Record {
		records := append(traffic(at, pods, peers, drops), span(at))
		for pod := 0; at%hour == 0 && pod < pods; pod++ {
			records = append(records, object(at, workload(pod)), object(at, workload(1000+pod)))
		}
		return records
	})
	days := float64(New(Config{MaxSize: defaultSize}).capacity()) / node / 60 / 24
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(days, "days")
	bench.Figure(fmt.Sprintf("history on a node: %.0f bytes for a flow's minute, and %.0f for an event; %d MiB hold %.1f days of %d Pods with %d peers each and %d events a minute",
		flow, event, defaultSize>>20, days, pods, peers, drops))
}
