//go:build linux

package node_test

import (
	"encoding/hex"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

func TestTranslatedFlowPassesBothWaysWithValidChecksums(t *testing.T) {
	tell := inVpcs(t, rig.Options{}, localNode)
	tell("whole", func(v vpcs) {
		v.client.group(admitsNothing)
		for _, c := range v.everyKind() {
			c.open()
			c.with(func(p *rig.Packet) { p.NoChecksum = true }).exchange()
			c.with(func(p *rig.Packet) { p.Options = []byte{1, 1, 1, 1} }).exchange()
		}
		v.client.call(policy.ICMP, 7, outsideHost()).leased().open()
	})
	tell("in fragments", func(v vpcs) {
		for i, c := range v.everyKind() {
			if c.inside.Protocol == policy.TCP {
				c.open()
			}
			c = c.with(func(p *rig.Packet) { *p = large(*p, uint32(i)) })
			for n, frame := range c.inside.Fragments(fragmentSize) {
				c.out(frame).becomes(c.outer.Fragments(fragmentSize)[n])
			}
			for n, frame := range answerTo(c.outer).Fragments(fragmentSize) {
				c.back(frame).becomes(answerTo(c.inside).Fragments(fragmentSize)[n])
			}
		}
	})
	tell("as ICMP errors", func(v vpcs) {
		v.client.group(admitsNothing)
		for _, c := range v.everyKind() {
			// The checksum of a quoted datagram is left as it is, since receivers do not verify it.
			c = c.with(func(p *rig.Packet) { p.NoChecksum = true }).open()
			c.back(c.outer.Rejection(c.outer.To.Addr()).Frame()).becomes(c.inside.Rejection(c.inside.To.Addr()).Frame(), trace.ICMPErrorTranslated)
			c.out(answerTo(c.inside).Rejection(v.client.addr).Frame()).becomes(answerTo(c.outer).Rejection(c.outer.From.Addr()).Frame(), trace.ICMPErrorTranslated)
		}
		// A router on the way keeps its own address, for a ping too.
		router := netip.MustParseAddr("203.0.113.1")
		for _, protocol := range []policy.Protocol{policy.UDP, policy.ICMP} {
			c := v.client.call(protocol, 9, outsideHost()).leased().with(func(p *rig.Packet) { p.NoChecksum = true }).open()
			c.back(c.outer.Rejection(router).Frame()).becomes(c.inside.Rejection(router).Frame())
		}
	})
}

func TestServiceOfAVpc(t *testing.T) {
	tell := inVpcs(t, rig.Options{}, localNode, remoteNode)
	tell("balances over both nodes", func(v vpcs) {
		service := v.serve(1, ofBlue(), v.near, v.far)
		for _, protocol := range balanced() {
			flows := map[*pod]int{}
			for port := range uint16(40) {
				c := v.client.call(protocol, 1000+port, service)
				backend := c.pick(v.near, v.far)
				// Its first packet comes again, and must get the same backend.
				c.reaching(backend).open()
				flows[backend]++
			}
			equal(v.world, "backends in use", len(flows), 2)
		}
	})
	tell("takes a lane until it is deleted", func(v vpcs) {
		for i, backend := range []*pod{v.near, v.far} {
			service := v.serve(1, ofBlue(), backend)
			c := v.client.call(policy.TCP, uint16(1000+i), service).reaching(backend).open()
			laned := func() uint64 { return lanePackets(t, v.client.node, &policy.Pod{Name: v.client.id()}) }
			before := laned()
			if c.exchange(); strings.HasSuffix(v.t.Name(), "untraced") {
				equal(v.world, "packets that took the lane", laned()-before, 2)
			}
			v.serve(1, policy.ServiceScope{Vpc: "red"})
			c.request().stopsLeaving(trace.ServiceMiss)
		}
	})
	tell("leads a Pod to itself", func(v vpcs) {
		service := v.serve(1, ofBlue(), v.client)
		v.client.only(policy.Ingress)
		for _, protocol := range balanced() {
			c := v.client.call(protocol, 1000, service).reaching(v.client)
			c.outer.From = netip.AddrPortFrom(service.Addr(), 1000)
			c.open()
		}
	})
	tell("keeps a client with its backend", func(v vpcs) {
		sticky := policy.ServiceScope{Vpc: "blue", AffinitySeconds: 60}
		service := v.serve(1, sticky, v.near, v.far)
		first := v.client.call(policy.TCP, 999, service).pick(v.near, v.far)
		stays := func(from uint16, backend *pod) {
			for port := range uint16(20) {
				v.client.call(policy.TCP, from+port, service).pick(backend)
			}
		}
		stays(1000, first)
		v.serve(1, sticky, v.client, v.near, v.far)
		stays(2000, first)
		other := map[*pod]*pod{v.near: v.far, v.far: v.near}[first]
		v.serve(1, sticky, other)
		stays(3000, other)
	})
	tell("moves UDP from a backend that left and keeps TCP there", func(v vpcs) {
		service := v.serve(1, ofBlue(), v.near)
		tcp, udp := v.client.call(policy.TCP, 1000, service).reaching(v.near).open(), v.client.call(policy.UDP, 1000, service).reaching(v.near).open()
		v.serve(1, ofBlue(), v.far)
		tcp.exchange()
		udp.reaching(v.far).exchange()
		tcp.reaching(v.far).open()
		equal(v.world, "entries in ct_map", len(v.client.node.Translations()), 4)
	})
	tell("judges the backend that UDP moves to", func(v vpcs) {
		v.client.only(policy.Egress, v.near)
		c := v.client.call(policy.UDP, 1000, v.serve(1, ofBlue(), v.near)).reaching(v.near).open()
		v.serve(1, ofBlue(), v.far)
		c.reaching(v.far).request().stopsLeaving(trace.NetpolDrop)
	})
	tell("is judged by its backend's group and port", func(v vpcs) {
		c := v.client.call(policy.TCP, 1000, v.serve(1, ofBlue(), v.far)).reaching(v.far)
		v.client.group("egress: [{protocol: tcp, ports: [{port: 80}]}]")
		c.begin().stopsLeaving(trace.SGDrop)
		equal(v.world, "entries in ct_map", len(v.client.node.Translations()), 0)
		v.client.group("egress: [{protocol: tcp, ports: [{port: 8080}]}]")
		v.far.only(policy.Ingress, v.near)
		c.begin().stopsArriving(trace.NetpolDrop)
		v.far.only(policy.Ingress, v.client)
		c.open()
	})
	tell("refuses at once without a backend", func(v vpcs) {
		service := v.serve(1, ofBlue())
		udp := v.client.call(policy.UDP, 1000, service).inside
		udp.Payload = nil
		unreachable := udp.Rejection(service.Addr())
		unreachable.Code = 3
		syn := v.client.call(policy.TCP, 1000, service).flagged(rig.SYN).inside
		reset := rig.Packet{From: service, To: syn.From, Protocol: policy.TCP, Flags: rig.RST | rig.ACK, Ack: 1}
		for _, c := range []struct{ sent, want rig.Packet }{{udp, unreachable}, {syn, reset}} {
			refusal := v.client.emit(c.sent.Frame())
			equal(v.world, "reason", rig.Visit{Steps: refusal.steps}.Last().Reason, trace.BackendMiss)
			equal(v.world, "sent back", !refusal.dropped && !refusal.toKernel, true)
			c.want.DontFragment = true
			want := c.want.Frame()
			equal(v.world, "answer", hex.EncodeToString(refusal.frame[rig.EthernetHeader:len(want)]), hex.EncodeToString(want[rig.EthernetHeader:]))
		}
		syn.Flags = rig.RST
		v.client.emit(syn.Frame()).stopsLeaving(trace.BackendMiss)
	})
	tell("is not another Vpc's", func(v vpcs) {
		blue, red := v.serve(1, ofBlue(), v.near), v.serve(2, policy.ServiceScope{Vpc: "red"}, v.redNear)
		v.client.call(policy.TCP, 1000, red).begin().stopsLeaving(trace.ServiceMiss)
		v.redClient.call(policy.TCP, 1000, blue).begin().stopsLeaving(trace.ServiceMiss)
		v.client.call(policy.TCP, 1000, netip.AddrPortFrom(blue.Addr(), 81)).begin().stopsLeaving(trace.ServiceMiss)

		// Beyond the hooks, both have the same tuple.
		first, second := v.client.call(policy.TCP, 1000, blue).reaching(v.near).open(), v.redClient.call(policy.TCP, 1000, red).reaching(v.redNear).open()
		first.exchange()
		second.exchange()
		v.redNear.send(v.client, answerTo(first.outer).Frame()).stopsArriving(trace.NoRouteDrop)
	})
	tell("changes a source port only if it is taken", func(v vpcs) {
		one, two, direct := v.serve(1, ofBlue(), v.near), v.serve(2, ofBlue(), v.near), v.near.port(backendPort)
		for _, protocol := range balanced() {
			for i, to := range [][2]netip.AddrPort{{one, two}, {direct, one}, {one, direct}} {
				first, second := v.client.call(protocol, uint16(i+1), to[0]).reaching(v.near).open(), v.client.call(protocol, uint16(i+1), to[1]).reaching(v.near)
				begun := second.begin()
				begun.passes(trace.NAPTAllocated)
				second.outer.From, _ = rig.Ends(begun.frame)
				second.open()
				first.exchange()
				second.exchange()
			}
		}
	})
	tell("leaves the tuple to a direct flow once it has expired", func(v vpcs) {
		v.client.call(policy.UDP, 1000, v.serve(1, ofBlue(), v.near)).reaching(v.near).open()
		v.age(2 * time.Minute)
		c := v.near.call(policy.UDP, backendPort, v.client.port(1000))
		c.server = v.client
		c.open()
	})
	tell("judges the new backend of a connection that lost its translation", func(v vpcs) {
		v.client.only(policy.Egress, v.near)
		c := v.client.call(policy.TCP, 1000, v.serve(1, ofBlue(), v.near)).reaching(v.near).open()
		for key := range v.client.node.Translations() {
			v.check(v.client.node.Datapath.CtMap.Delete(key))
		}
		v.serve(1, ofBlue(), v.far)
		c.reaching(v.far).request().stopsLeaving(trace.NetpolDrop)
	})
}

func TestWayOutAndSharedServices(t *testing.T) {
	tell := inVpcs(t, rig.Options{}, localNode)
	tell("are closed until asked for", func(v vpcs) {
		c := v.client.call(policy.TCP, 1000, outsideHost())
		c.begin().stopsLeaving(trace.NoRouteDrop)
		v.route("red", "0.0.0.0/0")
		v.route("blue", "203.0.113.0/24")
		c.begin().stopsLeaving(trace.NoRouteDrop)
		for i, scope := range []policy.ServiceScope{{}, shared("red")} {
			v.client.call(policy.TCP, 1000, v.serve(byte(i+1), scope, v.server)).begin().stopsLeaving(trace.ServiceMiss)
		}
	})
	tell("lead to nothing else in the cluster", func(v vpcs) {
		v.route("blue", "0.0.0.0/0", "169.254.169.0/24", "10.0.2.0/25")
		v.put(&policy.Node{Name: "third", Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.3")}, PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.9.0/24")}})
		for _, addr := range []string{
			"10.0.2.9", "192.0.2.1", "192.0.2.2", "192.0.2.3", "10.244.9.0", "10.244.9.1", "10.244.9.9", v.server.addr.String(), v.redNear.leased.String(), v.client.leased.String(),
			"0.0.0.1", "127.0.0.1", "169.254.169.1", "224.0.0.1", "255.255.255.255",
		} {
			begun := v.client.call(policy.TCP, 1000, netip.AddrPortFrom(netip.MustParseAddr(addr), 80)).begin()
			equal(v.world, "dropped on the way to "+addr, begun.dropped, true)
			begun.stopsLeaving(trace.NoRouteDrop)
		}
		v.client.call(policy.TCP, 1000, v.serve(1, policy.ServiceScope{}, v.server)).begin().stopsLeaving(trace.ServiceMiss)
		equal(v.world, "entries in ct_map", len(v.client.node.Translations()), 0)
	})
	tell("let nothing in unasked", func(v vpcs) {
		for _, c := range v.everyKind() {
			c.server = nil
			c.reply().stopsArriving(trace.NoRouteDrop)
			c.back(c.outer.Rejection(c.outer.To.Addr()).Frame()).stopsArriving(trace.NoRouteDrop)
		}
		c := v.client.call(policy.TCP, 1000, outsideHost()).leased().open()
		c.back(answerTo(c.inside).Frame()).stopsArriving(trace.NoRouteDrop)
		c.flagged(rig.SYN).reply().stopsArriving(trace.NoRouteDrop)
		v.redClient.routed(answerTo(c.outer).Frame()).stopsArriving(trace.NoRouteDrop)
		c.exchange()

		idle := v.client.call(policy.UDP, 1000, outsideHost()).leased().open()
		v.age(2 * time.Minute)
		idle.reply().stopsArriving(trace.NoRouteDrop)
	})
	tell("let no reply of a Service in from the node", func(v vpcs) {
		c := v.client.call(policy.UDP, 1000, v.serve(1, ofBlue(), v.near)).reaching(v.near).open()
		v.client.routed(answerTo(c.outer).Frame()).stopsArriving(trace.NoRouteDrop)
	})
	tell("keep two Vpcs' callers apart", func(v vpcs) {
		service := v.serve(1, shared(), v.server)
		v.server.only(policy.Ingress, v.redClient)
		blue, red := v.client.call(policy.TCP, 1000, service).reaching(v.server).open(), v.redClient.call(policy.TCP, 1000, service).reaching(v.server).open()
		v.server.receive(blue.outer.Frame()).stopsArriving(trace.NetpolDrop)
		v.server.receive(red.outer.Frame()).passes(trace.NetpolPass)
		blue.exchange()
	})
	tell("judge a shared Service by its backend", func(v vpcs) {
		c := v.client.call(policy.UDP, 1000, v.serve(1, shared(), v.server)).reaching(v.server)
		v.client.only(policy.Egress, v.near)
		c.begin().stopsLeaving(trace.NetpolDrop)
		v.client.only(policy.Egress, v.server)
		c.open()
	})
	tell("cut open flows when they are taken away", func(v vpcs) {
		var calls []call
		for _, c := range v.everyKind() {
			calls = append(calls, c.open())
		}
		v.route("blue")
		v.serve(1, policy.ServiceScope{Vpc: "red"}, v.redNear)
		v.serve(2, shared("red"), v.server)
		for _, c := range calls {
			equal(v.world, "request to "+c.inside.To.String()+" dropped", c.request().dropped, true)
			if c.server == nil {
				c.reply().stopsArriving(trace.NoRouteDrop)
			} else {
				c.reply().becomes(answerTo(c.outer).Frame()) // as any packet from a Pod of the Vpc
			}
		}
	})
}

func TestEntryInCtMapAdmitsNothing(t *testing.T) {
	tell := inVpcs(t, rig.Options{}, localNode)
	tell("after a change of rules", func(v vpcs) {
		calls := v.everyKind()
		for _, c := range calls {
			c.open()
		}
		v.client.group(admitsAll + sealed)
		for _, c := range calls {
			c.reply().stopsArriving(trace.ConntrackRevoked)
			c.request().stopsLeaving(trace.ConntrackRevoked)
			equal(v.world, "an error passes", c.back(c.outer.Rejection(c.outer.To.Addr()).Frame()).dropped, true)
		}
		v.client.group(admitsNothing)
		for _, c := range calls {
			c.exchange()
		}
	})
	tell("without its flow", func(v vpcs) {
		calls := v.everyKind()
		for _, c := range calls {
			c.open()
		}
		for key := range v.client.entries() {
			v.client.node.Untrack(key)
		}
		v.client.group(admitsAll + sealed)
		for _, c := range calls {
			c.reply().stopsArriving(trace.NoRouteDrop)
			c.request().stopsLeaving(trace.SGDrop)
		}
	})
}

func TestTranslationsLastAsLongAsTheirFlows(t *testing.T) {
	const capacity = 64
	tell := inVpcs(t, rig.Options{ConntrackEntries: capacity}, localNode)
	tell("in a flood", func(v vpcs) {
		v.route("blue", "0.0.0.0/0")
		idle := v.client.call(policy.TCP, 1, outsideHost()).leased().open()
		for port := range uint16(2 * capacity) {
			v.client.call(policy.UDP, 1000+port, outsideHost()).leased().exchange()
		}
		idle.exchange()
		equal(v.world, "entries in ct_map", len(v.client.node.Translations()), len(v.client.entries()))
	})
	tell("in a sweep", func(v vpcs) {
		for _, c := range v.everyKind() {
			c.open()
		}
		v.age(2 * time.Minute)
		v.client.sweep()
		equal(v.world, "entries of the three connections", len(v.client.node.Translations()), 6)
	})
	tell("in a table full of connections", func(v vpcs) {
		v.route("blue", "0.0.0.0/0")
		for port := uint16(1); ; port++ {
			c := v.client.call(policy.TCP, port, outsideHost()).leased()
			if begun := c.begin(); begun.dropped || port > capacity {
				begun.stopsLeaving(trace.NATFull)
				break
			}
			c.open()
		}
		equal(v.world, "entries in ct_map", len(v.client.node.Translations()), len(v.client.entries()))
	})
}

func TestTranslatedFlowsOutliveTheAgent(t *testing.T) {
	t.Parallel()
	node := rig.New(t, localNode, rig.Options{Untraced: true})
	v := newVpcs(t, []*rig.Node{node})
	calls := v.everyKind()
	for _, c := range calls {
		c.open()
	}
	for _, change := range []func(){node.Restart, func() { node.Resize(1024); v.apply() }} {
		change()
		for _, c := range calls {
			// The reply goes first, since a request would write the entries again.
			c.reply().becomes(answerTo(c.inside).Frame())
			c.exchange()
		}
	}
}

func TestOnlyTheNodeReachesAProbePort(t *testing.T) {
	inVpcs(t, rig.Options{}, localNode)("of a Pod that admits nothing", func(v vpcs) {
		v.consumes, v.near.probePorts = false, []uint16{backendPort}
		v.near.only(policy.Ingress)
		v.near.only(policy.Egress)
		fromNode := func(p rig.Packet) trip {
			return trip{w: v.world}.through(v.near, bpf.HookPodIngress, func() rig.Visit { return v.near.node.ReceiveFrom("", v.near.id(), p.Frame()) })
		}
		probe := rig.Packet{From: netip.MustParseAddrPort("192.0.2.1:40000"), To: v.near.port(backendPort), Protocol: policy.TCP, Flags: rig.SYN}
		v.near.routed(probe.Frame()).stopsArriving(trace.NoRouteDrop)
		fromNode(*changed(&probe, func(p *rig.Packet) { p.Protocol = policy.UDP })).stopsArriving(trace.NoRouteDrop)
		fromNode(*changed(&probe, func(p *rig.Packet) { p.To = v.near.port(81) })).stopsArriving(trace.NoRouteDrop)
		fromNode(probe).becomes(probe.Frame())

		answer := answerTo(probe)
		answer.Flags = rig.SYN | rig.ACK
		equal(v.world, "left to the node's kernel", v.near.emit(answer.Frame()).becomes(answer.Frame()).toKernel, true)
		answer.Flags = rig.SYN
		equal(v.world, "the Pod's own SYN dropped", v.near.emit(answer.Frame()).dropped, true)
	})
}
