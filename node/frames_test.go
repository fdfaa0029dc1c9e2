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

// Offsets in a frame with a bare IPv4 header.
const (
	etherTypeAt = 12
	ipAt        = 14
	transportAt = 34
)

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
func isRunnable(frame []byte) bool {
	return (etherType(frame) != unix.ETH_P_IP || len(frame) >= transportAt) && (etherType(frame) != unix.ETH_P_IPV6 || len(frame) >= ipAt+40)
}

func (m mangler) damage(frame []byte) []byte {
	switch m.IntN(8) {
	case 0:
		m.fill(frame)
	case 1:
		m.fill(frame[ipAt:])
	case 2:
		m.fill(frame[transportAt:])
	case 3:
		types := []uint16{0, unix.ETH_P_ARP, unix.ETH_P_IPV6, unix.ETH_P_8021Q, unix.ETH_P_8021AD, unix.ETH_P_MPLS_UC}
		frame = rig.Ethernet(types[m.IntN(len(types))], slices.Concat([]byte{0, 0}, frame[etherTypeAt:]))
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
	return append(packets, rig.Packet{From: from, To: to, Protocol: policy.ICMP, Flags: rig.Echo})
}

// answers reports whether a frame may belong to the TCP or UDP flow that a Pod
// opened from local to peer. It reads the frame without the programs' help.
func answers(frame []byte, local, peer netip.AddrPort) bool {
	if etherType(frame) != unix.ETH_P_IP || !bytes.Equal(frame[ipAt+16:transportAt], local.Addr().AsSlice()) {
		return false
	}
	ip := frame[ipAt:]
	if body, ok := bodyOf(ip); ok && policy.Protocol(ip[9]) == policy.ICMP {
		isError := len(body) > 8 && slices.Contains([]byte{rig.Unreachable, 11, 12}, body[0])
		return isError && isBetween(body[8:], local, peer)
	}
	return ip[0]>>4 == 4 && isBetween(ip, peer, local)
}

func isBetween(ip []byte, from, to netip.AddrPort) bool {
	body, ok := bodyOf(ip)
	if !ok || !bytes.Equal(ip[12:20], slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice())) {
		return false
	}
	ports := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, from.Port()), to.Port())
	isLaterFragment := binary.BigEndian.Uint16(ip[6:])&0x1fff != 0
	return (ip[9] == unix.IPPROTO_TCP || ip[9] == unix.IPPROTO_UDP) && (isLaterFragment || bytes.HasPrefix(body, ports))
}

func bodyOf(ip []byte) (body []byte, ok bool) {
	if len(ip) < 20 {
		return nil, false
	}
	size := int(ip[0]&0xf) * 4
	return ip[min(size, len(ip)):], size >= 20 && size <= len(ip)
}

func TestMangledFramesOpenNoWayIn(t *testing.T) {
	bothWays(t, rig.Options{}, func(t *testing.T, opts rig.Options) {
		t.Parallel()
		node := rig.New(t, localNode, opts)
		for _, vpc := range []string{policy.DefaultVpc, "blue"} {
			node.Forget()
			w := &world{t: t, nodes: []*rig.Node{node}, vpc: vpc}
			mangleBetween(w, w.add("a", node, "10.0.1.2"), w.add("b", node, "10.0.2.2"))
		}
	})
}

// mangleBetween has b admit nothing: first with flows of its own open, whose
// replies take a lane unless traced, and then with those revoked, by each layer.
func mangleBetween(w *world, a, b *pod) {
	m := mangler{rand.New(rand.NewPCG(*propertySeed, 0))}
	local, peer := netip.AddrPortFrom(b.addr, 40000), netip.AddrPortFrom(a.addr, 80)
	out := exchange(local, peer)
	in := append(exchange(peer, local), out[0].Rejection(a.addr), out[1].Rejection(a.addr))
	// passing returns the frames that a hook lets by, but for ARP, which no policy covers.
	passing := func(hook func(policy.PodName, []byte) rig.Visit, packets []rig.Packet) [][]byte {
		return slices.DeleteFunc(m.frames(packets...), func(frame []byte) bool {
			visit := hook(b.id(), frame)
			if etherType(frame) == unix.ETH_P_ARP {
				return true
			}
			if visit.Dropped && visit.Last().Verdict != nodev1.Verdict_VERDICT_DROP {
				w.t.Fatalf("Vpc %s: no step says why %x was dropped: %+v", w.vpc, frame, visit.Steps)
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
			w.t.Fatalf("Vpc %s: the Pod received %x, which answers nothing that it sent", w.vpc, frame)
		}
	}
	equal(w, "entries after the mangled frames", len(b.entries()), 4)

	for _, layer := range []func(spec string){b.group, b.acl} {
		b.groupSpec = ""
		layer(admitsNothing + sealed)
		if frames := slices.Concat(passing(b.node.Receive, in), passing(b.node.Send, out)); len(frames) > 0 {
			w.t.Fatalf("Vpc %s: %d frames passed a sealed Pod's hooks, such as %x", w.vpc, len(frames), frames[0])
		}
	}
}
