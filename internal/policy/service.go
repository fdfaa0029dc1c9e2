package policy

import (
	"net/netip"
	"slices"
)

// Service gives addresses to a set of backends.
type Service struct {
	Namespace, Name string
	// ClusterIPs has at most one address of each family, IPv4 first.
	ClusterIPs []netip.Addr
	// ExternalIPs includes those of load balancers.
	ExternalIPs []netip.Addr
	Ports       []NamedPort
	// NodePorts have no names. They decide no verdict: a flow to one is judged by the node's address.
	NodePorts []NamedPort
	// Scope is nil for a Service that says nothing of Vpcs, as most do.
	Scope *ServiceScope
}

// Addresses returns every address of the Service.
func (s *Service) Addresses() []netip.Addr { return slices.Concat(s.ClusterIPs, s.ExternalIPs) }

// EndpointSlice is some of a Service's backends.
type EndpointSlice struct {
	Namespace, Name string
	Service         string
	// Ports are the target ports, under the names of the Service's ports.
	Ports []NamedPort
	// Ready holds the backends that take new flows. A slice is of one family.
	Ready []netip.Addr
	// Draining holds those that are terminating and still serve.
	Draining []netip.Addr
}

// NamedPort is a port of a container, a Service or an EndpointSlice. The only
// port of a Service may have no name.
type NamedPort struct {
	Name     string
	Protocol Protocol
	Port     uint16
}

// Ref implements Object.
func (s *Service) Ref() Ref { return Ref{Kind: KindService, Namespace: s.Namespace, Name: s.Name} }

// Ref implements Object.
func (s *EndpointSlice) Ref() Ref {
	return Ref{Kind: KindEndpointSlice, Namespace: s.Namespace, Name: s.Name}
}

// ServiceRef returns the reference of the slice's Service.
func (s *EndpointSlice) ServiceRef() Ref {
	return Ref{Kind: KindService, Namespace: s.Namespace, Name: s.Service}
}

// Target is what a flow to a Service's address leads to.
type Target struct {
	Service *Service
	// Declared is false for a port or protocol that a ClusterIP does not serve.
	Declared bool
	// Backends are the ready ones of the flow's family, with their target ports, sorted.
	Backends []netip.AddrPort
}

// ServicesAt returns the Services that have an address, by name.
func (m *Model) ServicesAt(addr netip.Addr) []*Service { return m.servicesAt[addr] }

// Target reports false for a flow that goes where it says. So does one to an
// external IP on a port that no Service declares, since kube-proxy leaves it alone.
func (m *Model) Target(flow Query) (Target, bool) {
	var t Target
	for _, service := range m.servicesAt[flow.Peer] {
		if t.Service == nil && slices.Contains(service.ClusterIPs, flow.Peer) {
			t.Service = service
		}
		for _, port := range service.Ports {
			if port.Protocol == flow.Protocol && port.Port == flow.Port {
				// Of Services that claim the same external IP and port, kube-proxy may pick any.
				t = Target{Service: service, Declared: true, Backends: append(t.Backends, m.BackendsIn(FamilyOf(flow.Peer), service, port)...)}
			}
		}
	}
	slices.SortFunc(t.Backends, netip.AddrPort.Compare)
	t.Backends = slices.Compact(t.Backends)
	return t, t.Service != nil
}

// serviceOf returns the Service that declares a flow's address and port, or nil.
// Unlike Target, it costs the same for any number of backends.
func (m *Model) serviceOf(flow Query) *Service {
	for _, service := range slices.Backward(m.servicesAt[flow.Peer]) {
		if slices.ContainsFunc(service.Ports, func(p NamedPort) bool { return p.Protocol == flow.Protocol && p.Port == flow.Port }) {
			return service
		}
	}
	return nil
}

// Backends returns what [Model.BackendsIn] does, for one family after the other.
func (m *Model) Backends(service *Service, port NamedPort) []netip.AddrPort {
	return append(m.BackendsIn(IPv4, service, port), m.BackendsIn(IPv6, service, port)...)
}

// BackendsIn returns the ready backends of one port of a Service in one family, in no set
// order. Without any it returns the draining ones, to which kube-proxy then falls back.
// It is the view from Vpc default, where a Service of another Vpc has none: see [Model.VpcBackends].
func (m *Model) BackendsIn(family Family, service *Service, port NamedPort) []netip.AddrPort {
	if service.Vpc() != DefaultVpc {
		return nil
	}
	return readyOrDraining(m.backends(family, service, port))
}

func readyOrDraining(ready, draining []netip.AddrPort) []netip.AddrPort {
	if len(ready) == 0 {
		return draining
	}
	return ready
}

// Draining returns the backends of one port of a Service that are terminating and still serve,
// in both families and as Vpc default sees them.
func (m *Model) Draining(service *Service, port NamedPort) []netip.AddrPort {
	if service.Vpc() != DefaultVpc {
		return nil
	}
	var all []netip.AddrPort
	for _, family := range Families() {
		_, draining := m.backends(family, service, port)
		all = append(all, draining...)
	}
	return all
}

func (m *Model) backends(family Family, service *Service, port NamedPort) (ready, draining []netip.AddrPort) {
	add := func(backends []netip.AddrPort, addrs []netip.Addr, port uint16) []netip.AddrPort {
		for _, addr := range addrs {
			if FamilyOf(addr) == family {
				backends = append(backends, netip.AddrPortFrom(addr, port))
			}
		}
		return backends
	}
	for _, slice := range m.slicesOf[service.Ref()] {
		for _, target := range slice.Ports {
			if target.Name == port.Name && target.Protocol == port.Protocol {
				ready, draining = add(ready, slice.Ready, target.Port), add(draining, slice.Draining, target.Port)
			}
		}
	}
	return ready, draining
}

func (m *Model) putService(s *Service) {
	m.deleteService(s.Ref())
	m.Services[s.Ref()] = s
	for _, addr := range s.Addresses() {
		m.servicesAt[addr] = append(m.servicesAt[addr], s)
		slices.SortFunc(m.servicesAt[addr], func(a, b *Service) int { return a.Ref().Compare(b.Ref()) })
	}
}

func (m *Model) deleteService(ref Ref) {
	if s := m.Services[ref]; s != nil {
		delete(m.Services, ref)
		for _, addr := range s.Addresses() {
			unlist(m.servicesAt, addr, s)
		}
	}
}

func (m *Model) putSlice(s *EndpointSlice) {
	m.deleteSlice(s.Ref())
	m.Slices[s.Ref()] = s
	m.slicesOf[s.ServiceRef()] = append(m.slicesOf[s.ServiceRef()], s)
}

func (m *Model) deleteSlice(ref Ref) {
	if s := m.Slices[ref]; s != nil {
		delete(m.Slices, ref)
		unlist(m.slicesOf, s.ServiceRef(), s)
	}
}
