//go:build linux

package veth

import (
	"errors"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// BypassOf returns the Bypass of a link that has one.
func BypassOf(name string) string { return "another program redirects packets past " + name }

// bypass spots bpf_redirect_peer, which hands a packet to the far end of a veth.
// Since Linux 6.7 that end counts it, and so has received more than this one sent.
// The kernel derives both figures from the same counters but for such packets, and
// only a program on the node can redirect them. So the surplus never shrinks, and
// the Pod cannot cause it.
func bypass(near *netlink.LinkAttrs, far netlink.Link) (bool, error) {
	received := far.Attrs().Statistics
	surplus := func(near *netlink.LinkAttrs) bool {
		return near.Statistics != nil && received != nil && received.RxPackets > near.Statistics.TxPackets
	}
	if !surplus(near) {
		return false, nil
	}
	// The near end was counted first, and may just have fallen behind.
	again, err := netlink.LinkByIndex(near.Index)
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return false, nil
	}
	if err != nil || !surplus(again.Attrs()) {
		return false, err
	}
	return leadsBack(far, near.Index)
}

// leadsBack reports whether far is the peer of this namespace's link. A Pod with
// NET_ADMIN can give its interface's index to another, whose counters it controls.
func leadsBack(far netlink.Link, index int) (bool, error) {
	here, err := netns.Get()
	if err != nil {
		return false, err
	}
	defer here.Close()
	// Netlink names the peer's namespace by the id that the asking one has for it.
	id, err := netlink.GetNetNsIdByFd(int(here))
	return err == nil && leadsOut(far) && far.Attrs().NetNsID == id && far.Attrs().ParentIndex == index, err
}
