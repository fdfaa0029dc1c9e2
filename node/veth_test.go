//go:build linux

package node_test

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/veth"
	"github.com/juneau-top/juneau-top/trace"
)

func TestVethWithoutAnAliasIsFoundByItsPodsAddress(t *testing.T) {
	t.Parallel()
	node := rig.New(t, localNode, rig.Options{})
	w := &world{t: t}
	a := &pod{w: w, name: "a", node: node, vpc: policy.DefaultVpc, addr: netip.MustParseAddr("10.0.1.2"), groupSpec: admitsNothing}
	b := &pod{w: w, name: "b", node: node, vpc: policy.DefaultVpc, addr: netip.MustParseAddr("10.0.2.2")}
	w.pods = []*pod{a, b}
	for _, object := range w.objects() {
		node.Enforcer.Put(object)
	}
	resync := func() { node.Do(func() error { return syncLinks(node) }) }

	_, assign := plug(w, node, "cni0")
	assign(a.addr)
	_, assignStranger := plug(w, node, "stranger0")
	assignStranger(netip.MustParseAddr("10.0.9.9"))
	resync()
	state := node.Enforcer.State()
	equal(w, "endpoints", len(state.Endpoints), 1)
	equal(w, "interfaces with pod_ingress", state.Attachments[bpf.HookPodIngress], 1)
	equal(w, "veth of a", state.Endpoint(a.id()).Link.Name, "cni0")
	a.receive(b.dial(a, policy.TCP, 80).packet().Frame()).stopsArriving(trace.SGDrop)

	// A Pod that takes another's address stays who it is.
	assign(b.addr)
	resync()
	equal(w, "Pods without a veth", len(node.Enforcer.State().Waiting), 1)
	a.emit(b.dial(a, policy.TCP, 80).packet().Frame()).stopsLeaving(trace.SourceAddressDrop)

	// It may outlive its object.
	assign(a.addr)
	node.Enforcer.Delete(a.id().Ref())
	for range 2 {
		resync()
		equal(w, "closed veth", node.Enforcer.State().Endpoints[0].Stances[policy.Egress].Layers[0].Fault, "its Pod has been deleted")
		equal(w, "interfaces with pod_egress", node.Enforcer.State().Attachments[bpf.HookPodEgress], 1)
	}
}

// syncLinks runs inside the node's namespaces.
func syncLinks(node *rig.Node) error {
	links, err := veth.List()
	node.Enforcer.Sync(links)
	return err
}

// plug adds a veth into a new namespace, as a foreign CNI would. It returns the
// near end's index, and a function that sets the only address of the far end.
func plug(w *world, node *rig.Node, name string) (int, func(netip.Addr)) {
	w.t.Helper()
	near := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0"}
	var inside *netlink.Handle
	node.Do(func() error {
		home, err := netns.Get()
		if err != nil {
			return err
		}
		defer home.Close()
		ns, err := netns.New()
		if err != nil {
			return err
		}
		w.t.Cleanup(func() { ns.Close() })
		if err := netns.Set(home); err != nil {
			return err
		}
		if inside, err = netlink.NewHandleAt(ns, unix.NETLINK_ROUTE); err != nil {
			return err
		}
		w.t.Cleanup(func() { inside.Close() })
		near.Name, near.PeerNamespace = name, netlink.NsFd(ns)
		return netlink.LinkAdd(near)
	})
	return near.Index, func(addr netip.Addr) {
		link, err := inside.LinkByName("eth0")
		w.check(err)
		w.check(inside.LinkSetUp(link))
		old, err := inside.AddrList(link, netlink.FAMILY_V4)
		w.check(err)
		for _, a := range old {
			w.check(inside.AddrDel(link, &a))
		}
		w.check(inside.AddrAdd(link, &netlink.Addr{IPNet: netlink.NewIPNet(addr.AsSlice())}))
	}
}
