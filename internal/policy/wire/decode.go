package wire

import (
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// DecodeAll leaves out the kinds that only a newer agent knows.
func DecodeAll(messages []*nodev1.Object) []policy.Object {
	var objects []policy.Object
	for _, m := range messages {
		if object := Decode(m); object != nil {
			objects = append(objects, object)
		}
	}
	return objects
}

// Decode undoes Encode, and returns nil for an unknown kind. An address, a
// CIDR or a selector that cannot be read matches nothing.
func Decode(m *nodev1.Object) policy.Object {
	namespace, name := m.GetNamespace(), m.GetName()
	switch kind := m.GetKind().(type) {
	case *nodev1.Object_Vpc:
		v := kind.Vpc
		return &policy.Vpc{Name: name, ID: policy.VpcID(v.GetId()), EnforceSecurityGroups: v.GetEnforceSecurityGroups(), Services: v.GetServices()}
	case *nodev1.Object_Subnet:
		s := kind.Subnet
		return &policy.Subnet{Name: name, Vpc: s.GetVpc(), CIDR: decodePrefix(s.GetCidr()), ACL: s.GetNetworkAcl(), RouteTable: s.GetRouteTable()}
	case *nodev1.Object_NatGateway:
		return &policy.NATGateway{Name: name, Vpc: kind.NatGateway.GetVpc()}
	case *nodev1.Object_RouteTable:
		return &policy.RouteTable{Name: name, Vpc: kind.RouteTable.GetVpc(), Routes: each(kind.RouteTable.GetRoutes(), decodeRoute)}
	case *nodev1.Object_NetworkAcl:
		return &policy.NetworkACL{Name: name, Vpc: kind.NetworkAcl.GetVpc(), Rules: decodeBothWays(kind.NetworkAcl, ""), Audit: m.GetAudit()}
	case *nodev1.Object_SecurityGroup:
		return &policy.SecurityGroup{Name: name, Vpc: kind.SecurityGroup.GetVpc(), Rules: decodeBothWays(kind.SecurityGroup, ""), Audit: m.GetAudit()}
	case *nodev1.Object_NamespaceSpec:
		return &policy.Namespace{Name: name, Labels: kind.NamespaceSpec.GetLabels()}
	case *nodev1.Object_Pod:
		return decodePod(policy.NewPodName(namespace, name), kind.Pod)
	case *nodev1.Object_DepartedPod:
		return policy.DepartedPod{Pod: decodePod(policy.NewPodName(namespace, name), kind.DepartedPod)}
	case *nodev1.Object_HostPod:
		p := kind.HostPod
		return &policy.HostPod{Name: policy.NewPodName(namespace, name), Node: p.GetNode(), Workload: policy.Workload(p.GetWorkload()), Labels: p.GetLabels()}
	case *nodev1.Object_NetworkPolicy:
		p := kind.NetworkPolicy
		return &policy.NetworkPolicy{
			Namespace: namespace, Name: name, Selector: decodeSelector(p.GetPodSelector()), Rules: decodeBothWays(p, namespace), Audit: m.GetAudit(),
		}
	case *nodev1.Object_ClusterPolicy:
		p, tier := kind.ClusterPolicy, policy.LayerAdmin
		if p.GetBaseline() {
			tier = policy.LayerBaseline
		}
		return &policy.ClusterPolicy{
			Kind: policy.Kind(p.GetKind()), Name: name, Tier: tier, Priority: int(p.GetPriority()), Subject: decodePodSelector(p.GetSubject(), ""),
			Rules: decodeBothWays(p, ""), Audit: m.GetAudit(), Unenforced: p.GetUnenforced(),
		}
	case *nodev1.Object_AccessPolicy:
		p := kind.AccessPolicy
		return &policy.AccessPolicy{Name: name, Statements: each(p.GetStatements(), decodeStatement), Isolates: p.GetIsolates(), Audit: m.GetAudit()}
	case *nodev1.Object_External:
		x := kind.External
		external := &policy.External{
			Namespace: namespace, Name: name, Addresses: each(x.GetAddresses(), decodeAddr), Labels: x.GetLabels(), Ports: each(x.GetPorts(), decodeNamedPort),
		}
		if remote := x.GetRemote(); remote != nil {
			external.Remote = &policy.Namespace{Name: namespace, Labels: remote.GetLabels()}
		}
		return external
	case *nodev1.Object_RemoteCluster:
		c := kind.RemoteCluster
		cluster := &policy.RemoteCluster{Name: name, Pods: int(c.GetPods()), Fault: c.GetFault()}
		if c != nil && c.Synced != nil {
			cluster.Synced = time.Unix(c.GetSynced(), 0).UTC()
		}
		return cluster
	case *nodev1.Object_Service:
		s := kind.Service
		return &policy.Service{
			Namespace: namespace, Name: name, ClusterIPs: valid(decodeAddr(s.GetClusterIp()), decodeAddr(s.GetClusterIpv6())),
			ExternalIPs: decodeAddrs(s.GetExternalIps(), s.GetExternalIpv6()), Ports: each(s.GetPorts(), decodeNamedPort),
			NodePorts: each(s.GetNodePorts(), decodeNamedPort), Scope: decodeScope(s.GetScope()),
		}
	case *nodev1.Object_EndpointSlice:
		s := kind.EndpointSlice
		return &policy.EndpointSlice{
			Namespace: namespace, Name: name, Service: s.GetService(), Ports: each(s.GetPorts(), decodeNamedPort),
			Ready: decodeAddrs(s.GetReady(), s.GetReadyIpv6()), Draining: decodeAddrs(s.GetDraining(), s.GetDrainingIpv6()),
		}
	case *nodev1.Object_Node:
		return &policy.Node{
			Name: name, Addresses: each(kind.Node.GetAddresses(), decodeAddr), Audit: m.GetAudit(), AuditPodLabels: kind.Node.GetAuditPodLabels(),
			PodCIDRs: valid(decodePrefix(kind.Node.GetPodCidr()), decodePrefix(kind.Node.GetPodCidrIpv6())),
			Labels:   kind.Node.GetLabels(), StatusAddresses: each(kind.Node.GetStatusAddresses(), decodeAddr),
		}
	}
	return nil
}

func decodePod(name policy.PodName, p *nodev1.PodSpec) *policy.Pod {
	pod := &policy.Pod{
		Name: name, UID: p.GetUid(), Workload: policy.Workload(p.GetWorkload()), Node: p.GetNode(), Addresses: decodePodAddresses(p),
		State: policy.PodState(p.GetState() & 0xff), Subnet: p.GetSubnet(), Groups: p.GetSecurityGroups(), Labels: p.GetLabels(),
		ProbePorts: each(p.GetProbePorts(), func(port uint32) uint16 { return uint16(port) }),
		Ports:      each(p.GetPorts(), decodeNamedPort),
	}
	pod.SetLeased(decodeAddr(p.GetLeased()))
	return pod
}

func decodeStatement(s *nodev1.AccessPolicySpec_Statement) policy.Statement {
	return policy.Statement{
		Resources: each(s.GetResources(), func(r *nodev1.PodSelector) *policy.PodSelector { return decodePodSelector(r, "") }),
		Rules:     decodeRules(s.GetRules(), "").List,
	}
}

func decodeRoute(r *nodev1.RouteTableSpec_Route) policy.Route {
	return policy.Route{Dst: decodePrefix(r.GetDst()), Via: r.GetVia(), Gateway: r.GetNatGateway()}
}

func decodeScope(m *nodev1.ServiceScope) *policy.ServiceScope {
	if m == nil {
		return nil
	}
	s := &policy.ServiceScope{
		Vpc: m.GetVpc(), Consumers: m.GetConsumers(), AffinitySeconds: m.GetAffinitySeconds(),
		Selector: m.GetSelector(), PublishesUnready: m.GetPublishesUnready(),
	}
	switch {
	case m.GetShared():
		s.Sharing = policy.SharingOn
	case m.Shared != nil:
		s.Sharing = policy.SharingOff
	}
	return s
}

func decodePodAddresses(p *nodev1.PodSpec) []netip.Addr {
	addrs := each(p.GetOtherAddresses(), decodeAddr)
	if addrs == nil && p.GetDualStack() {
		addrs = []netip.Addr{netip.IPv6Unspecified()}
	}
	if addr := decodeAddr(p.GetAddress()); addr.IsValid() {
		addrs = append([]netip.Addr{addr}, addrs...)
	}
	return addrs
}

func decodeAction(r *nodev1.Rule) policy.Action {
	switch {
	case r.GetDeny():
		return policy.Deny
	case r.GetPass():
		return policy.Pass
	}
	return policy.Allow
}

type bothWays interface {
	GetIngress() *nodev1.Rules
	GetEgress() *nodev1.Rules
}

func decodeBothWays(spec bothWays, namespace string) [2]policy.Rules {
	return [2]policy.Rules{policy.Ingress: decodeRules(spec.GetIngress(), namespace), policy.Egress: decodeRules(spec.GetEgress(), namespace)}
}

func decodeRules(rules *nodev1.Rules, namespace string) policy.Rules {
	return policy.Rules{Stated: rules != nil, Fault: rules.GetFault(), List: each(rules.GetRules(), func(r *nodev1.Rule) policy.Rule {
		return policy.Rule{
			Number: int(r.GetNumber()), Name: r.GetName(), Action: decodeAction(r), Text: r.GetText(), HeldToIPv4: r.GetHeldToIpv4(),
			Peers: each(r.GetPeers(), func(p *nodev1.Peer) policy.Peer { return decodePeer(p, namespace, r.GetDeny()) }),
			Ports: each(r.GetPorts(), decodePort),
		}
	})}
}

func decodePeer(p *nodev1.Peer, namespace string, denies bool) policy.Peer {
	peer := policy.Peer{CIDR: decodePrefix(p.GetCidr()), Except: each(p.GetExcept(), decodePrefix), Group: p.GetSecurityGroup()}
	if s := p.GetSelector(); s != nil {
		peer.Selector = decodePodSelector(s, namespace)
		peer.Selector.Denies = denies
	}
	if p.Nodes != nil {
		peer.Nodes = decodeSelector(p.GetNodes())
	}
	return peer
}

func decodePodSelector(s *nodev1.PodSelector, namespace string) *policy.PodSelector {
	if s != nil && s.Namespaces != nil {
		return &policy.PodSelector{Namespaces: decodeSelector(s.GetNamespaces()), Pods: decodeSelector(s.GetPods())}
	}
	return &policy.PodSelector{Namespace: namespace, Pods: decodeSelector(s.GetPods())}
}

func decodeSelector(s string) labels.Selector {
	selector, err := labels.Parse(s)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

func decodeNamedPort(p *nodev1.NamedPort) policy.NamedPort {
	return policy.NamedPort{Name: p.GetName(), Protocol: policy.Protocol(uint8(p.GetProto())), Port: uint16(p.GetPort())}
}

func decodePort(p *nodev1.Port) policy.Port {
	return policy.Port{Protocol: policy.Protocol(uint8(p.GetProto())), From: uint16(p.GetFrom()), To: uint16(p.GetTo()), Name: p.GetName()}
}

func decodeAddr(b []byte) netip.Addr {
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

func decodeAddrs(ipv4, ipv6 [][]byte) []netip.Addr {
	return append(each(ipv4, decodeAddr), each(ipv6, decodeAddr)...)
}

// valid lists the addresses or prefixes that are not zero.
func valid[T interface{ IsValid() bool }](items ...T) []T {
	var out []T
	for _, item := range items {
		if item.IsValid() {
			out = append(out, item)
		}
	}
	return out
}

func decodePrefix(s string) netip.Prefix {
	prefix, _ := netip.ParsePrefix(s)
	return prefix
}
