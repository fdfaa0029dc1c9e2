//go:build linux

package node_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

func TestEstablishedFlowMayStartToFragment(t *testing.T) {
	everywhere(t, func(_ *world, a, b *pod) {
		a.group(admitsNothing)
		b.group(admits(policy.UDP, 53) + sealed)
		f := a.dial(b, policy.UDP, 53).open()
		for _, frame := range large(f.packet(), 1).Fragments(fragmentSize) {
			a.send(b, frame).passes(trace.ConntrackHit)
		}
		for _, frame := range large(f.answer(), 1).Fragments(fragmentSize) {
			b.send(a, frame).passes(trace.ConntrackHit)
		}
		// With the id of the allowed datagram, too.
		for _, id := range []uint32{2, 1} {
			for _, frame := range large(a.dial(b, policy.UDP, 54).packet(), id).Fragments(fragmentSize) {
				a.send(b, frame).stopsArriving(trace.SGDrop)
			}
		}
	})
}

func TestFragmentedRepliesReachAPodThatAdmitsNothing(t *testing.T) {
	everywhere(t, func(_ *world, a, b *pod) {
		a.group(admitsNothing)
		for _, protocol := range protocols() {
			f := a.dial(b, protocol, 7)
			for _, frame := range large(f.packet(), 1).Fragments(fragmentSize) {
				a.send(b, frame).passes()
			}
			for _, frame := range large(f.answer(), 2).Fragments(fragmentSize) {
				b.send(a, frame).passes(trace.ConntrackHit)
			}
		}
		for _, frame := range large(b.dial(a, policy.ICMP, 7).packet(), 3).Fragments(fragmentSize) {
			b.send(a, frame).stopsArriving(trace.SGDrop)
		}
	})
}

func TestUnreadableFramesDropOnlyInAPolicedDirection(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		unreadable := func(from, to *pod) [][]byte {
			return [][]byte{
				large(from.dial(to, policy.UDP, 53).packet(), 1).Fragment(fragmentSize, 8),
				large(from.dial(to, policy.TCP, 80).packet(), 2).Fragment(0, 8),
				from.dial(to, policy.TCP, 80).packet().Truncated(19),
				from.dial(to, policy.SCTP, 80).packet().Truncated(3),
				// Ethernet's padding is no part of the header.
				append(from.dial(to, policy.UDP, 53).packet().Truncated(2), make([]byte, 24)...),
			}
		}
		arp := rig.Ethernet(0x0806, make([]byte, 28))
		const allowAll = ": [{priority: 1, action: allow}]"

		b.acl("egress" + allowAll)
		for _, frame := range append(unreadable(a, b), notIP(), arp) {
			b.receive(frame).passes()
		}
		for _, frame := range unreadable(b, a) {
			equal(w, "policed by", b.emit(frame).stopsLeaving(trace.L4UnreadableDrop).Policy, "NetworkACL/b")
		}
		b.emit(notIP()).stopsLeaving(trace.NotIPv4Drop)
		b.emit(arp).passes()

		b.acl("ingress" + allowAll)
		for _, frame := range append(unreadable(b, a), notIP(), arp) {
			b.emit(frame).passes()
		}
		for _, frame := range unreadable(a, b) {
			b.receive(frame).stopsArriving(trace.L4UnreadableDrop)
		}
		equal(w, "policed by", b.receive(notIP()).stopsArriving(trace.NotIPv4Drop).Policy, "NetworkACL/b")
		b.receive(arp).passes()

		// A group polices both directions, even one that it omits.
		a.group(admitsAll)
		a.emit(notIP()).stopsLeaving(trace.NotIPv4Drop)
		a.receive(notIP()).stopsArriving(trace.NotIPv4Drop)
	})
}

func TestPortsAreReadBehindIPOptions(t *testing.T) {
	overIPv4(t, rig.Options{}, func(_ *world, a, b *pod) {
		a.group(admitsNothing)
		b.group(admits(policy.TCP, 80))
		for _, words := range []int{1, 10} {
			allowed, denied := a.dial(b, policy.TCP, 80).packet(), a.dial(b, policy.TCP, 81).packet()
			// Read as a TCP header, each packet's options would give the other's port.
			allowed.Options, denied.Options = bytes.Repeat([]byte{0, 81}, 2*words), bytes.Repeat([]byte{0, 80}, 2*words)
			a.send(b, allowed.Frame()).passes()
			a.send(b, denied.Frame()).stopsArriving(trace.SGDrop)
			a.receive(allowed.Rejection(b.addr).Frame()).passes(trace.ConntrackRelated)
		}
	})
}

func TestLaterFragmentsPassInAnyOrderOnceTheFirstHasCome(t *testing.T) {
	onOneNode(t, rig.Options{}, func(_ *world, a, b *pod) {
		b.group(admits(policy.UDP, 53))
		p := large(a.dial(b, policy.UDP, 53).packet(), 1)
		p.Payload = append(p.Payload, 0)
		last := p.Fragment(4008, 1)

		a.send(b, last).stopsArriving(trace.L4UnreadableDrop)
		a.send(b, p.Fragment(0, 8)).passes(trace.FragmentRecorded)
		for _, frame := range [][]byte{last, p.Fragment(2000, 2008), p.Fragment(8, 1992)} {
			a.send(b, frame).passes(trace.FragmentRecovered)
		}

		// The record serves neither another id nor another protocol.
		a.send(b, large(p, 2).Fragment(8, 8)).stopsArriving(trace.L4UnreadableDrop)
		p.Protocol = policy.SCTP
		a.send(b, p.Fragment(16, 8)).stopsArriving(trace.L4UnreadableDrop)
	})
}

func TestFragmentThatOverlapsTheTransportHeaderDrops(t *testing.T) {
	onOneNode(t, rig.Options{}, func(_ *world, a, b *pod) {
		b.group(admitsAll)
		for protocol, firstClear := range map[policy.Protocol]int{policy.TCP: 24, policy.SCTP: 16} {
			p := large(a.dial(b, protocol, 80).packet(), 1)
			a.send(b, p.Fragment(0, firstClear)).passes()
			a.send(b, p.Fragment(firstClear-8, 64)).stopsArriving(trace.L4UnreadableDrop)
			a.send(b, p.Fragment(firstClear, 64)).passes()
		}
	})
}

func TestFirstFragmentIsForgottenAfterFiveSeconds(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		b.group(admitsAll)
		frames := large(a.dial(b, policy.UDP, 53).packet(), 1).Fragments(fragmentSize)
		a.send(b, frames[0]).passes()
		w.age(3 * time.Second)
		a.send(b, frames[1]).passes()
		w.age(2100 * time.Millisecond)
		a.send(b, frames[2]).stopsArriving(trace.L4UnreadableDrop)
		equal(w, "bpf.FragmentLifetime", bpf.FragmentLifetime, 5*time.Second)
	})
}
