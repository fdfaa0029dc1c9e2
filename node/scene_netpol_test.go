//go:build linux

package node_test

import (
	"fmt"
	"net/netip"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func sceneNamespaces() []string { return []string{"x", "y", "z"} }

func (s *scene) labels() map[string]string {
	set := map[string]string{}
	for _, key := range []string{"a", "b"} {
		if !s.oneIn(4) {
			set[key] = pick(s, "1", "2", "3")
		}
	}
	return set
}

func (s *scene) selector(extra ...string) labels.Selector {
	texts := append([]string{"", "", "a=1", "b=2", "a", "!b", "a in (1,2)", "b notin (1)", "a notin (3),b"}, extra...)
	selector, err := labels.Parse(pick(s, texts...))
	if err != nil {
		panic(err)
	}
	return selector
}

func (s *scene) portName() string { return pick(s, "http", "metrics") }

func (s *scene) namedPorts() (ports []policy.NamedPort) {
	for range s.IntN(4) {
		ports = append(ports, policy.NamedPort{Name: s.portName(), Protocol: pick(s, policy.TCP, policy.TCP, policy.UDP), Port: max(1, s.port())})
	}
	return ports
}

func (s *scene) addPolicies() {
	for _, namespace := range sceneNamespaces() {
		// A namespace may be heard of after its Pods.
		if !s.oneIn(8) {
			set := s.labels()
			set[policy.NamespaceNameLabel] = namespace
			s.add(&policy.Namespace{Name: namespace, Labels: set})
		}
		for i := range s.IntN(4) {
			s.add(&policy.NetworkPolicy{
				Namespace: namespace, Name: fmt.Sprint("np-", i), Selector: s.selector(),
				Rules: s.bothWays(func(n int) policy.Rule { return s.policyRule(namespace, n) }),
			})
		}
	}
}

func (s *scene) policyRule(namespace string, n int) policy.Rule {
	rule := policy.Rule{Number: n, Ports: s.ports()}
	if s.oneIn(3) {
		rule.Ports = append(rule.Ports, policy.Port{Protocol: pick(s, policy.TCP, policy.UDP), Name: s.portName()})
	}
	for range s.IntN(3) {
		switch s.IntN(3) {
		case 0:
			rule.Peers = append(rule.Peers, policy.Peer{Selector: &policy.PodSelector{Namespace: namespace, Pods: s.peerSelector()}})
		case 1:
			rule.Peers = append(rule.Peers, policy.Peer{Selector: &policy.PodSelector{Namespaces: s.selector(policy.NamespaceNameLabel+"=x", v1alpha1.LabelCluster), Pods: s.peerSelector()}})
		default:
			cidr, holes := s.prefix(), []netip.Prefix(nil)
			for range s.IntN(4) {
				if hole := s.prefix(); hole.Bits() > cidr.Bits() && cidr.Contains(hole.Addr()) {
					holes = append(holes, hole)
				}
			}
			rule.Peers = append(rule.Peers, s.ranges(cidr, holes...)...)
		}
	}
	return rule
}

// addTiers leaves some scenes without a tier, and gives the others policies whose priorities often tie.
func (s *scene) addTiers() {
	for _, tier := range []policy.LayerKind{policy.LayerAdmin, policy.LayerBaseline} {
		for i := range s.IntN(4) {
			p := &policy.ClusterPolicy{
				Kind: policy.KindClusterNetworkPolicy, Name: fmt.Sprint("cnp-", int(tier), "-", i), Tier: tier, Priority: s.IntN(3),
				Subject: s.clusterSelector(false), Rules: s.bothWays(s.tierRule),
			}
			for dir := range p.Rules {
				p.Rules[dir].Stated = len(p.Rules[dir].List) > 0
			}
			s.add(p)
		}
	}
}

func (s *scene) clusterSelector(denies bool) *policy.PodSelector {
	all := labels.NewSelector() // as a parsed one is, unlike Everything
	return &policy.PodSelector{Namespaces: pick(s, all, s.selector(policy.NamespaceNameLabel+"=x")), Pods: pick(s, all, s.peerSelector()), Denies: denies}
}

func (s *scene) tierRule(n int) policy.Rule {
	rule := policy.Rule{Number: n, Action: pick(s, policy.Allow, policy.Deny, policy.Pass), Ports: pick(s, nil, s.ports(), s.ports())}
	if s.oneIn(4) {
		rule.Ports = append(rule.Ports, policy.Port{Name: s.portName()})
	}
	for range 1 + s.IntN(2) {
		switch s.IntN(4) {
		case 0:
			rule.Peers = append(rule.Peers, policy.Peer{Nodes: s.selector()})
		case 1:
			rule.Peers = append(rule.Peers, s.ranges(s.prefix())...)
		default:
			rule.Peers = append(rule.Peers, policy.Peer{Selector: s.clusterSelector(rule.Action == policy.Deny)})
		}
	}
	return rule
}

// addServices gives two Services one external IP now and then.
func (s *scene) addServices() {
	for i := range s.IntN(4) {
		service := &policy.Service{Namespace: "x", Name: fmt.Sprint("svc-", i), ClusterIPs: s.spread(netip.AddrFrom4([4]byte{10, 96, 0, byte(i)}))}
		if s.oneIn(3) {
			service.ExternalIPs = s.spread(netip.MustParseAddr("10.0.2.0"))
		}
		for _, name := range []string{"first", "second"} {
			service.Ports = append(service.Ports, policy.NamedPort{Name: name, Protocol: pick(s, policy.TCP, policy.UDP), Port: max(1, s.port())})
		}
		s.add(service)
		s.services = append(s.services, service)

		for j := range s.IntN(6) {
			slice := &policy.EndpointSlice{Namespace: "x", Name: fmt.Sprint(service.Name, "-", j), Service: service.Name}
			for _, port := range service.Ports {
				slice.Ports = append(slice.Ports, policy.NamedPort{Name: port.Name, Protocol: port.Protocol, Port: max(1, s.port())})
			}
			for range s.IntN(4) {
				if addr := inFamily(policy.Families()[(i+j)%2], pick(s, s.addr(), s.addr(), s.externalAddr())); !addr.IsUnspecified() {
					slice.Ready = append(slice.Ready, addr)
				}
			}
			s.add(slice)
		}
	}
}

// aim turns some flows towards a Service, or towards a port that has a name.
func (s *scene) aim(pod *policy.Pod, dir policy.Direction, flow policy.Query) policy.Query {
	var ports []policy.NamedPort
	switch peer, _ := s.model.PeerAt(s.model.VpcOf(pod), flow.Peer); {
	case len(s.services) > 0 && s.oneIn(4):
		service := pick(s, s.services...)
		flow.Peer, ports = inFamily(policy.FamilyOf(flow.Peer), pick(s, service.Addresses()...)), service.Ports
	case dir == policy.Ingress:
		ports = pod.Ports
	default:
		ports = peer.Ports
	}
	if len(ports) > 0 && !s.oneIn(3) {
		port := pick(s, ports...)
		flow.Protocol, flow.Port = port.Protocol, port.Port
	}
	return flow
}
