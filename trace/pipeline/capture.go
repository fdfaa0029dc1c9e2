//go:build linux

package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cilium/ebpf"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace/internal/kernel"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

const (
	// maxCaptures and captureBacklog bound the memory that slow readers' packets take.
	maxCaptures    = 4
	captureBacklog = 8 << 20
	// packetOverhead is about what a queued packet takes besides its data.
	packetOverhead = 96
	ethernetHeader = 14
)

var errTooManyCaptures = errors.New("too many captures")

// Capture serves the RPC of that name, on the terms of Trace. Its caller decides
// who may have payloads.
func (p *Pipeline) Capture(ctx context.Context, req *nodev1.CaptureRequest, send func(*nodev1.CaptureBatch) error) error {
	c := &capture{payloads: req.GetPayloads()}
	return p.trace(ctx, req.GetTrace(), c, func(batch *nodev1.EventBatch) error {
		return send(&nodev1.CaptureBatch{Batch: batch, Packets: p.captures.take(c, batch.GetEvents())})
	})
}

// capture is the queue of packets beside one trace's queue of visits.
type capture struct {
	payloads bool
	// queue is in the order of the visits' ids.
	queue []*nodev1.Packet
	bytes int
}

// captures hands captured bytes to the traces that asked for them. The bytes never
// enter a visit, so the history and other readers cannot come by them. It is safe
// for concurrent use.
type captures struct {
	slotMap, ring *ebpf.Map

	mu     sync.Mutex
	bySlot map[int]*capture
	slots  bpf.CaptureSlots
	// packets is open only while something captures.
	packets *kernel.Packets
	closed  bool
}

// start has the programs capture for a slot, which is yet to be armed.
func (cs *captures) start(slot int, c *capture) (err error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	switch {
	case cs.closed:
		return kernel.ErrClosed
	case len(cs.bySlot) >= maxCaptures:
		return errTooManyCaptures
	case cs.packets == nil:
		if cs.packets, err = kernel.OpenPackets(cs.ring); err != nil {
			return err
		}
	}
	cs.bySlot[slot] = c
	return cs.write()
}

// stop undoes start, even one that failed.
func (cs *captures) stop(slot int) error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.bySlot[slot] == nil {
		return nil
	}
	delete(cs.bySlot, slot)
	return cs.write()
}

// close stops every capture. The maps are not touched afterwards.
func (cs *captures) close() error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.closed = true; len(cs.bySlot) == 0 {
		return nil
	}
	clear(cs.bySlot)
	return cs.write()
}

// write tells the programs which slots capture, and closes the ring after the last.
func (cs *captures) write() (err error) {
	cs.slots = bpf.CaptureSlots{}
	for slot, c := range cs.bySlot {
		cs.slots.Capturing |= 1 << slot
		if c.payloads {
			cs.slots.Payloads |= 1 << slot
		}
	}
	if err = cs.slotMap.Put(uint32(0), &cs.slots); err != nil {
		err = fmt.Errorf("write the slots that capture: %w", err)
	}
	if len(cs.bySlot) == 0 {
		err = cmp.Or(err, cs.packets.Expire(), cs.packets.Close())
		cs.packets = nil
	}
	return err
}

// add queues the packet of a numbered visit for each of its traces that captures.
func (cs *captures) add(r *visit.Record) {
	if r.Traces == 0 {
		return
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if r.Traces&cs.slots.Capturing == 0 {
		return
	}
	v := &r.Visit
	packet, err := cs.packets.Take(bpf.CaptureKey{TimeNs: r.Monotonic, Length: v.Length, IpId: r.HeaderID, Hook: bpf.Hook(v.Hook)})
	if err != nil || len(packet.Data) == 0 {
		return // The reader sees that the packet is missing, and expire reports a ring that fails.
	}
	length := v.Length
	if !packet.Ethernet {
		length -= ethernetHeader
	}
	for slot, c := range cs.bySlot {
		data := packet.Data
		if !c.payloads && len(data) > packet.Headers {
			// Another trace asked for the payload.
			data = slices.Clone(data[:packet.Headers])
		}
		if r.Traces&(1<<slot) != 0 && c.bytes < captureBacklog {
			c.queue = append(c.queue, &nodev1.Packet{Visit: v.ID, Data: data, Length: length, Ethernet: packet.Ethernet})
			c.bytes += len(data) + packetOverhead
		}
	}
}

// take returns the packets of a batch's visits, and drops those of earlier visits that were lost.
func (cs *captures) take(c *capture, events []*nodev1.Event) (packets []*nodev1.Packet) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, e := range events {
		for len(c.queue) > 0 && c.queue[0].GetVisit() <= e.GetVisit() {
			packet := c.queue[0]
			c.queue[0], c.queue = nil, c.queue[1:]
			c.bytes -= len(packet.GetData()) + packetOverhead
			if packet.GetVisit() == e.GetVisit() {
				packets = append(packets, packet)
			}
		}
	}
	return packets
}

// expire forgets the packets whose visits never came.
func (cs *captures) expire() error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.packets == nil {
		return nil
	}
	return cs.packets.Expire()
}
