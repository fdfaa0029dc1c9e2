package client

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// Service is what lay behind a Service's address when it was looked up.
type Service struct {
	// Name is NAMESPACE/NAME.
	Name  string
	Addr  netip.Addr
	Ports []ServicePort

	// addresses holds Addr and the Service's others, of either family.
	addresses []netip.Addr
	// overlay is the Vpc that owns the Service, or nil for Vpc default.
	overlay *policy.Vpc
}

// vpc returns the Vpc of the Service's backends.
func (s *Service) vpc() policy.VpcID {
	if s.overlay == nil {
		return policy.DefaultVpcID
	}
	return s.overlay.ID
}

// ServicePort is a port that a Service declares, and its ready backends.
type ServicePort struct {
	policy.NamedPort
	Backends []Backend
	// Former are the Pods that get no new flows, and may still serve their old ones.
	Former []Backend
}

// All returns the backends that a packet may reach, ready or not.
func (p ServicePort) All() []Backend {
	if len(p.Former) == 0 {
		return p.Backends
	}
	return slices.Concat(p.Backends, p.Former)
}

// Backend is a ready backend with its target port.
type Backend struct {
	netip.AddrPort
	// Pod is nil for a backend that has no hooks, such as a node.
	Pod *nodev1.Pod
}

// Select returns the ports of a protocol and number, either of which may be open
// as in a Selector.
func (s *Service) Select(proto policy.Protocol, port uint16) []ServicePort {
	return slices.DeleteFunc(slices.Clone(s.Ports), func(p ServicePort) bool {
		return proto != policy.AnyProtocol && proto != p.Protocol || port != 0 && port != p.Port
	})
}

// withoutPods returns the objects in force without the Pods, by asking for a name that no Pod has.
func (c *Cluster) withoutPods(ctx context.Context) (*policy.Model, error) { return c.Model(ctx, "") }

func serviceName(s *policy.Service) string { return s.Namespace + "/" + s.Name }

// Services lists the Services as NAMESPACE/NAME, sorted.
func (c *Cluster) Services(ctx context.Context) ([]string, error) {
	model, err := c.withoutPods(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(servicesByName(model))), nil
}

func servicesByName(model *policy.Model) map[string]*policy.Service {
	services := map[string]*policy.Service{}
	for _, s := range model.Services {
		services[serviceName(s)] = s
	}
	return services
}

// Service looks up NAMESPACE/NAME, at its first address. A bare NAME is in the
// namespace "default".
func (c *Cluster) Service(ctx context.Context, name string) (*Service, error) {
	model, err := c.withoutPods(ctx)
	if err != nil {
		return nil, err
	}
	full, services := qualified(name), servicesByName(model)
	service := services[full]
	switch {
	case service == nil:
		return nil, nearest.Unknown("Service", name, slices.Sorted(maps.Keys(services)))
	case len(service.Addresses()) == 0:
		return nil, fmt.Errorf("the Service %s has no address: its clients dial its Pods, so trace one of those", full)
	}
	return c.withBackends(ctx, model, service, service.Addresses()[0], nil)
}

// serviceAt returns the Service that a flow is sent to, or nil if there is none.
func (c *Cluster) serviceAt(ctx context.Context, model *policy.Model, f flow.Flow) (*Service, error) {
	// Services may share an external address, each with ports of its own.
	if target, ok := model.Target(policy.Query{Peer: f.To.Addr, Protocol: f.Protocol, Port: f.To.Port}); ok {
		return c.withBackends(ctx, model, target.Service, f.To.Addr, nil)
	}
	if services := model.ServicesAt(f.To.Addr); len(services) > 0 {
		return c.withBackends(ctx, model, services[0], f.To.Addr, nil)
	}
	return nil, nil
}

// refreshService looks up a Service again. One that has been deleted keeps its address, and has no port.
func (c *Cluster) refreshService(ctx context.Context, before *Service) (*Service, error) {
	namespace, name, _ := strings.Cut(before.Name, "/")
	model, err := c.objectsIn(ctx, []string{namespace}, "")
	if err != nil {
		return nil, err
	}
	service, addr := model.Services[policy.Ref{Kind: policy.KindService, Namespace: namespace, Name: name}], before.Addr
	family := policy.FamilyOf(addr)
	if service == nil || !family.First(service.Addresses()).IsValid() {
		return &Service{Name: before.Name, Addr: addr, overlay: before.overlay}, nil
	}
	if !slices.Contains(service.Addresses(), addr) {
		addr = family.First(service.Addresses())
	}
	return c.withBackends(ctx, model, service, addr, before)
}

// withBackends returns a Service at one of its addresses, with the Pods of its backends. Those that
// it had before, if that is not nil, stay among the Former for as long as their Pods last.
func (c *Cluster) withBackends(ctx context.Context, model *policy.Model, service *policy.Service, addr netip.Addr, before *Service) (*Service, error) {
	found := &Service{Name: serviceName(service), Addr: addr, addresses: service.Addresses()}
	family := policy.FamilyOf(addr)
	if name := service.Vpc(); name != policy.DefaultVpc {
		// Which of the slices' addresses are backends in a Vpc depends on its Pods.
		var err error
		if model, err = c.objectsIn(ctx, []string{service.Namespace}); err != nil {
			return nil, err
		}
		if found.overlay = model.Vpcs[name]; found.overlay == nil {
			return nil, fmt.Errorf("the Service %s belongs to Vpc %s, which does not exist", found.Name, name)
		}
	}
	request := &nodev1.ListPodsRequest{}
	for _, port := range service.Ports {
		declared := ServicePort{NamedPort: port}
		target, _ := model.Target(policy.Query{Peer: addr, Protocol: port.Protocol, Port: port.Port})
		if found.overlay != nil {
			target.Backends = model.VpcBackends(service, port)
		}
		for _, backend := range target.Backends {
			declared.Backends = append(declared.Backends, Backend{AddrPort: backend})
		}
		for _, backend := range model.Draining(service, port) {
			if policy.FamilyOf(backend.Addr()) == family {
				declared.Former = append(declared.Former, Backend{AddrPort: backend})
			}
		}
		if before != nil {
			for _, old := range before.Select(port.Protocol, port.Port) {
				declared.Former = append(declared.Former, old.All()...)
			}
		}
		for _, backend := range declared.All() {
			request.Addresses = append(request.Addresses, backend.Addr().AsSlice())
		}
		found.Ports = append(found.Ports, declared)
	}
	if len(request.GetAddresses()) == 0 {
		return found, nil
	}
	pods, err := c.listPods(ctx, request)
	owners := map[netip.Addr]*nodev1.Pod{}
	for _, pod := range pods {
		// A Pod that is being deleted may still claim the address that another has now.
		if at := family.First(Addresses(pod)); policy.VpcID(pod.GetVpcId()) == found.vpc() && (owners[at] == nil || !pod.GetTerminating()) {
			owners[at] = pod
		}
	}
	for i := range found.Ports {
		found.Ports[i].own(owners)
	}
	return found, err
}

// own gives the backends their Pods, and drops the former ones that are ready again, or whose Pod has ended.
func (p *ServicePort) own(owners map[netip.Addr]*nodev1.Pod) {
	listed := map[netip.AddrPort]bool{}
	for i, backend := range p.Backends {
		p.Backends[i].Pod, listed[backend.AddrPort] = owners[backend.Addr()], true
	}
	var former []Backend
	for _, backend := range p.Former {
		owner := owners[backend.Addr()]
		if owner != nil && !listed[backend.AddrPort] && (backend.Pod == nil || backend.Pod.GetName() == owner.GetName()) {
			former, listed[backend.AddrPort] = append(former, Backend{backend.AddrPort, owner}), true
		}
	}
	slices.SortFunc(former, func(a, b Backend) int { return a.Compare(b.AddrPort) })
	p.Former = former
}

// pods returns the Pods among some of each port's backends, each once. A nil Service has none.
func (s *Service) pods(of func(ServicePort) []Backend) []*nodev1.Pod {
	if s == nil {
		return nil
	}
	pods := map[string]*nodev1.Pod{}
	for _, port := range s.Ports {
		for _, backend := range of(port) {
			if backend.Pod != nil {
				pods[backend.Pod.GetName()] = backend.Pod
			}
		}
	}
	return slices.SortedFunc(maps.Values(pods), func(a, b *nodev1.Pod) int { return strings.Compare(a.GetName(), b.GetName()) })
}

func (s *Service) equal(o *Service) bool {
	same := func(a, b Backend) bool { return a.AddrPort == b.AddrPort && a.Pod.GetName() == b.Pod.GetName() }
	return s == o || s != nil && o != nil && s.Addr == o.Addr && slices.EqualFunc(s.Ports, o.Ports, func(a, b ServicePort) bool {
		return a.NamedPort == b.NamedPort && slices.EqualFunc(a.Backends, b.Backends, same) && slices.EqualFunc(a.Former, b.Former, same)
	})
}
