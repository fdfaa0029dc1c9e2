//go:build linux

package kernel

import (
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/juneau-top/juneau-top/bpf"
)

// ErrClosed is what a Ring's Read fails with after Close.
var ErrClosed = ringbuf.ErrClosed

// Ring reads visits from the ring buffer. Only Close may run beside Read.
type Ring struct {
	reader *ringbuf.Reader
	// record's sample is visit's memory, so reading is all the decoding there is.
	record ringbuf.Record
	visit  bpf.Visit
}

// OpenRing starts where the previous reader of the map stopped.
func OpenRing(m *ebpf.Map) (*Ring, error) {
	reader, err := ringbuf.NewReader(m)
	if err != nil {
		return nil, fmt.Errorf("open event_ring: %w", err)
	}
	r := &Ring{reader: reader}
	r.record.RawSample = unsafe.Slice((*byte)(unsafe.Pointer(&r.visit)), unsafe.Sizeof(r.visit)) //nolint:gosec // bpf2go gives Visit the C layout.
	return r, nil
}

// Read waits for a visit, which is valid until the next call.
func (r *Ring) Read() (*bpf.Visit, error) {
	if err := r.reader.ReadInto(&r.record); err != nil {
		return nil, fmt.Errorf("read event_ring: %w", err)
	}
	v, size := &r.visit, uintptr(len(r.record.RawSample))
	if size > unsafe.Sizeof(*v) || size != unsafe.Offsetof(v.Steps)+uintptr(v.StepCount)*unsafe.Sizeof(v.Steps[0]) {
		return nil, fmt.Errorf("read event_ring: a record of %d bytes is not of layout %d", size, bpf.LayoutVersion)
	}
	return v, nil
}

// Drained reports whether the latest Read took the last visit.
func (r *Ring) Drained() bool { return r.record.Remaining == 0 }

// Crowded reports whether the latest Read left the ring more than half full. A
// ring that overflowed is crowded for many reads afterwards.
func (r *Ring) Crowded() bool { return r.record.Remaining > r.reader.BufferSize()/2 }

// Close interrupts Read.
func (r *Ring) Close() error { return r.reader.Close() }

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
