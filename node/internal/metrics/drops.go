//go:build linux

package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/trace/pipeline"
)

// kernelDrops exports the drop watcher's counters. They go by cause, since the
// kernel's own reasons are many and differ between nodes.
type kernelDrops struct {
	families

	read  func() ([]pipeline.DropCount, error)
	drops family
}

func newKernelDrops(read func() ([]pipeline.DropCount, error)) *kernelDrops {
	c := &kernelDrops{read: read}
	c.drops = c.add(prometheus.CounterValue, "kernel_drops_total", "Packets from or to the node's Pods that the kernel dropped, and not policy.", "cause", "where")
	return c
}

// Collect implements prometheus.Collector.
func (c *kernelDrops) Collect(out chan<- prometheus.Metric) {
	counts, err := c.read()
	if err != nil {
		out <- prometheus.NewInvalidMetric(c.drops.desc, err)
		return
	}
	for _, cause := range pipeline.DropCauses() {
		for _, where := range []nodev1.Place{nodev1.Place_PLACE_NODE, nodev1.Place_PLACE_POD} {
			var packets uint64
			for _, count := range counts {
				if count.Cause == cause && count.Where == where {
					packets += count.Packets
				}
			}
			out <- c.drops.at(float64(packets), event.CauseName(cause), event.PlaceName(where))
		}
	}
}
