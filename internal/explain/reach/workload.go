package reach

import (
	"cmp"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Workload is the replicas of one Deployment, StatefulSet, DaemonSet or Job, or a
// Pod on its own.
type Workload struct {
	// Name is NAMESPACE/NAME.
	Name string
	// Pods are indexes of a Matrix's Pods.
	Pods []int
}

// Workloads groups the matrix's Pods, sorted by name.
func (x *Matrix) Workloads() []Workload {
	var workloads []Workload
	index := map[string]int{}
	for i, pod := range x.Pods {
		name := WorkloadOf(pod)
		if _, seen := index[name]; !seen {
			index[name] = len(workloads)
			workloads = append(workloads, Workload{Name: name})
		}
		workloads[index[name]].Pods = append(workloads[index[name]].Pods, i)
	}
	slices.SortFunc(workloads, func(a, b Workload) int { return cmp.Compare(a.Name, b.Name) })
	return workloads
}

// WorkloadOf returns the NAMESPACE/NAME of a Pod's workload, going by the names
// and labels that controllers give their Pods.
func WorkloadOf(pod *policy.Pod) string {
	name := string(pod.Name)
	if stem, ok := strings.CutSuffix(name, "-"+pod.Node); ok && pod.Node != "" {
		return stem
	}
	dash := strings.LastIndexByte(name, '-')
	if dash <= strings.IndexByte(name, '/') {
		return name
	}
	stem, suffix := name[:dash], name[dash+1:]
	switch hash := pod.Labels["pod-template-hash"]; {
	case hash != "":
		return strings.TrimSuffix(stem, "-"+hash)
	case pod.Labels["controller-revision-hash"] != "", pod.Labels["job-name"] != "", strings.Trim(suffix, "0123456789") == "":
		return stem
	}
	return name
}
