// Package wire carries the policy model through the node API and recordings.
package wire

import (
	"net/netip"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Requested returns the objects of a model that a request asks for.
func Requested(m *policy.Model, request *nodev1.ListObjectsRequest) []policy.Object {
	if namespaces := request.GetNamespaces(); len(namespaces) > 0 {
		return m.ObjectsIn(namespaces, request.GetPods()...)
	}
	objects := m.Objects(request.GetPods()...)
	if request.GetUnaddressed() {
		objects = append(objects, m.Unaddressed(request.GetPods()...)...)
	}
	return objects
}

// EncodeAll encodes each object.
func EncodeAll(objects []policy.Object) []*nodev1.Object { return each(objects, Encode) }

// Encode returns an object's message.
func Encode(object policy.Object) *nodev1.Object {
	ref := object.Ref()
	m := &nodev1.Object{Namespace: ref.Namespace, Name: ref.Name}
	switch o := object.(type) {
	case *policy.Vpc:
		m.Kind = &nodev1.Object_Vpc{Vpc: &nodev1.VpcSpec{Id: uint32(o.ID), EnforceSecurityGroups: o.EnforceSecurityGroups, Services: o.Services}}
	case *policy.Subnet:
		m.Kind = &nodev1.Object_Subnet{Subnet: &nodev1.SubnetSpec{Vpc: o.Vpc, Cidr: encodePrefix(o.CIDR), NetworkAcl: o.ACL, RouteTable: o.RouteTable}}
	case *policy.NATGateway:
		m.Kind = &nodev1.Object_NatGateway{NatGateway: &nodev1.NatGatewaySpec{Vpc: o.Vpc}}
	case *policy.RouteTable:
		m.Kind = &nodev1.Object_RouteTable{RouteTable: &nodev1.RouteTableSpec{Vpc: o.Vpc, Routes: each(o.Routes, encodeRoute)}}
	case *policy.NetworkACL:
		m.Audit = o.Audit
		m.Kind = &nodev1.Object_NetworkAcl{NetworkAcl: encodeRulesSpec(o.Vpc, o.Rules)}
	case *policy.SecurityGroup:
		m.Audit = o.Audit
		m.Kind = &nodev1.Object_SecurityGroup{SecurityGroup: encodeRulesSpec(o.Vpc, o.Rules)}
	case *policy.Namespace:
		m.Kind = &nodev1.Object_NamespaceSpec{NamespaceSpec: &nodev1.NamespaceSpec{Labels: o.Labels}}
	case *policy.Pod:
		m.Kind = &nodev1.Object_Pod{Pod: encodePod(o)}
	case policy.DepartedPod:
		m.Kind = &nodev1.Object_DepartedPod{DepartedPod: encodePod(o.Pod)}
	case *policy.HostPod:
		m.Kind = &nodev1.Object_HostPod{HostPod: &nodev1.PodSpec{Node: o.Node, Workload: string(o.Workload), Labels: o.Labels}}
	case *policy.NetworkPolicy:
		m.Audit = o.Audit
		m.Kind = &nodev1.Object_NetworkPolicy{NetworkPolicy: &nodev1.NetworkPolicySpec{
			PodSelector: o.Selector.String(), Ingress: encodeRules(o.Rules[policy.Ingress]), Egress: encodeRules(o.Rules[policy.Egress]),
		}}
	case *policy.ClusterPolicy:
		m.Audit = o.Audit
		m.Kind = &nodev1.Object_ClusterPolicy{ClusterPolicy: &nodev1.ClusterPolicySpec{
			Kind: string(o.Kind), Baseline: o.Tier == policy.LayerBaseline, Priority: uint32(o.Priority), Subject: encodePodSelector(o.Subject),
			Ingress: encodeRules(o.Rules[policy.Ingress]), Egress: encodeRules(o.Rules[policy.Egress]), Unenforced: o.Unenforced,
		}}
	case *policy.AccessPolicy:
		m.Audit = o.Audit
		m.Kind = &nodev1.Object_AccessPolicy{AccessPolicy: &nodev1.AccessPolicySpec{Isolates: o.Isolates, Statements: each(o.Statements, encodeStatement)}}
	case *policy.External:
		x := &nodev1.ExternalSpec{Addresses: each(o.Addresses, netip.Addr.AsSlice), Labels: o.Labels, Ports: each(o.Ports, encodeNamedPort)}
		if o.Remote != nil {
			x.Remote = &nodev1.NamespaceSpec{Labels: o.Remote.Labels}
		}
		m.Namespace, m.Kind = o.Namespace, &nodev1.Object_External{External: x}
	case *policy.RemoteCluster:
		c := &nodev1.RemoteClusterSpec{Pods: uint32(o.Pods), Fault: o.Fault}
		if !o.Synced.IsZero() {
			c.Synced = new(o.Synced.Unix())
		}
		m.Kind = &nodev1.Object_RemoteCluster{RemoteCluster: c}
	case *policy.Service:
		m.Kind = &nodev1.Object_Service{Service: &nodev1.ServiceSpec{
			ClusterIp: policy.IPv4.First(o.ClusterIPs).AsSlice(), ClusterIpv6: policy.IPv6.First(o.ClusterIPs).AsSlice(),
			ExternalIps: encodeAddrs(policy.IPv4, o.ExternalIPs), ExternalIpv6: encodeAddrs(policy.IPv6, o.ExternalIPs),
			Ports: each(o.Ports, encodeNamedPort), NodePorts: each(o.NodePorts, encodeNamedPort), Scope: encodeScope(o.Scope),
		}}
	case *policy.EndpointSlice:
		m.Kind = &nodev1.Object_EndpointSlice{EndpointSlice: &nodev1.EndpointSliceSpec{
			Service: o.Service, Ports: each(o.Ports, encodeNamedPort),
			Ready: encodeAddrs(policy.IPv4, o.Ready), ReadyIpv6: encodeAddrs(policy.IPv6, o.Ready),
			Draining: encodeAddrs(policy.IPv4, o.Draining), DrainingIpv6: encodeAddrs(policy.IPv6, o.Draining),
		}}
	case *policy.Node:
		m.Audit = o.Audit
		m.Kind = &nodev1.Object_Node{Node: &nodev1.NodeSpec{
			Addresses: each(o.Addresses, netip.Addr.AsSlice), AuditPodLabels: o.AuditPodLabels,
			PodCidr: encodePrefix(o.PodCIDR(policy.IPv4)), PodCidrIpv6: encodePrefix(o.PodCIDR(policy.IPv6)),
			Labels: o.Labels, StatusAddresses: each(o.StatusAddresses, netip.Addr.AsSlice),
		}}
	}
	return m
}

func encodePod(o *policy.Pod) *nodev1.PodSpec {
	return &nodev1.PodSpec{
		Workload: string(o.Workload),
		Uid:      o.UID, Node: o.Node, Address: o.IPv4().AsSlice(), Subnet: o.Subnet, SecurityGroups: o.Groups, Labels: o.Labels,
		State:      nodev1.PodState(o.State),
		ProbePorts: each(o.ProbePorts, func(port uint16) uint32 { return uint32(port) }),
		Ports:      each(o.Ports, encodeNamedPort), DualStack: o.UntoldIPv6(),
		OtherAddresses: encodeAddrs(policy.IPv6, o.Addresses), Leased: o.Leased().AsSlice(),
	}
}

func encodeStatement(s policy.Statement) *nodev1.AccessPolicySpec_Statement {
	return &nodev1.AccessPolicySpec_Statement{Resources: each(s.Resources, encodePodSelector), Rules: encodeRules(policy.Rules{Stated: true, List: s.Rules})}
}

func encodeRoute(r policy.Route) *nodev1.RouteTableSpec_Route {
	return &nodev1.RouteTableSpec_Route{Dst: encodePrefix(r.Dst), Via: r.Via, NatGateway: r.Gateway}
}

func encodeScope(s *policy.ServiceScope) *nodev1.ServiceScope {
	if s == nil {
		return nil
	}
	m := &nodev1.ServiceScope{Vpc: s.Vpc, Consumers: s.Consumers, AffinitySeconds: s.AffinitySeconds, Selector: s.Selector, PublishesUnready: s.PublishesUnready}
	if s.Sharing != policy.SharingUnstated {
		m.Shared = new(s.Sharing == policy.SharingOn)
	}
	return m
}

// encodeAddrs encodes the known addresses of one family.
func encodeAddrs(family policy.Family, addrs []netip.Addr) [][]byte {
	var out [][]byte
	for _, addr := range addrs {
		if policy.FamilyOf(addr) == family && !addr.IsUnspecified() {
			out = append(out, addr.AsSlice())
		}
	}
	return out
}

func encodeRulesSpec(vpc string, rules [2]policy.Rules) *nodev1.RulesSpec {
	return &nodev1.RulesSpec{Vpc: vpc, Ingress: encodeRules(rules[policy.Ingress]), Egress: encodeRules(rules[policy.Egress])}
}

func encodeRules(rules policy.Rules) *nodev1.Rules {
	if !rules.Stated {
		return nil
	}
	return &nodev1.Rules{Fault: rules.Fault, Rules: each(rules.List, func(r policy.Rule) *nodev1.Rule {
		return &nodev1.Rule{
			Number: uint32(r.Number), Name: r.Name, Deny: r.Action == policy.Deny, Pass: r.Action == policy.Pass, Text: r.Text, HeldToIpv4: r.HeldToIPv4,
			Peers: each(r.Peers, encodePeer), Ports: each(r.Ports, encodePort),
		}
	})}
}

func encodePeer(p policy.Peer) *nodev1.Peer {
	m := &nodev1.Peer{Cidr: encodePrefix(p.CIDR), Except: each(p.Except, encodePrefix), SecurityGroup: p.Group}
	if p.Selector != nil {
		m.Selector = encodePodSelector(p.Selector)
	}
	if p.Nodes != nil {
		m.Nodes = new(p.Nodes.String())
	}
	return m
}

func encodePodSelector(s *policy.PodSelector) *nodev1.PodSelector {
	m := &nodev1.PodSelector{Pods: s.Pods.String()}
	if s.Namespaces != nil {
		m.Namespaces = new(s.Namespaces.String())
	}
	return m
}

func encodeNamedPort(p policy.NamedPort) *nodev1.NamedPort {
	return &nodev1.NamedPort{Name: p.Name, Proto: uint32(p.Protocol), Port: uint32(p.Port)}
}

func encodePort(p policy.Port) *nodev1.Port {
	return &nodev1.Port{Proto: uint32(p.Protocol), From: uint32(p.From), To: uint32(p.To), Name: p.Name}
}

func encodePrefix(p netip.Prefix) string {
	if !p.IsValid() {
		return ""
	}
	return p.String()
}

// each keeps an empty list nil, as the model has it.
func each[T, U any](list []T, convert func(T) U) []U {
	var out []U
	for _, item := range list {
		out = append(out, convert(item))
	}
	return out
}
