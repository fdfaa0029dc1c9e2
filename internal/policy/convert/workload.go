package convert

import (
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Workload returns what keeps a Pod running. It goes by the names that Kubernetes gives
// to ReplicaSets and Jobs, so that no agent has to watch those.
func Workload(namespace string, pod *corev1.Pod) policy.Workload {
	owner := metav1.GetControllerOf(pod)
	// A static Pod is owned by its Node.
	if owner == nil || owner.Kind == string(policy.KindNode) {
		return ""
	}
	ref := policy.Ref{Kind: policy.Kind(owner.Kind), Namespace: namespace, Name: owner.Name}
	if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok && owner.Kind == "ReplicaSet" {
		ref.Kind, ref.Name = policy.KindDeployment, name
	} else if i := strings.LastIndexByte(owner.Name, '-'); i > 0 && ref.Kind == policy.KindJob && isSchedule(owner.Name[i+1:], pod.CreationTimestamp.Time) {
		ref.Kind, ref.Name = policy.KindCronJob, owner.Name[:i]
	}
	return policy.WorkloadOf(ref)
}

// isSchedule reports whether a Job's suffix is what a CronJob gives: the minute since 1970
// for which it was scheduled. A date such as 20260301 is a minute of 2008, and so is not.
func isSchedule(suffix string, podCreated time.Time) bool {
	const firstYear, lastYear, longestRun = 2021, 2100, 366 * 24 * time.Hour
	minute, err := strconv.ParseUint(suffix, 10, 32)
	scheduled := time.Unix(int64(minute)*60, 0)
	if podCreated.IsZero() {
		return err == nil && scheduled.Year() >= firstYear && scheduled.Year() < lastYear
	}
	return err == nil && podCreated.Sub(scheduled).Abs() < longestRun
}
