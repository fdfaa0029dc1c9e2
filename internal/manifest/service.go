package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
	"github.com/juneau-top/juneau-top/internal/policy/pool"
)

// sliceSize is the EndpointSlice controller's default.
const sliceSize = 100

// serviceRange holds the ClusterIPs of a family that files leave out.
func serviceRange(family policy.Family) netip.Prefix {
	if family == policy.IPv6 {
		return netip.MustParsePrefix("fd00:10:96::/112")
	}
	return netip.MustParsePrefix("10.96.0.0/16")
}

// newService is a Service that may still lack its ClusterIPs and its slices.
type newService struct {
	*policy.Service
	entry  *entry
	source *corev1.Service
	// families is set once the Pods have their addresses.
	families []policy.Family
}

// allocateClusterIPs gives each Service a ClusterIP in those of its families that lack one.
func (a *assembly) allocateClusterIPs(addresses owners, earlier *policy.Model) {
	var requests []request
	for _, s := range a.services {
		var had []netip.Addr
		if old := earlier.Services[s.Ref()]; old != nil {
			had = old.ClusterIPs
		}
		for _, family := range s.families {
			if convert.HasClusterIPs(s.source) && !family.First(s.ClusterIPs).IsValid() {
				requests = append(requests, request{
					entry: s.entry, name: s.Ref().String(), vpc: policy.DefaultVpc, pool: pool.New(serviceRange(family)),
					had: family.First(had), into: &s.ClusterIPs,
				})
			}
		}
	}
	for _, r := range addresses.grant(requests, a.reserved) {
		a.fail(r.entry.problem("spec.clusterIP", "no address is left in %s: state one", r.pool))
	}
}

// primaryClusterIP returns the address that the API server would put into spec.clusterIP.
func primaryClusterIP(spec *corev1.ServiceSpec, addrs []netip.Addr) string {
	switch {
	case len(spec.ClusterIPs) > 0:
		return spec.ClusterIPs[0]
	case len(spec.IPFamilies) > 0 && spec.IPFamilies[0] == corev1.IPv6Protocol:
		return policy.IPv6.First(addrs).String()
	}
	return addrs[0].String()
}

// addSlices stands in for the EndpointSlice controller, for each Service that has
// a selector and no slice in the files. It takes only the Pods of the Service's Vpc.
func (a *assembly) addSlices() {
	if len(a.services) == 0 {
		return
	}
	served := map[policy.Ref]bool{}
	for _, slice := range a.model.Slices {
		served[slice.ServiceRef()] = true
	}
	var pods policy.LabelIndex[*newPod]
	for _, pod := range a.pods {
		pods.Add(pod.Name.Namespace(), pod.Labels, pod)
	}
	for _, s := range a.services {
		if spec := &s.source.Spec; served[s.Ref()] || len(spec.Selector) == 0 || spec.Type == corev1.ServiceTypeExternalName {
			continue
		}
		selected := slices.Collect(pods.Matching(s.Namespace, labels.SelectorFromValidatedSet(s.source.Spec.Selector)))
		selected = slices.DeleteFunc(selected, func(pod *newPod) bool { return a.model.VpcOf(pod.Pod).Name != s.Vpc() })
		for _, family := range s.families {
			a.addSlicesIn(family, s, selected)
		}
	}
}

func (a *assembly) addSlicesIn(family policy.Family, s *newService, selected []*newPod) {
	// Pods share a slice when the target ports come to the same numbers on them.
	byPorts := map[string][]*newPod{}
	for _, pod := range selected {
		if pod.Address(family).IsValid() {
			key := fmt.Sprint(s.targetPorts(pod.Pod))
			byPorts[key] = append(byPorts[key], pod)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byPorts)) {
		for pods := range slices.Chunk(byPorts[key], sliceSize) {
			a.addImplied(s.slice(a.sliceName(s, key), family, pods))
		}
	}
}

func (a *assembly) sliceName(s *newService, key string) string {
	for suffix := hash(key); ; suffix++ {
		ref := policy.Ref{Kind: policy.KindEndpointSlice, Namespace: s.Namespace, Name: fmt.Sprintf("%s-%05x", s.Name, suffix&0xfffff)}
		if a.byRef[ref] == nil {
			return ref.Name
		}
	}
}

// targetPorts leaves out a port whose target is a name that the Pod lacks.
func (s *newService) targetPorts(pod *policy.Pod) []policy.NamedPort {
	var ports []policy.NamedPort
	for i, port := range s.Ports {
		target := s.source.Spec.Ports[i].TargetPort
		named := slices.IndexFunc(pod.Ports, func(p policy.NamedPort) bool { return p.Name == target.StrVal && p.Protocol == port.Protocol })
		switch {
		case target.StrVal == "":
			port.Port = cmp.Or(uint16(target.IntVal), port.Port)
		case named >= 0:
			port.Port = pod.Ports[named].Port
		default:
			continue
		}
		ports = append(ports, port)
	}
	return ports
}

// slice takes Pods that have the same target ports.
func (s *newService) slice(name string, family policy.Family, pods []*newPod) *discoveryv1.EndpointSlice {
	out := &discoveryv1.EndpointSlice{
		TypeMeta:    metav1.TypeMeta{APIVersion: discoveryv1.SchemeGroupVersion.String(), Kind: string(policy.KindEndpointSlice)},
		ObjectMeta:  metav1.ObjectMeta{Namespace: s.Namespace, Name: name, Labels: labels.Set{discoveryv1.LabelServiceName: s.Name}},
		AddressType: discoveryv1.AddressType(family.String()),
	}
	for _, port := range s.targetPorts(pods[0].Pod) {
		out.Ports = append(out.Ports, discoveryv1.EndpointPort{
			Name: &port.Name, Port: new(int32(port.Port)), Protocol: new(corev1.Protocol(strings.ToUpper(port.Protocol.String()))),
		})
	}
	for _, pod := range pods {
		ready := s.source.Spec.PublishNotReadyAddresses || convert.State(pod.entry.source.(*corev1.Pod)) == policy.PodReady
		out.Endpoints = append(out.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{pod.Address(family).String()}, Conditions: discoveryv1.EndpointConditions{Ready: &ready},
		})
	}
	return out
}
