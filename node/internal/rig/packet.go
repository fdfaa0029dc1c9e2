//go:build linux

package rig

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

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

// ICMPv6 types.
const (
	Unreachable6 = 1
	PacketTooBig = 2
	Echo6        = 128
	EchoReply6   = 129
)

// EthernetHeader is the number of bytes before a frame's IP header.
const EthernetHeader = 14

// Packet is an IP packet, of the family of To. Only IPv4 is ever translated, so only it has checksums.
type Packet struct {
	From, To netip.AddrPort
	Protocol policy.Protocol
	// Flags holds TCP's flags, or the ICMP type. ICMP's identifier is From's port.
	Flags uint8
	// Ack is TCP's acknowledgment number.
	Ack uint32
	// Code is the ICMP code.
	Code uint8
	// ID is the datagram's id, which IPv6 has only in a fragment.
	ID uint32
	// TTL is 64 if zero.
	TTL uint8
	// NoChecksum leaves the checksum of UDP zero, which means that there is none.
	NoChecksum bool
	// DontFragment sets that flag of IPv4.
	DontFragment bool
	// Options goes into an IPv4 header, and Extensions after an IPv6 header.
	Options    []byte
	Extensions []Extension
	Payload    []byte
}

// Extension is an extension header of IPv6.
type Extension struct {
	Type uint8
	// Body is what follows the type of the next header and the length. Zeros pad it to a whole header.
	Body []byte
}

// Family returns the packet's version of IP.
func (p Packet) Family() policy.Family { return policy.FamilyOf(p.To.Addr()) }

// Native turns an echo or an error of ICMP into that of ICMPv6, if the packet is IPv6.
func (p Packet) Native() Packet {
	if p.Protocol == policy.ICMP && p.Family() == policy.IPv6 {
		p.Protocol, p.Flags = policy.ICMPv6, cmp.Or(map[uint8]uint8{Echo: Echo6, EchoReply: EchoReply6, Unreachable: Unreachable6}[p.Flags], p.Flags)
	}
	return p
}

// Frame returns the packet in one Ethernet frame.
func (p Packet) Frame() []byte { return p.wrap(piece{}, p.transport()) }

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
	rest, at := p.transport()[offset:], piece{isFragment: true, offset: uint16(offset)}
	if size < len(rest) {
		rest, at.more = rest[:size], 1
	}
	return p.wrap(at, rest)
}

// Truncated returns a packet that ends after size bytes of its transport header.
func (p Packet) Truncated(size int) []byte { return p.wrap(piece{}, p.transport()[:size]) }

// Rejection returns the ICMP error that from sends about the packet. It quotes
// the least that RFC 792 allows.
func (p Packet) Rejection(from netip.Addr) Packet {
	body := p.transport()
	return Packet{
		From: netip.AddrPortFrom(from, 0), To: p.From, Protocol: policy.ICMP, Flags: Unreachable,
		Payload: p.wrap(piece{}, body[:min(8, len(body))])[EthernetHeader:],
	}.Native()
}

func (p Packet) transport() []byte {
	var header []byte
	switch p.Protocol {
	case policy.TCP:
		header = make([]byte, 20)
		header[12], header[13] = 5<<4, p.Flags
		binary.BigEndian.PutUint32(header[8:], p.Ack)
	case policy.SCTP:
		header = make([]byte, 12)
	case policy.UDP:
		header = make([]byte, 8)
		binary.BigEndian.PutUint16(header[4:], uint16(8+len(p.Payload)))
	case policy.ICMP, policy.ICMPv6:
		header = make([]byte, 8)
		header[0], header[1] = p.Flags, p.Code
		binary.BigEndian.PutUint16(header[4:], p.From.Port())
	default:
	}
	if p.Protocol.HasPorts() {
		binary.BigEndian.PutUint16(header[0:], p.From.Port())
		binary.BigEndian.PutUint16(header[2:], p.To.Port())
	}
	body := slices.Concat(header, p.Payload)
	if p.Family() == policy.IPv4 {
		p.addChecksum(body)
	}
	return body
}

// addChecksum fills in the checksum of a transport header.
func (p Packet) addChecksum(body []byte) {
	from, to := p.From.Addr().As4(), p.To.Addr().As4()
	pseudo := slices.Concat(from[:], to[:], []byte{0, byte(p.Protocol), byte(len(body) >> 8), byte(len(body))}, body)
	switch {
	case p.Protocol == policy.TCP:
		binary.BigEndian.PutUint16(body[16:], checksum(pseudo))
	case p.Protocol == policy.UDP && !p.NoChecksum:
		binary.BigEndian.PutUint16(body[6:], cmp.Or(checksum(pseudo), 0xffff))
	case p.Protocol == policy.ICMP:
		binary.BigEndian.PutUint16(body[2:], checksum(body))
	}
}

// checksum is that of RFC 1071.
func checksum(data []byte) uint16 {
	var sum uint32
	for i, b := range data {
		sum += uint32(b) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}

// piece is the place of a fragment in its datagram.
type piece struct {
	isFragment bool
	// offset is in bytes, and more is 1 in every fragment but the last.
	offset, more uint16
}

// wrap puts Ethernet and IP headers before body.
func (p Packet) wrap(at piece, body []byte) []byte {
	p.TTL = cmp.Or(p.TTL, 64)
	if p.Family() == policy.IPv6 {
		return Ethernet(unix.ETH_P_IPV6, p.ipv6(at, body))
	}
	return Ethernet(unix.ETH_P_IP, p.ipv4(at, body))
}

func (p Packet) ipv4(at piece, body []byte) []byte {
	ip := make([]byte, 12)
	ip[0] = 4<<4 | byte(5+len(p.Options)/4)
	binary.BigEndian.PutUint16(ip[2:], uint16(20+len(p.Options)+len(body)))
	binary.BigEndian.PutUint16(ip[4:], uint16(p.ID))
	binary.BigEndian.PutUint16(ip[6:], at.more<<13|at.offset/8)
	if p.DontFragment {
		ip[6] |= 0x40
	}
	ip[8], ip[9] = p.TTL, byte(p.Protocol)
	from, to := p.From.Addr().As4(), p.To.Addr().As4()
	ip = slices.Concat(ip, from[:], to[:], p.Options)
	binary.BigEndian.PutUint16(ip[10:], checksum(ip))
	return append(ip, body...)
}

func (p Packet) ipv6(at piece, body []byte) []byte {
	extensions, next := slices.Clone(p.Extensions), byte(p.Protocol)
	if at.isFragment {
		fields := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(nil, at.offset|at.more), p.ID)
		extensions = append(extensions, Extension{unix.IPPROTO_FRAGMENT, fields})
	}
	for _, e := range slices.Backward(extensions) {
		header := make([]byte, (2+len(e.Body)+7)/8*8)
		header[0], header[1] = next, byte(len(header)/8-1)
		copy(header[2:], e.Body)
		body, next = append(header, body...), e.Type
	}
	ip := []byte{0: 6 << 4, 6: next, 7: p.TTL}
	binary.BigEndian.PutUint16(ip[4:], uint16(len(body)))
	from, to := p.From.Addr().As16(), p.To.Addr().As16()
	return slices.Concat(ip, from[:], to[:], body)
}

// Ethernet returns a frame of any type.
func Ethernet(etherType uint16, payload []byte) []byte {
	return slices.Concat(binary.BigEndian.AppendUint16([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2}, etherType), payload)
}

// Ends returns the addresses and ports in a frame of IPv4 that has no options.
func Ends(frame []byte) (from, to netip.AddrPort) {
	ip := frame[EthernetHeader:]
	end := func(addr, port int) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(ip[addr:])), binary.BigEndian.Uint16(ip[port:]))
	}
	return end(12, 20), end(16, 22)
}
