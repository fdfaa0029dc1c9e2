package policy

import "slices"

// HostPod is a Pod on its node's network. It owns no address, so no rule selects it and
// no policy applies to it: its traffic is its node's.
type HostPod struct {
	Name PodName
	// Node is empty for a Pod of a file that has no nodes.
	Node     string
	Workload Workload
	Labels   map[string]string
}

// Ref implements Object.
func (p *HostPod) Ref() Ref { return p.Name.Ref() }

// DepartedPod is a Pod that has finished or was deleted. An agent remembers the latest of
// each workload, so that the labels behind past traffic can still be told.
type DepartedPod struct{ *Pod }

// Unaddressed lists the HostPods and DepartedPods, which [Model.Objects] leaves out since
// they decide no verdict. Given names, it lists only those HostPods.
func (m *Model) Unaddressed(pods ...string) []Object {
	var objects []Object
	if len(pods) == 0 {
		objects = append(values(m.HostPods), values(m.Departed)...)
	}
	for _, name := range pods {
		if pod := m.HostPods[PodName(name)]; pod != nil {
			objects = append(objects, pod)
		}
	}
	slices.SortStableFunc(objects, func(a, b Object) int { return a.Ref().Compare(b.Ref()) })
	return slices.Compact(objects)
}

// HostPodMatching returns the first HostPod by name that a selector would match if the Pod
// had its own address, or nil. Unless node is empty, the Pod must run there.
func (m *Model) HostPodMatching(s *PodSelector, node string) *HostPod {
	var first *HostPod
	for _, pod := range m.HostPods {
		if (node == "" || pod.Node == node) && (first == nil || pod.Name < first.Name) &&
			m.Selects(s, Identity{Namespace: pod.Name.Namespace(), Labels: pod.Labels}) {
			first = pod
		}
	}
	return first
}
