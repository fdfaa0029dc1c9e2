//go:build linux

package node_test

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

// A traced node takes the full path with every packet, and so is the reference.
func TestLanesChangeNoVerdictCountOrEntry(t *testing.T) {
	t.Parallel()
	full, short := rig.New(t, localNode, rig.Options{}), rig.New(t, localNode, rig.Options{Untraced: true})
	both := func(do func(*rig.Node)) { do(full); do(short) }
	inLanes := map[policy.Family]uint64{}
	for round := range uint64(12) {
		s := newScene(rand.New(rand.NewPCG(*propertySeed+2, round)))
		both(func(n *rig.Node) { n.Apply(s.objects...) })
		// The same flows recur from scene to scene, and so meet new epochs.
		flows := scene{Rand: rand.New(rand.NewPCG(*propertySeed, 0))}
		for range 60 {
			pod := pick(&flows, s.local...)
			own := pick(&flows, pod.Addresses...)
			family := policy.FamilyOf(own)
			peer := netip.AddrPortFrom(inFamily(family, flows.addr()), pick[uint16](&flows, 80, 1024, rig.TunnelPort))
			out := rig.Packet{From: netip.AddrPortFrom(own, 80), To: peer, Protocol: pick(&flows, policy.TCP, policy.UDP)}
			if flows.oneIn(5) {
				// What a Pod receives for another address must not let it send from there.
				out.From = netip.AddrPortFrom(inFamily(family, netip.MustParseAddr("10.0.9.9")), 80)
			}
			before := lanePackets(t, short, pod)
			for range 25 {
				run := s.oddity(pod.Name, out)
				if a, b := run(full), run(short); a.Dropped != b.Dropped {
					t.Fatalf("round %d, %+v: dropped=%t in the lane, and without it %+v", round, out, b.Dropped, a)
				}
			}
			inLanes[family] += lanePackets(t, short, pod) - before
		}
		for _, pod := range s.local {
			for _, hook := range []bpf.Hook{bpf.HookPodEgress, bpf.HookPodIngress} {
				if a, b := countsOf(t, full, pod, hook), countsOf(t, short, pod, hook); !reflect.DeepEqual(a, b) {
					t.Fatalf("round %d, %s of %s: counted %+v with lanes, and %+v without", round, hook, pod.Name, b, a)
				}
			}
		}
		if !maps.EqualFunc(full.Conntrack(), short.Conntrack(), func(a, b bpf.CtEntry) bool {
			a.CreatedNs, a.LastSeenNs, a.HandshakeUs = b.CreatedNs, b.LastSeenNs, b.HandshakeUs
			return a == b
		}) {
			t.Fatalf("round %d: the conntrack tables differ", round)
		}
		// Far from every lifetime, so that a slow run cannot part the two nodes.
		if s.oneIn(3) {
			both(func(n *rig.Node) { n.Age(48 * time.Hour) })
		}
	}

	for _, family := range policy.Families() {
		if inLanes[family] < 500 {
			t.Errorf("only %d packets of %s took a lane", inLanes[family], family)
		}
	}
}

// lanePackets counts the packets that have taken a lane at a Pod's hooks.
func lanePackets(t *testing.T, node *rig.Node, pod *policy.Pod) (sum uint64) {
	t.Helper()
	var cpus []bpf.LaneCounters
	slot := uint32(node.Enforcer.State().Endpoint(pod.Name).Link.Index) % node.Datapath.LaneCounterMap.MaxEntries()
	if err := node.Datapath.LaneCounterMap.Lookup(slot, &cpus); err != nil {
		t.Fatal(err)
	}
	for _, c := range cpus {
		sum += c.Ingress.Packets + c.Egress.Packets + c.ToVeth.Packets + c.ToTunnel.Packets
	}
	return sum
}

// oddity picks a packet of a flow: mostly a plain one, either way.
func (s *scene) oddity(pod policy.PodName, packet rig.Packet) func(*rig.Node) rig.Visit {
	run := (*rig.Node).Send
	if s.oneIn(2) {
		run, packet.From, packet.To = (*rig.Node).Receive, packet.To, packet.From
	}
	packet.Flags = rig.ACK
	frame := packet.Frame
	switch s.IntN(24) {
	case 0:
		// No RST, whose ten seconds could run out on one node first.
		packet.Flags = pick[uint8](s, rig.SYN, rig.SYN|rig.ACK)
		frame = packet.Frame
	case 1:
		frame = func() []byte { return packet.Truncated(7) }
	case 2:
		// The frame is long enough, and the IP header says that the packet is not.
		frame = func() []byte { return append(packet.Truncated(7), make([]byte, 20)...) }
	case 3:
		frame = func() []byte { return large(packet, 1).Fragment(0, fragmentSize) }
	case 4:
		packet.Options, packet.Extensions = []byte{1, 1, 1, 1}, s.extensions()
		frame = packet.Frame
	case 5:
		run = func(n *rig.Node, pod policy.PodName, frame []byte) rig.Visit { return n.ReceiveFrom("", pod, frame) }
	case 6:
		packet.Flags = rig.FIN | rig.ACK
		frame, run = packet.Frame, (*rig.Node).Send
	}
	return func(n *rig.Node) rig.Visit { return run(n, pod, frame()) }
}

func countsOf(t *testing.T, node *rig.Node, pod *policy.Pod, hook bpf.Hook) counter.Counts {
	t.Helper()
	counts, err := counter.Read(node.Datapath, node.Enforcer.State().Endpoint(pod.Name).ID, hook)
	if err != nil {
		t.Fatal(err)
	}
	return counts
}
