//go:build linux

package node_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

func TestIdlePodWithALinkLocalAddressHasNoDrops(t *testing.T) {
	t.Parallel()
	node, w := rig.New(t, localNode, rig.Options{}), &world{t: t}
	a := &pod{w: w, name: "a", node: node, vpc: policy.DefaultVpc, addr: netip.MustParseAddr("10.0.1.2"), groupSpec: admitsNothing + sealed}
	w.pods = []*pod{a}
	for _, object := range w.objects() {
		node.Enforcer.Put(object)
	}
	index, assign := plug(w, node, "cni0")
	assign(a.addr)
	node.Do(func() error { return syncLinks(node) })

	// With a carrier, the kernel at each end gives itself an address. It reports two
	// multicast groups and checks for a duplicate, and the Pod then asks for a router.
	const messages = 4
	var link netlink.Link = &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Index: index, Statistics: &netlink.LinkStatistics{}}}
	node.Do(func() error { return netlink.LinkSetUp(link) })
	for deadline := time.Now().Add(time.Minute); link.Attrs().Statistics.RxPackets < messages; time.Sleep(20 * time.Millisecond) {
		equal(w, "the Pod's kernel is silent", time.Now().After(deadline), false)
		node.Do(func() (err error) { link, err = netlink.LinkByIndex(index); return err })
	}
	for _, hook := range []bpf.Hook{bpf.HookPodEgress, bpf.HookPodIngress} {
		counts, err := counter.Read(node.Datapath, a.endpoint(), hook)
		w.check(err)
		equal(w, "drops at "+hook.String(), counts.Drops[uint32(trace.NotIPv4Drop)], 0)
	}
	a.emit(ipv6Frame()).stopsLeaving(trace.NotIPv4Drop)
}
