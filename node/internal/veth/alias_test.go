//go:build linux

package veth

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// plug moves the test into a node's namespace, and returns a veth from there into a Pod's.
func plug(t *testing.T) (link *netlink.Veth, pod netns.NsHandle, check func(error)) {
	kerneltest.Require(t)
	check = func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	runtime.LockOSThread() // Never unlocked, so the thread and its namespace end with the test.
	pod, err := netns.New()
	check(err)
	node, err := netns.New()
	check(err)
	t.Cleanup(func() { pod.Close(); node.Close() })
	link = &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0", PeerNamespace: netlink.NsFd(pod)}
	link.Name = "pod"
	check(netlink.LinkAdd(link))
	return link, pod, check
}

func TestAddressesOfBothFamiliesAreReadWithoutThoseOfTheLink(t *testing.T) {
	near, pod, check := plug(t)
	inside, err := netlink.NewHandleAt(pod, unix.NETLINK_ROUTE)
	check(err)
	defer inside.Close()
	far, err := inside.LinkByName("eth0")
	check(err)
	for _, cidr := range []string{"169.254.20.10/32", "fd00::2/64", "fe80::2/64"} {
		addr, err := netlink.ParseAddr(cidr)
		check(err)
		check(errors.Join(inside.AddrAdd(far, addr), netlink.AddrAdd(near, addr)))
	}
	found, err := new(Cache).Read()
	check(err)
	want := []netip.Addr{netip.MustParseAddr("169.254.20.10"), netip.MustParseAddr("fd00::2")}
	if !slices.Equal(found.Addresses, want) || !slices.Equal(found.Links[0].PeerAddrs, want) {
		t.Errorf("the node has %v and the Pod %v, want %v for both", found.Addresses, found.Links[0].PeerAddrs, want)
	}
}

func TestLinkLocalAddressIsNoNews(t *testing.T) {
	near, _, check := plug(t)
	check(netlink.LinkSetUp(near))
	sock, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE)
	check(err)
	defer sock.Close()
	for _, cidr := range []string{"fe80::2/64", "fd00::2/64"} {
		addr, err := netlink.ParseAddr(cidr)
		check(err)
		addr.Flags = unix.IFA_F_NODAD
		check(netlink.AddrAdd(near, addr))
	}
	for {
		messages, _, err := sock.Receive()
		check(err)
		if i := slices.IndexFunc(messages, isNews); i >= 0 {
			if m := messages[i]; m.Header.Type != unix.RTM_NEWADDR || !bytes.Contains(m.Data, net.ParseIP("fd00::2")) {
				t.Errorf("the first news is %+v, want the address fd00::2", m)
			}
			return
		}
	}
}

// A veth keeps its alias across upgrades and rollbacks of the agent.
func TestAliasesKeepTheirReleasedForm(t *testing.T) {
	link, _, check := plug(t)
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
