//go:build linux

package node_test

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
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
	index, far := plugFarEnd(w, node, name)
	return index, far.assign
}

// farEnd is the namespace behind a veth.
type farEnd struct {
	*netlink.Handle

	w    *world
	node *rig.Node
	ns   netns.NsHandle
}

func plugFarEnd(w *world, node *rig.Node, name string) (int, farEnd) {
	w.t.Helper()
	near, far := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0"}, farEnd{w: w, node: node}
	node.Do(func() error {
		return andBack(func() (err error) { far.ns, err = netns.New(); return err })
	})
	w.t.Cleanup(func() { far.ns.Close() })
	node.Do(func() (err error) {
		near.Name, near.PeerNamespace = name, netlink.NsFd(far.ns)
		far.Handle, err = netlink.NewHandleAt(far.ns, unix.NETLINK_ROUTE)
		return errors.Join(err, netlink.LinkAdd(near))
	})
	w.t.Cleanup(func() { far.Close() })
	return near.Index, far
}

// andBack runs f, which leaves the thread's network namespace, and returns there.
func andBack(f func() error) error {
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	return errors.Join(f(), netns.Set(home))
}

// do runs f in the namespace.
func (far farEnd) do(f func() error) {
	far.w.t.Helper()
	far.node.Do(func() error {
		return andBack(func() error {
			if err := netns.Set(far.ns); err != nil {
				return err
			}
			return f()
		})
	})
}

// assign sets the only address of its family.
func (far farEnd) assign(addr netip.Addr) {
	link, err := far.LinkByName("eth0")
	far.w.check(err)
	far.w.check(far.LinkSetUp(link))
	old, err := far.AddrList(link, nl.GetIPFamily(addr.AsSlice()))
	far.w.check(err)
	for _, a := range old {
		far.w.check(far.AddrDel(link, &a))
	}
	far.w.check(far.AddrAdd(link, linkAddr(addr)))
}

// linkAddr returns an IPv4 address alone, and an IPv6 one in its /64 and usable at once.
func linkAddr(addr netip.Addr) *netlink.Addr {
	if addr.Is4() {
		return &netlink.Addr{IPNet: netlink.NewIPNet(addr.AsSlice())}
	}
	return &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(64, 128)}, Flags: unix.IFA_F_NODAD}
}
