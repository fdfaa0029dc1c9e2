package policy

import (
	"cmp"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// label is one label within a namespace. Without a key it stands for the whole namespace.
type label struct{ namespace, key, value string }

// required returns the sets of labels that a selector insists on. Whatever it matches has
// exactly one label of each set. The last set is the whole namespace.
func required(namespace string, selector labels.Selector) [][]label {
	var sets [][]label
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if op := r.Operator(); op == selection.Equals || op == selection.DoubleEquals || op == selection.In {
			var set []label
			for value := range r.Values() {
				set = append(set, label{namespace, r.Key(), value})
			}
			sets = append(sets, set)
		}
	}
	return append(sets, []label{{namespace: namespace}})
}

// byLabel files items under labels.
type byLabel[T any] map[label][]T

func (s byLabel[T]) count(set []label) (n int) {
	for _, l := range set {
		n += len(s[l])
	}
	return n
}

// emptiest returns the set under which the fewest items are filed.
func (s byLabel[T]) emptiest(sets [][]label) []label {
	return slices.MinFunc(sets, func(a, b []label) int { return cmp.Compare(s.count(a), s.count(b)) })
}

// LabelIndex finds what a selector matches without trying every item. The zero value is empty.
type LabelIndex[T any] struct {
	filed byLabel[*labelled[T]]
}

type labelled[T any] struct {
	item   T
	labels labels.Set
}

// Add files an item under its labels, within a namespace or under "".
func (x *LabelIndex[T]) Add(namespace string, set labels.Set, item T) {
	if x.filed == nil {
		x.filed = byLabel[*labelled[T]]{}
	}
	entry := &labelled[T]{item, set}
	for l := range labelsOf(namespace, set) {
		x.filed[l] = append(x.filed[l], entry)
	}
}

// Matching yields the items of a namespace that a selector matches. They come in
// the order in which they were added, unless the selector allows a key several values.
func (x *LabelIndex[T]) Matching(namespace string, selector labels.Selector) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, l := range x.filed.emptiest(required(namespace, selector)) {
			for _, entry := range x.filed[l] {
				if selector.Matches(entry.labels) && !yield(entry.item) {
					return
				}
			}
		}
	}
}

// cost returns how many items Matching would try.
func (x *LabelIndex[T]) cost(namespace string, selector labels.Selector) int {
	return x.filed.count(x.filed.emptiest(required(namespace, selector)))
}

// labelsOf yields the whole namespace, and each label of a set.
func labelsOf(namespace string, set labels.Set) iter.Seq[label] {
	return func(yield func(label) bool) {
		if !yield(label{namespace: namespace}) {
			return
		}
		for key, value := range set {
			if key != "" && !yield(label{namespace, key, value}) {
				return
			}
		}
	}
}

// putPolicy files a NetworkPolicy under the labels that set it apart best from those before it.
func (m *Model) putPolicy(p *NetworkPolicy) {
	m.deletePolicy(p.Namespace, p.Name)
	putIn(m.Policies, p.Namespace, p.Name, p)
	sets := required(p.Namespace, p.Selector)
	for _, l := range m.policiesAt.emptiest(sets[:max(1, len(sets)-1)]) {
		m.policiesAt[l] = append(m.policiesAt[l], p)
	}
}

func (m *Model) deletePolicy(namespace, name string) {
	if p := m.Policies[namespace][name]; p != nil {
		deleteIn(m.Policies, namespace, name)
		for _, l := range slices.Concat(required(namespace, p.Selector)...) {
			unlist(m.policiesAt, l, p)
		}
	}
}

// PoliciesOf returns the NetworkPolicies that select a Pod, by name.
func (m *Model) PoliciesOf(pod *Pod) []*NetworkPolicy {
	var policies []*NetworkPolicy
	for l := range labelsOf(pod.Name.Namespace(), pod.Labels) {
		for _, p := range m.policiesAt[l] {
			if p.Selects(pod) {
				policies = append(policies, p)
			}
		}
	}
	slices.SortFunc(policies, func(a, b *NetworkPolicy) int { return cmp.Compare(a.Name, b.Name) })
	return policies
}

// podIndex finds the Pods of a model that a PodSelector matches.
type podIndex struct {
	model *Model
	// pods has each Pod within its namespace, and again under "".
	pods       LabelIndex[*Pod]
	namespaces LabelIndex[string]
	// incomplete is set if some Pod's Namespace is not known.
	incomplete bool
}

func newPodIndex(m *Model) *podIndex {
	x := &podIndex{model: m}
	for namespace, pods := range m.PodsIn {
		x.namespaces.Add("", m.NamespaceLabels(namespace), namespace)
		x.incomplete = x.incomplete || m.Namespaces[namespace] == nil
		for _, pod := range pods {
			x.pods.Add(namespace, pod.Labels, pod)
			x.pods.Add("", pod.Labels, pod)
		}
	}
	return x
}

// selected yields the Pods that a selector matches, in no order.
func (x *podIndex) selected(s *PodSelector) iter.Seq[*Pod] {
	if s.NamesCluster() {
		return func(func(*Pod) bool) {}
	}
	if s.Namespaces == nil {
		return x.pods.Matching(s.Namespace, s.Pods)
	}
	// It goes by the Pods' labels or by those of their namespaces, whichever narrows more.
	scopes := x.namespaces.Matching("", s.Namespaces)
	if s.Denies && x.incomplete || x.pods.cost("", s.Pods) < x.namespaces.cost("", s.Namespaces) {
		scopes = slices.Values([]string{""})
	}
	return func(yield func(*Pod) bool) {
		for scope := range scopes {
			for pod := range x.pods.Matching(scope, s.Pods) {
				if x.model.SelectsNamespace(s, pod.Name.Namespace()) && !yield(pod) {
					return
				}
			}
		}
	}
}

// SelectorIndex finds the selectors that match a Pod without trying every one.
type SelectorIndex struct {
	model     *Model
	selectors []*PodSelector
	filed     selectorFile
}

// NewSelectorIndex numbers selectors by their place in the list.
func (m *Model) NewSelectorIndex(selectors []*PodSelector) *SelectorIndex {
	x := &SelectorIndex{model: m, selectors: selectors, filed: selectorFile{}}
	for number, s := range selectors {
		x.filed.add(number, s)
	}
	return x
}

// Selecting returns the numbers of the selectors that match a peer, sorted.
func (x *SelectorIndex) Selecting(peer Identity) []int {
	numbers := x.filed.candidates(cmp.Or(peer.Remote, x.model.Namespaces[peer.Namespace]), peer.Labels)
	return slices.DeleteFunc(numbers, func(n int) bool { return !x.model.Selects(x.selectors[n], peer) })
}

// selectorFile has the numbers of selectors by a label that they require of the namespace, and then by one of the Pod.
type selectorFile map[label]byLabel[int]

func (f selectorFile) add(number int, s *PodSelector) {
	scopes := []label{{key: NamespaceNameLabel, value: s.Namespace}}
	if s.Namespaces != nil {
		scopes = required("", s.Namespaces)[0]
	}
	sets := required("", s.Pods)
	for _, scope := range scopes {
		if f[scope] == nil {
			f[scope] = byLabel[int]{}
		}
		for _, l := range f[scope].emptiest(sets[:max(1, len(sets)-1)]) {
			f[scope][l] = append(f[scope][l], number)
		}
	}
}

// candidates returns, sorted, the numbers of the selectors that may match a Pod.
// Its Namespace is nil if it is not known, and may then have any labels.
func (f selectorFile) candidates(namespace *Namespace, pod labels.Set) (numbers []int) {
	search := func(filed byLabel[int]) {
		if filed == nil {
			return
		}
		for l := range labelsOf("", pod) {
			numbers = append(numbers, filed[l]...)
		}
	}
	if namespace == nil {
		for _, filed := range f {
			search(filed)
		}
	} else {
		name := label{key: NamespaceNameLabel, value: namespace.Name}
		search(f[name])
		for scope := range labelsOf("", namespace.Labels) {
			if scope != name {
				search(f[scope])
			}
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}
