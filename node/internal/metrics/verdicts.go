//go:build linux

package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/node/internal/counter"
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
		for reason := range event.Reasons() {
			n := totals[counter.Step{Hook: hook, Reason: reason.Number}]
			verdict := func(name string, count uint64) {
				out <- c.verdicts.at(float64(count), hook.String(), reason.Name, name)
			}
			switch {
			case reason.Kind == event.Enter:
				packets += n.Steps
			case reason.Kind.Drops():
				verdict("drop", n.Drops)
				verdict("audit", n.Audits)
			case reason.Kind == event.Redirect:
				verdict("redirect", n.Steps)
			default:
				verdict("pass", n.Steps)
			}
		}
		out <- c.packets.at(float64(packets), hook.String())
	}
}
