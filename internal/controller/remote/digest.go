package remote

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// encoded is a value as interned JSON. That is far smaller than its maps, is
// shared by a remote object and its mirror, and is compared as a pointer.
type encoded[T v1alpha1.RemotePod | labels.Set] struct{ text unique.Handle[string] }

type (
	entry    = encoded[v1alpha1.RemotePod]
	labelSet = encoded[labels.Set]
)

// Both types hold only strings and integers, so neither direction can fail.

func encode[T v1alpha1.RemotePod | labels.Set](value T) encoded[T] {
	text, _ := json.Marshal(value)
	return encoded[T]{unique.Make(string(text))}
}

func (e encoded[T]) decode() (value T) {
	_ = json.Unmarshal([]byte(e.text.Value()), &value)
	return value
}

func (e encoded[T]) size() int { return len(e.text.Value()) }

// pod is what is kept of a remote Pod.
type pod struct {
	entry entry
	// addresses has at most one of each family, and then zero values.
	addresses   [2]netip.Addr
	created     int64
	terminating bool
}

// digestPod leaves out a Pod that has no address of its own on its cluster's network.
func digestPod(in *corev1.Pod) pod {
	overlay := slices.ContainsFunc(in.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == v1alpha1.ConditionAddress && c.Status == corev1.ConditionTrue
	})
	// The Pod's author could ask for any address in an annotation.
	in.Annotations = nil
	converted, _ := convert.Pod(in)
	if overlay || converted == nil || len(converted.Addresses) == 0 {
		return pod{}
	}
	mirrored := v1alpha1.RemotePod{Name: in.Name, Labels: in.Labels}
	for _, addr := range converted.Addresses {
		mirrored.Addresses = append(mirrored.Addresses, addr.String())
	}
	for _, port := range converted.Ports {
		mirrored.Ports = append(mirrored.Ports, v1alpha1.NamedPort{Name: port.Name, Port: int32(port.Port), Protocol: strings.ToUpper(port.Protocol.String())})
	}
	out := pod{entry: encode(mirrored), created: in.CreationTimestamp.Unix(), terminating: in.DeletionTimestamp != nil}
	copy(out.addresses[:], converted.Addresses)
	return out
}

func digestNamespace(in *corev1.Namespace) labelSet { return encodeLabels(in.Labels) }

// encodeLabels gives a nil map and an empty one the same encoding.
func encodeLabels(set labels.Set) labelSet { return encode(labels.Merge(set, nil)) }

// slice is what is kept of a RemotePodSlice. One that is planned and not yet created has no version.
type slice struct {
	name, version      string
	cluster, namespace string
	// owner is the UID of the RemoteCluster.
	owner  types.UID
	labels labelSet
	pods   []member
}

// member is a Pod in a slice.
type member struct {
	name  string
	entry entry
}

func digestSlice(in *v1alpha1.RemotePodSlice) *slice {
	s := &slice{name: in.Name, version: in.ResourceVersion, cluster: in.Spec.Cluster, namespace: in.Spec.Namespace, labels: encodeLabels(in.Spec.NamespaceLabels)}
	if owner := metav1.GetControllerOf(in); owner != nil {
		s.owner = owner.UID
	}
	for _, p := range in.Spec.Pods {
		s.pods = append(s.pods, member{p.Name, encode(p)})
	}
	return s
}

// object undoes digestSlice. Its owner lets Kubernetes delete it with the RemoteCluster even while no controller runs.
func (s *slice) object() *v1alpha1.RemotePodSlice {
	out := &v1alpha1.RemotePodSlice{
		ObjectMeta: metav1.ObjectMeta{Name: s.name, ResourceVersion: s.version, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: v1alpha1.APIVersion, Kind: "RemoteCluster", Name: s.cluster, UID: s.owner, Controller: new(true)},
		}},
		Spec: v1alpha1.RemotePodSliceSpec{Cluster: s.cluster, Namespace: s.namespace, NamespaceLabels: s.labels.decode()},
	}
	for _, p := range s.pods {
		out.Spec.Pods = append(out.Spec.Pods, p.entry.decode())
	}
	return out
}
