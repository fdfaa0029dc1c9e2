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
	// Family is zero if each pair is judged in IPv4 where both Pods have it, and else in IPv6.
	Family policy.Family
	// Pods are sorted by name. Their indexes are the rows and the columns.
	Pods []*policy.Pod
	// Caveats say why an answer from files is incomplete. The caller sets them.
	Caveats []policy.Caveat

	classOf []int
	classes int
	// findings has a row and a column for each class.
	findings []finding
}

// finding is a set of flags for a pair of Pods.
type finding uint8

const (
	delivered finding = 1 << iota
	tolerated
	// apart marks Pods that share no family, or not the one that was asked for.
	apart
	// split marks Pods that the other family gives another outcome.
	split
)

// find judges a pair in the first of the families that it has, and compares that with the others of all.
func (s *subject) find(to *subject, port Port, families, all []policy.Family) finding {
	shared := func(family policy.Family) bool {
		return s.has(family) && to.has(family) && (family == policy.IPv4 || !s.UntoldIPv6() && !to.UntoldIPv6())
	}
	i := slices.IndexFunc(families, shared)
	if i < 0 {
		return apart
	}
	outcome := s.reaches(to, families[i], port)
	f := [...]finding{policy.Passed: delivered, policy.Audited: delivered | tolerated, policy.Dropped: 0}[outcome]
	for _, other := range all {
		if other != families[i] && shared(other) && s.reaches(to, other, port) != outcome {
			f |= split
		}
	}
	return f
}

// NewMatrix judges every pair of the Pods of some namespaces, or given none, of all.
func NewMatrix(m *policy.Model, port Port, namespaces ...string) *Matrix {
	return MatrixOf(m, port, 0, func(p *policy.Pod) bool {
		return len(namespaces) == 0 || slices.Contains(namespaces, p.Name.Namespace())
	})
}

// MatrixOf is NewMatrix for a family, which may be zero, and for the Pods that pass a test.
func MatrixOf(m *policy.Model, port Port, family policy.Family, keep func(*policy.Pod) bool) *Matrix {
	x := &Matrix{Port: port.In(family), Family: family, Pods: slices.DeleteFunc(m.SortedPods(), func(p *policy.Pod) bool { return !keep(p) })}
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
	x.classes, x.findings = len(subjects), make([]finding, 0, len(subjects)*len(subjects))
	families, all := port.families(family), port.families(0)
	for _, from := range subjects {
		for _, to := range subjects {
			x.findings = append(x.findings, from.find(to, port, families, all))
		}
	}
	return x
}

func (x *Matrix) is(from, to int, f finding) bool {
	return from != to && x.findings[x.classOf[from]*x.classes+x.classOf[to]]&f != 0
}

// Allowed takes indexes of Pods, and reports whether a flow is delivered. A Pod reaches itself.
func (x *Matrix) Allowed(from, to int) bool {
	return from == to || x.is(from, to, delivered)
}

// Tolerated reports whether a flow is delivered only thanks to audit.
func (x *Matrix) Tolerated(from, to int) bool { return x.is(from, to, tolerated) }

// Apart reports whether a flow cannot be sent, since one of the Pods lacks the family.
func (x *Matrix) Apart(from, to int) bool { return x.is(from, to, apart) }

// Split reports whether both Pods have both families, and the other one has another verdict.
func (x *Matrix) Split(from, to int) bool { return x.is(from, to, split) }

// Cell sums up the pairs of Pods between two workloads.
type Cell struct {
	// Pairs leaves out a Pod with itself, unless there is no other pair.
	Allowed, Pairs int
	// Tolerated counts the allowed pairs that enforcing would drop.
	Tolerated int
	// Apart and Split count the pairs of which the [Matrix] reports that. Those that are apart are not allowed.
	Apart, Split int
	// From and To are the pair to explain the cell by: a denied one, or else a tolerated one.
	From, To *policy.Pod
}

// All reports whether every pair is allowed.
func (c Cell) All() bool { return c.Allowed == c.Pairs }

// None reports whether every pair is denied.
func (c Cell) None() bool { return c.Allowed == 0 }

// Cell takes two of the matrix's own [Matrix.Workloads] or [Matrix.Singles].
func (x *Matrix) Cell(from, to Workload) Cell {
	var cell Cell
	for _, sources := range from.alike {
		for _, destinations := range to.alike {
			i, j, pairs := sources[0], destinations[0], len(sources)*len(destinations)
			if i == j && len(from.Pods) > 1 {
				if pairs -= len(sources); pairs == 0 {
					continue
				}
				j = destinations[1]
			}
			allowed, audited := x.Allowed(i, j), x.Tolerated(i, j)
			if cell.Pairs == 0 || cell.All() && (!allowed || audited && cell.Tolerated == 0) {
				cell.From, cell.To = x.Pods[i], x.Pods[j]
			}
			if cell.Pairs += pairs; allowed {
				cell.Allowed += pairs
			}
			if audited {
				cell.Tolerated += pairs
			}
			if x.Apart(i, j) {
				cell.Apart += pairs
			}
			if x.Split(i, j) {
				cell.Split += pairs
			}
		}
	}
	return cell
}

// Workload is the replicas of one Deployment, StatefulSet, DaemonSet or Job, or a
// Pod on its own.
type Workload struct {
	// Name is as [WorkloadNames] gives it.
	Name string
	// Pods are indexes of a Matrix's Pods.
	Pods []int

	// alike has the Pods by class, so that replicas add nothing to the cost of a cell.
	alike [][]int
}

// Singles returns each of the matrix's Pods as a workload of its own.
func (x *Matrix) Singles() []Workload {
	singles := make([]Workload, len(x.Pods))
	for i, pod := range x.Pods {
		singles[i] = Workload{string(pod.Name), []int{i}, [][]int{{i}}}
	}
	return singles
}

// Workloads groups the matrix's Pods, sorted by name.
func (x *Matrix) Workloads() []Workload {
	var workloads []Workload
	index := map[string]int{}
	for i, name := range WorkloadNames(x.Pods) {
		if _, seen := index[name]; !seen {
			index[name] = len(workloads)
			workloads = append(workloads, Workload{Name: name})
		}
		w := &workloads[index[name]]
		class := slices.IndexFunc(w.alike, func(pods []int) bool { return x.classOf[pods[0]] == x.classOf[i] })
		if class < 0 {
			class, w.alike = len(w.alike), append(w.alike, nil)
		}
		w.Pods, w.alike[class] = append(w.Pods, i), append(w.alike[class], i)
	}
	slices.SortFunc(workloads, func(a, b Workload) int { return cmp.Compare(a.Name, b.Name) })
	return workloads
}

// WorkloadNames returns the [WorkloadOf] each Pod. Where two workloads share
// that name, it adds their kinds: "shop/log (DaemonSet)".
func WorkloadNames(pods []*policy.Pod) []string {
	names, first, shared := make([]string, len(pods)), map[string]*policy.Pod{}, map[string]bool{}
	for i, pod := range pods {
		name := WorkloadOf(pod)
		names[i], first[name] = name, cmp.Or(first[name], pod)
		if first[name].Workload != pod.Workload {
			shared[name] = true
		}
	}
	for i, pod := range pods {
		if shared[names[i]] && pod.Workload != "" {
			names[i] += " (" + string(pod.Workload.Ref().Kind) + ")"
		}
	}
	return names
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
