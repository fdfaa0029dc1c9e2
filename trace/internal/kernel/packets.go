//go:build linux

package kernel

import (
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/juneau-top/juneau-top/bpf"
)

// Packet is the bytes that the programs captured at one visit.
type Packet struct {
	Data []byte
	// Headers is how many bytes of Data are no payload.
	Headers int
	// Ethernet says that Data starts at an Ethernet header, and not at the IP header.
	Ethernet bool
}

// Packets reads the captured bytes, and holds them until their visit asks. It
// never waits, and is not safe for concurrent use.
type Packets struct {
	reader *ringbuf.Reader
	record ringbuf.Record
	// Some visits never come. Their packets move from fresh to stale, and are then forgotten.
	fresh, stale map[bpf.CaptureKey]Packet
	freshBytes   int
}

// OpenPackets opens the ring that captured bytes go to.
func OpenPackets(m *ebpf.Map) (*Packets, error) {
	reader, err := ringbuf.NewReader(m)
	if err != nil {
		return nil, fmt.Errorf("open the capture ring: %w", err)
	}
	reader.SetDeadline(time.Unix(1, 0))
	return &Packets{reader: reader, fresh: map[bpf.CaptureKey]Packet{}}, nil
}

// Take returns a visit's packet. It has no Data if the ring had no room for it.
func (p *Packets) Take(key bpf.CaptureKey) (Packet, error) {
	// The packet was sent before its visit, so all of it is among what the ring holds now.
	if err := p.drain(); err != nil {
		return Packet{}, err
	}
	packet, ok := p.fresh[key]
	if ok {
		p.freshBytes -= len(packet.Data)
	} else {
		packet = p.stale[key]
	}
	delete(p.fresh, key)
	delete(p.stale, key)
	return packet, nil
}

// Expire empties the ring, and forgets the packets that were already waiting at the previous call.
func (p *Packets) Expire() error {
	p.age()
	return p.drain()
}

func (p *Packets) age() { p.stale, p.fresh, p.freshBytes = p.fresh, map[bpf.CaptureKey]Packet{}, 0 }

func (p *Packets) drain() error {
	const headSize = int(unsafe.Sizeof(bpf.CaptureHead{}))
	for left := p.reader.AvailableBytes(); left > 0; left -= len(p.record.RawSample) {
		switch err := p.reader.ReadInto(&p.record); {
		case errors.Is(err, os.ErrDeadlineExceeded) && p.reader.AvailableBytes() == 0:
			return nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			p.record.RawSample = p.record.RawSample[:0] // The reader reports an earlier poll's deadline late.
			continue
		case err != nil:
			return fmt.Errorf("read the capture ring: %w", err)
		}
		head := (*bpf.CaptureHead)(unsafe.Pointer(&p.record.RawSample[0])) //nolint:gosec // bpf2go gives it the C layout.
		p.add(head, p.record.RawSample[headSize:])
	}
	return nil
}

func (p *Packets) add(head *bpf.CaptureHead, chunk []byte) {
	if head.Offset == 0 && p.freshBytes > 2*p.reader.BufferSize() {
		p.age()
	}
	for _, packets := range [...]map[bpf.CaptureKey]Packet{p.fresh, p.stale} {
		if data := packets[head.Key].Data; len(data) == int(head.Offset) {
			packets[head.Key] = Packet{Data: append(data, chunk...), Headers: int(head.Headers), Ethernet: head.Ethernet != 0}
			p.freshBytes += len(chunk)
			return
		}
	}
}

// Close frees the ring. Nothing else may be called afterwards.
func (p *Packets) Close() error { return p.reader.Close() }
