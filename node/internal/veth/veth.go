//go:build linux

// Package veth finds the host-side ends of the Pods' veths.
package veth

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// aliasPrefix marks a veth as a Pod's: the rest of the alias is the Pod's name.
const aliasPrefix = "juneau:"

// Link is the end of a veth in the node's namespace, whose peer is in another.
type Link struct {
	Index int
	Name  string
	MAC   [6]byte
	// Bridge is the MAC address of the bridge that the link is a port of, if any.
	Bridge [6]byte
	// Device is the index of the interface that the node reaches the Pod through: that bridge, or else the link.
	Device int
	// Leased is the IPv4 address that the primary CNI gave an overlay Pod, or zero.
	Leased netip.Addr
	// Pod is the name in the link's alias, if it has one. A long one is cut short: see Names.
	Pod policy.PodName
	// Sandbox is zero unless juneau-cni set the link up.
	Sandbox Sandbox
	PeerMAC [6]byte
	// PeerNamespace is the id by which the node's namespace knows the Pod's.
	PeerNamespace int
	// PeerAddrs is read only for a link without a Pod's name.
	PeerAddrs []netip.Addr
	// Bypass says how packets reach the Pod without crossing the link, if they do.
	Bypass string
	// NATLimit says why netfilter's prerouting may not show where the Pod's packets end up.
	// NATLimit6 is the same for IPv6.
	NATLimit, NATLimit6 error
	// Err says why the far end could not be read. PeerMAC, PeerAddrs and Bypass may then be empty.
	Err error

	alias string
	// noted is the leased address according to the far end.
	noted netip.Addr
}

// List returns the veths that lead out of the current network namespace.
func List() ([]Link, error) {
	all, err := netlink.LinkList()
	for errors.Is(err, netlink.ErrDumpInterrupted) {
		all, err = netlink.LinkList()
	}
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	far, err := openPeers()
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	defer far.Close()
	macs, kinds, nat := map[int][6]byte{}, map[int]string{}, readNAT()
	for _, l := range all {
		macs[l.Attrs().Index] = toMAC(l.Attrs().HardwareAddr)
		kinds[l.Attrs().Index] = l.Type()
	}

	var links []Link
	for _, l := range all {
		attrs := l.Attrs()
		if !leadsOut(l) {
			continue
		}
		link := Link{Index: attrs.Index, Name: attrs.Name, MAC: macs[attrs.Index], Bridge: macs[attrs.MasterIndex], PeerNamespace: attrs.NetNsID, alias: attrs.Alias}
		link.Device, link.Leased = cmp.Or(attrs.MasterIndex, attrs.Index), recordedLease(attrs)
		link.NATLimit, link.NATLimit6 = nat.limit(kinds[attrs.MasterIndex], bridgeIPv4), nat.limit(kinds[attrs.MasterIndex], bridgeIPv6)
		if name, ok := strings.CutPrefix(attrs.Alias, aliasPrefix); ok {
			link.Pod = policy.PodName(name)
		}
		if name, sandbox, ok := parseSandbox(attrs.Alias); ok {
			link.Pod, link.Sandbox = name, sandbox
		}
		// A peer that cannot be found is on its way out. The link stays listed,
		// and so stays policed, until it is gone too.
		if err := link.readPeer(far, attrs); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENODEV) {
			link.Err = fmt.Errorf("read the far end of %s: %w", attrs.Name, err)
		}
		links = append(links, link)
	}
	adoptLeases(links)
	return links, nil
}

func (l *Link) readPeer(far *peers, near *netlink.LinkAttrs) error {
	peer, err := far.link(near.NetNsID, near.ParentIndex)
	if err != nil {
		return err
	}
	l.PeerMAC = toMAC(peer.Attrs().HardwareAddr)
	if l.Sandbox.Vpc != policy.DefaultVpcID {
		l.noted = notedLease(peer.Attrs().Alias)
	}
	bypassed, err := bypass(near, peer)
	if err != nil {
		return err
	}
	if bypassed {
		l.Bypass = BypassOf(l.Name)
	}
	if l.Pod == "" {
		l.PeerAddrs, err = far.addrs(near.NetNsID, near.ParentIndex)
	}
	return err
}

// PeerMTU returns the MTU that the far end of a veth has now.
func PeerMTU(index int) (int, error) {
	_, peer, err := ends(index)
	if err != nil {
		return 0, err
	}
	return peer.Attrs().MTU, nil
}

// ends returns both ends of a veth as they are now.
func ends(index int) (near, peer netlink.Link, err error) {
	if near, err = netlink.LinkByIndex(index); err != nil {
		return nil, nil, fmt.Errorf("find interface %d: %w", index, err)
	}
	far, err := openPeers()
	if err != nil {
		return nil, nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	defer far.Close()
	if peer, err = far.link(near.Attrs().NetNsID, near.Attrs().ParentIndex); err != nil {
		return nil, nil, fmt.Errorf("read the far end of %s: %w", near.Attrs().Name, err)
	}
	return near, peer, nil
}

func leadsOut(l netlink.Link) bool { return l.Type() == "veth" && l.Attrs().NetNsID >= 0 }

// identifies reports whether an address can stand for a Pod or a node. One that IPv6 gives
// every interface holds only on that link. A link-local IPv4 address was put there on purpose.
func identifies(addr netip.Addr) bool {
	return addr.IsValid() && !addr.IsLoopback() && (addr.Is4() || !addr.IsLinkLocalUnicast())
}

// localAddresses returns the addresses that identify the node, sorted.
func localAddresses() ([]netip.Addr, error) {
	all, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for errors.Is(err, netlink.ErrDumpInterrupted) {
		all, err = netlink.AddrList(nil, netlink.FAMILY_ALL)
	}
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	var addrs []netip.Addr
	for _, a := range all {
		if addr, _ := netip.AddrFromSlice(a.IP); identifies(addr.Unmap()) {
			addrs = append(addrs, addr.Unmap())
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs), nil
}

func toMAC(b []byte) (mac [6]byte) {
	copy(mac[:], b)
	return mac
}
