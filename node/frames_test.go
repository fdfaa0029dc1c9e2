//go:build linux

package node_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

// Offsets in a frame.
const (
	etherTypeAt = 12
	ipAt        = 14
)

// fixedHeader returns the size of a frame's IP header without options or extensions, or zero.
func fixedHeader(frame []byte) int {
	return map[uint16]int{unix.ETH_P_IP: 20, unix.ETH_P_IPV6: 40}[etherType(frame)]
}

// mangler makes frames that no stack would send, out of ones that it would.
type mangler struct{ *rand.Rand }

// frames returns every truncation of each packet, and damaged copies of them.
func (m mangler) frames(packets ...rig.Packet) (frames [][]byte) {
	const damagedCopies = 150
	for _, packet := range packets {
		whole := packet.Frame()
		for size := ipAt; size <= len(whole); size++ {
			frames = append(frames, whole[:size])
		}
		for range damagedCopies {
			frames = append(frames, m.damage(slices.Clone(whole)))
		}
	}
	return slices.DeleteFunc(frames, func(frame []byte) bool { return !isRunnable(frame) })
}

// isRunnable is false for an IP frame that ends inside its IP header, which recent kernels refuse to test-run.
func isRunnable(frame []byte) bool { return len(frame) >= ipAt+fixedHeader(frame) }

func (m mangler) damage(frame []byte) []byte {
	switch m.IntN(10) {
	case 0:
		m.fill(frame)
	case 1:
		m.fill(frame[ipAt:])
	case 2:
		m.fill(frame[ipAt+fixedHeader(frame):])
	case 3:
		types := []uint16{0, unix.ETH_P_ARP, unix.ETH_P_IP, unix.ETH_P_IPV6, unix.ETH_P_8021Q, unix.ETH_P_8021AD, unix.ETH_P_MPLS_UC}
		frame = rig.Ethernet(types[m.IntN(len(types))], slices.Concat([]byte{0, 0}, frame[etherTypeAt:]))
	case 4:
		// No length, as in a jumbogram or with BIG TCP.
		clear(frame[ipAt+fixedHeader(frame)/10:][:2])
	case 5:
		if etherType(frame) == unix.ETH_P_IPV6 {
			addr := frame[ipAt+8+16*m.IntN(2):][:16]
			mapped := inFamily(policy.IPv4, netip.AddrFrom16([16]byte(addr))).As16()
			copy(addr, mapped[:])
		}
	default:
		for range 1 + m.IntN(3) {
			frame[ipAt+m.IntN(len(frame)-ipAt)] ^= 1 << m.IntN(8)
		}
	}
	if m.IntN(4) == 0 {
		frame = frame[:ipAt+m.IntN(len(frame)-ipAt)]
	}
	return frame
}

func (m mangler) fill(b []byte) {
	for i := range b {
		b[i] = byte(m.Uint32())
	}
}

func etherType(frame []byte) uint16 { return binary.BigEndian.Uint16(frame[etherTypeAt:]) }

// exchange returns a TCP segment, a datagram, an SCTP packet and a ping between two ends.
func exchange(from, to netip.AddrPort) (packets []rig.Packet) {
	for _, protocol := range []policy.Protocol{policy.TCP, policy.UDP, policy.SCTP} {
		packets = append(packets, rig.Packet{From: from, To: to, Protocol: protocol, Flags: rig.ACK, Payload: []byte("data")})
	}
	return append(packets, rig.Packet{From: from, To: to, Protocol: policy.ICMP, Flags: rig.Echo}.Native())
}

// extended adds to IPv6 packets a copy of each behind extension headers, and a neighbour solicitation.
func extended(packets []rig.Packet) []rig.Packet {
	if packets[0].Family() != policy.IPv6 {
		return packets
	}
	jumbo := []byte{0xc2, 4, 0, 1, 0, 0}
	all := slices.Clone(packets)
	for _, p := range packets {
		p.Extensions = []rig.Extension{{Type: unix.IPPROTO_HOPOPTS, Body: jumbo}, {Type: unix.IPPROTO_ROUTING}, {Type: unix.IPPROTO_FRAGMENT}, {Type: unix.IPPROTO_DSTOPTS}}
		all = append(all, p)
	}
	return append(all, onLink(packets[0].From.Addr(), packets[0].To.Addr(), neighbourSolicitation))
}

// reading is an IP packet as a receiver would read it, without the programs' help.
type reading struct {
	from, to        netip.Addr
	protocol        policy.Protocol
	ttl             uint8
	isLaterFragment bool
	body            []byte
}

// read returns the zero reading if the headers are cut short.
func read(etherType uint16, ip []byte) (r reading) {
	var size int
	switch {
	case etherType == unix.ETH_P_IP && len(ip) >= 20 && ip[0]&0xf >= 5:
		r = reading{from: netip.AddrFrom4([4]byte(ip[12:])), to: netip.AddrFrom4([4]byte(ip[16:])), protocol: policy.Protocol(ip[9]), ttl: ip[8]}
		size, r.isLaterFragment = int(ip[0]&0xf)*4, binary.BigEndian.Uint16(ip[6:])&0x1fff != 0
	case etherType == unix.ETH_P_IPV6 && len(ip) >= 40:
		r = reading{from: netip.AddrFrom16([16]byte(ip[8:])), to: netip.AddrFrom16([16]byte(ip[24:])), protocol: policy.Protocol(ip[6]), ttl: ip[7]}
		extensions := []policy.Protocol{unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING, unix.IPPROTO_FRAGMENT, unix.IPPROTO_DSTOPTS}
		for size = 40; slices.Contains(extensions, r.protocol) && !r.isLaterFragment && size+8 <= len(ip); size += 8 {
			header := ip[size:]
			if r.protocol == unix.IPPROTO_FRAGMENT {
				r.isLaterFragment = binary.BigEndian.Uint16(header[2:])>>3 != 0
			} else {
				size += int(header[1]) * 8
			}
			r.protocol = policy.Protocol(header[0])
		}
	}
	if size == 0 || size > len(ip) {
		return reading{}
	}
	r.body = ip[size:]
	return r
}

// keepsALinkWorking reports whether a frame is ARP or neighbour discovery, which no policy covers.
func keepsALinkWorking(frame []byte) bool {
	r := read(etherType(frame), frame[ipAt:])
	return etherType(frame) == unix.ETH_P_ARP ||
		r.to.Is6() && r.protocol == policy.ICMPv6 && r.ttl == 255 && len(r.body) >= 8 && r.body[0] >= listenerQuery && r.body[0] <= redirect
}

// answers reports whether a frame may belong to the TCP or UDP flow that a Pod opened from local to peer.
func answers(frame []byte, local, peer netip.AddrPort) bool {
	r, family := read(etherType(frame), frame[ipAt:]), policy.FamilyOf(local.Addr())
	if r.to != local.Addr() || policy.Family(frame[ipAt]>>4) != family {
		return false
	}
	if r.protocol == family.ICMP() && !r.isLaterFragment {
		errors := map[policy.Family][]byte{policy.IPv4: {3, 11, 12}, policy.IPv6: {1, 2, 3, 4}}[family]
		return len(r.body) > 8 && slices.Contains(errors, r.body[0]) && read(etherType(frame), r.body[8:]).isBetween(local, peer)
	}
	return r.isBetween(peer, local)
}

func (r reading) isBetween(from, to netip.AddrPort) bool {
	ports := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, from.Port()), to.Port())
	return r.from == from.Addr() && r.to == to.Addr() &&
		(r.isLaterFragment || (r.protocol == policy.TCP || r.protocol == policy.UDP) && bytes.HasPrefix(r.body, ports))
}

func TestMangledFramesOpenNoWayIn(t *testing.T) {
	bothWays(t, rig.Options{}, func(t *testing.T, opts rig.Options) {
		t.Parallel()
		node := rig.New(t, localNode, opts)
		for _, net := range networks() {
			node.Forget()
			mangleBetween(twoPods(t, net, node))
		}
	})
}

// mangleBetween has b admit nothing: first with flows of its own open, whose
// replies take a lane unless traced, and then with those revoked, by each layer.
func mangleBetween(w *world, a, b *pod) {
	m := mangler{rand.New(rand.NewPCG(*propertySeed, 0))}
	local, peer := netip.AddrPortFrom(b.addr, 40000), netip.AddrPortFrom(a.addr, 80)
	out := extended(exchange(local, peer))
	in := extended(append(exchange(peer, local), out[0].Rejection(a.addr), out[1].Rejection(a.addr), out[len(out)/2].Rejection(a.addr)))
	// passing returns the frames that a hook lets by, but for those that no policy covers.
	passing := func(hook func(policy.PodName, []byte) rig.Visit, packets []rig.Packet) [][]byte {
		return slices.DeleteFunc(m.frames(packets...), func(frame []byte) bool {
			visit := hook(b.id(), frame)
			if keepsALinkWorking(frame) {
				return true
			}
			if visit.Dropped && visit.Last().Verdict != nodev1.Verdict_VERDICT_DROP {
				w.t.Fatalf("%v: no step says why %x was dropped: %+v", w.network, frame, visit.Steps)
			}
			return visit.Dropped
		})
	}

	b.group(admitsNothing)
	for _, packet := range out[:2] {
		equal(w, "the Pod's own packet dropped", b.node.Send(b.id(), packet.Frame()).Dropped, false)
	}
	replies := passing(b.node.Receive, in)
	equal(w, "some replies passed", len(replies) > 0, true)
	for _, frame := range replies {
		if !answers(frame, local, peer) {
			w.t.Fatalf("%v: the Pod received %x, which answers nothing that it sent", w.network, frame)
		}
	}
	equal(w, "entries after the mangled frames", len(b.entries()), 4)

	for _, layer := range []func(spec string){b.group, b.acl} {
		b.groupSpec = ""
		layer(admitsNothing + sealed)
		if frames := slices.Concat(passing(b.node.Receive, in), passing(b.node.Send, out)); len(frames) > 0 {
			w.t.Fatalf("%v: %d frames passed a sealed Pod's hooks, such as %x", w.network, len(frames), frames[0])
		}
	}
}
