package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// endpoints is the kind that came before EndpointSlice.
type endpoints = corev1.Endpoints //nolint:staticcheck // It is deprecated, and charts still write it.

// addEndpoints makes the slices that Kubernetes mirrors from an Endpoints: one for each subset and family.
func (w *written) addEndpoints(o origin, src *endpoints) {
	for i, subset := range src.Subsets {
		for _, family := range policy.Families() {
			slice := &discoveryv1.EndpointSlice{
				TypeMeta: metav1.TypeMeta{APIVersion: discoveryv1.SchemeGroupVersion.String(), Kind: string(policy.KindEndpointSlice)},
				ObjectMeta: metav1.ObjectMeta{
					Namespace: o.ref.Namespace, Name: joinName(src.Name, fmt.Sprintf("%08x", hash(fmt.Sprint(i, family)))),
					Labels: labels.Set{discoveryv1.LabelServiceName: src.Name},
				},
				AddressType: discoveryv1.AddressType(family.String()),
			}
			for j, addr := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
				if strings.Contains(addr.IP, ":") == (family == policy.IPv6) {
					slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
						Addresses: []string{addr.IP}, Conditions: discoveryv1.EndpointConditions{Ready: new(j < len(subset.Addresses))},
					})
				}
			}
			if len(slice.Endpoints) == 0 {
				continue
			}
			for _, port := range subset.Ports {
				slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Port: &port.Port, Protocol: new(cmp.Or(port.Protocol, corev1.ProtocolTCP))})
			}
			object, report := convert.EndpointSlice(slice)
			for _, remark := range report.Errors {
				w.fail(o.problem(fmt.Sprintf("subsets[%d]", i), "%s", remark.Message))
			}
			w.mirrored = append(w.mirrored, &entry{o, slice, object})
		}
	}
}

// mirror adds the slices of Endpoints, for each Service that has no slice in the files.
func (w *written) mirror() {
	served := map[policy.Ref]bool{}
	for _, e := range w.entries {
		if slice, ok := e.object.(*policy.EndpointSlice); ok {
			served[slice.ServiceRef()] = true
		}
	}
	for _, e := range w.mirrored {
		if !served[e.object.(*policy.EndpointSlice).ServiceRef()] {
			w.entries = append(w.entries, e)
		}
	}
}
