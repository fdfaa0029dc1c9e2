package client

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// Service is what lay behind a Service's address when it was looked up.
type Service struct {
	// Name is NAMESPACE/NAME.
	Name  string
	Ports []ServicePort
}

// ServicePort is a port that a Service declares, and its ready backends.
type ServicePort struct {
	policy.NamedPort
	Backends []Backend
}

// Backend is an End with its target port.
type Backend struct {
	End
	Port uint16
}

// Select returns the ports of a protocol and number, either of which may be open
// as in a Selector.
func (s *Service) Select(proto policy.Protocol, port uint16) []ServicePort {
	return slices.DeleteFunc(slices.Clone(s.Ports), func(p ServicePort) bool {
		return proto != policy.AnyProtocol && proto != p.Protocol || port != 0 && port != p.Port
	})
}

// withoutPods returns the objects in force, less the Pods: none has an empty name.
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

// Service returns the End at the first address of NAMESPACE/NAME. A bare NAME is
// in the namespace "default".
func (c *Cluster) Service(ctx context.Context, name string) (End, error) {
	model, err := c.withoutPods(ctx)
	if err != nil {
		return End{}, err
	}
	full, services := name, servicesByName(model)
	if !strings.Contains(name, "/") {
		full = "default/" + name
	}
	service := services[full]
	switch {
	case service == nil:
		return End{}, nearest.Unknown("Service", name, slices.Sorted(maps.Keys(services)))
	case len(service.Addresses()) == 0:
		return End{}, fmt.Errorf("the Service %s has no IPv4 address: its clients dial its Pods, so trace one of those", full)
	}
	return c.serviceEnd(ctx, model, service, service.Addresses()[0])
}

// serviceAt returns the End at the selector's destination, with its Service if it has one.
func (c *Cluster) serviceAt(ctx context.Context, s Selector) (End, error) {
	model, err := c.withoutPods(ctx)
	if err != nil {
		return s.Destination, err
	}
	addr := s.Destination.Addr
	service := model.ServicesAt(addr)
	if len(service) == 0 {
		return s.Destination, nil
	}
	// Services may share an external address, each with ports of its own.
	if target, ok := model.Target(policy.Query{Peer: addr, Protocol: s.Proto, Port: s.Port}); ok {
		return c.serviceEnd(ctx, model, target.Service, addr)
	}
	return c.serviceEnd(ctx, model, service[0], addr)
}

func (c *Cluster) serviceEnd(ctx context.Context, model *policy.Model, service *policy.Service, addr netip.Addr) (End, error) {
	end := End{Addr: addr, Service: &Service{Name: serviceName(service)}}
	request := &nodev1.ListPodsRequest{}
	for _, port := range service.Ports {
		declared := ServicePort{NamedPort: port}
		target, _ := model.Target(policy.Query{Peer: addr, Protocol: port.Protocol, Port: port.Port})
		for _, backend := range target.Backends {
			declared.Backends = append(declared.Backends, Backend{End{Addr: backend.Addr()}, backend.Port()})
			request.Addresses = append(request.Addresses, backend.Addr().AsSlice())
		}
		end.Service.Ports = append(end.Service.Ports, declared)
	}
	if len(request.GetAddresses()) == 0 {
		return end, nil
	}
	pods, err := c.listPods(ctx, request)
	owners := map[netip.Addr]*nodev1.Pod{}
	for _, pod := range pods {
		if pod.GetVpcId() == defaultVpc {
			owners[PodEnd(pod).Addr] = pod
		}
	}
	for _, port := range end.Service.Ports {
		for i, backend := range port.Backends {
			port.Backends[i].Pod = owners[backend.Addr]
		}
	}
	return end, err
}

// Legs returns the selected packets as the hooks see them: as they were sent and,
// if that is to a Service, as they reach each backend that is a Pod.
func (s Selector) Legs() []Selector {
	legs := []Selector{s}
	if s.Destination.Service == nil {
		return legs
	}
	for _, port := range s.Destination.Service.Select(s.Proto, s.Port) {
		for _, backend := range port.Backends {
			leg := Selector{Source: s.Source, Destination: backend.End, Proto: port.Protocol, Port: backend.Port}
			if backend.Addr == s.Source.Addr {
				leg.Source = End{} // It is masqueraded, as whichever address the node picks.
			}
			if backend.Pod != nil {
				legs = append(legs, leg)
			}
		}
	}
	return legs
}

// NAT returns what a Joiner must know to follow the packets through a Service, or
// nil if they meet none.
func (s Selector) NAT() *journey.NAT {
	service := s.Destination.Service
	if service == nil {
		return nil
	}
	nat := &journey.NAT{Service: service.Name, Address: s.Destination.Addr, Client: s.Source.Addr}
	for _, port := range service.Select(s.Proto, s.Port) {
		declared := journey.NATPort{Protocol: port.Protocol, Port: port.Port}
		for _, b := range port.Backends {
			declared.Backends = append(declared.Backends, journey.Backend{Address: netip.AddrPortFrom(b.Addr, b.Port), Pod: b.Pod.GetName()})
		}
		nat.Ports = append(nat.Ports, declared)
	}
	return nat
}

// serviceSubscription follows several legs with one filter in the kernel, since a
// node has few, and discards what else that lets through.
type serviceSubscription struct {
	selector Selector
	// legs are those that cross the node.
	legs []Selector
}

func (t *serviceSubscription) open(ctx context.Context, s session) (receiver[*nodev1.EventBatch], error) {
	t.legs = slices.DeleteFunc(t.selector.Legs(), func(leg Selector) bool {
		source := t.selector.Source.Pod
		return source != nil && source.GetNode() != s.node && leg.Destination.Pod.GetNode() != s.node
	})
	if len(t.legs) == 0 {
		t.legs = []Selector{t.selector}
	}
	wide := t.legs[0]
	for _, leg := range t.legs[1:] {
		if leg.Source.Addr != wide.Source.Addr {
			// Only a hairpin differs, and the source is an end of it too.
			wide.Port = 0
		}
		if leg.Destination.Addr != wide.Destination.Addr {
			wide.Destination = End{}
		}
		if leg.Port != wide.Port {
			wide.Port = 0
		}
	}
	request := wide.request()
	request.VpcId = defaultVpc
	return s.Trace(ctx, request)
}

// admit keeps whole visits: the early steps of a fragment lack its ports.
func (t *serviceSubscription) admit(events []*nodev1.Event) []*nodev1.Event {
	foreign := map[uint64]bool{}
	for _, e := range events {
		foreign[e.GetVisit()] = !slices.ContainsFunc(t.legs, func(leg Selector) bool { return t.carries(leg, e) })
	}
	return slices.DeleteFunc(events, func(e *nodev1.Event) bool { return foreign[e.GetVisit()] })
}

func (t *serviceSubscription) carries(leg Selector, e *nodev1.Event) bool {
	// The kernel chose these by their Pod, or by the packet that they quote.
	if len(e.GetSaddr()) == 0 || journey.IsICMPError(e) {
		return true
	}
	proto := policy.Protocol(e.GetProto() & 0xff)
	portless := !proto.HasPorts() || e.GetSport()|e.GetDport() == 0
	runs := func(from []byte, fromPod string, to []byte, port uint32) bool {
		saddr, _ := netip.AddrFromSlice(from)
		daddr, _ := netip.AddrFromSlice(to)
		source := t.selector.Source.Addr
		masqueraded := !leg.Source.Addr.IsValid() && fromPod == ""
		return (!source.IsValid() || saddr == source || masqueraded) && daddr == leg.Destination.Addr &&
			(leg.Port == 0 || portless || port == uint32(leg.Port))
	}
	return (leg.Proto == policy.AnyProtocol || leg.Proto == proto) &&
		(runs(e.GetSaddr(), e.GetSrcPod(), e.GetDaddr(), e.GetDport()) || runs(e.GetDaddr(), e.GetDstPod(), e.GetSaddr(), e.GetSport()))
}
