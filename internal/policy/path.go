package policy

import (
	"fmt"
	"net/netip"
	"slices"
)

// Path is where a flow that a Pod opens leads, whatever policy says of it.
type Path struct {
	Leads Lead
	// DeadEnd is set if it leads Nowhere, and Why then says so in a sentence.
	DeadEnd DeadEnd
	Why     string
	// Pod owns the address, if one does.
	Pod *Pod
	// Target has a Service if the address is one's. Its Backends are addresses of that Service's Vpc.
	Target Target
	// Table, Route and Gateway are set as far as the way out was followed.
	Table   *RouteTable
	Route   *Route
	Gateway *NATGateway
}

// Lead is a kind of destination.
type Lead uint8

// The kinds of destination.
const (
	Nowhere Lead = iota
	// ToCluster is every flow of a Pod in Vpc default, which the cluster's own CNI forwards.
	ToCluster
	// ToPod is a Pod of the same Vpc.
	ToPod
	// ToOwnService changes the destination to a backend in the Vpc.
	ToOwnService
	// ToSharedService changes the destination to a backend in Vpc default, and the source to the leased address.
	ToSharedService
	// ToOutside changes the source to the leased address.
	ToOutside
)

// DeadEnd is what a path lacks.
type DeadEnd uint8

// The dead ends.
const (
	// EndNoVpc is the end for a Pod whose Subnet or Vpc is missing.
	EndNoVpc DeadEnd = iota + 1
	// EndNoPod is an address of the Vpc's Subnets that no Pod has.
	EndNoPod
	// EndNotCarried is IPv6, or a protocol that is not translated.
	EndNotCarried
	// EndNotConsumed is a Service, from a Vpc without spec.service.consume.
	EndNotConsumed
	// EndNotShared is a Service of another Vpc that is not offered to this one.
	EndNotShared
	// EndNoPort is a port or an address of a Service that is not balanced.
	EndNoPort
	// EndNoBackend is a Service without a backend, which refuses at once.
	EndNoBackend
	// EndCluster is a Pod, a Pod range or a node of the cluster.
	EndCluster
	// EndReserved is a loopback, link-local or multicast address.
	EndReserved
	// EndNoRoute is an address that no route holds.
	EndNoRoute
	// EndNoGateway is a route without a NATGateway of its Vpc.
	EndNoGateway
)

func (p Path) ends(end DeadEnd, format string, args ...any) Path {
	p.Leads, p.DeadEnd, p.Why = Nowhere, end, fmt.Sprintf(format, args...)
	return p
}

// Path follows a flow from a Pod as the data plane does. It reads the query's Peer, Protocol and Port.
// It takes for granted that the Pod has a leased address, which files need not give.
func (m *Model) Path(pod *Pod, q Query) Path {
	vpc := m.VpcOf(pod)
	path := Path{Pod: m.PodAt(vpc, q.Peer)}
	switch {
	case vpc == nil:
		return path.ends(EndNoVpc, "Subnet %s or its Vpc does not exist", pod.Subnet)
	case vpc.Name == DefaultVpc:
		path.Leads = ToCluster
		path.Target, _ = m.Target(q)
		return path
	case !q.Peer.Is4():
		return path.ends(EndNotCarried, "Vpc %s carries only IPv4", vpc.Name)
	}
	if service := m.dialledService(vpc, q); service != nil {
		return m.servicePath(service, q)
	}
	if path.Pod != nil {
		path.Leads = ToPod
		return path
	}
	if target, isService := m.Target(q); isService {
		return unusablePath(vpc, target.Service, q.Peer)
	}
	for _, subnet := range m.Subnets {
		if subnet.Vpc == vpc.Name && subnet.CIDR.Contains(q.Peer) {
			return path.ends(EndNoPod, "no Pod of Vpc %s has %s", vpc.Name, q.Peer)
		}
	}
	return m.pathOut(m.Subnets[pod.Subnet], q)
}

// UsableService returns the Service that has a ClusterIP, if an overlay Vpc may use it.
func (m *Model) UsableService(vpc *Vpc, addr netip.Addr) *Service {
	if !vpc.Services || !addr.Is4() {
		return nil
	}
	for _, s := range m.servicesAt[addr] {
		if slices.Contains(s.ClusterIPs, addr) && s.OfferedTo(vpc.Name) {
			return s
		}
	}
	return nil
}

// dialledService returns the usable Service that a flow is for, or nil. A Pod of the
// Vpc that has the same address keeps the ports that the Service does not serve.
func (m *Model) dialledService(vpc *Vpc, q Query) *Service {
	if s := m.UsableService(vpc, q.Peer); s != nil && (s.balancedPort(q) >= 0 || m.PodAt(vpc, q.Peer) == nil) {
		return s
	}
	return nil
}

// balancedPort returns the index of the port that serves a flow from an overlay Vpc, or -1.
func (s *Service) balancedPort(q Query) int {
	return slices.IndexFunc(s.Ports, func(p NamedPort) bool { return p.Balanced() && p.Protocol == q.Protocol && p.Port == q.Port })
}

func (m *Model) servicePath(service *Service, q Query) Path {
	path, name := Path{Leads: ToOwnService, Target: Target{Service: service}}, Describe(service.Ref())
	if service.Vpc() == DefaultVpc {
		path.Leads = ToSharedService
	}
	i := service.balancedPort(q)
	switch {
	case !(NamedPort{Protocol: q.Protocol}).Balanced():
		return path.ends(EndNoPort, "in a Vpc, %s serves only TCP and UDP", name)
	case i < 0:
		return path.ends(EndNoPort, "%s has no port %s/%d", name, q.Protocol, q.Port)
	}
	path.Target.Declared, path.Target.Backends = true, m.VpcBackends(service, service.Ports[i])
	if len(path.Target.Backends) == 0 {
		return path.ends(EndNoBackend, "%s has no ready backend in Vpc %s for %s/%d", name, service.Vpc(), q.Protocol, q.Port)
	}
	return path
}

// unusablePath says why an overlay Vpc may not use an address of a Service.
func unusablePath(vpc *Vpc, service *Service, addr netip.Addr) Path {
	path, name := Path{Target: Target{Service: service}}, Describe(service.Ref())
	switch offered := service.OfferedTo(vpc.Name); {
	case !offered && service.Vpc() != DefaultVpc:
		return path.ends(EndNotShared, "%s belongs to Vpc %s", name, service.Vpc())
	case !offered:
		return path.ends(EndNotShared, "%s of Vpc default is not shared with Vpc %s", name, vpc.Name)
	case !vpc.Services:
		return path.ends(EndNotConsumed, "Vpc %s has no Services, since it does not set spec.service.consume", vpc.Name)
	}
	return path.ends(EndNoPort, "%s is an external address of %s, and a Vpc reaches only its ClusterIP", addr, name)
}

// pathOut follows a flow to an address outside the Vpc that is no Service's.
func (m *Model) pathOut(subnet *Subnet, q Query) Path {
	path := Path{Pod: m.PodAt(m.Vpcs[DefaultVpc], q.Peer), Table: m.RouteTableOf(subnet)}
	switch {
	case slices.ContainsFunc(reservedRanges(), func(p netip.Prefix) bool { return p.Contains(q.Peer) }):
		return path.ends(EndReserved, "%s is a loopback, link-local, multicast or reserved address, to which no route leads", q.Peer)
	case m.places().forNodes(q.Peer):
		return path.ends(EndCluster, "%s is a node of the cluster, to which no route leads", q.Peer)
	case path.Pod != nil || m.places().forPods(q.Peer):
		return path.ends(EndCluster, "%s is an address for the Pods of Vpc default, which Vpc %s reaches only through a shared Service", q.Peer, subnet.Vpc)
	case path.Table == nil:
		return path.ends(EndNoRoute, "Subnet %s has no way out, since Vpc %s has no RouteTable %s", subnet.Name, subnet.Vpc, subnet.TableName())
	}
	for i, route := range path.Table.Routes {
		if route.Dst.Contains(q.Peer) && (path.Route == nil || route.Dst.Bits() > path.Route.Dst.Bits()) {
			path.Route = &path.Table.Routes[i]
		}
	}
	if path.Route == nil {
		return path.ends(EndNoRoute, "RouteTable %s has no route to %s", path.Table.Name, q.Peer)
	}
	if fault := m.RouteFault(path.Table, *path.Route); fault != "" {
		return path.ends(EndNoGateway, "the route to %s in RouteTable %s leads nowhere: %s", path.Route.Dst, path.Table.Name, fault)
	}
	path.Leads, path.Gateway = ToOutside, m.Gateways[path.Route.Gateway]
	return path
}
