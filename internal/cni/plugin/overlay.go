//go:build linux

package plugin

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/install"
)

const (
	maxAlias = 255
	minMTU   = 68
)

// overlay is how a Pod of a Vpc other than default is addressed.
type overlay struct {
	address netip.Prefix
	gateway netip.Addr
	mtu     int
}

func parseOverlay(plan *nodev1.Overlay) (overlay, error) {
	addr, _ := netip.AddrFromSlice(plan.GetAddress())
	gateway, _ := netip.AddrFromSlice(plan.GetGateway())
	o := overlay{netip.PrefixFrom(addr, int(plan.GetPrefixLength())), gateway, int(plan.GetMtu())}
	if !addr.Is4() || !gateway.Is4() || !o.address.IsValid() || o.mtu < minMTU {
		return overlay{}, fmt.Errorf("the agent's plan is unusable: address %s/%d, gateway %s, MTU %d", addr, plan.GetPrefixLength(), gateway, o.mtu)
	}
	return o, nil
}

// apply replaces all that the primary plugin configured inside the Pod.
func (o overlay) apply(s *sandbox, veth netlink.Link) error {
	if err := noteAddresses(s); err != nil {
		return err
	}
	if err := s.setIPv6(false); err != nil {
		return fmt.Errorf("turn IPv6 off: %w", err)
	}
	if err := removeAddresses(s); err != nil {
		return err
	}
	if err := s.nl.LinkSetMTU(s.link, o.mtu); err != nil {
		return fmt.Errorf("set the MTU to %d: %w", o.mtu, err)
	}
	// Never lowered: a bridge takes the smallest MTU of its ports, for all its Pods.
	if veth.Attrs().MTU < o.mtu {
		if err := netlink.LinkSetMTU(veth, o.mtu); err != nil {
			return fmt.Errorf("set the MTU of %s to %d: %w", veth.Attrs().Name, o.mtu, err)
		}
	}
	if err := s.nl.AddrAdd(s.link, &netlink.Addr{IPNet: toIPNet(o.address)}); err != nil {
		return fmt.Errorf("add address %s: %w", o.address, err)
	}
	route := &netlink.Route{LinkIndex: s.link.Attrs().Index, Gw: o.gateway.AsSlice(), Flags: unix.RTNH_F_ONLINK}
	if err := s.nl.RouteReplace(route); err != nil {
		return fmt.Errorf("add the default route via %s: %w", o.gateway, err)
	}
	return nil
}

func noteAddresses(s *sandbox) error {
	if strings.HasPrefix(s.link.Attrs().Alias, install.ReplacedAlias) {
		return nil
	}
	addresses, err := s.addresses()
	if err != nil {
		return err
	}
	alias := install.ReplacedAlias
	for _, a := range addresses {
		if longer := alias + " " + a.String(); len(longer) <= maxAlias {
			alias = longer
		}
	}
	if err := s.nl.LinkSetAlias(s.link, alias); err != nil {
		return fmt.Errorf("set the interface's alias: %w", err)
	}
	return nil
}

// removeAddresses removes routes and neighbours too: the kernel drops those of
// an interface with its last IPv4 address.
func removeAddresses(s *sandbox) error {
	addresses, err := s.nl.AddrList(s.link, netlink.FAMILY_V4)
	if err != nil {
		return fmt.Errorf("list addresses: %w", err)
	}
	for _, a := range addresses {
		// A secondary address may have gone with its primary.
		if err := s.nl.AddrDel(s.link, &a); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return fmt.Errorf("remove address %s: %w", a.IPNet, err)
		}
	}
	return nil
}

// leaveOverlay gives an overlay Pod's interface the primary plugin's addresses
// back: ptp and bridge look there for the masquerading rules to delete. The
// interface goes down first, so nothing can use them.
func leaveOverlay(s *sandbox) error {
	noted, ok := strings.CutPrefix(s.link.Attrs().Alias, install.ReplacedAlias)
	if !ok {
		return nil
	}
	if err := s.nl.LinkSetDown(s.link); err != nil {
		return err
	}
	errs := []error{removeAddresses(s), s.setIPv6(true)}
	for field := range strings.FieldsSeq(noted) {
		address, err := netip.ParsePrefix(field)
		if err == nil {
			err = s.nl.AddrReplace(s.link, &netlink.Addr{IPNet: toIPNet(address)})
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// rewrite makes result describe the interface as apply leaves it. The runtime
// takes status.podIP from there.
func (o overlay) rewrite(result *current.Result, args *skel.CmdArgs) {
	others := slices.DeleteFunc(result.IPs, func(ip *current.IPConfig) bool { return isOn(ip, result, args.IfName) })
	index := slices.IndexFunc(result.Interfaces, func(i *current.Interface) bool { return i.Name == args.IfName && i.Sandbox != "" })
	if index < 0 {
		index = len(result.Interfaces)
		result.Interfaces = append(result.Interfaces, &current.Interface{Name: args.IfName, Sandbox: args.Netns})
	}
	if i := result.Interfaces[index]; i.Mtu != 0 {
		i.Mtu = o.mtu
	}
	result.IPs = slices.Insert(others, 0, &current.IPConfig{Interface: &index, Address: *toIPNet(o.address), Gateway: o.gateway.AsSlice()})
	result.Routes = []*types.Route{{Dst: *toIPNet(netip.PrefixFrom(netip.IPv4Unspecified(), 0)), GW: o.gateway.AsSlice()}}
}
