package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// NATGateway lets the Pods of a Vpc out to wherever a route sends them through it.
type NATGateway struct {
	Name string
	Vpc  string
}

// RouteTable says which addresses outside a Vpc its Subnets may reach.
type RouteTable struct {
	Name string
	Vpc  string
	// Routes have distinct destinations. The longest that holds an address decides.
	Routes []Route
}

// Route is one entry of a RouteTable.
type Route struct {
	Dst netip.Prefix
	// Via is the type of the next hop. Any but ViaNATGateway leads nowhere.
	Via string
	// Gateway names a NATGateway.
	Gateway string
}

// String returns the route as "DST via natGateway NAME".
func (r Route) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s via %s %s", r.Dst, r.Via, r.Gateway))
}

// MaxRoutes is the most routes that a RouteTable may have.
const MaxRoutes = 256

// ViaNATGateway is the one type of next hop that routes.
const ViaNATGateway = "natGateway"

// Ref implements Object.
func (g *NATGateway) Ref() Ref { return Ref{Kind: KindNATGateway, Name: g.Name} }

// Ref implements Object.
func (t *RouteTable) Ref() Ref { return Ref{Kind: KindRouteTable, Name: t.Name} }

// TableName names the Subnet's RouteTable, which need not exist.
func (s *Subnet) TableName() string { return cmp.Or(s.RouteTable, s.Vpc) }

// RouteTableOf returns the RouteTable of an overlay Subnet, or nil if its Vpc has none of that name.
func (m *Model) RouteTableOf(subnet *Subnet) *RouteTable {
	if t := m.RouteTables[subnet.TableName()]; t != nil && t.Vpc == subnet.Vpc && t.Vpc != DefaultVpc {
		return t
	}
	return nil
}

// RouteFault says why a route of a table leads nowhere. It is empty for one that leads out.
func (m *Model) RouteFault(table *RouteTable, route Route) string {
	switch gateway := m.Gateways[route.Gateway]; {
	case route.Via != ViaNATGateway:
		return fmt.Sprintf("a route of type %s routes nothing, and only %s does", route.Via, ViaNATGateway)
	case gateway == nil:
		return fmt.Sprintf("NATGateway %s does not exist", route.Gateway)
	case gateway.Vpc != table.Vpc:
		return fmt.Sprintf("NATGateway %s is in Vpc %s, not in Vpc %s", gateway.Name, gateway.Vpc, table.Vpc)
	}
	return ""
}

// reservedRanges returns the ranges that are no host's on any network.
func reservedRanges() []netip.Prefix {
	prefix := func(a, b byte, bits int) netip.Prefix { return netip.PrefixFrom(netip.AddrFrom4([4]byte{a, b}), bits) }
	return []netip.Prefix{prefix(0, 0, 8), prefix(127, 0, 8), prefix(169, 254, 16), prefix(224, 0, 3)}
}

// Exits says of each prefix whether it leads out of a Subnet, where the longest that holds an address
// decides. It is nil if none does. The Vpc's own Subnets and the reserved ranges are among those that
// do not. The cluster's Pods, Pod ranges, Services and nodes are not, since other maps have them.
func (m *Model) Exits(subnet *Subnet) map[netip.Prefix]bool {
	table := m.RouteTableOf(subnet)
	if table == nil {
		return nil
	}
	closed := reservedRanges()
	for _, s := range m.Subnets {
		if s.Vpc == subnet.Vpc {
			closed = append(closed, s.CIDR)
		}
	}
	exits, open := map[netip.Prefix]bool{}, false
	for _, route := range table.Routes {
		if !slices.ContainsFunc(closed, func(p netip.Prefix) bool { return p.Bits() <= route.Dst.Bits() && p.Contains(route.Dst.Addr()) }) {
			exits[route.Dst] = m.RouteFault(table, route) == ""
			open = open || exits[route.Dst]
		}
	}
	if !open {
		return nil
	}
	for _, prefix := range closed {
		exits[prefix] = false
	}
	return exits
}

// Translates reports whether a Pod is in an overlay Vpc and has Services, a way out or probes.
func (m *Model) Translates(pod *Pod) bool {
	return m.VpcOf(pod).IsOverlay() && len(pod.ProbePorts) > 0 || m.Connected(pod)
}

// Connected reports whether a Pod is in an overlay Vpc and has Services or a way out.
func (m *Model) Connected(pod *Pod) bool {
	vpc := m.VpcOf(pod)
	return vpc.IsOverlay() && (vpc.Services || m.Exits(m.Subnets[pod.Subnet]) != nil)
}
