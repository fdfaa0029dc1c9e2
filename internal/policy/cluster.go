package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// ClusterPolicy is a ClusterNetworkPolicy, or one of the two kinds that came before it.
type ClusterPolicy struct {
	Kind Kind
	Name string
	// Tier is LayerAdmin or LayerBaseline.
	Tier LayerKind
	// Priority orders the policies of a tier, the lowest first.
	Priority int
	Subject  *PodSelector
	// Rules is stated for a direction that has a rule.
	Rules [2]Rules
	Audit bool
	// Unenforced says, a sentence each, which parts of the object fail closed instead of being enforced.
	Unenforced []string
}

// Ref implements Object.
func (p *ClusterPolicy) Ref() Ref { return Ref{Kind: p.Kind, Name: p.Name} }

// Compare orders policies as they are asked. The API leaves the order of equal priorities
// open, and going by name makes it the same on every node.
func (p *ClusterPolicy) Compare(o *ClusterPolicy) int {
	return cmp.Or(cmp.Compare(p.Tier, o.Tier), cmp.Compare(p.Priority, o.Priority), p.Ref().Compare(o.Ref()))
}

func (m *Model) clusterPolicy(ref Ref) Object {
	if i := slices.IndexFunc(m.ClusterPolicies, func(p *ClusterPolicy) bool { return p.Ref() == ref }); i >= 0 {
		return m.ClusterPolicies[i]
	}
	return nil
}

func (m *Model) putClusterPolicy(p *ClusterPolicy) {
	m.deleteClusterPolicy(p.Ref())
	i, _ := slices.BinarySearchFunc(m.ClusterPolicies, p, (*ClusterPolicy).Compare)
	m.ClusterPolicies = slices.Insert(m.ClusterPolicies, i, p)
}

func (m *Model) deleteClusterPolicy(ref Ref) {
	m.ClusterPolicies = slices.DeleteFunc(m.ClusterPolicies, func(p *ClusterPolicy) bool { return p.Ref() == ref })
	m.subjectIndex = &lazy[selectorFile]{}
}

// mayBeSubject returns, in order, the places in ClusterPolicies of those whose subject may select a Pod.
func (m *Model) mayBeSubject(pod *Pod) []int {
	if len(m.ClusterPolicies) == 0 {
		return nil
	}
	file := m.subjectIndex.get(func() selectorFile {
		file := selectorFile{}
		for i, p := range m.ClusterPolicies {
			file.add(i, p.Subject)
		}
		return file
	})
	return file.candidates(m.Namespaces[pod.Name.Namespace()], pod.Labels)
}

func (m *Model) adminLayer(pod *Pod, dir Direction, audited bool) (Layer, bool) {
	return m.tierLayer(LayerAdmin, pod, dir, audited)
}

func (m *Model) baselineLayer(pod *Pod, dir Direction, audited bool) (Layer, bool) {
	return m.tierLayer(LayerBaseline, pod, dir, audited)
}

// tierLayer reports false if no policy of the tier has rules for the Pod's direction.
func (m *Model) tierLayer(tier LayerKind, pod *Pod, dir Direction, audited bool) (Layer, bool) {
	layer, count := Layer{Kind: tier, Defers: true}, 0
	namespace := pod.Name.Namespace()
	for _, i := range m.mayBeSubject(pod) {
		p := m.ClusterPolicies[i]
		rules := p.Rules[dir]
		if p.Tier != tier || !rules.Stated || p.Audit && !audited || !p.Subject.Pods.Matches(labels.Set(pod.Labels)) {
			continue
		}
		switch {
		case m.awaitsNamespace(p.Subject, namespace):
			layer.Fault = fmt.Sprintf("Namespace %s is not known yet, and %s may select it", namespace, Describe(p.Ref()))
		case !m.SelectsNamespace(p.Subject, namespace):
			continue
		case rules.Fault != "":
			layer.Fault = fmt.Sprintf("%s: %s", Describe(p.Ref()), rules.Fault)
		}
		layer.Owners = append(layer.Owners, p.Ref())
		layer.Lists = append(layer.Lists, RuleList{Owner: p.Ref(), Rules: rules.List})
		count += len(rules.List)
	}
	if count > MaxRules {
		layer.Fault = fmt.Sprintf("the policies of the %s that select the Pod have %d %s rules, and the limit is %d", tier, count, dir, MaxRules)
	}
	if layer.Fault != "" {
		layer.Lists, layer.Defers = nil, false
	}
	return layer, len(layer.Owners) > 0
}

// PassesPods reports whether a rule of the layer passes Pods on by a selector. The Admin tier
// then cannot accept an awaited Pod, since that rule may leave it to a layer that denies it.
func (l *Layer) PassesPods() bool {
	for rule := range RulesIn([]Layer{*l}) {
		if rule.Action == Pass && rule.SelectsLocalPods() {
			return true
		}
	}
	return false
}

// SelectsNode reports whether an address is in the status of a Node that a selector matches.
func (m *Model) SelectsNode(nodes labels.Selector, addr netip.Addr) bool {
	for _, node := range m.places().nodes[addr] {
		if slices.Contains(node.StatusAddresses, addr) && nodes.Matches(labels.Set(node.Labels)) {
			return true
		}
	}
	return false
}
