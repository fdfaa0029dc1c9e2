package convert

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Pod converts a Pod. It returns nil for one that owns no address, because it
// has finished or shares its node's network. Addresses and Node are empty until
// the Pod has them.
func Pod(in *corev1.Pod) (*policy.Pod, Report) {
	var r Report
	if Finished(in) {
		return nil, r
	}
	if in.Spec.HostNetwork {
		if in.Annotations[v1alpha1.AnnotationSubnet] != "" || in.Annotations[v1alpha1.AnnotationSecurityGroups] != "" {
			r.noticef(spec("hostNetwork"), "the Pod shares its node's network, so its Subnet and SecurityGroups are not enforced")
		}
		return nil, r
	}
	namespace := r.namespaced(&in.ObjectMeta)
	r.annotationKeys(in.Annotations, true, v1alpha1.AnnotationSubnet, v1alpha1.AnnotationSecurityGroups, v1alpha1.AnnotationAddress)
	out := &policy.Pod{
		Name:       policy.NewPodName(namespace, in.Name),
		UID:        string(in.UID),
		Node:       in.Spec.NodeName,
		Workload:   Workload(namespace, in),
		State:      State(in),
		Addresses:  r.podAddresses(in),
		Subnet:     strings.TrimSpace(in.Annotations[v1alpha1.AnnotationSubnet]),
		Groups:     r.names(in.Annotations, v1alpha1.AnnotationSecurityGroups, "SecurityGroups"),
		ProbePorts: probePorts(&in.Spec),
		Ports:      r.namedPorts(&in.Spec),
	}
	out.SetLeased(r.leased(in))
	if len(in.Labels) > 0 {
		out.Labels = maps.Clone(in.Labels)
	}
	if out.Node != "" {
		r.name(spec("nodeName"), out.Node)
	}
	if out.Subnet != "" {
		r.name(Annotation(v1alpha1.AnnotationSubnet), out.Subnet)
	}
	return out, r
}

// HostPod converts a Pod that shares its node's network and has not finished. It returns nil for any other.
func HostPod(in *corev1.Pod) *policy.HostPod {
	if !in.Spec.HostNetwork || Finished(in) {
		return nil
	}
	namespace := cmp.Or(in.Namespace, corev1.NamespaceDefault)
	out := &policy.HostPod{Name: policy.NewPodName(namespace, in.Name), Node: in.Spec.NodeName, Workload: Workload(namespace, in)}
	if len(in.Labels) > 0 {
		out.Labels = maps.Clone(in.Labels)
	}
	return out
}

// Finished reports whether all of a Pod's containers have ended for good.
func Finished(in *corev1.Pod) bool {
	return in.Status.Phase == corev1.PodSucceeded || in.Status.Phase == corev1.PodFailed
}

// State returns how far a Pod is in its life. One without a status is ready.
func State(in *corev1.Pod) policy.PodState {
	unready := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status != corev1.ConditionTrue }
	switch {
	case in.DeletionTimestamp != nil:
		return policy.PodTerminating
	case in.Status.Phase == corev1.PodPending || slices.ContainsFunc(in.Status.Conditions, unready):
		return policy.PodUnready
	}
	return policy.PodReady
}

// AddressField returns the path of the field that gives a Pod one of its addresses.
func AddressField(in *corev1.Pod, addr netip.Addr) *field.Path {
	for at, text := range statedAddresses(in) {
		if stated, _ := netip.ParseAddr(text); stated == addr {
			return at
		}
	}
	return field.NewPath("status", "podIPs")
}

// statedAddresses yields the addresses of the status, and then the annotation's unless
// the status has one of that family.
func statedAddresses(in *corev1.Pod) iter.Seq2[*field.Path, string] {
	return func(yield func(*field.Path, string) bool) {
		asked := in.Annotations[v1alpha1.AnnotationAddress]
		for i, ip := range append([]corev1.PodIP{{IP: in.Status.PodIP}}, in.Status.PodIPs...) {
			if ip.IP == "" || i > 0 && ip.IP == in.Status.PodIP {
				continue
			}
			if strings.Contains(ip.IP, ":") == strings.Contains(asked, ":") {
				asked = ""
			}
			at := field.NewPath("status", "podIP")
			if i > 0 {
				at = field.NewPath("status", "podIPs").Index(i - 1).Child("ip")
			}
			if !yield(at, strings.TrimSpace(ip.IP)) {
				return
			}
		}
		if asked != "" {
			yield(Annotation(v1alpha1.AnnotationAddress), strings.TrimSpace(asked))
		}
	}
}

// podAddresses returns the first address of each family, IPv4 first.
func (r *Report) podAddresses(in *corev1.Pod) []netip.Addr {
	var addrs []netip.Addr
	for at, text := range statedAddresses(in) {
		addr := r.ownAddress(at, text, "Pod")
		switch earlier := policy.FamilyOf(addr).First(addrs); {
		case !addr.IsValid():
		case !earlier.IsValid():
			addrs = append(addrs, addr)
		case earlier != addr:
			r.noticef(at, "%s is left out: a Pod has one address of each family, and this one has %s", addr, earlier)
		}
	}
	return sortedSet(addrs)
}

// ownAddress reads an address of a Pod or a machine, and returns the zero address after an error.
func (r *Report) ownAddress(at *field.Path, text, owner string) netip.Addr {
	switch addr, err := netip.ParseAddr(text); {
	case err != nil || addr.Zone() != "":
		r.errorf(at, notAddress, text)
	case addr.Is4In6():
		r.errorf(at, "%q is an IPv4 address in IPv6 form: write it as %s", text, addr.Unmap())
	case !addr.IsGlobalUnicast():
		r.errorf(at, "%s is not an address that a %s can own", addr, owner)
	default:
		return addr
	}
	return netip.Addr{}
}

// leased returns the address of the Pod's [v1alpha1.ConditionLeased], or the zero address.
func (r *Report) leased(in *corev1.Pod) netip.Addr {
	for i, c := range in.Status.Conditions {
		if c.Type != v1alpha1.ConditionLeased || c.Status != corev1.ConditionTrue {
			continue
		}
		if addr, err := netip.ParseAddr(c.Message); err == nil && addr.Is4() && addr.IsGlobalUnicast() {
			return addr
		}
		r.noticef(field.NewPath("status", "conditions").Index(i).Child("message"), "%q is not an IPv4 address that a Pod can lease, and is left out", c.Message)
	}
	return netip.Addr{}
}

func probePorts(pod *corev1.PodSpec) []uint16 {
	var ports []uint16
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, probe := range []*corev1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
			port := probePort(probe)
			number := port.IntValue()
			for _, named := range c.Ports {
				if port.Type == intstr.String && named.Name == port.StrVal {
					number = int(named.ContainerPort)
				}
			}
			if number > 0 && number <= math.MaxUint16 {
				ports = append(ports, uint16(number))
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// probePort is zero for a probe that sends nothing to the Pod.
func probePort(probe *corev1.Probe) intstr.IntOrString {
	switch {
	case probe == nil:
	case probe.HTTPGet != nil && probe.HTTPGet.Host == "":
		return probe.HTTPGet.Port
	case probe.TCPSocket != nil && probe.TCPSocket.Host == "":
		return probe.TCPSocket.Port
	case probe.GRPC != nil:
		return intstr.FromInt32(probe.GRPC.Port)
	}
	return intstr.IntOrString{}
}
