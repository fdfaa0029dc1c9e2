//go:build linux

package veth

import (
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// The Pod's own veths can have any counters, and any index for themselves and their peers.
func TestOnlyTheRealFarEndShowsABypass(t *testing.T) {
	kerneltest.Require(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	runtime.LockOSThread() // for good: the namespaces end with the thread
	var spaces [3]netns.NsHandle
	for i := range spaces {
		var err error
		spaces[i], err = netns.New()
		check(err)
		defer spaces[i].Close()
	}
	nested, pod, node := spaces[0], spaces[1], spaces[2]
	plug := func(in netns.NsHandle, peer string) *netlink.LinkAttrs {
		check(netns.Set(in))
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.Index = "near", 50
		check(netlink.LinkAdd(&netlink.Veth{LinkAttrs: attrs, PeerName: peer, PeerNamespace: netlink.NsFd(pod)}))
		link, err := netlink.LinkByIndex(attrs.Index)
		check(err)
		return link.Attrs()
	}
	impostor, near := plug(nested, "impostor"), plug(node, "eth0")

	peers, err := openPeers()
	check(err)
	defer peers.Close()
	for index, want := range map[int]bool{near.ParentIndex: true, impostor.ParentIndex: false} {
		far, err := peers.link(near.NetNsID, index)
		check(err)
		far.Attrs().Statistics.RxPackets++
		got, err := bypass(near, far)
		check(err)
		if got != want {
			t.Errorf("a surplus on %s shows a bypass: %t", far.Attrs().Name, got)
		}
	}
}
