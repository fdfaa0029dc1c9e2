//go:build linux

package veth

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	sandboxAlias = "juneau-cni:%08x %d %s %s"
	// maxAlias is IFALIASZ without the terminator. It may cut a Pod's name short.
	maxAlias = 255
)

// Sandbox is what juneau-cni set a veth up as. It is kept in the veth's alias,
// so it outlasts the agent and goes with the veth.
type Sandbox struct {
	PodID   uint32
	Vpc     policy.VpcID
	Address netip.Addr
}

// Mark records a sandbox on the veth of that index.
func Mark(index int, pod policy.PodName, s Sandbox) error {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return fmt.Errorf("find interface %d: %w", index, err)
	}
	if !leadsOut(link) {
		return fmt.Errorf("%s is not a veth into another network namespace, so the hooks would not see the Pod's traffic", link.Attrs().Name)
	}
	alias := fmt.Sprintf(sandboxAlias, s.PodID, s.Vpc, s.Address, pod)
	if err := netlink.LinkSetAlias(link, alias[:min(len(alias), maxAlias)]); err != nil {
		return fmt.Errorf("mark %s: %w", link.Attrs().Name, err)
	}
	return nil
}

func parseSandbox(alias string) (pod policy.PodName, s Sandbox, ok bool) {
	var addr string
	_, err := fmt.Sscanf(alias, sandboxAlias, &s.PodID, &s.Vpc, &addr, &pod)
	if err == nil {
		s.Address, err = netip.ParseAddr(addr)
	}
	return pod, s, err == nil
}

// MTU returns that of the interface with this address.
func MTU(addr netip.Addr) (int, error) {
	all, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil {
		return 0, fmt.Errorf("list addresses: %w", err)
	}
	for _, a := range all {
		if a.IP.Equal(addr.AsSlice()) {
			link, err := netlink.LinkByIndex(a.LinkIndex)
			if err != nil {
				return 0, fmt.Errorf("find the interface of %s: %w", addr, err)
			}
			return link.Attrs().MTU, nil
		}
	}
	return 0, fmt.Errorf("no interface has the Node's address, %s", addr)
}
