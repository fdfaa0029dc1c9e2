//go:build linux

package attach

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"

	"github.com/juneau-top/juneau-top/bpf"
)

// tunnelName is the VXLAN device that carries every overlay Vpc.
const tunnelName = "juneau-vxlan"

// Tunnel creates the VXLAN device if need be, and returns its hook.
func (h *Hooks) Tunnel(port uint16) (Point, error) {
	device, err := tunnelDevice(port)
	if err != nil {
		return Point{}, fmt.Errorf("set up %s: %w", tunnelName, err)
	}
	// The hook comes first, or the kernel would route what arrives.
	p := Point{device.Attrs().Index, bpf.HookVxlanIngress}
	if err := h.Attach(p); err != nil {
		return Point{}, err
	}
	if device.Attrs().Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(device); err != nil {
			return p, fmt.Errorf("set up %s on udp/%d: %w", tunnelName, port, err)
		}
	}
	return p, nil
}

func tunnelDevice(port uint16) (netlink.Link, error) {
	device, err := netlink.LinkByName(tunnelName)
	if vxlan, ok := device.(*netlink.Vxlan); ok && vxlan.Port == int(port) {
		return device, nil
	}
	if err == nil {
		if err := RemoveTunnel(); err != nil {
			return nil, err
		}
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name = tunnelName
	if err := netlink.LinkAdd(&netlink.Vxlan{LinkAttrs: attrs, Port: int(port), FlowBased: true}); err != nil {
		return nil, err
	}
	return netlink.LinkByName(tunnelName)
}

// RemoveTunnel deletes the VXLAN device, if there is one.
func RemoveTunnel() error {
	device, err := netlink.LinkByName(tunnelName)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil
	}
	if err == nil {
		err = netlink.LinkDel(device)
	}
	if err != nil {
		return fmt.Errorf("remove %s: %w", tunnelName, err)
	}
	return nil
}
