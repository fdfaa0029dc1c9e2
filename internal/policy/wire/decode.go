package wire

import (
	"net/netip"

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

// Decode undoes Encode, and returns nil for an unknown kind. An address or a
// CIDR that cannot be read matches nothing.
func Decode(m *nodev1.Object) policy.Object {
	name := m.GetName()
	switch kind := m.GetKind().(type) {
	case *nodev1.Object_Vpc:
		return &policy.Vpc{Name: name, ID: policy.VpcID(kind.Vpc.GetId()), EnforceSecurityGroups: kind.Vpc.GetEnforceSecurityGroups()}
	case *nodev1.Object_Subnet:
		s := kind.Subnet
		return &policy.Subnet{Name: name, Vpc: s.GetVpc(), CIDR: decodePrefix(s.GetCidr()), ACL: s.GetNetworkAcl()}
	case *nodev1.Object_NetworkAcl:
		return &policy.NetworkACL{Name: name, Vpc: kind.NetworkAcl.GetVpc(), Rules: decodeRulesSpec(kind.NetworkAcl)}
	case *nodev1.Object_SecurityGroup:
		return &policy.SecurityGroup{Name: name, Vpc: kind.SecurityGroup.GetVpc(), Rules: decodeRulesSpec(kind.SecurityGroup)}
	case *nodev1.Object_NamespaceSpec:
		return &policy.Namespace{Name: name, Labels: kind.NamespaceSpec.GetLabels()}
	case *nodev1.Object_Pod:
		p := kind.Pod
		return &policy.Pod{
			Name: policy.NewPodName(m.GetNamespace(), name), UID: p.GetUid(), Node: p.GetNode(), Address: decodeAddr(p.GetAddress()),
			Subnet: p.GetSubnet(), Groups: p.GetSecurityGroups(), Labels: p.GetLabels(),
			ProbePorts: each(p.GetProbePorts(), func(port uint32) uint16 { return uint16(port) }),
		}
	case *nodev1.Object_Node:
		return &policy.Node{Name: name, Addresses: each(kind.Node.GetAddresses(), decodeAddr)}
	}
	return nil
}

func decodeRulesSpec(spec *nodev1.RulesSpec) [2]policy.Rules {
	return [2]policy.Rules{policy.Ingress: decodeRules(spec.GetIngress()), policy.Egress: decodeRules(spec.GetEgress())}
}

func decodeRules(rules *nodev1.Rules) policy.Rules {
	return policy.Rules{Stated: rules != nil, Fault: rules.GetFault(), List: each(rules.GetRules(), func(r *nodev1.Rule) policy.Rule {
		return policy.Rule{
			Number: int(r.GetNumber()), Deny: r.GetDeny(), Text: r.GetText(),
			Peers: each(r.GetPeers(), decodePeer), Ports: each(r.GetPorts(), decodePort),
		}
	})}
}

func decodePeer(p *nodev1.Peer) policy.Peer {
	return policy.Peer{CIDR: decodePrefix(p.GetCidr()), Group: p.GetSecurityGroup()}
}

func decodePort(p *nodev1.Port) policy.Port {
	return policy.Port{Protocol: policy.Protocol(uint8(p.GetProto())), From: uint16(p.GetFrom()), To: uint16(p.GetTo())}
}

func decodeAddr(b []byte) netip.Addr {
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

func decodePrefix(s string) netip.Prefix {
	prefix, _ := netip.ParsePrefix(s)
	return prefix
}
