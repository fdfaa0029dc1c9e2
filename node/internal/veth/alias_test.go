//go:build linux

package veth

import (
	"net/netip"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// A veth keeps its alias across upgrades and rollbacks of the agent.
func TestAliasesKeepTheirReleasedForm(t *testing.T) {
	kerneltest.Require(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	runtime.LockOSThread() // Never unlocked, so the thread and its namespace end with the test.
	pod, err := netns.New()
	check(err)
	defer pod.Close()
	node, err := netns.New()
	check(err)
	defer node.Close()
	link := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0", PeerNamespace: netlink.NsFd(pod)}
	link.Name = "pod"
	check(netlink.LinkAdd(link))

	const marked = "juneau-cni:00c0ffee 42 10.1.0.5 shop/db"
	sandbox := Sandbox{PodID: 0xc0ffee, Vpc: 42, Address: netip.MustParseAddr("10.1.0.5")}
	for alias, want := range map[string]Sandbox{"juneau:shop/db": {}, marked: sandbox} {
		check(netlink.LinkSetAlias(link, alias))
		links, err := List()
		check(err)
		if len(links) != 1 || links[0].Pod != "shop/db" || links[0].Sandbox != want {
			t.Errorf("%q reads as %+v", alias, links)
		}
	}

	check(netlink.LinkSetAlias(link, "unmarked"))
	check(Mark(link.Index, "shop/db", sandbox))
	after, err := netlink.LinkByIndex(link.Index)
	check(err)
	if got := after.Attrs().Alias; got != marked {
		t.Errorf("Mark wrote %q, want %q", got, marked)
	}
}
