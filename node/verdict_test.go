//go:build linux

package node_test

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

func TestReceiverJudgesWhatTheSenderMaySend(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		a.group("egress: [{}]")
		b.group(admitsNothing)
		for _, protocol := range protocols() {
			drop := a.dial(b, protocol, 80).begin().stopsArriving(trace.SGDrop)
			equal(w, "denied by", drop.Policy, "SecurityGroup/b")
			// The sender's hook has an entry by now, which must not serve the receiver's.
			a.dial(b, protocol, 80).request().stopsArriving(trace.SGDrop)
		}
		equal(w, "entries of b", len(b.entries()), 0)
	})
}

func TestRepliesReachAPodThatAdmitsNothing(t *testing.T) {
	everywhere(t, func(_ *world, a, b *pod) {
		a.group(noRules)
		b.group(admitsAll + sealed)
		for _, f := range a.openAll(b) {
			f.reply().passes(trace.ConntrackHit)
		}
		a.dial(b, policy.UDP, 81).reply().stopsLeaving(trace.SGDrop)
		a.receive(a.dial(b, policy.UDP, 81).answer().Frame()).stopsArriving(trace.SGDrop)
	})
}

func TestForgedSourceOpensNoWayIn(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		b.group(admitsNothing)
		outsider := &pod{addr: w.addr("198.51.100.1")}
		for _, protocol := range protocols() {
			forged := b.dial(outsider, protocol, 80)
			a.emit(forged.packet().Frame()).stopsLeaving(trace.SourceAddressDrop)
			a.emit(large(forged.packet(), 1).Fragment(0, fragmentSize)).stopsLeaving(trace.SourceAddressDrop)
			a.send(b, forged.answer().Frame()).stopsLeaving(trace.SourceAddressDrop)
			a.emit(b.dial(a, protocol, 80).packet().Frame()).stopsLeaving(trace.SourceAddressDrop)
			b.receive(large(forged.packet(), 1).Fragment(fragmentSize, 8)).stopsArriving(trace.L4UnreadableDrop)
		}
		equal(w, "entries", len(a.entries())+len(b.entries()), 0)
		for _, protocol := range protocols() {
			b.dial(a, protocol, 80).reply().stopsArriving(trace.SGDrop)
		}
		equal(w, "entries of b", len(b.entries()), 0)
	})
}

func TestICMPErrorPassesOnlyAboutATrackedFlow(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		router := w.addr("198.51.100.1")
		c := w.add("c", a.node, "10.0.3.2")
		a.group(admitsNothing)
		c.group(admitsNothing)
		b.group(admitsAll + sealed)
		flows := a.openAll(b)
		for _, f := range flows {
			for _, c := range []complaint{tooBig, ttlExceeded, badParameter, hostUnreachable} {
				a.receive(c.about(f.packet(), router).Frame()).passes(trace.ConntrackRelated)
			}
			b.send(a, f.packet().Rejection(b.addr).Frame()).passes(trace.ConntrackRelated)

			misdirected := f.packet().Rejection(router)
			misdirected.To = netip.AddrPortFrom(c.addr, 0)
			c.receive(misdirected.Frame()).stopsArriving(trace.SGDrop)
			b.send(c, withSource(misdirected, b.addr).Frame()).stopsLeaving(trace.SGDrop)
		}
		a.receive(tooBig.about(a.dial(b, policy.TCP, 81).packet(), router).Frame()).stopsArriving(trace.SGDrop)

		a.group(admitsNothing + sealed)
		for _, f := range flows {
			a.receive(f.packet().Rejection(router).Frame()).stopsArriving(trace.SGDrop)
		}
	})
}

func withSource(p rig.Packet, addr netip.Addr) rig.Packet {
	p.From = netip.AddrPortFrom(addr, p.From.Port())
	return p
}

func TestPingAdmitsOnlyItsEchoReplies(t *testing.T) {
	everywhere(t, func(_ *world, a, b *pod) {
		a.group(admitsNothing)
		ping := a.dial(b, policy.ICMP, 7).open()
		ping.reversed().request().stopsArriving(trace.SGDrop)
		a.dial(b, policy.ICMP, 8).reply().stopsArriving(trace.SGDrop)
		ping.reply().passes(trace.ConntrackHit)

		// Nor does an unasked echo reply make room for requests.
		unasked := b.dial(a, policy.ICMP, 9)
		unasked.reply().passes()
		unasked.request().stopsArriving(trace.SGDrop)
	})
}

func TestProtocolsWithoutPortsAreJudged(t *testing.T) {
	everywhere(t, func(_ *world, a, b *pod) {
		portless := []policy.Protocol{policy.GRE, policy.ESP, 253}
		for _, allowed := range append([]policy.Protocol{policy.TCP}, portless...) {
			b.group(admits(allowed, 80))
			for _, protocol := range portless {
				// Where TCP has its ports, these have bytes that read as port 80.
				p := a.dial(b, protocol, 0).packet()
				p.Payload = []byte{0, 80, 0, 80, 0, 0, 0, 0}
				if sent := a.send(b, p.Frame()); protocol == allowed {
					sent.passes(trace.SGPass)
				} else {
					sent.stopsArriving(trace.SGDrop)
				}
			}
			b.node.Forget()
		}
	})
}

func TestDirectionPastTheLimitFailsClosedAlone(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		rules := func(n int) string {
			return "ingress: [" + strings.Repeat("{protocol: tcp},", n) + "], egress: [{protocol: udp}]"
		}
		b.group(rules(policy.MaxRules + 1))
		const why = "ingress has 1025 rules, and the limit is 1024"
		if drop := a.dial(b, policy.TCP, 80).begin().stopsArriving(trace.SGDrop); !strings.Contains(drop.Note, why) {
			w.t.Errorf("the drop says %q, want %q", drop.Note, why)
		}
		if problems := b.node.Enforcer.State().Problems; len(problems) != 1 || !strings.Contains(problems[0].Message, why) {
			w.t.Errorf("the problems are %v, want one with %q", problems, why)
		}
		b.dial(a, policy.UDP, 53).open()
		b.dial(a, policy.TCP, 53).begin().stopsLeaving(trace.SGDrop)

		b.group(rules(policy.MaxRules))
		a.dial(b, policy.TCP, 80).open()
		equal(w, "problems", len(b.node.Enforcer.State().Problems), 0)
	})
}

func TestSCTPIsJudgedByItsPorts(t *testing.T) {
	everywhere(t, func(_ *world, a, b *pod) {
		a.group(admitsNothing)
		b.group(admits(policy.SCTP, 81) + sealed)
		a.dial(b, policy.SCTP, 81).open()
		a.dial(b, policy.SCTP, 80).begin().stopsArriving(trace.SGDrop)
		a.dial(b, policy.TCP, 81).begin().stopsArriving(trace.SGDrop)
		a.dial(b, policy.UDP, 81).begin().stopsArriving(trace.SGDrop)
	})
}

func TestEachReceiverOfAMulticastHasItsOwnVerdict(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		a.group(admits(policy.UDP, 5353))
		b.group(admitsNothing)
		group := w.family.First([]netip.Addr{netip.MustParseAddr("224.0.0.251"), netip.MustParseAddr("ff02::fb")})
		frame := rig.Packet{From: netip.AddrPortFrom(w.addr("10.0.9.9"), 5353), To: netip.AddrPortFrom(group, 5353), Protocol: policy.UDP}.Frame()
		for range 2 {
			a.receive(frame).passes()
			b.receive(frame).stopsArriving(trace.SGDrop)
		}
	})
}

func TestOnlyRouterNamespacesSendFromOtherAddresses(t *testing.T) {
	onOneNode(t, rig.Options{Enforce: enforce.Options{RouterNamespaces: []string{"a"}}}, func(w *world, a, b *pod) {
		outside := w.addr("198.51.100.1")
		a.group("egress: [{protocol: udp}]")
		a.send(b, withSource(a.dial(b, policy.UDP, 53).packet(), outside).Frame()).passes()
		a.send(b, withSource(a.dial(b, policy.TCP, 53).packet(), outside).Frame()).stopsLeaving(trace.SGDrop)
		b.send(a, withSource(b.dial(a, policy.UDP, 53).packet(), outside).Frame()).stopsLeaving(trace.SourceAddressDrop)
	})
}

// hasNoRoute checks that the sender dropped the frame for want of a route, and reported nothing else.
func (t trip) hasNoRoute() {
	t.w.t.Helper()
	t.stopsLeaving(trace.NoRouteDrop)
	if slices.ContainsFunc(t.steps[:len(t.steps)-1], func(s rig.Step) bool { return s.IsEvent }) {
		t.w.t.Fatalf("the drop is not the only event: %q", t.reasons())
	}
}

func TestPacketWithoutARouteOpensNoFlow(t *testing.T) {
	overIPv4(t, rig.Options{}, func(w *world, chained, _ *pod) {
		w.vpc = "blue"
		a, nobody := w.add("blue-a", chained.node, "10.0.1.2"), &pod{addr: netip.MustParseAddr("10.0.1.99")}
		for _, spec := range []string{"", "egress: [{}]"} {
			a.group(spec)
			for _, protocol := range protocols() {
				a.dial(nobody, protocol, 80).begin().hasNoRoute()
			}
		}
		equal(w, "entries", len(a.node.Conntrack()), 0)

		// A denial still names its policy.
		a.group(admitsNothing + sealed)
		a.dial(nobody, policy.TCP, 80).begin().stopsLeaving(trace.SGDrop)
	})
}

func TestFlowThatLosesItsRouteIsNeitherReopenedNorKeptAlive(t *testing.T) {
	overIPv4(t, rig.Options{}, func(w *world, chained, _ *pod) {
		w.vpc = "blue"
		a, b := w.add("blue-a", chained.node, "10.0.1.2"), w.add("blue-b", chained.node, "10.0.2.2")
		f := a.dial(b, policy.UDP, 53).open()
		w.check(a.node.Datapath.RouteMap.Delete(bpf.VpcAddr{VpcId: slices.Collect(maps.Keys(a.entries()))[0].Scope, Addr: bpf.FromAddr(b.addr)}))
		for _, change := range []func(){
			func() {},                          // The entry is current.
			func() { a.group("egress: [{}]") }, // The flow is judged again.
			func() { w.remove(b) },             // Its peer is gone too.
		} {
			change()
			w.age(15 * time.Second)
			f.request().hasNoRoute()
		}
		w.age(16 * time.Second)
		equal(w, "entries a minute after the last delivery", a.sweep(), 0)
	})
}

// IPv6 needs no such check, since vxlan_ingress drops whatever the tunnel did not receive over IPv4.
func TestChainedPodCannotSendToATunnelPort(t *testing.T) {
	overIPv4(t, rig.Options{}, func(w *world, a, b *pod) {
		for _, addr := range []string{"192.0.2.1", "192.0.2.2"} {
			node := &pod{addr: w.addr(addr)}
			tunnel := a.dial(node, policy.UDP, rig.TunnelPort).packet()
			for _, frame := range append(large(tunnel, 1).Fragments(fragmentSize), tunnel.Frame()) {
				a.emit(frame).hasNoRoute()
			}
			equal(w, "entries", len(a.entries()), 0)
			a.emit(a.dial(node, policy.UDP, rig.TunnelPort+1).packet().Frame()).passes()
			a.emit(a.dial(node, policy.TCP, rig.TunnelPort).packet().Frame()).passes()
			a.node.Forget()
		}
		a.dial(b, policy.UDP, rig.TunnelPort).open()
	})
}

func TestVpcsWithTheSameAddressesShareNothing(t *testing.T) {
	overIPv4(t, rig.Options{}, func(w *world, chained, _ *pod) {
		node := chained.node
		w.vpc = "blue"
		blueA, blueB := w.add("blue-a", node, "10.0.1.2"), w.add("blue-b", node, "10.0.2.2")
		blueOnly := w.add("blue-c", node, "10.0.3.2")
		w.vpc = "red"
		redA, redB := w.add("red-a", node, "10.0.1.2"), w.add("red-b", node, "10.0.2.2")
		redB.group(admitsNothing)

		blue := blueA.dial(blueB, policy.UDP, 53).open()
		redA.dial(redB, policy.UDP, 53).request().stopsArriving(trace.SGDrop)
		redA.dial(blueOnly, policy.UDP, 53).request().stopsLeaving(trace.NoRouteDrop)

		datagram := large(blue.packet(), 1)
		blueA.send(blueB, datagram.Fragment(0, 8)).passes(trace.FragmentRecorded, trace.RedirectIfindex)
		redA.send(redB, datagram.Fragment(8, 8)).stopsArriving(trace.L4UnreadableDrop)

		// Not even the tuple of an open flow gets in from another Vpc or from the node.
		for _, sender := range []policy.PodName{redA.id(), chained.id(), ""} {
			visit := func() rig.Visit { return node.ReceiveFrom(sender, blueB.id(), blue.packet().Frame()) }
			trip{w: w}.through(blueB, bpf.HookPodIngress, visit).stopsArriving(trace.NoRouteDrop)
		}
	})
}
