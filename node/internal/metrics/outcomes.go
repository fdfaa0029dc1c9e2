//go:build linux

package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace"
)

// outcomes exports what became of the flows that policy admitted. A flow between
// two Pods counts at both, so the label role tells them apart.
type outcomes struct {
	families

	read                    func() (bpf.OutcomeTotals, error)
	flows, late, handshakes family
}

func newOutcomes(read func() (bpf.OutcomeTotals, error)) *outcomes {
	c := &outcomes{read: read}
	c.flows = c.add(prometheus.CounterValue, "connections_total", "Admitted flows by what became of them, and by the part that the node's Pod had.", "role", "outcome")
	c.late = c.add(prometheus.CounterValue, "connections_late_total", "Flows that connected after they had been counted as unanswered or refused.", "role")
	c.handshakes = c.add(prometheus.UntypedValue, "handshake_seconds", "Time from a Pod's first SYN until the answer reached it.")
	return c
}

// Collect implements prometheus.Collector.
func (c *outcomes) Collect(out chan<- prometheus.Metric) {
	totals, err := c.read()
	if err != nil {
		out <- prometheus.NewInvalidMetric(c.flows.desc, err)
		return
	}
	for role, n := range map[string]bpf.OutcomeCounts{"client": totals.Client, "server": totals.Server} {
		for outcome, count := range map[trace.Reason]uint64{
			trace.Connected: n.Connected, trace.Refused: n.Refused, trace.Unanswered: n.Unanswered, trace.Reset: n.Reset,
		} {
			out <- c.flows.at(float64(count), role, outcome.Name())
		}
		out <- c.late.at(float64(n.Late), role)
	}

	var count uint64
	buckets := map[float64]uint64{}
	for i, n := range totals.Handshakes {
		if count += n; i < len(totals.Handshakes)-1 {
			buckets[bpf.HandshakeBound(i).Seconds()] = count
		}
	}
	out <- prometheus.MustNewConstHistogram(c.handshakes.desc, count, float64(totals.HandshakeUs)*time.Microsecond.Seconds(), buckets)
}
