package convert

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/pool"
)

// Vpc converts a Vpc. Without status.id, its id follows from its name alone, so
// that every node agrees and no other Vpc can change it.
func Vpc(in *v1alpha1.Vpc) (*policy.Vpc, Report) {
	var r Report
	r.metadata(&in.ObjectMeta)
	if in.Spec.EndpointPool != nil {
		r.noticef(spec("endpointPool"), "is accepted and does nothing: this part of Juneau's routing is not implemented")
	}
	out := &policy.Vpc{Name: in.Name, ID: derivedID(in.Name), EnforceSecurityGroups: in.Spec.EnforceSecurityGroups}
	if in.Spec.Service != nil {
		out.Services = r.consumes(in.Spec.Service.Raw)
	}
	switch at, id := field.NewPath("status", "id"), in.Status.ID; {
	case id == 0 || int64(id) == int64(out.ID):
	case in.Name == policy.DefaultVpc:
		r.errorf(at, "the id of Vpc default is always %d", policy.DefaultVpcID)
	case id < 2 || id > policy.MaxVpcID:
		r.errorf(at, "%d is outside 2 to %d", id, policy.MaxVpcID)
	default:
		out.ID = policy.VpcID(id)
	}
	return out, r
}

// consumes reads a Vpc's spec.service. Its schema admits anything, so what cannot be read is no error, and turns nothing on.
func (r *Report) consumes(service []byte) (consume bool) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(service, &fields) != nil {
		r.noticef(spec("service"), "is not a mapping such as {consume: true}, so the Vpc has no Services")
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch at := spec("service").Child(name); {
		case name != "consume":
			r.noticef(at, "is accepted and does nothing: only consume is read")
		case json.Unmarshal(fields[name], &consume) != nil:
			r.noticef(at, "is neither true nor false, so the Vpc has no Services")
		}
	}
	return consume
}

// derivedID goes on the wire, so nodes of different versions must agree on it.
func derivedID(name string) policy.VpcID {
	if name == policy.DefaultVpc {
		return policy.DefaultVpcID
	}
	sum := sha256.Sum256([]byte(name))
	return policy.VpcID(2 + binary.BigEndian.Uint32(sum[:])%(policy.MaxVpcID-1))
}

// Subnet converts a Subnet.
func Subnet(in *v1alpha1.Subnet) (*policy.Subnet, Report) {
	var r Report
	r.metadata(&in.ObjectMeta)
	r.name(spec("vpc"), in.Spec.Vpc)
	out := &policy.Subnet{Name: in.Name, Vpc: in.Spec.Vpc, CIDR: r.cidr(spec("cidr"), in.Spec.CIDR), ACL: in.Spec.NetworkACL}
	switch maxBits := out.CIDR.Addr().BitLen() - pool.MinHostBits; {
	case !out.CIDR.IsValid():
	case out.CIDR.Addr().Is6() && out.Vpc != policy.DefaultVpc:
		r.errorf(spec("cidr"), "%s is IPv6, and an overlay carries only IPv4: only Vpc default may have such a Subnet", out.CIDR)
	case out.CIDR.Bits() > maxBits:
		r.errorf(spec("cidr"), "%s has no room for a gateway and a Pod: use /%d or a larger range", out.CIDR, maxBits)
	case !out.Gateway().IsGlobalUnicast():
		r.errorf(spec("cidr"), "%s is a loopback, link-local or multicast range, which Pods cannot use", out.CIDR)
	}
	if out.ACL != "" {
		r.name(spec("networkACL"), out.ACL)
	}
	if out.RouteTable = in.Spec.RouteTable; out.RouteTable != "" && out.Vpc == policy.DefaultVpc {
		r.noticef(spec("routeTable"), routedByCNI)
	}
	return out, r
}

// Namespace converts a Namespace, adding the label that the API server adds.
func Namespace(in *corev1.Namespace) (*policy.Namespace, Report) {
	var r Report
	if r.metadata(&in.ObjectMeta); len(r.Errors) == 0 {
		r.namespace(field.NewPath("metadata", "name"), in.Name)
	}
	return &policy.Namespace{Name: in.Name, Labels: labels.Merge(in.Labels, labels.Set{corev1.LabelMetadataName: in.Name})}, r
}

// Node converts a Node. Its first IPv4 InternalIP terminates its tunnels.
func Node(in *corev1.Node) (*policy.Node, Report) {
	var r Report
	r.metadata(&in.ObjectMeta)
	at := field.NewPath("status", "addresses")
	var tunnel, others []netip.Addr
	for i, a := range in.Status.Addresses {
		if a.Type != corev1.NodeInternalIP && a.Type != corev1.NodeExternalIP {
			continue
		}
		switch addr, err := netip.ParseAddr(a.Address); {
		case err != nil:
			r.errorf(at.Index(i).Child("address"), "%q is not an IP address", a.Address)
		case slices.Contains(tunnel, addr) || slices.Contains(others, addr):
		case a.Type == corev1.NodeInternalIP && addr.Is4():
			tunnel = append(tunnel, addr)
		default:
			others = append(others, addr)
		}
	}
	if len(tunnel) == 0 && len(r.Errors) == 0 {
		r.noticef(at, "has no IPv4 InternalIP, which tunnels to this node need: it carries no overlay")
	}
	node := &policy.Node{Name: in.Name, StatusAddresses: append(tunnel, others...), Audit: policy.HasAuditLabel(in.Labels)}
	node.Addresses = r.withInterfaces(node.StatusAddresses, in.Annotations)
	if len(in.Labels) > 0 {
		node.Labels = maps.Clone(in.Labels)
	}
	for _, cidr := range append([]string{in.Spec.PodCIDR}, in.Spec.PodCIDRs...) {
		// The range only helps to name addresses, so one that cannot be read is left out.
		if prefix, err := netip.ParsePrefix(cidr); err == nil && !node.PodCIDR(policy.FamilyOf(prefix.Addr())).IsValid() {
			node.PodCIDRs = append(node.PodCIDRs, prefix.Masked())
		}
	}
	slices.SortFunc(node.PodCIDRs, netip.Prefix.Compare)
	return node, r
}

// nodeAnnotations lists the annotations that [Node] reads. Each gives addresses that the
// node holds within a Pod range, which must not be taken for those of new Pods.
func nodeAnnotations() []string {
	return []string{
		v1alpha1.AnnotationNodeAddresses,
		"projectcalico.org/IPv4IPIPTunnelAddr",
		"projectcalico.org/IPv4VXLANTunnelAddr",
		"projectcalico.org/IPv6VXLANTunnelAddr",
		"projectcalico.org/IPv4WireguardInterfaceAddr",
		"projectcalico.org/IPv6WireguardInterfaceAddr",
		"network.cilium.io/ipv4-cilium-host",
		"network.cilium.io/ipv6-cilium-host",
	}
}

// withInterfaces appends the addresses of a Node's annotations to those of its status.
// It adds none to a Node without any, since the first address terminates tunnels.
func (r *Report) withInterfaces(status []netip.Addr, annotations map[string]string) []netip.Addr {
	if len(status) == 0 {
		return nil
	}
	addrs := slices.Clip(status)
	for _, key := range nodeAnnotations() {
		for text := range strings.FieldsFuncSeq(annotations[key], func(c rune) bool { return c == ',' || c == ' ' }) {
			switch addr, err := netip.ParseAddr(text); {
			case err != nil || addr.Zone() != "" || addr.Is4In6():
				r.noticef(Annotation(key), notAddress+", and is left out", text)
			case !slices.Contains(addrs, addr):
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}
