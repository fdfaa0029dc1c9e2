// Package reach says who reaches whom before a packet is sent: for one pair and
// why, for every pair, and how a change of objects would alter that. It does no
// I/O, and every verdict of a layer comes from the evaluator in package policy.
package reach

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Port is a protocol and, where that has ports, a destination port.
type Port struct {
	Protocol policy.Protocol
	Number   uint16
}

// String reads "tcp/80" or "icmp".
func (p Port) String() string {
	return Span{p.Protocol, p.Number, p.Number}.String()
}

// Compare orders ports by protocol and number.
func (p Port) Compare(o Port) int {
	return cmp.Or(cmp.Compare(p.Protocol, o.Protocol), cmp.Compare(p.Number, o.Number))
}

// flow returns a flow to this port.
func (p Port) flow(from, to End) flow.Flow {
	return flow.Flow{From: from.end(0), To: to.end(p.Number), Protocol: p.Protocol}
}

func (p Port) query(peer netip.Addr) policy.Query {
	return policy.Query{Peer: peer, Protocol: p.Protocol, Port: p.Number}
}

// End is an address, and the one object of the model that owns it, if any does.
type End struct {
	Addr    netip.Addr
	Pod     *policy.Pod
	Service *policy.Service
	Node    *policy.Node
	// HostPod is the hostNetwork Pod that was named, and that the Node stands for.
	HostPod  policy.PodName
	External *policy.External
}

// PodEnd returns a Pod as an End, at its IPv4 address if it has one.
func PodEnd(pod *policy.Pod) End { return End{Addr: pod.Address(0), Pod: pod} }

// String returns a name that [Ends] reads.
func (e End) String() string {
	switch {
	case e.Pod != nil:
		return string(e.Pod.Name)
	case e.Service != nil:
		return ServiceName(e.Service)
	case e.Node != nil:
		return "node/" + e.Node.Name
	case e.External != nil:
		return e.External.String()
	}
	return e.Addr.String()
}

// PodName returns the name of the end's Pod, on the host's network or not, or nothing.
func (e End) PodName() policy.PodName {
	if e.Pod != nil {
		return e.Pod.Name
	}
	return e.HostPod
}

func (e End) end(port uint16) flow.End {
	end := flow.End{Addr: e.Addr, Port: port}
	if e.Pod != nil {
		end.Pod = e.Pod.Name
	}
	return end
}

// ServiceName returns svc/NAMESPACE/NAME.
func ServiceName(s *policy.Service) string { return "svc/" + s.Namespace + "/" + s.Name }

// Ends finds the ends of a flow by their names, as [ParseName] reads them. Of a name that
// stands for many Pods it takes the first, and of two families that both ends have, IPv4.
func Ends(m *policy.Model, source, destination string) (from, to End, err error) {
	var found [2]Named
	for i, s := range []string{source, destination} {
		name, err := ParseName(s, "")
		if err != nil {
			return from, to, err
		}
		if found[i], err = name.Find(m); err != nil {
			return from, to, err
		}
	}
	family, err := sharedFamily(m, found[0], found[1], policy.Families())
	if err != nil {
		return from, to, err
	}
	return withOwners(m, found[0].in(family).Ends[0], found[1].in(family).Ends[0])
}

// withOwners finds what owns an end that is only an address, in the Vpc of the other end first.
func withOwners(m *policy.Model, from, to End) (_, _ End, err error) {
	for _, end := range []*End{&from, &to} {
		if end.External != nil {
			// Of its addresses in the family, it may own only a later one.
			if *end, err = externalEnd(m, end.External, policy.FamilyOf(end.Addr)); err != nil {
				return from, to, err
			}
		}
	}
	// Either end may be the one that settles the Vpc.
	owned, unsettled := from.withOwner(m, to)
	if unsettled == nil {
		from = owned
	}
	if inOverlay(m, from.Pod) && !to.owned() {
		// Another Vpc's Pod may have the address too, and is not where the flow leads.
		if path := m.Path(from.Pod, policy.Query{Peer: to.Addr}); path.Leads == policy.ToOutside || path.Target.Service != nil {
			return from, End{Addr: to.Addr, Service: path.Target.Service, External: m.ExternalAt(to.Addr)}, nil
		}
	}
	if to, err = to.withOwner(m, from); err != nil {
		return from, to, err
	}
	if from, err = from.withOwner(m, to); err == nil && from.Service != nil {
		err = fmt.Errorf("%s is a Service, which opens no flow: name a Pod as the source", from)
	}
	return from, to, err
}

// Hosts names the nodes whose agents know something about these ends that the objects
// lack, the most telling first. It passes over a name that stands for nothing.
func Hosts(m *policy.Model, names ...Name) []string {
	var ends []End
	for _, name := range names {
		if found, err := name.Find(m); err == nil {
			ends = append(ends, found.Ends...)
		}
	}
	var hosts, behind []string
	for _, end := range ends {
		if !end.owned() {
			end = endAt(m, m.Vpcs[policy.DefaultVpc], end.Addr)
		}
		switch {
		case end.Pod != nil:
			hosts = append(hosts, end.Pod.Node)
		case end.Service != nil:
			behind = append(behind, backendHosts(m, end.Service)...)
		case end.Node == nil:
			for name, node := range m.Nodes {
				if node.PodCIDR(policy.FamilyOf(end.Addr)).Contains(end.Addr) {
					hosts = append(hosts, name)
				}
			}
		}
	}
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(append(hosts, behind...), func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

func backendHosts(m *policy.Model, service *policy.Service) (hosts []string) {
	for _, port := range service.Ports {
		for _, backend := range m.OwnBackends(service, port) {
			if pod := m.PodAt(m.Vpcs[service.Vpc()], backend.Addr()); pod != nil {
				hosts = append(hosts, pod.Node)
			}
		}
	}
	return hosts
}

func serviceEnd(s *policy.Service) (End, error) {
	addrs := s.Addresses()
	if len(addrs) == 0 {
		return End{}, errors.New(ServiceName(s) + " has no address, so its clients dial its Pods: name one of those")
	}
	return End{Addr: policy.Family(0).First(addrs), Service: s}, nil
}

func (e End) owned() bool {
	return e.Pod != nil || e.Service != nil || e.Node != nil || e.External != nil
}

// vpc is nil for a Pod whose Subnet or Vpc is missing.
func (e End) vpc(m *policy.Model) *policy.Vpc {
	if e.Pod == nil {
		return m.Vpcs[policy.DefaultVpc]
	}
	return networkOf(m, e.Pod)
}

// networkOf returns the Vpc that carries a Pod's packets, or nil. A node that only
// observes leaves a Pod whose Subnet or Vpc is missing on the cluster's own network.
func networkOf(m *policy.Model, pod *policy.Pod) *policy.Vpc {
	vpc := m.VpcOf(pod)
	if node := m.Nodes[pod.Node]; vpc == nil && node != nil && node.Observing {
		return m.Vpcs[policy.DefaultVpc]
	}
	return vpc
}

func (e End) withOwner(m *policy.Model, other End) (End, error) {
	if e.owned() {
		return e, nil
	}
	// Several nodes may have the address, and a Pod meets its own node's.
	if pod := other.Pod; pod != nil && other.vpc(m) != nil && m.OnNodeOf(pod, e.Addr) && !m.IsClusterIP(e.Addr) && m.PodAt(other.vpc(m), e.Addr) == nil {
		return End{Addr: e.Addr, Node: m.Nodes[pod.Node]}, nil
	}
	if near := endAt(m, other.vpc(m), e.Addr); near.owned() && (other.owned() || len(m.PodsAt(e.Addr)) <= 1) {
		return near, nil
	}
	switch pods := m.PodsAt(e.Addr); len(pods) {
	case 0:
		return endAt(m, m.Vpcs[policy.DefaultVpc], e.Addr), nil
	case 1:
		return End{Addr: e.Addr, Pod: pods[0]}, nil
	default:
		return e, fmt.Errorf("%s is the address of both %s and %s: name the Pod", e.Addr, pods[0].Name, pods[1].Name)
	}
}

// endAt returns an address with its owner in one Vpc, if it has one.
func endAt(m *policy.Model, vpc *policy.Vpc, addr netip.Addr) End {
	end := End{Addr: addr, Pod: m.PodAt(vpc, addr)}
	if end.Pod != nil || vpc == nil || vpc.Name != policy.DefaultVpc {
		return end
	}
	// Under IPVS, or with a DNS cache, nodes hold ClusterIPs too.
	if end.Node = m.NodeAt(addr); end.Node != nil && !m.IsClusterIP(addr) {
		return end
	}
	end.Node, end.External = nil, m.ExternalAt(addr)
	if services := m.ServicesAt(addr); len(services) > 0 {
		end.Service = services[0]
	}
	return end
}
