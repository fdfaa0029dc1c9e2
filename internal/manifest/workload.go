package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/manifest/internal/document"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// maxWorkloadPods bounds the Pods that workloads stand for.
const maxWorkloadPods = 50_000

// workload is an object that has a template for Pods.
type workload struct {
	origin
	annotations map[string]string
	// pod is the template, and path the field that holds it.
	pod  *corev1.PodTemplateSpec
	path string
	// controller is the zero Ref unless another workload made this one.
	controller policy.Ref
	// first and replicas give the ordinals of the Pods, except in a DaemonSet.
	first, replicas int
}

// customWorkload is a kind of another project that is shaped like a Deployment, such as Argo's Rollout.
type customWorkload struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int32                 `json:"replicas"`
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

// newWorkload returns nil for any other kind. A Job stands for one Pod, however many it runs.
func newWorkload(o origin, src source) *workload {
	load := &workload{origin: o, annotations: src.GetAnnotations(), path: "spec.template"}
	if owner := metav1.GetControllerOf(src); owner != nil {
		load.controller = policy.Ref{Kind: policy.Kind(owner.Kind), Namespace: o.ref.Namespace, Name: owner.Name}
	}
	var replicas *int32
	switch src := src.(type) {
	case *appsv1.Deployment:
		load.pod, replicas = &src.Spec.Template, src.Spec.Replicas
	case *appsv1.ReplicaSet:
		load.pod, replicas = &src.Spec.Template, src.Spec.Replicas
	case *corev1.ReplicationController:
		load.pod, replicas = cmp.Or(src.Spec.Template, &corev1.PodTemplateSpec{}), src.Spec.Replicas
	case *customWorkload:
		load.pod, replicas = &src.Spec.Template, src.Spec.Replicas
	case *appsv1.StatefulSet:
		load.pod, replicas = &src.Spec.Template, src.Spec.Replicas
		load.first = int(ptr.Deref(src.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	case *appsv1.DaemonSet:
		load.pod = &src.Spec.Template
	case *batchv1.Job:
		load.pod = &src.Spec.Template
	case *batchv1.CronJob:
		load.pod, load.path = &src.Spec.JobTemplate.Spec.Template, "spec.jobTemplate.spec.template"
	default:
		return nil
	}
	load.replicas = int(ptr.Deref(replicas, 1))
	return load
}

// addCustomWorkload reads an object of an unknown kind if it has a template for Pods, and reports whether it has.
// Its schema is not ours to enforce, so what cannot be read is left out with a warning.
func (w *written) addCustomWorkload(o origin, meta metav1.TypeMeta) bool {
	if !o.doc.Get("spec").Get("template").Get("spec").Get("containers").IsList() {
		return false
	}
	defer o.doc.Release()
	w.repeats(o)
	var src customWorkload
	faults := slices.DeleteFunc(w.decoder.Decode(o.doc.Value, &src), func(f document.Fault) bool { return f.Unknown || f.Repeated })
	o.ref.Namespace = cmp.Or(src.Namespace, metav1.NamespaceDefault)
	if slices.ContainsFunc(kinds(), func(k kind) bool { return k.name == o.ref.Kind }) {
		// Knative has a Service of its own, and OpenKruise a StatefulSet.
		o.ref.Kind = policy.Kind(meta.GroupVersionKind().GroupKind().String())
	}
	load := newWorkload(o, &src)
	if _, report := convert.Pod(load.newPod(o.ref.Name)); len(report.Errors) > 0 {
		w.warn(policy.CodeNotRead, o.problem(load.path, "not read, so it stands for no Pod: %s", report.Errors[0]))
	} else if len(faults) > 0 {
		w.warn(policy.CodeNotRead, o.problem(faults[0].Field, "not read, so it stands for no Pod: %s", faults[0].Message))
	} else if w.define(o, &src) {
		w.addWorkload(load, nil)
	}
	return true
}

// settleWorkloads leaves out those that another in the files made, such as a Deployment's ReplicaSets.
// StatefulSets go first, since only their Pods have these names in a cluster too.
func (w *written) settleWorkloads() {
	controllers := map[policy.Ref]bool{}
	for _, load := range slices.Concat(w.workloads, w.hostWorkloads) {
		controllers[load.ref] = true
		if w.owners[load.ref] {
			w.owners[load.controller] = true
		}
	}
	turn := func(load *workload) int {
		return slices.Index([]bool{load.ref.Kind == policy.KindStatefulSet, load.ref.Kind == policy.KindDeployment, true}, true)
	}
	for _, loads := range []*[]*workload{&w.workloads, &w.hostWorkloads} {
		*loads = slices.DeleteFunc(*loads, func(load *workload) bool { return controllers[load.controller] })
		slices.SortStableFunc(*loads, func(a, b *workload) int { return turn(a) - turn(b) })
	}
}

// addWorkload judges the template once, whatever the number of replicas.
func (w *written) addWorkload(load *workload, undecoded map[string]bool) {
	for _, key := range []string{v1alpha1.AnnotationSubnet, v1alpha1.AnnotationSecurityGroups, v1alpha1.AnnotationAddress} {
		if load.annotations[key] != "" && load.pod.Annotations[key] == "" {
			w.fail(load.problem(convert.Annotation(key).String(), "does not reach the Pods: move it to %s.metadata.annotations", load.path))
		}
	}
	if load.replicas < 0 {
		w.fail(load.problem("spec.replicas", "must not be negative"))
	}
	template := load.doc.Value
	for key := range strings.SplitSeq(load.path, ".") {
		template = template.Get(key)
	}
	if template.IsNull() {
		w.fail(load.problem(load.path, "is required"))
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
	o.template = load.path + "."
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

// size returns how many Pods the workload has on so many nodes. Offline, that is at least one.
func (load *workload) size(nodes int, offline bool) int {
	switch {
	case load.ref.Kind != policy.KindDaemonSet && offline:
		return max(1, load.replicas)
	case load.ref.Kind != policy.KindDaemonSet:
		return max(0, load.replicas)
	case load.pod.Spec.NodeName != "":
		return 1
	}
	return max(1, nodes)
}

// replica returns one of the workload's Pods, STEM-ORDINAL or STEM-NODE, with the labels that its controller adds.
func (load *workload) replica(stem string, i int, nodes []string) *corev1.Pod {
	ordinal := strconv.Itoa(load.first + i)
	pod := load.newPod(joinName(stem, ordinal))
	var added labels.Set
	switch {
	case load.ref.Kind == policy.KindStatefulSet:
		added = labels.Set{appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: ordinal}
	case load.ref.Kind == policy.KindJob, load.ref.Kind == policy.KindCronJob:
		added = labels.Set{batchv1.JobNameLabel: load.ref.Name, "job-name": load.ref.Name}
		if load.ref.Kind == policy.KindCronJob {
			// Each run has a name of its own, which no selector can know.
			added[batchv1.JobNameLabel], added["job-name"] = pod.Name, pod.Name
		}
	case load.ref.Kind == policy.KindDaemonSet && len(nodes) > 0:
		if pod.Spec.NodeName == "" {
			pod.Spec.NodeName = nodes[i]
		}
		pod.Name = joinName(stem, pod.Spec.NodeName)
	}
	maps.DeleteFunc(added, func(_, value string) bool { return len(value) > validation.LabelValueMaxLength })
	if len(added) > 0 {
		pod.Labels = labels.Merge(pod.Labels, added)
	}
	return pod
}

// joinName returns STEM-SUFFIX, with a hash for its end if that is too long for a name.
func joinName(stem, suffix string) string {
	name := stem + "-" + suffix
	if len(name) <= validation.DNS1123SubdomainMaxLength {
		return name
	}
	tail := fmt.Sprintf("-%08x", hash(name))
	return strings.TrimRight(name[:validation.DNS1123SubdomainMaxLength-len(tail)], ".-") + tail
}
