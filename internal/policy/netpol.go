package policy

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

// NamespaceNameLabel is the label that the API server gives every Namespace.
const NamespaceNameLabel = "kubernetes.io/metadata.name"

// NetworkPolicy isolates the Pods of its namespace that it selects, in each
// direction that it states, and admits what its rules match.
type NetworkPolicy struct {
	Namespace, Name string
	Selector        labels.Selector
	// Rules is stated for the directions in policyTypes.
	Rules [2]Rules
	Audit bool
}

// Ref implements Object.
func (p *NetworkPolicy) Ref() Ref {
	return Ref{Kind: KindNetworkPolicy, Namespace: p.Namespace, Name: p.Name}
}

// Selects reports whether the policy applies to a Pod.
func (p *NetworkPolicy) Selects(pod *Pod) bool {
	return pod.Name.Namespace() == p.Namespace && p.Selector.Matches(labels.Set(pod.Labels))
}

// PodSelector is a peer given by labels. It sees only the Vpc of the Pod that
// the rule is for.
type PodSelector struct {
	// Namespaces is nil for the policy's own namespace, which is then in Namespace.
	Namespaces labels.Selector
	Namespace  string
	Pods       labels.Selector
	// Denies is set in a rule that denies, which also matches where a Namespace's labels are not known yet.
	Denies bool
}

// Key is the same for selectors that match the same by the way they are written.
func (s *PodSelector) Key() string {
	if s.Denies && s.Namespaces != nil && asksBeyondName(s.Namespaces) {
		return s.String() + ", or unknown ones"
	}
	return s.String()
}

// String is the same for selectors that are written the same, such as
// "Pods app=web in namespace shop".
func (s *PodSelector) String() string {
	pods := "any Pod"
	if !s.Pods.Empty() {
		pods = "Pods " + s.Pods.String()
	}
	switch {
	case s.Namespaces == nil:
		return pods + " in namespace " + s.Namespace
	case s.Namespaces.Empty():
		return pods + " in any namespace"
	}
	return pods + " in namespaces " + s.Namespaces.String()
}

// NamespaceLabels returns a namespace's labels. One that is not known yet has
// only its name.
func (m *Model) NamespaceLabels(name string) labels.Set {
	if ns := m.Namespaces[name]; ns != nil {
		return ns.Labels
	}
	return labels.Set{NamespaceNameLabel: name}
}

// SelectsNamespace reports whether a selector looks into a namespace. A Pod may be
// heard of before its Namespace, whose labels are then unknown rather than absent:
// they satisfy no requirement, not even NotIn or DoesNotExist, unless the selector denies.
func (m *Model) SelectsNamespace(s *PodSelector, name string) bool {
	if s.Namespaces == nil {
		return name == s.Namespace
	}
	if m.awaitsNamespace(s, name) {
		return s.Denies
	}
	return s.Namespaces.Matches(m.NamespaceLabels(name))
}

// awaitsNamespace reports whether a selector needs the labels of a Namespace that is not known yet.
func (m *Model) awaitsNamespace(s *PodSelector, name string) bool {
	return m.Namespaces[name] == nil && s.Namespaces != nil && asksBeyondName(s.Namespaces)
}

func asksBeyondName(namespaces labels.Selector) bool {
	requirements, _ := namespaces.Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() != NamespaceNameLabel })
}

// NamesCluster reports whether the selector demands the cluster label. It then matches only remote
// Pods, and otherwise none: so a new cluster widens no policy, and nothing here can pass for a remote Pod.
func (s *PodSelector) NamesCluster() bool {
	return demandsCluster(s.Pods) || s.Namespaces != nil && demandsCluster(s.Namespaces)
}

func demandsCluster(selector labels.Selector) bool {
	requirements, _ := selector.Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
		return r.Key() == v1alpha1.LabelCluster && !r.Matches(labels.Set(nil))
	})
}

// Selects reports whether a selector matches a peer, whatever its Vpc.
func (m *Model) Selects(s *PodSelector, peer Identity) bool {
	switch {
	case !s.Pods.Matches(labels.Set(peer.Labels)), s.NamesCluster() != (peer.Remote != nil):
		return false
	case peer.Remote != nil && s.Namespaces != nil:
		return s.Namespaces.Matches(labels.Set(peer.Remote.Labels))
	}
	return m.SelectsNamespace(s, peer.Namespace)
}

// policyLayer reports false for a direction in which no NetworkPolicy or statement applies to the Pod.
func (m *Model) policyLayer(pod *Pod, dir Direction, audited bool) (Layer, bool) {
	layer := Layer{Kind: LayerNetworkPolicy}
	if !audited && m.TenantAudit(pod) != nil {
		// Without the layer, the Baseline tier would decide what the tenant's rules allow.
		if _, layer.Defers = m.baselineLayer(pod, dir, false); !layer.Defers {
			return layer, false
		}
	}
	for _, p := range m.PoliciesOf(pod) {
		if rules := p.Rules[dir]; rules.Stated && (audited || !p.Audit) {
			layer.join(p.Ref(), RuleList{Owner: p.Ref(), Rules: rules.List, Selector: p.Selector})
			if rules.Fault != "" {
				layer.Fault = fmt.Sprintf("NetworkPolicy %s/%s: %s", p.Namespace, p.Name, rules.Fault)
			}
		}
	}
	grants := m.grants(pod, dir, audited)
	for _, g := range grants {
		if g.policy.Isolates {
			layer.join(g.policy.Ref(), g.lists...)
		}
	}
	count := countRules(layer.Lists)
	if count > MaxRules {
		policies := "NetworkPolicies"
		if layer.Owners[len(layer.Owners)-1].Kind == KindAccessControlPolicy {
			policies = "policies"
		}
		layer.Fault = fmt.Sprintf("the %s that select the Pod have %d %s rules, and the limit is %d", policies, count, dir, MaxRules)
	}
	if layer.Fault != "" {
		layer.Lists = nil
		return layer, !layer.Defers
	}
	// An allow-list closes nothing: alone it defers, and past the limit it is left out.
	if layer.Defers = layer.Defers || len(layer.Owners) == 0; !layer.Defers {
		layer.isolating = slices.Clip(layer.Owners)
	}
	for _, g := range grants {
		switch more := countRules(g.lists); {
		case g.policy.Isolates:
		case count+more > MaxRules:
			layer.LeftOut = append(layer.LeftOut, g.policy.Ref())
		default:
			layer.join(g.policy.Ref(), g.lists...)
			count += more
		}
	}
	return layer, len(layer.Owners) > 0
}

func (l *Layer) join(owner Ref, lists ...RuleList) {
	l.Owners, l.Lists = append(l.Owners, owner), append(l.Lists, lists...)
}

func countRules(lists []RuleList) (count int) {
	for _, list := range lists {
		count += len(list.Rules)
	}
	return count
}
