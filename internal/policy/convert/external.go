package convert

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// ExternalWorkload converts an ExternalWorkload. It leaves out the addresses and ports that have an error.
func ExternalWorkload(in *v1alpha1.ExternalWorkload) (*policy.External, Report) {
	var r Report
	out := &policy.External{Namespace: r.namespaced(&in.ObjectMeta), Name: in.Name, Labels: in.Labels}
	r.atMost(spec("ports"), len(in.Spec.Ports), v1alpha1.MaxNamedPorts)
	r.endpoints(field.NewPath("spec"), in.Spec.Addresses, in.Spec.Ports, out)
	return out, r
}

// RemotePodSlice converts the Pods of a slice, and gives them the cluster label.
func RemotePodSlice(in *v1alpha1.RemotePodSlice) ([]*policy.External, Report) {
	var r Report
	r.metadata(&in.ObjectMeta)
	r.clusterName(spec("cluster"), in.Spec.Cluster)
	r.namespace(spec("namespace"), in.Spec.Namespace)
	r.atMost(spec("pods"), len(in.Spec.Pods), v1alpha1.MaxSlicePods)
	cluster := labels.Set{v1alpha1.LabelCluster: in.Spec.Cluster}
	namespace := &policy.Namespace{Name: in.Spec.Namespace, Labels: labels.Merge(in.Spec.NamespaceLabels, cluster)}
	namespace.Labels[policy.NamespaceNameLabel] = namespace.Name
	out := make([]*policy.External, len(in.Spec.Pods))
	for i, pod := range in.Spec.Pods {
		at := spec("pods").Index(i)
		r.name(at.Child("name"), pod.Name)
		out[i] = &policy.External{Namespace: namespace.Name, Name: pod.Name, Remote: namespace, Labels: labels.Merge(pod.Labels, cluster)}
		r.endpoints(at, pod.Addresses, pod.Ports, out[i])
	}
	return out, r
}

// endpoints fills in the addresses and ports of an External.
func (r *Report) endpoints(at *field.Path, addresses []string, ports []v1alpha1.NamedPort, out *policy.External) {
	r.items(at.Child("addresses"), len(addresses), v1alpha1.MaxAddresses)
	for i, text := range addresses {
		if addr := r.ownAddress(at.Child("addresses").Index(i), text, "machine"); addr.IsValid() {
			out.Addresses = append(out.Addresses, addr)
		}
	}
	out.Addresses = sortedSet(out.Addresses)
	for i, in := range ports {
		at, before := at.Child("ports").Index(i), len(r.Errors)
		port := policy.NamedPort{
			Name:     r.portName(at.Child("name"), in.Name),
			Protocol: r.protocol(at.Child("protocol"), corev1.Protocol(in.Protocol)),
			Port:     r.port(at.Child("port"), in.Port),
		}
		if len(r.Errors) == before {
			out.Ports = append(out.Ports, port)
		}
	}
}

// RemoteCluster converts a RemoteCluster, with its status.
func RemoteCluster(in *v1alpha1.RemoteCluster) (*policy.RemoteCluster, Report) {
	var r Report
	if r.metadata(&in.ObjectMeta); len(r.Errors) == 0 {
		r.clusterName(field.NewPath("metadata", "name"), in.Name)
	}
	r.name(spec("kubeconfigSecret"), in.Spec.KubeconfigSecret)
	if in.Spec.NamespaceSelector != nil {
		r.selector(spec("namespaceSelector"), in.Spec.NamespaceSelector)
	}
	out := &policy.RemoteCluster{Name: in.Name, Pods: int(in.Status.Pods)}
	if in.Status.SyncedAt != nil {
		out.Synced = in.Status.SyncedAt.UTC()
	}
	// An overlap never explains an age, and each agent reports it of the Pod itself.
	ready := meta.FindStatusCondition(in.Status.Conditions, v1alpha1.ConditionReady)
	if ready != nil && ready.Status != metav1.ConditionTrue && ready.Reason != string(v1alpha1.ReasonOverlap) {
		out.Fault = ready.Message
	}
	return out, r
}

// clusterName checks the name of a RemoteCluster, which is also the value of a label.
func (r *Report) clusterName(at *field.Path, name string) {
	if r.labelValue(at, name) {
		r.name(at, name)
	}
}
