//go:build linux

package veth

import (
	"net/netip"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

func TestPodCannotChooseItsLeasedAddress(t *testing.T) {
	kerneltest.Require(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	runtime.LockOSThread() // for good: the namespaces end with the thread
	pods, err := netns.New()
	check(err)
	defer pods.Close()
	inside, err := netlink.NewHandle()
	check(err)
	defer inside.Close()
	node, err := netns.New()
	check(err)
	defer node.Close()

	const recorded, older = 50, 51
	names := map[int]string{recorded: "recorded", older: "older"}
	for index, name := range names {
		link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name, Index: index}, PeerName: name, PeerNamespace: netlink.NsFd(pods)}
		check(netlink.LinkAdd(link))
		check(netlink.LinkSetUp(link))
	}
	note := func(index int, addresses string) {
		far, err := inside.LinkByName(names[index])
		check(err)
		check(inside.LinkSetAlias(far, install.ReplacedAlias+" "+addresses))
	}
	has := func(index int, want string) {
		t.Helper()
		links, err := List()
		check(err)
		got := map[int]netip.Addr{}
		for _, link := range links {
			got[link.Index] = link.Leased
		}
		if addr, _ := netip.ParseAddr(want); len(got) != len(names) || got[index] != addr {
			t.Errorf("the leases are %v, want %q for %d", got, want, index)
		}
	}

	note(recorded, "fd00::2/64 10.244.0.2/24")
	check(RecordLease(recorded))
	check(RecordLease(recorded))
	note(recorded, "10.244.0.9/24")
	has(recorded, "10.244.0.2")

	note(older, "10.244.0.3/24")
	has(older, "10.244.0.3")
	note(older, "fd00::3/64")
	has(older, "")
	note(older, "10.244.0.2/24")
	has(older, "")
	check(netlink.RouteAdd(&netlink.Route{LinkIndex: recorded, Dst: netlink.NewIPNet([]byte{10, 244, 1, 7})}))
	note(older, "10.244.1.7/24")
	has(older, "")
}
