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

const (
	// serviceRange holds the ClusterIPs that files leave out.
	serviceRange = "10.96.0.0/16"
	// sliceSize is the EndpointSlice controller's default.
	sliceSize = 100
)

// newService is a Service that may still lack its ClusterIP and its slices.
type newService struct {
	*policy.Service
	entry  *entry
	source *corev1.Service
}

// allocateClusterIPs works as allocateAddresses does: an earlier address first,
// then the name's own choice, then the next free one.
func (a *assembly) allocateClusterIPs(addresses owners, earlier *policy.Model) {
	p := pool.New(netip.MustParsePrefix(serviceRange))
	waiting := slices.DeleteFunc(slices.Clone(a.services), func(s *newService) bool { return !convert.NeedsClusterIP(s.source) })
	round := func(choice func(*newService) netip.Addr) {
		waiting = slices.DeleteFunc(waiting, func(s *newService) bool {
			key := vpcAddress{policy.DefaultVpc, choice(s)}
			if key.addr.IsValid() && addresses[key] == nil && len(a.model.ServicesAt(key.addr)) == 0 {
				addresses[key], s.ClusterIP = s.entry, key.addr
			}
			return s.ClusterIP.IsValid()
		})
	}
	round(func(s *newService) netip.Addr {
		if old := earlier.Services[s.Ref()]; old != nil {
			return old.ClusterIP
		}
		return netip.Addr{}
	})
	for try := uint32(0); len(waiting) > 0 && try < p.Size(); try++ {
		round(func(s *newService) netip.Addr { return p.Choice(s.Ref().String(), try) })
	}
	for _, s := range waiting {
		a.fail(s.entry.problem("spec.clusterIP", "no address is left in %s: state one", p))
	}
}

// addSlices stands in for the EndpointSlice controller, for each Service that has
// a selector and no slice in the files.
func (a *assembly) addSlices() {
	served := map[policy.Ref]bool{}
	for _, slice := range a.model.Slices {
		served[slice.ServiceRef()] = true
	}
	podsIn := map[string][]*newPod{}
	for _, pod := range a.pods {
		if a.model.VpcOf(pod.Pod).Name == policy.DefaultVpc && pod.IPv4().IsValid() {
			podsIn[pod.Name.Namespace()] = append(podsIn[pod.Name.Namespace()], pod)
		}
	}
	for _, s := range a.services {
		if spec := &s.source.Spec; served[s.Ref()] || len(spec.Selector) == 0 || spec.Type == corev1.ServiceTypeExternalName {
			continue
		}
		// Pods share a slice when the target ports come to the same numbers on them.
		byPorts := map[string][]*newPod{}
		selector := labels.SelectorFromValidatedSet(s.source.Spec.Selector)
		for _, pod := range podsIn[s.Namespace] {
			if selector.Matches(labels.Set(pod.Labels)) {
				key := fmt.Sprint(s.targetPorts(pod.Pod))
				byPorts[key] = append(byPorts[key], pod)
			}
		}
		for _, key := range slices.Sorted(maps.Keys(byPorts)) {
			for pods := range slices.Chunk(byPorts[key], sliceSize) {
				a.addImplied(s.slice(a.sliceName(s, key), pods))
			}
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
func (s *newService) slice(name string, pods []*newPod) *discoveryv1.EndpointSlice {
	out := &discoveryv1.EndpointSlice{
		TypeMeta:    metav1.TypeMeta{APIVersion: discoveryv1.SchemeGroupVersion.String(), Kind: string(policy.KindEndpointSlice)},
		ObjectMeta:  metav1.ObjectMeta{Namespace: s.Namespace, Name: name, Labels: labels.Set{discoveryv1.LabelServiceName: s.Name}},
		AddressType: discoveryv1.AddressTypeIPv4,
	}
	for _, port := range s.targetPorts(pods[0].Pod) {
		out.Ports = append(out.Ports, discoveryv1.EndpointPort{
			Name: &port.Name, Port: new(int32(port.Port)), Protocol: new(corev1.Protocol(strings.ToUpper(port.Protocol.String()))),
		})
	}
	for _, pod := range pods {
		ready := s.source.Spec.PublishNotReadyAddresses || convert.State(pod.entry.source.(*corev1.Pod)) == policy.PodReady
		out.Endpoints = append(out.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{pod.IPv4().String()}, Conditions: discoveryv1.EndpointConditions{Ready: &ready},
		})
	}
	return out
}
