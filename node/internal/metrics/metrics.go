//go:build linux

// Package metrics serves an agent's figures to Prometheus. No label holds the
// name of a Pod or an object, so a node has the same series whatever runs on it.
package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/dns"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/pipeline"
)

// Sources are read at each scrape, from any goroutine.
type Sources struct {
	Status func(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error)
	Totals func() (map[counter.Step]counter.Tally, error)
	// Outcomes returns what became of the node's flows.
	Outcomes func() (bpf.OutcomeTotals, error)
	// KernelDrops returns the drop watcher's counts.
	KernelDrops func() ([]pipeline.DropCount, error)
	// DNS is nil if the agent ignores DNS.
	DNS *dns.Watcher
	// Ready reports whether the objects are in force.
	Ready func() bool
}

// Metrics answers scrapes.
type Metrics struct {
	http.Handler

	delay prometheus.Histogram
}

// New returns the metrics of one agent.
func New(from Sources) *Metrics {
	delay := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "juneau_enforcement_delay_seconds",
		Help:    "Time from a change reaching the agent until the kernel enforces it.",
		Buckets: []float64{.02, .03, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
	})
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		delay, newVerdicts(from.Totals), newStatus(from), newOutcomes(from.Outcomes), newKernelDrops(from.KernelDrops), newLookups(from.DNS),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	// A scrape needs no credentials, and so must not pile up.
	return &Metrics{Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}), delay: delay}
}

// Enforced records that a change which arrived at the given time is now in force.
func (m *Metrics) Enforced(arrived time.Time) { m.delay.Observe(time.Since(arrived).Seconds()) }

// family is the series of one name.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// families is what a collector describes.
type families []family

func (fs *families) add(kind prometheus.ValueType, name, help string, labels ...string) family {
	f := family{prometheus.NewDesc("juneau_"+name, help, labels, nil), kind}
	*fs = append(*fs, f)
	return f
}

// Describe implements prometheus.Collector.
func (fs *families) Describe(out chan<- *prometheus.Desc) {
	for _, f := range *fs {
		out <- f.desc
	}
}

func (f family) at(value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(f.desc, f.kind, value, labels...)
}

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
			case reason.Kind == event.Kernel, trace.Reason(reason.Number) == trace.DNSFailed: // no hook takes that step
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
