//go:build linux

package node_test

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

// maxExtensions is how many extension headers the programs walk.
const maxExtensions = 8

func options(count int) []rig.Extension {
	return slices.Repeat([]rig.Extension{{Type: unix.IPPROTO_DSTOPTS}}, count)
}

func behind(p rig.Packet, chain ...rig.Extension) rig.Packet {
	p.Extensions = chain
	return p
}

func TestPortsAreReadBehindExtensionHeaders(t *testing.T) {
	overIPv6(t, rig.Options{}, func(_ *world, a, b *pod) {
		a.group(admitsNothing)
		b.group(admits(policy.TCP, 80))
		allowed, denied := a.dial(b, policy.TCP, 80).packet(), a.dial(b, policy.TCP, 81).packet()
		// Read as a TCP header, the longest one would give port 81.
		longest := rig.Extension{Type: unix.IPPROTO_HOPOPTS, Body: bytes.Repeat([]byte{0, 81}, 1023)}
		for _, chain := range [][]rig.Extension{{longest}, {{Type: unix.IPPROTO_ROUTING}}, {{Type: unix.IPPROTO_FRAGMENT}}, options(maxExtensions)} {
			a.send(b, behind(allowed, chain...).Frame()).passes()
			a.send(b, behind(denied, chain...).Frame()).stopsArriving(trace.SGDrop)
			a.receive(behind(behind(allowed, chain...).Rejection(b.addr), options(2)...).Frame()).passes(trace.ConntrackRelated)
		}

		// A jumbogram has its length in an option.
		jumbo := rig.Extension{Type: unix.IPPROTO_HOPOPTS, Body: []byte{0xc2, 4, 0, 1, 0, 28}}
		withoutLength := func(p rig.Packet) []byte {
			frame := behind(p, jumbo).Frame()
			clear(frame[ipAt+4:][:2])
			return frame
		}
		a.send(b, withoutLength(allowed)).passes(trace.ConntrackHit)
		a.send(b, withoutLength(denied)).stopsArriving(trace.SGDrop)
	})
}

func TestChainThatCannotBeJudgedDropsOnlyInAPolicedDirection(t *testing.T) {
	overIPv6(t, rig.Options{}, func(_ *world, a, b *pod) {
		p, fragment := a.dial(b, policy.UDP, 53).open().packet(), rig.Extension{Type: unix.IPPROTO_FRAGMENT}
		cut := behind(p, options(2)...).Frame()
		frames := [][]byte{
			behind(p, options(maxExtensions+1)...).Frame(),
			behind(p, rig.Extension{Type: unix.IPPROTO_ROUTING, Body: []byte{4, 1}}).Frame(), // One segment is left.
			behind(p, fragment, fragment).Frame(),
			cut[:len(cut)-12],
		}
		for _, frame := range frames {
			a.send(b, frame).passes()
		}
		b.group(admitsAll)
		for _, frame := range frames {
			a.send(b, frame).stopsArriving(trace.L4UnreadableDrop)
		}
		a.acl("egress: [{priority: 1, action: allow}]")
		for _, frame := range frames {
			a.emit(frame).stopsLeaving(trace.L4UnreadableDrop)
		}
	})
}

func TestLaterFragmentsFollowAFirstThatHasOptionsInItsPayload(t *testing.T) {
	overIPv6(t, rig.Options{}, func(_ *world, a, b *pod) {
		b.group(admits(policy.UDP, 53))
		// The ids differ only in the bits that IPv4 lacks.
		fragments := func(port uint16, id uint32) [][]byte {
			p := large(a.dial(b, policy.UDP, port).packet(), id)
			p.Protocol, p.Payload = unix.IPPROTO_DSTOPTS, behind(p, options(1)...).Frame()[ipAt+40:]
			return p.Fragments(fragmentSize)
		}
		allowed, denied := fragments(53, 1<<16), fragments(54, 2<<16)
		for i := range allowed {
			a.send(b, allowed[i]).passes()
			a.send(b, denied[i]).stopsArriving(trace.SGDrop)
		}
	})
}

func TestMappedAddressesInAnIPv6HeaderAreNoIPv4(t *testing.T) {
	overIPv6(t, rig.Options{}, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		b.group(admitsAll)
		f := a.in(policy.IPv4).dial(b.in(policy.IPv4), policy.UDP, 53).open()
		mapped := func(p rig.Packet) rig.Packet {
			p.From = netip.AddrPortFrom(netip.AddrFrom16(p.From.Addr().As16()), p.From.Port())
			p.To = netip.AddrPortFrom(netip.AddrFrom16(p.To.Addr().As16()), p.To.Port())
			return p
		}
		a.emit(mapped(f.packet()).Frame()).stopsLeaving(trace.SourceAddressDrop)
		a.receive(mapped(f.answer()).Frame()).stopsArriving(trace.L4UnreadableDrop)

		// Nor does an error of ICMPv6 relate to the IPv4 flow.
		rejection := mapped(f.packet()).Rejection(b.addr)
		rejection.To = netip.AddrPortFrom(a.addr, 0)
		a.receive(rejection.Frame()).stopsArriving(trace.SGDrop)
		equal(w, "entries", len(a.node.Conntrack()), 4)
	})
}
