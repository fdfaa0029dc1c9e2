package reach

import (
	"cmp"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Matrix says which Pod can open a flow to which, on one port. It never changes.
type Matrix struct {
	Port Port
	// Pods are sorted by name. Their indexes are the rows and the columns.
	Pods []*policy.Pod

	classOf []int
	classes int
	// outcomes has a row and a column for each class.
	outcomes []policy.Outcome
}

// NewMatrix judges every pair of the Pods of some namespaces, or given none, of all.
func NewMatrix(m *policy.Model, port Port, namespaces ...string) *Matrix {
	return MatrixOf(m, port, func(p *policy.Pod) bool {
		return len(namespaces) == 0 || slices.Contains(namespaces, p.Name.Namespace())
	})
}

// MatrixOf is NewMatrix for the Pods that pass a test.
func MatrixOf(m *policy.Model, port Port, keep func(*policy.Pod) bool) *Matrix {
	x := &Matrix{Port: port, Pods: slices.DeleteFunc(m.SortedPods(), func(p *policy.Pod) bool { return !keep(p) })}
	var subjects []*subject
	classifier, numbers := newClassifier(m), map[string]int{}
	for _, pod := range x.Pods {
		class := classifier.class(pod)
		if _, seen := numbers[class]; !seen {
			numbers[class] = len(subjects)
			subjects = append(subjects, newSubject(m, pod))
		}
		x.classOf = append(x.classOf, numbers[class])
	}
	x.classes, x.outcomes = len(subjects), make([]policy.Outcome, 0, len(subjects)*len(subjects))
	for _, from := range subjects {
		for _, to := range subjects {
			x.outcomes = append(x.outcomes, from.reaches(to, port))
		}
	}
	return x
}

// Allowed takes indexes of Pods, and reports whether a flow is delivered. A Pod reaches itself.
func (x *Matrix) Allowed(from, to int) bool {
	return from == to || x.outcomes[x.classOf[from]*x.classes+x.classOf[to]] != policy.Dropped
}

// Tolerated reports whether a flow is delivered only thanks to audit.
func (x *Matrix) Tolerated(from, to int) bool {
	return from != to && x.outcomes[x.classOf[from]*x.classes+x.classOf[to]] == policy.Audited
}

// Cell sums up the pairs of Pods between two workloads.
type Cell struct {
	// Pairs leaves out a Pod with itself, unless there is no other pair.
	Allowed, Pairs int
	// Tolerated counts the allowed pairs that enforcing would drop.
	Tolerated int
	// From and To are the pair to explain the cell by: a denied one, or else a tolerated one.
	From, To *policy.Pod
}

// All reports whether every pair is allowed.
func (c Cell) All() bool { return c.Allowed == c.Pairs }

// None reports whether every pair is denied.
func (c Cell) None() bool { return c.Allowed == 0 }

// Cell takes two of the matrix's own [Matrix.Workloads].
func (x *Matrix) Cell(from, to Workload) Cell {
	var cell Cell
	for _, i := range from.Pods {
		for _, j := range to.Pods {
			if i == j && len(from.Pods) > 1 {
				continue
			}
			allowed, tolerated := x.Allowed(i, j), x.Tolerated(i, j)
			if cell.Pairs == 0 || cell.All() && (!allowed || tolerated && cell.Tolerated == 0) {
				cell.From, cell.To = x.Pods[i], x.Pods[j]
			}
			if cell.Pairs++; allowed {
				cell.Allowed++
			}
			if tolerated {
				cell.Tolerated++
			}
		}
	}
	return cell
}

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

// WorkloadOf returns the NAMESPACE/NAME of a Pod's workload. Where its owner is not known, as
// with an older agent, it goes by the names and labels that controllers give their Pods.
func WorkloadOf(pod *policy.Pod) string {
	if pod.Workload != "" {
		return pod.Workload.Name()
	}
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
