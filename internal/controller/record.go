package controller

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// record is all that is cached of an object. It never changes once it is made.
type record struct {
	// ObjectMeta holds only names, versions and the time of creation.
	metav1.ObjectMeta
	kind policy.Kind
	// conditions holds, for a Pod, at most ConditionAddress.
	conditions []metav1.Condition

	// vpc, needs and fault are those of the custom kinds but Vpc.
	vpc   string
	needs []need
	fault string

	id   policy.VpcID // of a Vpc; zero until it is allocated
	cidr netip.Prefix // of a Subnet

	// externals holds an ExternalWorkload, or the Pods of a RemotePodSlice.
	externals []*policy.External
	// rival is a Node or a Service, whose addresses no External may have.
	rival policy.Object
	// addresses are those that a Pod has in Vpc default. For an overlay Pod that is its leased one.
	addresses []netip.Addr

	// subnet and wish are a Pod's annotations.
	subnet, wish string
	// started is set once a Pod has an address of any origin in its status.
	started bool
	// probed is set if the kubelet probes a Pod over the network.
	probed     bool
	allocation install.Allocation
}

// need is a reference to an object of the same Vpc.
type need struct {
	policy.Ref
	// effect says what is denied while the reference is broken.
	effect string
}

// revision is one state of one object. A write names the revision that it was
// decided on, and cannot land on another.
type revision struct {
	uid     types.UID
	version string
}

func (r *record) revision() revision { return revision{r.UID, r.ResourceVersion} }

func (r *record) ref() policy.Ref {
	return policy.Ref{Kind: r.kind, Namespace: r.Namespace, Name: r.Name}
}

// waiting reports whether r is a Vpc or a Pod that something may be allocated to.
func (r *record) waiting() bool {
	return r.kind == policy.KindVpc && r.id == 0 || r.subnet != "" && !r.started && !r.allocation.Address.IsValid()
}

// olderFirst is the order in which conflicts are won.
func olderFirst(a, b *record) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), a.ref().Compare(b.ref()))
}

func newRecord(kind policy.Kind, meta *metav1.ObjectMeta, conditions []metav1.Condition) *record {
	return &record{kind: kind, conditions: conditions, ObjectMeta: metav1.ObjectMeta{
		Namespace:         meta.Namespace,
		Name:              meta.Name,
		UID:               meta.UID,
		ResourceVersion:   meta.ResourceVersion,
		Generation:        meta.Generation,
		CreationTimestamp: meta.CreationTimestamp,
	}}
}

func vpcRecord(in *v1alpha1.Vpc) *record {
	r := newRecord(policy.KindVpc, &in.ObjectMeta, in.Status.Conditions)
	r.id = policy.VpcID(in.Status.ID)
	return r
}

func subnetRecord(in *v1alpha1.Subnet) *record {
	r := newRecord(policy.KindSubnet, &in.ObjectMeta, in.Status.Conditions)
	subnet, report := convert.Subnet(in)
	r.vpc, r.cidr, r.fault = subnet.Vpc, subnet.CIDR, faultOf(report)
	if subnet.ACL != "" {
		r.needs = []need{{policy.Ref{Kind: policy.KindNetworkACL, Name: subnet.ACL}, "all traffic of the Subnet's Pods is denied"}}
	}
	if subnet.RouteTable != "" && subnet.Vpc != policy.DefaultVpc {
		r.needs = append(r.needs, need{policy.Ref{Kind: policy.KindRouteTable, Name: subnet.RouteTable}, "the Subnet has no way out"})
	}
	return r
}

func aclRecord(in *v1alpha1.NetworkACL) *record {
	r := newRecord(policy.KindNetworkACL, &in.ObjectMeta, in.Status.Conditions)
	acl, report := convert.NetworkACL(in)
	r.vpc, r.fault = acl.Vpc, faultOf(report, acl.Rules[:]...)
	return r
}

func groupRecord(in *v1alpha1.SecurityGroup) *record {
	r := newRecord(policy.KindSecurityGroup, &in.ObjectMeta, in.Status.Conditions)
	group, report := convert.SecurityGroup(in)
	r.vpc, r.fault = group.Vpc, faultOf(report, group.Rules[:]...)
	for _, dir := range policy.Directions() {
		seen := map[string]bool{}
		for _, rule := range group.Rules[dir].List {
			for _, peer := range rule.Peers {
				if peer.Group == "" || seen[peer.Group] {
					continue
				}
				seen[peer.Group] = true
				effect := fmt.Sprintf("%s rule %d names it, so all %[1]s is denied", dir, rule.Number)
				r.needs = append(r.needs, need{policy.Ref{Kind: policy.KindSecurityGroup, Name: peer.Group}, effect})
			}
		}
	}
	return r
}

func gatewayRecord(in *v1alpha1.NATGateway) *record {
	r := newRecord(policy.KindNATGateway, &in.ObjectMeta, in.Status.Conditions)
	gateway, report := convert.NATGateway(in)
	r.vpc, r.fault = gateway.Vpc, faultOf(report)
	return r
}

func tableRecord(in *v1alpha1.RouteTable) *record {
	r := newRecord(policy.KindRouteTable, &in.ObjectMeta, in.Status.Conditions)
	table, report := convert.RouteTable(in)
	r.vpc, r.fault = table.Vpc, faultOf(report)
	for _, route := range table.Routes {
		if route.Via == policy.ViaNATGateway {
			r.needs = append(r.needs, need{policy.Ref{Kind: policy.KindNATGateway, Name: route.Gateway}, fmt.Sprintf("the route to %s leads nowhere", route.Dst)})
		} else {
			r.fault = cmp.Or(r.fault, fmt.Sprintf("the route to %s leads nowhere, since only type %s routes, and its type is %q", route.Dst, policy.ViaNATGateway, route.Via))
		}
	}
	return r
}

// faultOf finds what the CRDs refuse, in case they were changed or are older.
func faultOf(report convert.Report, directions ...policy.Rules) string {
	for _, remark := range report.Errors {
		return remark.Field + ": " + remark.Message
	}
	for _, rules := range directions {
		if rules.Fault != "" {
			return rules.Fault
		}
	}
	return ""
}

func podRecord(in *corev1.Pod) *record {
	r := newRecord(policy.KindPod, &in.ObjectMeta, nil)
	r.subnet = strings.TrimSpace(in.Annotations[v1alpha1.AnnotationSubnet])
	r.wish = strings.TrimSpace(in.Annotations[v1alpha1.AnnotationAddress])
	var leased netip.Addr
	if r.subnet != "" {
		if pod, _ := convert.Pod(in); pod != nil {
			r.probed, leased = len(pod.ProbePorts) > 0, pod.Leased()
		}
	}
	r.started = in.Status.PodIP != ""
	for _, c := range in.Status.Conditions {
		if c.Type != v1alpha1.ConditionAddress {
			continue
		}
		r.conditions = []metav1.Condition{{
			Type: v1alpha1.ConditionAddress, Status: metav1.ConditionStatus(c.Status),
			Reason: c.Reason, Message: c.Message, LastTransitionTime: c.LastTransitionTime,
		}}
		if allocation, ok := install.ParseAllocation(c.Message); ok && c.Status == corev1.ConditionTrue {
			r.allocation = allocation
		}
	}
	if leased.IsValid() {
		r.addresses = []netip.Addr{leased}
	}
	for _, ip := range in.Status.PodIPs {
		if addr, err := netip.ParseAddr(ip.IP); err == nil && !r.allocation.Address.IsValid() {
			r.addresses = append(r.addresses, addr)
		}
	}
	return r
}

// matters is false of most Pods, which have nothing to do with Subnets.
func (r *record) matters() bool {
	return r.kind != policy.KindPod || r.subnet != "" || len(r.conditions) > 0
}
