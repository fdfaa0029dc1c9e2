package policy

import (
	"iter"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// ServiceScope is what a Service says of the overlay Vpcs that may use it.
type ServiceScope struct {
	// Vpc owns the Service. It is empty for Vpc default.
	Vpc string
	// Sharing and Consumers count only in Vpc default. Without Consumers, which
	// is sorted, a shared Service is for every Vpc that consumes Services.
	Sharing   Sharing
	Consumers []string
	// AffinitySeconds is how long a client keeps its backend, or zero.
	AffinitySeconds uint32
	// Selector and PublishesUnready are set only in an overlay Vpc. They tell
	// which of the slices' addresses stand for Pods of that Vpc.
	Selector         map[string]string
	PublishesUnready bool
}

// Sharing is what a Service's annotation says of sharing it.
type Sharing uint8

// Without the annotation, only the cluster's DNS and the API server's Service are shared.
const (
	SharingUnstated Sharing = iota
	SharingOn
	SharingOff
)

func (s *Service) scope() ServiceScope {
	if s.Scope == nil {
		return ServiceScope{}
	}
	return *s.Scope
}

// Vpc names the Vpc that owns the Service.
func (s *Service) Vpc() string {
	if s.Scope == nil || s.Scope.Vpc == "" {
		return DefaultVpc
	}
	return s.Scope.Vpc
}

// AffinitySeconds returns how long a client in an overlay Vpc keeps its backend, or zero.
func (s *Service) AffinitySeconds() uint32 { return s.scope().AffinitySeconds }

// Shared reports whether the Service is one of Vpc default that other Vpcs may use.
func (s *Service) Shared() bool {
	essential := s.Namespace == dnsNamespace && s.Name == dnsName || s.Namespace == "default" && s.Name == "kubernetes"
	sharing := s.scope().Sharing
	return s.Vpc() == DefaultVpc && (sharing == SharingOn || sharing == SharingUnstated && essential)
}

// OfferedTo reports whether an overlay Vpc may use the Service, once it consumes Services.
func (s *Service) OfferedTo(vpc string) bool {
	consumers := s.scope().Consumers
	return s.Vpc() == vpc || s.Shared() && (len(consumers) == 0 || slices.Contains(consumers, vpc))
}

// VpcServices yields, in no order, the Services that the Pods of an overlay Vpc may use, each with
// its IPv4 ClusterIP. They may use the ports for which [NamedPort.Balanced] holds.
func (m *Model) VpcServices(vpc *Vpc) iter.Seq2[*Service, netip.Addr] {
	return func(yield func(*Service, netip.Addr) bool) {
		if !vpc.Services || vpc.Name == DefaultVpc {
			return
		}
		for _, s := range m.Services {
			if addr := IPv4.First(s.ClusterIPs); addr.IsValid() && s.OfferedTo(vpc.Name) && !yield(s, addr) {
				return
			}
		}
	}
}

// Balanced reports whether the data plane can balance a Service's port for an overlay Vpc.
func (p NamedPort) Balanced() bool { return p.Protocol == TCP || p.Protocol == UDP }

// VpcBackends returns, sorted, the backends over which the data plane balances one port of a Service
// for an overlay Vpc: the ready ones, or else the draining ones. They are addresses of the Service's own Vpc.
// Those of an overlay depend on its Pods as well as on the slices.
func (m *Model) VpcBackends(service *Service, port NamedPort) []netip.AddrPort {
	ready, draining := m.backends(IPv4, service, port)
	if service.Vpc() != DefaultVpc {
		ready, draining = m.withinVpc(service, ready, PodReady), m.withinVpc(service, draining, PodTerminating)
	}
	backends := readyOrDraining(ready, draining)
	slices.SortFunc(backends, netip.AddrPort.Compare)
	return slices.Compact(backends)
}

// withinVpc keeps the backends that are Pods of an overlay Service's Vpc. A slice lists the selected Pods
// of every Vpc, and Vpcs share addresses, so the Vpc's Pod at an address must itself be selected.
// If another is too, the entry may be that one's, and the Pod's own state decides.
func (m *Model) withinVpc(service *Service, backends []netip.AddrPort, state PodState) []netip.AddrPort {
	scope, selector := service.Scope, labels.ValidatedSetSelector(service.Scope.Selector)
	return slices.DeleteFunc(backends, func(backend netip.AddrPort) bool {
		own := m.PodAt(m.Vpcs[scope.Vpc], backend.Addr())
		if own == nil || len(selector) == 0 {
			return own == nil
		}
		selected := func(pod *Pod) bool {
			return pod.Name.Namespace() == service.Namespace && pod.IPv4() == backend.Addr() && selector.Matches(labels.Set(pod.Labels))
		}
		twin := slices.ContainsFunc(m.byAddress[backend.Addr()], func(pod *Pod) bool { return pod != own && selected(pod) })
		return !selected(own) || twin && own.State != state && !scope.PublishesUnready
	})
}

// OwnBackends returns the backends of one port of a Service as its own Vpc sees them.
func (m *Model) OwnBackends(service *Service, port NamedPort) []netip.AddrPort {
	if service.Vpc() == DefaultVpc {
		return m.Backends(service, port)
	}
	return m.VpcBackends(service, port)
}

// BackendVpc returns the Vpc that holds the backend of a Pod's flow to a Service. If the Service is gone, and nil, it is the Pod's.
func (m *Model) BackendVpc(pod *Pod, service *Service) *Vpc {
	if service == nil {
		return m.VpcOf(pod)
	}
	return m.Vpcs[service.Vpc()]
}
