//go:build linux

package kernel

import (
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
)

// LossCounter reads how the programs' loss counters grow. It is not safe for
// concurrent use.
type LossCounter struct {
	counters *ebpf.Map
	perCPU   []bpf.Losses
	seen     bpf.Losses
}

// NewLossCounter counts from now, since the map outlasts an agent.
func NewLossCounter(m *ebpf.Map) (*LossCounter, error) {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, fmt.Errorf("read event_loss_map: %w", err)
	}
	c := &LossCounter{counters: m, perCPU: make([]bpf.Losses, cpus)}
	if _, err := c.Take(); err != nil {
		return nil, err
	}
	return c, nil
}

// Take returns what was lost since the previous call.
func (c *LossCounter) Take() (bpf.Losses, error) {
	if err := c.counters.Lookup(uint32(0), c.perCPU); err != nil {
		return bpf.Losses{}, fmt.Errorf("read event_loss_map: %w", err)
	}
	var total bpf.Losses
	for i := range c.perCPU {
		cpu := &c.perCPU[i]
		total.RingFull += cpu.RingFull
		total.RateLimited += cpu.RateLimited
		for slot, steps := range cpu.Traces {
			total.Traces[slot] += steps
		}
	}
	lost := bpf.Losses{RingFull: total.RingFull - c.seen.RingFull, RateLimited: total.RateLimited - c.seen.RateLimited}
	for slot, steps := range total.Traces {
		lost.Traces[slot] = steps - c.seen.Traces[slot]
	}
	c.seen = total
	return lost, nil
}
