//go:build linux

package veth

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// leaseName is an alternative name of a veth, with its index and its Pod's leased address.
// Unlike the alias of the far end, it is out of the Pod's reach.
const leaseName = "juneau-%d-leased-%s"

// RecordLease copies the leased address from the far end of a veth to the node's end.
// Call it before the Pod's containers start, while the far end can be believed.
func RecordLease(index int) error {
	near, peer, err := ends(index)
	if err != nil {
		return err
	}
	addr := notedLease(peer.Attrs().Alias)
	if !addr.IsValid() {
		return nil
	}
	if err := netlink.LinkAddAltName(near, fmt.Sprintf(leaseName, index, addr)); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("record leased address %s on %s: %w", addr, near.Attrs().Name, err)
	}
	return nil
}

// recordedLease returns what RecordLease wrote, or the zero address.
func recordedLease(near *netlink.LinkAttrs) netip.Addr {
	for _, name := range near.AltNames {
		if text, ok := strings.CutPrefix(name, fmt.Sprintf(leaseName, near.Index, "")); ok {
			addr, _ := netip.ParseAddr(text)
			return addr
		}
	}
	return netip.Addr{}
}

// notedLease returns the first IPv4 address that juneau-cni noted in the alias of a Pod's interface.
func notedLease(alias string) netip.Addr {
	if noted, ok := strings.CutPrefix(alias, install.ReplacedAlias); ok {
		for field := range strings.FieldsSeq(noted) {
			if prefix, err := netip.ParsePrefix(field); err == nil && prefix.Addr().Is4() {
				return prefix.Addr()
			}
		}
	}
	return netip.Addr{}
}

// adoptLeases gives a leased address to the Pods that started before agents recorded it.
// Such a Pod can rewrite its note if it has NET_ADMIN, so the note counts only
// if no other link has that address and the node routes it nowhere else.
func adoptLeases(links []Link) {
	for i := range links {
		l := &links[i]
		if l.Leased.IsValid() || !l.noted.IsValid() {
			continue
		}
		taken := slices.ContainsFunc(links, func(other Link) bool { return other.Index != l.Index && other.claims(l.noted) })
		if !taken && !routedElsewhere(l.noted, l.Device) {
			l.Leased = l.noted
		}
	}
}

// claims reports whether the link's Pod has, or says it has, an address of the cluster's own network.
func (l Link) claims(addr netip.Addr) bool {
	switch {
	case l.Leased.IsValid():
		return l.Leased == addr
	case l.noted.IsValid():
		return l.noted == addr
	}
	return l.Sandbox.Vpc == policy.DefaultVpcID && l.Sandbox.Address == addr || slices.Contains(l.PeerAddrs, addr)
}

func routedElsewhere(addr netip.Addr, device int) bool {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil {
		return !errors.Is(err, unix.ENETUNREACH)
	}
	return slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.LinkIndex != device })
}
