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
	"github.com/juneau-top/juneau-top/node/internal/counter"
)

// Sources are read at each scrape, from any goroutine.
type Sources struct {
	Status func(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error)
	Totals func() (map[counter.Step]counter.Tally, error)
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
		delay, newVerdicts(from.Totals), newStatus(from),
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
