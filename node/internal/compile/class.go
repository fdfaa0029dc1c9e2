package compile

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Class is what this node's rules can tell about a peer beyond its address. The
// peers of a class share their entries of policy_class_map, so one more costs one
// write, and a label that no selector uses costs nothing.
type Class struct {
	ID ClassID

	groups []string
	// selectors are those that match, and ports those that a rule names.
	selectors []string
	ports     []policy.NamedPort
	// disputed is set for an address of Externals that is in conflict. Only the rules that deny match it.
	disputed bool

	// A transitional class stands in for the class plain. The sets in leaving match it as they match before.
	plain   ClassID
	leaving map[SetID]bool
	before  *Class
}

// StandsFor reports whether c is the transitional class of another. c may be nil.
func (c *Class) StandsFor(plain ClassID) bool { return c != nil && c.before != nil && c.plain == plain }

// Bridging returns a class that the leaving sets match as they match old, and all others as they
// match c. That is c itself if they cannot tell the two apart. Either may be nil.
func (c *Class) Bridging(old *Class, leaving []*Set) *Class {
	next, before := *cmp.Or(c, &Class{}), *cmp.Or(old, &Class{})
	var d digest
	d.text("bridge")
	d.number(uint64(before.ID))
	d.number(uint64(next.ID))
	// The entries of two classes can be compared only under one id.
	before.ID = next.ID
	differing := map[SetID]bool{}
	for _, set := range leaving {
		if !maps.Equal(set.Match(&before), set.Match(&next)) {
			differing[set.ID] = true
			d.number(uint64(set.ID))
		}
	}
	if len(differing) == 0 {
		return c
	}
	before.before, before.leaving = nil, nil
	next.ID, next.plain, next.leaving, next.before = ClassID(d.sum()), next.ID, differing, &before
	return &next
}

// Succeeding returns a copy of the class with a new id, for those of its peers that
// were in the class old under the previous agent. c may be nil.
func (c *Class) Succeeding(old ClassID) *Class {
	var next Class
	if c != nil {
		next = *c
	}
	var d digest
	d.number(uint64(next.ID))
	d.number(uint64(old))
	next.ID = ClassID(d.sum())
	return &next
}

// PortName is a port as a rule names it. With no Protocol, it may be of any.
type PortName struct {
	Name     string
	Protocol policy.Protocol
}

// namesOf returns the two ways in which a rule can name a Pod's port.
func namesOf(port policy.NamedPort) [2]PortName {
	return [2]PortName{{port.Name, port.Protocol}, {Name: port.Name}}
}

// term is a selector, and the number of sets that use it.
type term struct {
	selector *policy.PodSelector
	uses     int
}

// Classifier sorts peers into classes, by the selectors and port names of the sets in use.
//
// A class stays correct when one of its selectors goes out of use, so peers are
// classed again only for a new selector or port name.
type Classifier struct {
	// terms goes by the selectors' keys.
	terms map[string]*term
	ports map[PortName]int
	// index numbers the terms by their place in keys. It is nil after they have changed.
	index *policy.SelectorIndex
	keys  []string

	newSelectors []*policy.PodSelector
	newPorts     map[string]bool
}

// NewClassifier returns a classifier that knows no set. Use it with one model only.
func NewClassifier() *Classifier {
	return &Classifier{terms: map[string]*term{}, ports: map[PortName]int{}, newPorts: map[string]bool{}}
}

// onlyNamespace returns the one namespace that a selector can match, or "".
func onlyNamespace(s *policy.PodSelector) string {
	if s.Namespaces == nil {
		return s.Namespace
	}
	if s.Denies && s.Key() != s.String() {
		// It also matches in the namespaces that are not known yet.
		return ""
	}
	name, _ := s.Namespaces.RequiresExactMatch(policy.NamespaceNameLabel)
	return name
}

// Add registers the selectors and port names of a set.
func (v *Classifier) Add(set *Set) {
	for key, selector := range set.selectors {
		if v.terms[key] == nil {
			v.terms[key], v.index = &term{selector: selector}, nil
			v.newSelectors = append(v.newSelectors, selector)
		}
		v.terms[key].uses++
	}
	for name := range set.byPortName {
		if v.ports[name]++; v.ports[name] == 1 {
			v.newPorts[name.Name] = true
		}
	}
}

// Remove undoes Add.
func (v *Classifier) Remove(set *Set) {
	for key := range set.selectors {
		if v.terms[key].uses--; v.terms[key].uses == 0 {
			delete(v.terms, key)
			v.index = nil
		}
	}
	for name := range set.byPortName {
		if v.ports[name]--; v.ports[name] == 0 {
			delete(v.ports, name)
		}
	}
}

// TakeAffected yields the Pods and Externals that match a selector or port name added since the last call.
func (v *Classifier) TakeAffected(m *policy.Model, index *LabelIndex) iter.Seq[policy.Object] {
	selectors, ports := v.newSelectors, v.newPorts
	v.newSelectors, v.newPorts = nil, map[string]bool{}
	return func(yield func(policy.Object) bool) {
		namespaces := map[string]bool{}
		for _, selector := range selectors {
			for name := range index.searchFor(m, selector) {
				namespaces[name] = true
			}
		}
		for port := range ports {
			for _, count := range index.with(trait{port: port}) {
				namespaces[count.namespace] = true
			}
		}
		added := m.NewSelectorIndex(selectors)
		affects := func(peer policy.Identity) bool {
			return len(added.Selecting(peer)) > 0 || slices.ContainsFunc(peer.Ports, func(p policy.NamedPort) bool { return ports[p.Name] })
		}
		for name := range namespaces {
			for _, pod := range m.PodsIn[name] {
				if affects(pod.Identity()) && !yield(pod) {
					return
				}
			}
			for _, x := range m.Externals[name] {
				if affects(x.Identity()) && !yield(x) {
					return
				}
			}
		}
	}
}

// ClassOf returns a peer's class, or nil when only its address can match.
func (v *Classifier) ClassOf(m *policy.Model, peer policy.Identity) *Class {
	c := &Class{groups: peer.Groups}
	v.describe(c, m, peer)
	return c.sealed()
}

// ClassOfDisputed is ClassOf for an address with contenders.
func (v *Classifier) ClassOfDisputed(m *policy.Model, contenders []*policy.External) *Class {
	c := &Class{disputed: true}
	for _, x := range slices.SortedFunc(slices.Values(contenders), func(a, b *policy.External) int { return a.Ref().Compare(b.Ref()) }) {
		v.describe(c, m, x.Identity())
	}
	c.selectors = slices.Compact(slices.Sorted(slices.Values(c.selectors)))
	return c.sealed()
}

// describe adds to a class the selectors that match a peer, and those of its ports that a rule names.
func (v *Classifier) describe(c *Class, m *policy.Model, peer policy.Identity) {
	if v.index == nil {
		v.keys = slices.Sorted(maps.Keys(v.terms))
		selectors := make([]*policy.PodSelector, len(v.keys))
		for i, key := range v.keys {
			selectors[i] = v.terms[key].selector
		}
		v.index = m.NewSelectorIndex(selectors)
	}
	for _, i := range v.index.Selecting(peer) {
		c.selectors = append(c.selectors, v.keys[i])
	}
	for _, port := range peer.Ports {
		if names := namesOf(port); v.ports[names[0]]+v.ports[names[1]] > 0 {
			c.ports = append(c.ports, port)
		}
	}
}

// sealed gives a class its id. It returns nil for one that no rule can match.
func (c *Class) sealed() *Class {
	if len(c.groups)+len(c.selectors)+len(c.ports) == 0 {
		return nil
	}
	var d digest
	d.text(c.groups...)
	d.text(c.selectors...)
	d.ports(c.ports)
	if c.disputed {
		d.text("disputed")
	}
	c.ID = ClassID(d.sum())
	return c
}
