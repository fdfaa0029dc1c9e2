package source

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	netutils "k8s.io/utils/net"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// A file with an error can be refused. An object of the API server exists whether
// or not it converts, so each function here decides what an error makes of it:
// policy denies, and the rest is kept as far as it could be read.

func readVpc(in *v1alpha1.Vpc) *record {
	vpc, report := convert.Vpc(in)
	r := &record{}
	r.warn(report.Notices...)
	switch ready := meta.FindStatusCondition(in.Status.Conditions, v1alpha1.ConditionReady); {
	case in.Name == policy.DefaultVpc:
		r.object = vpc
		r.warn(report.Errors...)
	case len(report.Errors) > 0:
		r.errorf("%s: all traffic of the Vpc's Pods is denied", report.Errors[0])
	case in.Status.ID == 0:
		r.warn(convert.Remark{Field: "status.id", Message: "the controller has not set it yet, and until then all traffic of the Vpc's Pods is denied"})
	case ready != nil && ready.Reason == string(v1alpha1.ReasonDuplicateID):
		// The kernel knows a Vpc only by its id, and would take the two for one.
		r.errorf("status.id: %d is also that of an older Vpc: all traffic of the Vpc's Pods is denied", in.Status.ID)
	default:
		r.object = vpc
	}
	return r
}

func readSubnet(in *v1alpha1.Subnet) *record {
	in.Spec.CIDR = plainCIDR(in.Spec.CIDR)
	subnet, report := convert.Subnet(in)
	r := &record{}
	r.warn(report.Notices...)
	switch {
	case len(report.Errors) == 0:
		r.object = subnet
	case subnet.Vpc != policy.DefaultVpc:
		r.errorf("%s: all traffic of the Subnet's Pods is denied", report.Errors[0])
	case subnet.CIDR.IsValid():
		// In Vpc default, leaving the Subnet out would free its Pods of its ACL.
		subnet.Fail()
		r.object = subnet
		r.errorf("%s: all traffic of the Subnet's Pods is denied", report.Errors[0])
	default:
		r.errorf("%s: the Subnet holds no Pod, so its ACL polices none", report.Errors[0])
	}
	return r
}

func readGateway(in *v1alpha1.NATGateway) *record { return unlessInvalid(convert.NATGateway(in)) }

func readRouteTable(in *v1alpha1.RouteTable) *record {
	for i, route := range in.Spec.Routes {
		in.Spec.Routes[i].Dst = plainCIDR(route.Dst)
	}
	return unlessInvalid(convert.RouteTable(in))
}

// unlessInvalid records a part of a way out. With an error it is left out whole, since a table that lacks one route may open more.
func unlessInvalid(object policy.Object, report convert.Report) *record {
	r := &record{}
	r.warn(report.Notices...)
	if len(report.Errors) > 0 {
		r.errorf("%s: nothing leaves through it", report.Errors[0])
	} else {
		r.object = object
	}
	return r
}

func readACL(in *v1alpha1.NetworkACL) *record {
	acl, report := convert.NetworkACL(in)
	r := recordOf(acl)
	r.closeInvalid(&acl.Rules, report, [2]bool{true, true})
	return r
}

func readGroup(in *v1alpha1.SecurityGroup) *record {
	group, report := convert.SecurityGroup(in)
	r := recordOf(group)
	r.closeInvalid(&group.Rules, report, [2]bool{true, true})
	return r
}

func readNetworkPolicy(in *networkingv1.NetworkPolicy) *record {
	for _, rule := range in.Spec.Ingress {
		plainBlocks(rule.From)
	}
	for _, rule := range in.Spec.Egress {
		plainBlocks(rule.To)
	}
	out, report := convert.NetworkPolicy(in)
	if _, selects := out.Selector.Requirements(); !selects {
		out.Selector = labels.NewSelector()
	}
	r := recordOf(out)
	r.closeInvalid(&out.Rules, report, [2]bool{out.Rules[0].Stated, out.Rules[1].Stated})
	return r
}

// readAccessPolicy keeps the sound statements of a policy. One with an error admits nothing, and closes no more than it would have.
func readAccessPolicy(in *v1alpha1.AccessControlPolicy) *record {
	out, report := convert.AccessControlPolicy(in)
	r := recordOf(out)
	r.warn(report.Notices...)
	for _, e := range report.Errors {
		if out.Isolates && strings.Contains(e.Field, ".resources") {
			r.errorf("%s: the statement admits nothing, and this resource closes no Pod", e)
		} else {
			r.errorf("%s: the statement admits nothing", e)
		}
	}
	return r
}

// closeInvalid makes each direction that the object governs deny everything, if
// an error lies in it or in the rest of the spec.
func (r *record) closeInvalid(rules *[2]policy.Rules, report convert.Report, governs [2]bool) {
	r.warn(report.Notices...)
	for _, dir := range policy.Directions() {
		other := "spec." + (1 - dir).String()
		first := slices.IndexFunc(report.Errors, func(e convert.Remark) bool {
			return strings.HasPrefix(e.Field, "spec") && !strings.HasPrefix(e.Field, other)
		})
		if first >= 0 && governs[dir] {
			rules[dir] = policy.Rules{Stated: true, Fault: report.Errors[first].String()}
		}
		if fault := rules[dir].Fault; fault != "" {
			r.errorf("%s: all %s is denied", fault, dir)
		}
	}
}

func readNamespace(in *corev1.Namespace) *record {
	namespace, report := convert.Namespace(in)
	return kept(namespace, report)
}

func readNode(in *corev1.Node) *record {
	for i := range in.Status.Addresses {
		plainIP(&in.Status.Addresses[i].Address)
	}
	node, report := convert.Node(in)
	return kept(node, report)
}

func readService(in *corev1.Service) *record {
	plainIP(&in.Spec.ClusterIP)
	plainIPs(in.Spec.ClusterIPs)
	plainIPs(in.Spec.ExternalIPs)
	for i := range in.Status.LoadBalancer.Ingress {
		plainIP(&in.Status.LoadBalancer.Ingress[i].IP)
	}
	service, report := convert.Service(in)
	return kept(service, report)
}

func readSlice(in *discoveryv1.EndpointSlice) *record {
	if in.Labels[discoveryv1.LabelServiceName] == "" {
		return &record{}
	}
	for _, endpoint := range in.Endpoints {
		plainIPs(endpoint.Addresses)
	}
	slice, report := convert.EndpointSlice(in)
	// The API server takes any number for a slice's port.
	slice.Ports = slices.DeleteFunc(slice.Ports, func(p policy.NamedPort) bool { return p.Port == 0 })
	return kept(slice, report)
}

// kept records an object that holds no rules, with its errors as warnings.
func kept(object policy.Object, report convert.Report) *record {
	r := recordOf(object)
	r.warn(report.Errors...)
	r.warn(report.Notices...)
	return r
}

// plainIP rewrites the forms of an IPv4 address that only Kubernetes takes, such
// as 010.0.0.1 and ::ffff:10.0.0.1, to what it reads them as.
func plainIP(text *string) {
	if addr, err := netip.ParseAddr(*text); err == nil && !addr.Is4In6() {
		return
	}
	if ip := netutils.ParseIPSloppy(*text); ip != nil {
		*text = ip.String()
	}
}

func plainIPs(texts []string) {
	for i := range texts {
		plainIP(&texts[i])
	}
}

// plainCIDR is plainIP for a range.
func plainCIDR(text string) string {
	if prefix, err := netip.ParsePrefix(text); err == nil && !prefix.Addr().Is4In6() {
		return text
	}
	if _, network, err := netutils.ParseCIDRSloppy(text); err == nil {
		return network.String()
	}
	return text
}

func plainBlocks(peers []networkingv1.NetworkPolicyPeer) {
	for _, peer := range peers {
		if block := peer.IPBlock; block != nil {
			block.CIDR = plainCIDR(block.CIDR)
			for i, except := range block.Except {
				block.Except[i] = plainCIDR(except)
			}
		}
	}
}
