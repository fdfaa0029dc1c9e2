package source

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// podReader reads Pods for the node that it names.
type podReader string

// read keeps a Pod of this node from the moment it is scheduled, since juneau-cni
// asks about it before it has an address. Of another node's Pod it keeps only one
// that has an address, and leaves the remarks to that node.
func (node podReader) read(in *corev1.Pod) *record {
	if convert.Finished(in) {
		return &record{finished: justFinished(in)}
	}
	r := readPod(in)
	if pod := convert.HostPod(in); pod != nil && pod.Node != "" {
		r.object = pod
	}
	if in.Spec.NodeName == string(node) {
		return r
	}
	if in.Spec.HostNetwork {
		return &record{held: r.held}
	}
	if pod, ok := r.object.(*policy.Pod); ok && len(pod.Addresses) > 0 {
		return &record{held: r.held}
	}
	return &record{}
}

// justFinished returns the life of a Pod of Vpc default that ended within the last minute, or nil.
// The kubelet may report the address of a short Job only together with its end.
func justFinished(in *corev1.Pod) *Life {
	life := Life{Created: in.CreationTimestamp.Time}
	for _, container := range slices.Concat(in.Status.InitContainerStatuses, in.Status.ContainerStatuses) {
		if ended := container.State.Terminated; ended != nil && ended.FinishedAt.After(life.Finished) {
			life.Finished = ended.FinishedAt.Time
		}
	}
	if time.Since(life.Finished) > time.Minute {
		return nil
	}
	in.Status.Phase = corev1.PodRunning
	if life.Pod, _ = readPod(in).object.(*policy.Pod); life.Pod == nil || life.Pod.Subnet != "" || len(life.Pod.Addresses) == 0 {
		return nil
	}
	return &life
}

func readPod(in *corev1.Pod) *record {
	// The annotation is a request to the controller, and anyone can write it.
	delete(in.Annotations, v1alpha1.AnnotationAddress)
	pod, report := convert.Pod(in)
	r := &record{}
	r.warn(report.Notices...)
	if pod == nil {
		return r
	}
	r.object = pod
	// The kubelet knows a static Pod by this UID, and gives it to CNI plugins.
	pod.UID = cmp.Or(in.Annotations[corev1.MirrorPodAnnotationKey], pod.UID)

	// The API server has checked all but the annotations.
	faults := slices.DeleteFunc(report.Errors, func(e convert.Remark) bool { return !strings.HasPrefix(e.Field, "metadata.annotations") })
	message, allocated := addressCondition(in)
	allocation, valid := install.ParseAllocation(message)
	if allocated && !valid {
		faults = append(faults, convert.Remark{Field: "status.conditions", Message: fmt.Sprintf("%q is not an allocated address", message)})
	}
	started, podIPs := in.Status.PodIP != "" || len(in.Status.PodIPs) > 0, podAddresses(&in.Status)
	switch {
	case valid && (!started || slices.Contains(podIPs, allocation.Address)):
		pod.Addresses, pod.Subnet = []netip.Addr{allocation.Address}, allocation.Subnet
		r.allocation, r.localAllocation = &allocation, &allocation
	case started:
		// Its veth can be found only by the address that it really has.
		r.askedSubnet, pod.Subnet = pod.Subnet, ""
		if pod.Addresses = podIPs; len(podIPs) == 0 {
			r.warn(convert.Remark{Field: "status.podIPs", Message: "has no address that can be read"})
		}
		if valid {
			pod.Fail(policy.FaultGroups)
			r.askedSubnet = ""
			r.errorf("started without juneau-cni, at %s instead of %s: all traffic of the Pod is denied until you recreate it", in.Status.PodIP, allocation)
		}
	case allocated:
		pod.Addresses = nil
		pod.Fail(policy.FaultSubnet)
	}
	if r.allocation == nil {
		pod.SetLeased(netip.Addr{})
	}
	for _, fault := range faults {
		pod.Fail(policy.FaultGroups)
		r.askedSubnet = ""
		r.errorf("%s: all traffic of the Pod is denied", fault)
	}
	return r
}

func addressCondition(in *corev1.Pod) (message string, isTrue bool) {
	for _, c := range in.Status.Conditions {
		if c.Type == v1alpha1.ConditionAddress && c.Status == corev1.ConditionTrue {
			return c.Message, true
		}
	}
	return "", false
}

// podAddresses returns the first address of each family, IPv4 first. It takes whatever
// the cluster's CNI gave, even from a range that a file may not use.
func podAddresses(status *corev1.PodStatus) []netip.Addr {
	var addrs []netip.Addr
	for _, ip := range append([]corev1.PodIP{{IP: status.PodIP}}, status.PodIPs...) {
		plainIP(&ip.IP)
		if addr, err := netip.ParseAddr(ip.IP); err == nil && !addr.IsUnspecified() && !policy.FamilyOf(addr).First(addrs).IsValid() {
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}

// strayWarning is for a Pod of Vpc default whose annotation asks for a Subnet,
// which is nil if it does not exist.
func strayWarning(asked string, subnet *policy.Subnet) []Problem {
	if asked == "" || subnet != nil && subnet.Vpc == policy.DefaultVpc {
		return nil
	}
	message := fmt.Sprintf("names Subnet %s, which does not exist: the Pod is in Vpc default", asked)
	if subnet != nil {
		message = fmt.Sprintf("names Subnet %s of Vpc %s, but had its address from the cluster's CNI: it is in Vpc default until it is recreated", asked, subnet.Vpc)
	}
	return []Problem{{Message: message, Warning: true}}
}

// The model finds a Pod's Vpc through the name of its Subnet. If that name is
// reused, the Pod's address could pass for another Pod's in the new Subnet's Vpc.
// So such a Pod is sent with a fault that puts it in no Vpc.

func (m *mirror) subnet(name string) *policy.Subnet {
	subnet, _ := m.objects[policy.KindSubnet][nameOf(policy.Ref{Name: name})].object.(*policy.Subnet)
	return subnet
}

// outlived reports whether the Subnet that an allocation names cannot have made it.
func (m *mirror) outlived(a install.Allocation) bool {
	subnet := m.subnet(a.Subnet)
	return subnet != nil && (subnet.Vpc != a.Vpc || !subnet.CIDR.Contains(a.Address))
}

// placed returns an overlay Pod as it is to be sent: itself, or a changed copy.
func (m *mirror) placed(h held) policy.Object {
	pod, ok := h.object.(*policy.Pod)
	if !ok {
		return h.object
	}
	moved := *pod
	if moved.Subnet = h.allocation.Subnet; m.outlived(*h.allocation) {
		moved.Fail(policy.FaultSubnet)
	}
	if moved.Subnet == pod.Subnet {
		return pod
	}
	return &moved
}

// placePods checks every overlay Pod against its Subnet, and returns those that changed.
func (m *mirror) placePods() []policy.Object {
	var changed []policy.Object
	pods := m.objects[policy.KindPod]
	for name, h := range pods {
		if h.allocation == nil {
			continue
		}
		if pod := m.placed(h); pod != h.object {
			h.object = pod
			pods[name], changed = h, append(changed, pod)
		}
	}
	return changed
}

func (m *mirror) outlivedError(a install.Allocation) []Problem {
	if !m.outlived(a) {
		return nil
	}
	subnet := m.subnet(a.Subnet)
	return []Problem{{Message: fmt.Sprintf("has %s, but that Subnet is now %s of Vpc %s: all traffic of the Pod is denied until you recreate it", a, subnet.CIDR, subnet.Vpc)}}
}
