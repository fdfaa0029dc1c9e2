//go:build linux

package rig

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// TCP flags.
const (
	FIN = event.FIN
	SYN = event.SYN
	RST = event.RST
	ACK = event.ACK
)

// ICMP types.
const (
	EchoReply   = 0
	Unreachable = 3
	Echo        = 8
)

const (
	ethernetHeader = 14
	moreFragments  = 0x2000
)

// Packet is an IPv4 packet. The hooks read no checksum, so it has none.
type Packet struct {
	From, To netip.AddrPort
	Protocol policy.Protocol
	// Flags holds TCP's flags, or the ICMP type. ICMP's identifier is From's port.
	Flags   uint8
	ID      uint16
	Options []byte
	Payload []byte
}

// Frame returns the packet in one Ethernet frame.
func (p Packet) Frame() []byte { return p.wrap(0, p.transport()) }

// Fragments cuts the packet into frames that carry size bytes each, a multiple of 8.
func (p Packet) Fragments(size int) [][]byte {
	var frames [][]byte
	for offset := 0; offset < len(p.transport()); offset += size {
		frames = append(frames, p.Fragment(offset, size))
	}
	return frames
}

// Fragment returns the frame that carries up to size bytes from offset on, both
// counted from the start of the transport header.
func (p Packet) Fragment(offset, size int) []byte {
	rest, field := p.transport()[offset:], uint16(offset/8)
	if size < len(rest) {
		rest, field = rest[:size], field|moreFragments
	}
	return p.wrap(field, rest)
}

// Truncated returns a packet that ends after size bytes of its transport header.
func (p Packet) Truncated(size int) []byte { return p.wrap(0, p.transport()[:size]) }

// Rejection returns the ICMP error that from sends about the packet. It quotes
// the least that RFC 792 allows.
func (p Packet) Rejection(from netip.Addr) Packet {
	body := p.transport()
	return Packet{
		From: netip.AddrPortFrom(from, 0), To: p.From, Protocol: policy.ICMP, Flags: Unreachable,
		Payload: p.wrap(0, body[:min(8, len(body))])[ethernetHeader:],
	}
}

func (p Packet) transport() []byte {
	var header []byte
	switch p.Protocol {
	case policy.TCP:
		header = make([]byte, 20)
		header[12], header[13] = 5<<4, p.Flags
	case policy.SCTP:
		header = make([]byte, 12)
	case policy.UDP, policy.ICMP:
		header = make([]byte, 8)
	default:
	}
	if p.Protocol.HasPorts() {
		binary.BigEndian.PutUint16(header[0:], p.From.Port())
		binary.BigEndian.PutUint16(header[2:], p.To.Port())
	} else if p.Protocol == policy.ICMP {
		header[0] = p.Flags
		binary.BigEndian.PutUint16(header[4:], p.From.Port())
	}
	return slices.Concat(header, p.Payload)
}

// wrap puts Ethernet and IP headers before body. fragment is the IP header's
// field of flags and offset.
func (p Packet) wrap(fragment uint16, body []byte) []byte {
	ip := make([]byte, 20)
	ip[0] = 4<<4 | byte(5+len(p.Options)/4)
	binary.BigEndian.PutUint16(ip[2:], uint16(len(ip)+len(p.Options)+len(body)))
	binary.BigEndian.PutUint16(ip[4:], p.ID)
	binary.BigEndian.PutUint16(ip[6:], fragment)
	ip[8], ip[9] = 64, byte(p.Protocol)
	copy(ip[12:], p.From.Addr().AsSlice())
	copy(ip[16:], p.To.Addr().AsSlice())
	return Ethernet(0x0800, slices.Concat(ip, p.Options, body))
}

// Ethernet returns a frame of any type.
func Ethernet(etherType uint16, payload []byte) []byte {
	return slices.Concat(binary.BigEndian.AppendUint16([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2}, etherType), payload)
}
