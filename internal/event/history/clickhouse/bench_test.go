package clickhouse

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	engines "github.com/juneau-top/juneau-top/internal/testenv/clickhouse"
)

// busyMinute returns a minute of a node whose 100 Pods each call some others through a Service.
func busyMinute(node int, at int64, flows int) []history.Record {
	rng := seeded(uint64(at) + uint64(node))
	end := func(pod int) *nodev1.FlowEnd {
		app, hash := fmt.Sprintf("team-%d/checkout-worker-%d", pod%40, pod%400), uint32(pod)*2654435761
		return &nodev1.FlowEnd{
			Pod: fmt.Sprintf("%s-7d9f8c6b54-%05x", app, hash>>12), Workload: "Deployment/" + app,
			Address: netip.AddrFrom4([4]byte{10, byte(pod >> 16), byte(pod >> 8), byte(pod)}).AsSlice(),
		}
	}
	all := make([]history.Record, flows, flows+1)
	for i := range all {
		n, dst := 1+rng.Uint64N(50), end((node*flows+i)*7919%20_000)
		all[i] = history.Record{Time: at, Flow: &nodev1.Flow{
			Role: nodev1.FlowRole_FLOW_ROLE_CLIENT, Src: end(node*100 + i%100), Dst: dst, Proto: 6, Dport: 8080,
			Service: dst.GetWorkload()[len("Deployment/"):], LastConnected: at + rng.Int64N(minute),
			Counts: &nodev1.FlowCounts{Opened: n, Connected: n, Handshakes: n, HandshakeUs: rng.Uint64N(n * 900), SentBytes: rng.Uint64N(n << 12), ReceivedBytes: rng.Uint64N(n << 16)},
		}}
	}
	return append(all, span(at))
}

// BenchmarkTargetClickHouse has senders and server share the machine, for a fixed time. Each flow is a row of its own.
func BenchmarkTargetClickHouse(b *testing.B) {
	const target, senders, period = 800_000, 4, 6 * time.Second
	for _, engine := range []engines.Engine{engines.Debian, engines.Chdb} {
		// The batches of fleets of 200 and of 7,000 nodes that send once a minute.
		for _, size := range []int{target / 200, target / 7000} {
			b.Run(fmt.Sprintf("%s/%d", engine, size), func(b *testing.B) {
				f := newFleet(b, engines.Start(b, engine), "juneau")
				must(b, f.sender(b, &records{}).CatchUp(b.Context()))
				began := time.Now()
				var group errgroup.Group
				var batches atomic.Int64
				for range senders {
					store := &records{}
					s := f.sender(b, store)
					group.Go(func() (err error) {
						// Each batch is another node's. Running agents know where to go on, so the sender is kept.
						for err == nil && time.Since(began) < period {
							node := int(batches.Add(1))
							s.cfg.Node, store.all = fmt.Sprint("node-", node), nil
							store.add(busyMinute(node, midnight, size)...)
							err = s.CatchUp(b.Context())
						}
						return err
					})
				}
				must(b, group.Wait())
				took, flows := time.Since(began), int(batches.Load())*size
				if n := f.Number("SELECT count() FROM " + f.table + " FINAL WHERE kind = 'flow'"); n != flows {
					b.Fatalf("%d of %d flows arrived", n, flows)
				}
				f.Query("OPTIMIZE TABLE " + f.table + " FINAL")
				bytes := f.Number("SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table = 'history_v1'")
				rate := float64(flows) / took.Minutes()
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(rate, "flows/min")
				bench.Figure(fmt.Sprintf("ClickHouse (%s), batches of %d: %.0f flows a minute, %d bytes a flow; at least %d: %s",
					engine, size, rate, bytes/flows, target, bench.Verdict(rate >= target)))
			})
		}
	}
}
