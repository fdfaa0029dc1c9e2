//go:build linux

package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/trace"
)

// verdicts exports the kernel's counters. Series exist at zero, because
// Prometheus sees no increase in one that starts with the first drop.
type verdicts struct {
	families

	read              func() (map[counter.Step]counter.Tally, error)
	packets, verdicts family
}

func newVerdicts(read func() (map[counter.Step]counter.Tally, error)) *verdicts {
	c := &verdicts{read: read}
	c.packets = c.add(prometheus.CounterValue, "packets_total", "Packets that entered a hook.", "hook")
	c.verdicts = c.add(prometheus.CounterValue, "verdicts_total", "Verdicts of the programs, counted before any rate limit.", "hook", "reason", "verdict")
	return c
}

// Collect implements prometheus.Collector.
func (c *verdicts) Collect(out chan<- prometheus.Metric) {
	totals, err := c.read()
	if err != nil {
		out <- prometheus.NewInvalidMetric(c.verdicts.desc, err)
		return
	}
	for _, hook := range bpf.Hooks() {
		var packets uint64
		for _, reason := range trace.Reasons() {
			n := totals[counter.Step{Hook: hook, Reason: uint32(reason)}]
			verdict := func(name string, count uint64) {
				out <- c.verdicts.at(float64(count), hook.String(), reason.Name(), name)
			}
			switch reason {
			case trace.EnterPodEgress, trace.EnterPodIngress, trace.EnterVXLANIngress:
				packets += n.Steps
			case trace.ACLDrop, trace.SGDrop, trace.NetpolDrop, trace.L4UnreadableDrop, trace.NotIPv4Drop,
				trace.ServicePortDrop, trace.SourceAddressDrop, trace.NoRouteDrop, trace.ConntrackRevoked:
				verdict("drop", n.Drops)
				verdict("audit", n.Audits)
			case trace.ACLPass, trace.SGPass, trace.NetpolPass, trace.PassToKernel, trace.FragmentRecorded, trace.FragmentRecovered,
				trace.ConntrackMiss, trace.ConntrackHit, trace.ConntrackInstall, trace.ConntrackRelated, trace.ConntrackFull:
				verdict("pass", n.Steps)
			case trace.RedirectIfindex, trace.RedirectVXLAN:
				verdict("redirect", n.Steps)
			}
		}
		out <- c.packets.at(float64(packets), hook.String())
	}
}
