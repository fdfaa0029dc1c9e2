package lab

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// hop is where a host sends packets for one address.
type hop struct {
	link    string
	gateway netip.Addr // Unset on the last hop.
}

// routes returns those of a node.
func (s *state) routes(self node) map[netip.Addr]hop {
	// The host needs a route to a Service before netfilter gets to pick a backend.
	more := slices.Clone(s.ServiceAddresses)
	if s.HasOutside {
		more = append(more, OutsideAddress())
	}
	return s.routesFrom(self, s.addresses(self), more...)
}

// routesFrom does the work of a CNI plugin for a node or a machine with its own addresses: a host route to every
// other, to every Pod, and to more addresses on the fabric, so that any address may live anywhere. A machine's self is zero.
func (s *state) routesFrom(self node, own []netip.Addr, more ...netip.Addr) map[netip.Addr]hop {
	for _, n := range s.Nodes {
		more = append(more, s.addresses(n)...)
	}
	for _, m := range s.Machines {
		more = append(more, m.Addresses...)
	}
	routes := map[netip.Addr]hop{}
	for _, addr := range more {
		routes[addr] = hop{link: Interface}
	}
	for _, p := range s.Pods {
		for _, addr := range s.routed(p) {
			if p.Node == self {
				routes[addr] = hop{link: p.ID.String()}
			} else {
				routes[addr] = hop{link: Interface, gateway: policy.FamilyOf(addr).First(s.addresses(p.Node))}
			}
		}
	}
	maps.DeleteFunc(routes, func(addr netip.Addr, _ hop) bool {
		return slices.Contains(own, addr) || !policy.FamilyOf(addr).First(own).IsValid()
	})
	return routes
}

// routeProtocol tells the lab's routes from those that a user adds.
const routeProtocol netlink.RouteProtocol = 74

// setRoutes makes the lab's routes in the current namespace exactly these.
func setRoutes(routes map[netip.Addr]hop) error {
	existing, err := listRoutes(&netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	if err != nil {
		return err
	}
	for _, r := range existing {
		addr, _ := netip.AddrFromSlice(r.Dst.IP)
		if _, wanted := routes[addr.Unmap()]; !wanted {
			if err := netlink.RouteDel(&netlink.Route{Dst: r.Dst, Scope: r.Scope, Protocol: routeProtocol}); err != nil {
				return fmt.Errorf("delete the route to %s: %w", addr, err)
			}
		}
	}
	for addr, next := range routes {
		link, err := netlink.LinkByName(next.link)
		if err != nil {
			return fmt.Errorf("route to %s: %s: %w", addr, next.link, err)
		}
		route := &netlink.Route{Dst: ipNet(host(addr)), LinkIndex: link.Attrs().Index, Protocol: routeProtocol, Scope: netlink.SCOPE_LINK}
		if next.gateway.IsValid() {
			route.Gw, route.Flags, route.Scope = next.gateway.AsSlice(), unix.RTNH_F_ONLINK, netlink.SCOPE_UNIVERSE
		}
		if err := netlink.RouteReplace(route); err != nil {
			return fmt.Errorf("route to %s: %w", addr, err)
		}
	}
	return nil
}

// listRoutes returns the routes of both families that have these fields of like.
func listRoutes(like *netlink.Route, fields uint64) ([]netlink.Route, error) {
	routes, err := dump(func() ([]netlink.Route, error) { return netlink.RouteListFiltered(netlink.FAMILY_ALL, like, fields) })
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	return routes, nil
}
