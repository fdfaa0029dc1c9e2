//go:build linux

package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/node/internal/dns"
)

// lookups exports what became of the Pods' DNS lookups.
type lookups struct {
	families

	watcher                   *dns.Watcher
	queries, failures, missed family
}

func newLookups(watcher *dns.Watcher) *lookups {
	c := &lookups{watcher: watcher}
	c.queries = c.add(prometheus.CounterValue, "dns_queries_total", "DNS queries that the node's Pods sent. A lookup takes several.")
	c.failures = c.add(prometheus.CounterValue, "dns_failures_total", "DNS lookups that failed, by cause.", "cause")
	c.missed = c.add(prometheus.CounterValue, "dns_missed_total", "DNS packets, queries and failures that the agent had no room for.")
	return c
}

// Collect implements prometheus.Collector.
func (c *lookups) Collect(out chan<- prometheus.Metric) {
	if c.watcher == nil {
		return
	}
	counts, err := c.watcher.Counts()
	if err != nil {
		out <- prometheus.NewInvalidMetric(c.missed.desc, err)
		return
	}
	out <- c.queries.at(float64(counts.Queries))
	out <- c.missed.at(float64(counts.Missed))
	for _, cause := range dns.Causes() {
		out <- c.failures.at(float64(counts.ByCause[cause]), event.CauseName(cause))
	}
}
