//go:build linux

package node_test

import (
	"bytes"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

// trip is what the hooks did with one frame.
type trip struct {
	w *world
	// hook is the last one that the frame reached.
	hook    bpf.Hook
	dropped bool
	// toKernel and frame say how that hook left it.
	toKernel bool
	frame    []byte
	// steps holds those that the hooks reported: all if traced, and else those of visits with an event.
	steps []rig.Step
	// counted holds the reasons that the hooks counted, which includes the packets in a lane.
	counted []trace.Reason
}

// through continues the trip with a visit to one of a Pod's hooks.
func (t trip) through(p *pod, hook bpf.Hook, run func() rig.Visit) trip {
	t.w.t.Helper()
	counts := func() map[uint32]uint64 {
		c, err := counter.Read(p.node.Datapath, p.endpoint(), hook)
		t.w.check(err)
		return c.Steps
	}
	before, visit, after := counts(), run(), counts()
	t.hook, t.dropped, t.steps = hook, visit.Dropped, slices.Concat(t.steps, visit.Steps)
	t.toKernel, t.frame = visit.ToKernel, visit.Frame
	for _, reason := range slices.Sorted(maps.Keys(after)) {
		if after[reason] > before[reason] {
			t.counted = append(t.counted, trace.Reason(reason))
		}
	}
	return t
}

// emit runs a frame through the Pod's pod_egress alone.
func (p *pod) emit(frame []byte) trip {
	p.w.t.Helper()
	return trip{w: p.w}.through(p, bpf.HookPodEgress, func() rig.Visit { return p.node.Send(p.id(), frame) })
}

// receive runs a frame through the Pod's pod_ingress alone.
func (p *pod) receive(frame []byte) trip {
	p.w.t.Helper()
	return trip{w: p.w}.through(p, bpf.HookPodIngress, func() rig.Visit { return p.node.Receive(p.id(), frame) })
}

// routed is receive for a frame that the node's kernel has routed to the Pod.
func (p *pod) routed(frame []byte) trip {
	p.w.t.Helper()
	return trip{w: p.w}.through(p, bpf.HookPodIngress, func() rig.Visit { return p.node.ReceiveRouted(p.id(), frame) })
}

// send carries a frame through both Pods' hooks.
func (p *pod) send(to *pod, frame []byte) trip {
	p.w.t.Helper()
	t := p.emit(frame)
	if t.dropped {
		return t
	}
	return t.through(to, bpf.HookPodIngress, func() rig.Visit {
		if p.node == to.node {
			return to.node.ReceiveFrom(p.id(), to.id(), t.frame)
		}
		return to.node.Receive(to.id(), t.frame)
	})
}

// reasons lists the steps taken: as the trace shows them, or else as they were counted.
func (t trip) reasons() []trace.Reason {
	if !t.w.nodes[0].Traced() {
		return t.counted
	}
	var reasons []trace.Reason
	for _, step := range t.steps {
		reasons = append(reasons, step.Reason)
	}
	return reasons
}

// passes checks that the frame got through, and took these steps among others.
func (t trip) passes(through ...trace.Reason) {
	t.w.t.Helper()
	if t.dropped || slices.ContainsFunc(t.steps, func(s rig.Step) bool { return s.Verdict == nodev1.Verdict_VERDICT_DROP }) {
		t.w.t.Fatalf("dropped at %s, want it to pass: %q", t.hook, t.reasons())
	}
	for _, reason := range through {
		if !slices.Contains(t.reasons(), reason) {
			t.w.t.Fatalf("passed without the step %q: %q", reason, t.reasons())
		}
	}
}

// becomes is passes, and checks every byte after the Ethernet header, and so the checksums too.
func (t trip) becomes(want []byte, through ...trace.Reason) trip {
	t.w.t.Helper()
	t.passes(through...)
	if got, want := t.frame[rig.EthernetHeader:], want[rig.EthernetHeader:]; !bytes.Equal(got, want) {
		t.w.t.Fatalf("after %s, %q:\ngot  % .80x\nwant % .80x", t.hook, t.reasons(), got, want)
	}
	return t
}

// stopsLeaving checks that the sender's hook dropped the frame, and returns the step that says why.
func (t trip) stopsLeaving(reason trace.Reason) rig.Step {
	t.w.t.Helper()
	return t.stops(bpf.HookPodEgress, reason)
}

// stopsArriving is stopsLeaving for the receiver's hook.
func (t trip) stopsArriving(reason trace.Reason) rig.Step {
	t.w.t.Helper()
	return t.stops(bpf.HookPodIngress, reason)
}

func (t trip) stops(hook bpf.Hook, reason trace.Reason) rig.Step {
	t.w.t.Helper()
	last := rig.Visit{Steps: t.steps}.Last()
	if !t.dropped || t.hook != hook || last.Reason != reason || last.Verdict != nodev1.Verdict_VERDICT_DROP || !last.IsEvent {
		t.w.t.Fatalf("want a drop event %q at %s, got dropped=%t at %s: %q", reason, hook, t.dropped, t.hook, t.reasons())
	}
	return last
}

// flow is a conversation that client begins.
type flow struct {
	client, server *pod
	protocol       policy.Protocol
	sport, dport   uint16
}

// dial sends nothing yet. For ICMP, which over IPv6 is ICMPv6, port is the identifier.
func (p *pod) dial(server *pod, protocol policy.Protocol, port uint16) flow {
	if protocol == policy.ICMP {
		return flow{p, server, protocol, port, port}
	}
	return flow{p, server, protocol, 40000, port}
}

// reversed is the same tuple, as a conversation that the server begins.
func (f flow) reversed() flow { return flow{f.server, f.client, f.protocol, f.dport, f.sport} }

// packet is the client's: a TCP segment in mid-stream, an echo request, or a plain one.
func (f flow) packet() rig.Packet {
	p := rig.Packet{From: netip.AddrPortFrom(f.client.addr, f.sport), To: netip.AddrPortFrom(f.server.addr, f.dport), Protocol: f.protocol, Flags: rig.ACK}
	if f.protocol == policy.ICMP {
		p.Flags = rig.Echo
	}
	return p.Native()
}

// answer is the server's counterpart of packet.
func (f flow) answer() rig.Packet {
	p := f.reversed().packet()
	if f.protocol == policy.ICMP {
		p.Protocol, p.Flags = policy.ICMP, rig.EchoReply
	}
	return p.Native()
}

func (f flow) request() trip {
	f.client.w.t.Helper()
	return f.client.send(f.server, f.packet().Frame())
}

func (f flow) reply() trip {
	f.client.w.t.Helper()
	return f.server.send(f.client, f.answer().Frame())
}

// segment sends a TCP segment from the client.
func (f flow) segment(flags uint8) trip {
	f.client.w.t.Helper()
	p := f.packet()
	p.Flags = flags
	return f.client.send(f.server, p.Frame())
}

// begin sends the first packet.
func (f flow) begin() trip {
	f.client.w.t.Helper()
	if f.protocol == policy.TCP {
		return f.segment(rig.SYN)
	}
	return f.request()
}

// open establishes the flow, which must be allowed.
func (f flow) open() flow {
	f.client.w.t.Helper()
	f.begin().passes()
	if f.protocol == policy.TCP {
		f.reversed().segment(rig.SYN | rig.ACK).passes()
		f.request().passes()
	} else {
		f.reply().passes()
	}
	return f
}

// protocols has one of each kind that conntrack tells apart.
func protocols() []policy.Protocol {
	return []policy.Protocol{policy.TCP, policy.UDP, policy.SCTP, policy.ICMP, policy.GRE}
}

// openAll opens a flow of each of protocols.
func (p *pod) openAll(server *pod) []flow {
	p.w.t.Helper()
	var flows []flow
	for _, protocol := range protocols() {
		flows = append(flows, p.dial(server, protocol, 80).open())
	}
	return flows
}

// large fills a packet to 4,000 bytes, and gives it an IP id.
func large(p rig.Packet, id uint32) rig.Packet {
	p.ID, p.Payload = id, make([]byte, 4000)
	return p
}

// fragmentSize is what a fragment carries on Ethernet.
const fragmentSize = 1480

// notIP returns a frame of neither family.
func notIP() []byte { return rig.Ethernet(unix.ETH_P_MPLS_UC, make([]byte, 48)) }
