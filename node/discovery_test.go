//go:build linux

package node_test

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

// The ICMPv6 types of multicast listener discovery and of neighbour discovery.
const (
	listenerQuery = 130 + iota
	listenerReport
	listenerDone
	routerSolicitation
	routerAdvertisement
	neighbourSolicitation
	neighbourAdvertisement
	redirect
	listenerReportV2 = 143
)

var (
	linkLocal = netip.MustParseAddr("fe80::2")
	allNodes  = netip.MustParseAddr("ff02::1")
)

// onLink returns a message of either kind of discovery, as a kernel sends it.
func onLink(from, to netip.Addr, kind uint8) rig.Packet {
	p := rig.Packet{From: netip.AddrPortFrom(from, 0), To: netip.AddrPortFrom(to, 0), Protocol: policy.ICMPv6, Flags: kind, TTL: 255, Payload: make([]byte, 16)}
	if kind <= listenerDone || kind == listenerReportV2 {
		routerAlert := []byte{5, 2}
		p.TTL, p.Extensions = 1, []rig.Extension{{Type: unix.IPPROTO_HOPOPTS, Body: routerAlert}}
	}
	return p
}

// passesUnseen checks that the frame got through without a step.
func (t trip) passesUnseen() {
	t.w.t.Helper()
	if t.dropped || len(t.steps) > 0 || len(t.counted) > 0 {
		t.w.t.Fatalf("want it to pass without a step, got dropped=%t at %s: %q", t.dropped, t.hook, t.counted)
	}
}

func TestDiscoveryPassesASealedPodButCannotLeaveTheLink(t *testing.T) {
	overIPv6(t, rig.Options{}, func(w *world, a, b *pod) {
		a.group(admitsNothing + sealed)
		b.group(admitsNothing + sealed)
		for _, p := range []rig.Packet{
			onLink(netip.IPv6Unspecified(), netip.MustParseAddr("ff02::1:ff00:2"), neighbourSolicitation),
			onLink(a.addr, netip.MustParseAddr("ff02::1:ff00:2"), neighbourSolicitation),
			onLink(a.addr, linkLocal, neighbourAdvertisement),
			onLink(a.addr, b.addr, neighbourAdvertisement),
			onLink(a.addr, w.addr("192.0.2.1"), neighbourAdvertisement), // Its node is in another /64.
			onLink(linkLocal, netip.MustParseAddr("ff02::2"), routerSolicitation),
			onLink(linkLocal, allNodes, listenerQuery),
			onLink(linkLocal, allNodes, listenerReport),
			onLink(linkLocal, allNodes, listenerDone),
			onLink(netip.IPv6Unspecified(), netip.MustParseAddr("ff02::16"), listenerReportV2),
		} {
			a.send(b, p.Frame()).passesUnseen()
		}
		for _, kind := range []uint8{routerAdvertisement, redirect} {
			b.receive(onLink(linkLocal, b.addr, kind).Frame()).passesUnseen()
		}
		equal(w, "entries", len(a.node.Conntrack()), 0)

		outside := w.addr("198.51.100.1")
		forwarded, farReport := onLink(a.addr, b.addr, neighbourSolicitation), onLink(linkLocal, allNodes, listenerReport)
		forwarded.TTL, farReport.TTL = 254, 2
		for _, frame := range [][]byte{
			forwarded.Frame(), farReport.Frame(), onLink(a.addr, outside, listenerReport).Frame(), onLink(a.addr, b.addr, neighbourSolicitation).Fragment(0, 8),
		} {
			a.emit(frame).stopsLeaving(trace.SGDrop)
			b.receive(frame).stopsArriving(trace.SGDrop)
		}
		a.emit(onLink(a.addr, outside, neighbourAdvertisement).Frame()).stopsLeaving(trace.SGDrop)
		// The node may route it to b, which would judge it by the forged source.
		a.emit(onLink(outside, b.addr, neighbourAdvertisement).Frame()).stopsLeaving(trace.SourceAddressDrop)
	})
}

func TestPolicedPodCannotPoseAsARouter(t *testing.T) {
	overIPv6(t, rig.Options{}, func(w *world, a, b *pod) {
		advertisement := onLink(linkLocal, allNodes, routerAdvertisement)
		frames := [][]byte{
			advertisement.Frame(),
			onLink(linkLocal, b.addr, redirect).Frame(),
			advertisement.Fragment(0, 8),
			behind(advertisement, options(maxExtensions)...).Frame(),
			behind(advertisement, options(maxExtensions+1)...).Frame(),
		}
		for _, frame := range frames {
			a.emit(frame).passes()
		}
		// Its egress has no policy.
		a.acl("ingress: [{priority: 1, action: allow}]")
		for _, frame := range frames {
			equal(w, "policed by", a.emit(frame).stopsLeaving(trace.RouterDrop).Policy, "NetworkACL/a")
		}
		a.node.SwitchMode(true)
		a.emit(frames[0]).isFlagged(trace.RouterDrop)
		a.node.SwitchMode(false)
	})
}

func TestIPv6SourceMustBeThePodsOrOfItsLink(t *testing.T) {
	overIPv6(t, rig.Options{}, func(w *world, a, b *pod) {
		ipv4Only := w.declare("c", a.node, "10.0.3.2")
		ipv4Only.addr = inFamily(policy.IPv4, ipv4Only.addr)
		w.apply()
		from := func(addr netip.Addr) []byte { return datagram(addr, b.addr) }
		for _, p := range []*pod{a, ipv4Only} {
			p.emit(from(linkLocal)).passes()
			for _, taken := range []netip.Addr{b.addr, w.addr("192.0.2.2"), netip.IPv6Unspecified()} {
				p.emit(from(taken)).stopsLeaving(trace.SourceAddressDrop)
			}
		}
		// A Pod may have IPv6 that Kubernetes does not know of.
		a.emit(from(w.addr("10.0.3.2"))).stopsLeaving(trace.SourceAddressDrop)
		ipv4Only.emit(from(w.addr("10.0.3.2"))).passes()
	})
}

func TestNeighbourIsJudgedAsItselfUnderItsLinkLocalAddress(t *testing.T) {
	overIPv6(t, rig.Options{}, func(w *world, a, b *pod) {
		b.acl(`ingress: [{priority: 1, action: deny, cidr: "` + a.addr.String() + `/128"}, {priority: 2, action: allow}]`)
		w.apply()
		a.send(b, datagram(linkLocal, b.addr)).stopsArriving(trace.ACLDrop)
		b.receive(datagram(linkLocal.Next(), b.addr)).passes(trace.ACLPass)
	})
}

func TestOverlayCarriesNoIPv6(t *testing.T) {
	t.Parallel()
	w, a, b := twoPods(t, network{"blue", policy.IPv4}, rig.New(t, localNode, rig.Options{}))
	a.in(policy.IPv6).dial(b.in(policy.IPv6), policy.UDP, 53).request().hasNoRoute()
	solicitation := onLink(linkLocal, allNodes, neighbourSolicitation).Frame()
	for _, trip := range []trip{a.emit(solicitation), a.receive(solicitation)} {
		equal(w, "discovery is dropped without a step", trip.dropped && len(trip.steps) == 0, true)
	}
}

// wired gives a Pod a veth with a kernel at its far end. It returns the near end, which is down.
func wired(t *testing.T, addr, groupSpec string) (w *world, p *pod, near netlink.Link, far farEnd) {
	t.Helper()
	t.Parallel()
	node := rig.New(t, localNode, rig.Options{Untraced: true})
	w = &world{t: t, nodes: []*rig.Node{node}}
	p = &pod{w: w, name: "a", node: node, vpc: policy.DefaultVpc, addr: netip.MustParseAddr(addr), groupSpec: groupSpec}
	w.pods = []*pod{p}
	for _, object := range w.objects() {
		node.Enforcer.Put(object)
	}
	index, far := plugFarEnd(w, node, "cni0")
	far.assign(p.addr)
	node.Do(func() error { return syncLinks(node) })
	return w, p, &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Index: index, Statistics: &netlink.LinkStatistics{}}}, far
}

func (p *pod) hasNoDrops() {
	p.w.t.Helper()
	for _, hook := range []bpf.Hook{bpf.HookPodEgress, bpf.HookPodIngress} {
		counts, err := counter.Read(p.node.Datapath, p.endpoint(), hook)
		if p.w.check(err); len(counts.Drops) > 0 {
			p.w.t.Errorf("the drops at %s are %v, want none", hook, counts.Drops)
		}
	}
}

func TestIdlePodWithALinkLocalAddressHasNoDrops(t *testing.T) {
	w, a, link, _ := wired(t, "10.0.1.2", admitsNothing+sealed)
	// With a carrier, the kernel at each end gives itself an address. It reports two
	// multicast groups and checks for a duplicate, and the Pod then asks for a router.
	const messages = 4
	a.node.Do(func() error { return netlink.LinkSetUp(link) })
	for deadline := time.Now().Add(time.Minute); link.Attrs().Statistics.RxPackets < messages; time.Sleep(20 * time.Millisecond) {
		equal(w, "the Pod's kernel is silent", time.Now().After(deadline), false)
		a.node.Do(func() (err error) { link, err = netlink.LinkByIndex(link.Attrs().Index); return err })
	}
	a.hasNoDrops()
	a.emit(datagram(linkLocal, allNodes)).stopsLeaving(trace.SGDrop)
}

// Each end must first find the other's MAC address, through the hooks.
func TestPolicedPodAndItsNodeConnectOverIPv6(t *testing.T) {
	w, a, link, far := wired(t, "fd0a::1:0:2", admitsAll)
	gateway := netip.MustParseAddr("fd0a::1:0:1")
	var onNode, inPod net.Listener
	listen := func() (net.Listener, error) { return new(net.ListenConfig).Listen(t.Context(), "tcp6", ":80") }
	dial := func(to netip.Addr) error {
		conn, err := (&net.Dialer{Timeout: time.Minute}).DialContext(t.Context(), "tcp6", netip.AddrPortFrom(to, 80).String())
		if err != nil {
			return err
		}
		return conn.Close()
	}
	a.node.Do(func() (err error) {
		onNode, err = listen()
		// Neither end has IPv6 until the kernel has noticed the carrier, which may take longer than the usual three solicitations.
		return errors.Join(err, sysctl("ipv6/neigh/cni0/mcast_solicit", "60"), netlink.LinkSetUp(link), netlink.AddrAdd(link, linkAddr(gateway)))
	})
	defer onNode.Close()
	far.do(func() (err error) { inPod, err = listen(); return err })
	defer inPod.Close()

	// The kubelet probes.
	a.node.Do(func() error { return dial(a.addr) })
	// The Pod dials out, once it has forgotten its neighbour.
	eth0, err := far.LinkByName("eth0")
	w.check(err)
	w.check(far.NeighDel(&netlink.Neigh{LinkIndex: eth0.Attrs().Index, IP: gateway.AsSlice()}))
	far.do(func() error { return dial(gateway) })
	a.hasNoDrops()
	equal(w, "connections that the hooks saw", a.outcomes()[trace.Connected], 2)
}
