package client

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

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
}

// ServicePort is a port that a Service declares, and its ready backends.
type ServicePort struct {
	policy.NamedPort
	Backends []Backend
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
		return nil, fmt.Errorf("the Service %s has no IPv4 address: its clients dial its Pods, so trace one of those", full)
	}
	return c.withBackends(ctx, model, service, service.Addresses()[0])
}

// serviceAt returns the Service that a flow is sent to, or nil if there is none.
func (c *Cluster) serviceAt(ctx context.Context, f flow.Flow) (*Service, error) {
	model, err := c.withoutPods(ctx)
	if err != nil {
		return nil, err
	}
	// Services may share an external address, each with ports of its own.
	if target, ok := model.Target(policy.Query{Peer: f.To.Addr, Protocol: f.Protocol, Port: f.To.Port}); ok {
		return c.withBackends(ctx, model, target.Service, f.To.Addr)
	}
	if services := model.ServicesAt(f.To.Addr); len(services) > 0 {
		return c.withBackends(ctx, model, services[0], f.To.Addr)
	}
	return nil, nil
}

// withBackends returns a Service at one of its addresses, with the Pods of its backends.
func (c *Cluster) withBackends(ctx context.Context, model *policy.Model, service *policy.Service, addr netip.Addr) (*Service, error) {
	found := &Service{Name: serviceName(service), Addr: addr}
	request := &nodev1.ListPodsRequest{}
	for _, port := range service.Ports {
		declared := ServicePort{NamedPort: port}
		target, _ := model.Target(policy.Query{Peer: addr, Protocol: port.Protocol, Port: port.Port})
		for _, backend := range target.Backends {
			declared.Backends = append(declared.Backends, Backend{AddrPort: backend})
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
		if policy.VpcID(pod.GetVpcId()) == policy.DefaultVpcID {
			owners[PodEnd(pod).Addr] = pod
		}
	}
	for _, port := range found.Ports {
		for i, backend := range port.Backends {
			port.Backends[i].Pod = owners[backend.Addr()]
		}
	}
	return found, err
}

// Legs returns the selected packets as the hooks see them: as they were sent and,
// if that is to a Service, as they reach each backend that is a Pod.
func (s Selector) Legs() []Selector {
	legs := []Selector{s}
	if s.ToService == nil {
		return legs
	}
	for _, port := range s.ToService.Select(s.Protocol, s.To.Port) {
		for _, backend := range port.Backends {
			leg := s
			leg.To, leg.ToPod, leg.ToService = PodEnd(backend.Pod), backend.Pod, nil
			leg.Protocol, leg.To.Port = port.Protocol, backend.Port()
			if leg.hairpin = backend.Addr() == s.From.Addr; leg.hairpin {
				leg.From, leg.FromPod = flow.End{}, nil // It is masqueraded, as whichever address the node picks.
			}
			if backend.Pod != nil {
				legs = append(legs, leg)
			}
		}
	}
	return legs
}
