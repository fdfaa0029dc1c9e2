package manifest

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// maxWorkloadPods bounds the Pods that workloads stand for.
const maxWorkloadPods = 50_000

// workload is a Deployment, StatefulSet or DaemonSet.
type workload struct {
	origin
	annotations map[string]string
	pod         *corev1.PodTemplateSpec
	// first and replicas give the ordinals of the Pods, except in a DaemonSet.
	first, replicas int
}

// newWorkload returns nil for any other kind.
func newWorkload(o origin, src source) *workload {
	load := &workload{origin: o, annotations: src.GetAnnotations()}
	switch src := src.(type) {
	case *appsv1.Deployment:
		load.pod, load.replicas = &src.Spec.Template, int(ptr.Deref(src.Spec.Replicas, 1))
	case *appsv1.StatefulSet:
		load.pod, load.replicas = &src.Spec.Template, int(ptr.Deref(src.Spec.Replicas, 1))
		load.first = int(ptr.Deref(src.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	case *appsv1.DaemonSet:
		load.pod = &src.Spec.Template
	default:
		return nil
	}
	return load
}

// addWorkload judges the template once, whatever the number of replicas.
func (w *written) addWorkload(load *workload, undecoded map[string]bool) {
	for _, key := range []string{v1alpha1.AnnotationSubnet, v1alpha1.AnnotationSecurityGroups, v1alpha1.AnnotationAddress} {
		if load.annotations[key] != "" && load.pod.Annotations[key] == "" {
			w.fail(load.problem(convert.Annotation(key).String(), "does not reach the Pods: move it to spec.template.metadata.annotations"))
		}
	}
	if load.replicas < 0 {
		w.fail(load.problem("spec.replicas", "must not be negative"))
	}
	if load.doc.Get("spec").Get("template").IsNull() {
		w.fail(load.problem("spec.template", "is required"))
	}
	sample := load.newPod(load.ref.Name)
	pod, report := convert.Pod(sample)
	w.report(load.podOrigin(), report, undecoded)
	if pod != nil && len(report.Errors) == 0 {
		w.workloads = append(w.workloads, load)
	} else if sample.Spec.HostNetwork {
		w.hostWorkloads = append(w.hostWorkloads, load)
	}
}

func (load *workload) podOrigin() origin {
	o := load.origin
	o.template = true
	return o
}

func (load *workload) newPod(name string) *corev1.Pod {
	return &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: string(policy.KindPod)},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: load.ref.Namespace, Name: name, Labels: load.pod.Labels, Annotations: load.pod.Annotations,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: string(load.ref.Kind), Name: load.ref.Name, Controller: new(true)}},
		},
		Spec: load.pod.Spec,
	}
}

// size returns how many Pods the workload has on so many nodes.
func (load *workload) size(nodes int) int {
	switch {
	case load.ref.Kind != policy.KindDaemonSet:
		return max(0, load.replicas)
	case load.pod.Spec.NodeName != "":
		return 1
	}
	return max(1, nodes)
}

// replica returns one of the workload's Pods: NAME-ORDINAL, or NAME-NODE.
func (load *workload) replica(i int, nodes []string) *corev1.Pod {
	ordinal := strconv.Itoa(load.first + i)
	pod := load.newPod(load.ref.Name + "-" + ordinal)
	switch {
	case load.ref.Kind == policy.KindStatefulSet:
		pod.Labels = labels.Merge(pod.Labels, labels.Set{appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: ordinal})
	case load.ref.Kind == policy.KindDaemonSet && len(nodes) > 0:
		if pod.Spec.NodeName == "" {
			pod.Spec.NodeName = nodes[i]
		}
		pod.Name = load.ref.Name + "-" + pod.Spec.NodeName
	}
	return pod
}
