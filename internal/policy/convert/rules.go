package convert

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// NetworkACL converts an ACL. A direction past a limit is no error: it gets a
// Fault, and the other direction works as written.
func NetworkACL(in *v1alpha1.NetworkACL) (*policy.NetworkACL, Report) {
	var r Report
	r.metadata(&in.ObjectMeta)
	r.name(spec("vpc"), in.Spec.Vpc)
	acl := &policy.NetworkACL{Name: in.Name, Vpc: in.Spec.Vpc, Audit: policy.HasAuditLabel(in.Labels), Rules: [2]policy.Rules{
		policy.Ingress: r.aclRules(policy.Ingress, in.Spec.Ingress),
		policy.Egress:  r.aclRules(policy.Egress, in.Spec.Egress),
	}}
	if acl.Vpc == policy.DefaultVpc {
		for _, rules := range acl.Rules {
			holdToIPv4(rules.List)
		}
	}
	return acl, r
}

// holdToIPv4 narrows to IPv4 each rule that allows any peer after rules that deny ranges
// of IPv4 only. The denied peers would otherwise get in by their IPv6 addresses.
func holdToIPv4(list []policy.Rule) {
	denied := map[policy.Family]bool{}
	for i := range list {
		switch rule := &list[i]; {
		case rule.Action == policy.Deny && len(rule.Peers) > 0:
			denied[policy.FamilyOf(rule.Peers[0].CIDR.Addr())] = true
		case rule.Action == policy.Allow && len(rule.Peers) == 0 && denied[policy.IPv4] && !denied[policy.IPv6]:
			rule.Peers, rule.HeldToIPv4 = []policy.Peer{{CIDR: netip.PrefixFrom(netip.IPv4Unspecified(), 0)}}, true
		}
	}
}

// SecurityGroup converts a group. Limits are treated as in [NetworkACL].
func SecurityGroup(in *v1alpha1.SecurityGroup) (*policy.SecurityGroup, Report) {
	var r Report
	r.metadata(&in.ObjectMeta)
	r.name(spec("vpc"), in.Spec.Vpc)
	var ingress, egress []policy.Rule
	for i, rule := range in.Spec.Ingress {
		ingress = append(ingress, r.groupRule(policy.Ingress, i, rule.From, rule.Traffic, rule.Description))
	}
	for i, rule := range in.Spec.Egress {
		egress = append(egress, r.groupRule(policy.Egress, i, rule.To, rule.Traffic, rule.Description))
	}
	return &policy.SecurityGroup{Name: in.Name, Vpc: in.Spec.Vpc, Audit: policy.HasAuditLabel(in.Labels), Rules: [2]policy.Rules{
		policy.Ingress: limited(policy.Ingress, in.Spec.Ingress != nil, ingress),
		policy.Egress:  limited(policy.Egress, in.Spec.Egress != nil, egress),
	}}, r
}

func limited(dir policy.Direction, stated bool, list []policy.Rule) policy.Rules {
	if fault := policy.LimitFault(dir, list); fault != "" {
		return policy.Rules{Stated: true, Fault: fault}
	}
	return policy.Rules{Stated: stated, List: list}
}

func (r *Report) aclRules(dir policy.Direction, in []v1alpha1.NetworkACLRule) policy.Rules {
	var list []policy.Rule
	taken := map[int32]*field.Path{}
	for i, rule := range in {
		at := spec(dir.String()).Index(i)
		switch first := taken[rule.Priority]; {
		case rule.Priority < 1 || rule.Priority > math.MaxUint16:
			r.errorf(at.Child("priority"), "must be a number from 1 to %d", math.MaxUint16)
		case first != nil:
			r.errorf(at.Child("priority"), "%d is also the priority of %s: each rule of a direction needs its own", rule.Priority, first)
		default:
			taken[rule.Priority] = at
		}
		list = append(list, r.aclRule(at, rule))
	}
	slices.SortStableFunc(list, func(a, b policy.Rule) int { return cmp.Compare(a.Number, b.Number) })
	return limited(dir, in != nil, list)
}

func (r *Report) aclRule(at *field.Path, in v1alpha1.NetworkACLRule) policy.Rule {
	action := v1alpha1.Action(strings.ToLower(string(in.Action)))
	switch action {
	case v1alpha1.ActionAllow, v1alpha1.ActionDeny:
	case "":
		r.errorf(at.Child("action"), "is required: use allow or deny")
	default:
		r.errorf(at.Child("action"), "unknown action %q: use allow or deny", in.Action)
	}
	out := policy.Rule{Number: int(in.Priority), Ports: r.traffic(at, in.Traffic)}
	if action != v1alpha1.ActionAllow {
		out.Action = policy.Deny
	}
	var text flowMap
	text.add("priority", fmt.Sprint(in.Priority))
	text.add("action", string(action))
	text.add("protocol", protocolText(in.Traffic, out.Ports))
	if in.CIDR != "" {
		out.Peers = []policy.Peer{{CIDR: r.cidr(at.Child("cidr"), in.CIDR)}}
		text.add("cidr", cidrText(out.Peers[0].CIDR.String()))
	}
	text.add("ports", flowList(in.Ports, portText))
	text.add("description", flowString(in.Description))
	out.Text = text.String()
	return out
}

func (r *Report) groupRule(dir policy.Direction, index int, peers []v1alpha1.Peer, traffic v1alpha1.Traffic, description string) policy.Rule {
	at := spec(dir.String()).Index(index)
	side := peersField(dir)
	out := policy.Rule{Number: index}
	for i, peer := range peers {
		out.Peers = append(out.Peers, r.peer(at.Child(side).Index(i), peer))
	}
	out.Ports = r.traffic(at, traffic)
	var text flowMap
	text.add(side, flowList(out.Peers, peerText))
	text.add("protocol", protocolText(traffic, out.Ports))
	text.add("ports", flowList(traffic.Ports, portText))
	text.add("description", flowString(description))
	out.Text = text.String()
	return out
}

func peersField(dir policy.Direction) string {
	return [...]string{policy.Ingress: "from", policy.Egress: "to"}[dir]
}

func (r *Report) peer(at *field.Path, in v1alpha1.Peer) policy.Peer {
	switch {
	case (in.CIDR != "") == (in.SecurityGroupRef != nil):
		r.errorf(at, "a peer needs exactly one of cidr and securityGroupRef")
		return policy.Peer{}
	case in.CIDR != "":
		return policy.Peer{CIDR: r.cidr(at.Child("cidr"), in.CIDR)}
	}
	r.name(at.Child("securityGroupRef", "name"), in.SecurityGroupRef.Name)
	return policy.Peer{Group: in.SecurityGroupRef.Name}
}

func (r *Report) traffic(at *field.Path, in v1alpha1.Traffic) []policy.Port {
	protocol := policy.AnyProtocol
	var err error
	if in.Protocol != nil {
		protocol, err = policy.ParseProtocol(in.Protocol.String())
	}
	switch {
	case err != nil:
		r.errorf(at.Child("protocol"), "%v", err)
	case len(in.Ports) == 0 && protocol == policy.AnyProtocol:
		return nil
	case len(in.Ports) == 0:
		return []policy.Port{{Protocol: protocol}}
	case !protocol.HasPorts():
		r.errorf(at.Child("ports"), "protocol %s takes no ports: set protocol to tcp, udp or sctp", protocol)
	}
	ports := make([]policy.Port, len(in.Ports))
	for i, port := range in.Ports {
		ports[i].Protocol = protocol
		ports[i].From, ports[i].To = r.portRange(at.Child("ports").Index(i), port)
	}
	return ports
}

func (r *Report) portRange(at *field.Path, in v1alpha1.Port) (from, to uint16) {
	switch {
	case (in.Port != nil) == (in.PortRange != nil):
		r.errorf(at, "needs exactly one of port and portRange")
		return 0, 0
	case in.Port != nil:
		port := r.port(at.Child("port"), *in.Port)
		return port, port
	}
	at = at.Child("portRange")
	from, to = r.port(at.Child("from"), in.PortRange.From), r.port(at.Child("to"), in.PortRange.To)
	if from > to && to != 0 {
		r.errorf(at, "from (%d) is above to (%d)", from, to)
	}
	return from, to
}

func (r *Report) port(at *field.Path, port int32) uint16 {
	if port < 1 || port > math.MaxUint16 {
		r.errorf(at, "must be a port from 1 to %d", math.MaxUint16)
		return 0
	}
	return uint16(port)
}
