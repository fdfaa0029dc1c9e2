package policy

import (
	"fmt"
	"slices"
)

// precedents are the rules of cluster policies that are asked before an object's, for every Pod that it selects.
type precedents struct {
	// rules are copies whose Number is their index, here and in origins.
	rules   []Rule
	origins []ruleOrigin
}

// ruleOrigin is where a rule was written. It has no policy for a rule of the object that is checked.
type ruleOrigin struct {
	policy *ClusterPolicy
	number int
}

func (o ruleOrigin) String() string {
	if o.policy == nil {
		return fmt.Sprint("rule ", o.number)
	}
	return fmt.Sprintf("rule %d of %s (%s)", o.number, Describe(o.policy.Ref()), o.policy.Tier)
}

func (p *precedents) add(rule Rule, of *ClusterPolicy) {
	p.origins = append(p.origins, ruleOrigin{of, rule.Number})
	rule.Number = len(p.rules)
	p.rules = append(p.rules, rule)
}

// checkPreceded warns of the rules in a list that the given policies, or the list's own earlier rules, keep from deciding.
func (c *checker) checkPreceded(owner Ref, layer LayerKind, subject *PodSelector, dir Direction, list []Rule, earlier []*ClusterPolicy) {
	for i := range list {
		rule := &list[i]
		if c.checkShadowed(owner, dir, list, i) {
			continue
		}
		before := c.precedents(layer, subject, dir, rule, earlier)
		if len(before.rules) == 0 {
			continue
		}
		for _, own := range list[:i] {
			before.add(own, nil)
		}
		by, scope := c.shadowedBy(before.rules, rule, list)
		denied := rule.Action == Allow && slices.ContainsFunc(by, func(r *Rule) bool { return r.Action == Deny })
		// A tenant's rule that repeats an Accept does no harm, and it stands if the Accept goes.
		if len(by) == 0 || layer == LayerNetworkPolicy && !denied {
			continue
		}
		names := make([]string, len(by))
		for i, r := range by {
			names[i] = before.origins[r.Number].String()
		}
		cause := shadowCause(listSome(names), rule, by)
		if denied {
			cause += ", so traffic that it allows is denied"
		}
		c.addf(CodeShadowed, owner, dir.part(), rule, "%s %d never decides%s: %s", owner.Kind.RuleWord(), rule.Number, scope, cause)
	}
}

// precedents collects the rules that can keep one of a layer from deciding. Seen from a
// later layer, the Admin tier ends at the first Pass that may match some of that rule's traffic.
func (c *checker) precedents(layer LayerKind, subject *PodSelector, dir Direction, rule *Rule, earlier []*ClusterPolicy) precedents {
	var found precedents
	passed := false
	for _, p := range earlier {
		if p.Tier > layer || passed && p.Tier < layer || !c.mayShare(p.Subject, subject) {
			continue
		}
		covers := c.narrowed(p.Subject, subject.Namespace).covers(subject)
		for _, r := range p.Rules[dir].List {
			if !r.mayOverlap(rule) {
				continue
			}
			if passed = r.Action == Pass && p.Tier < layer; passed {
				break
			}
			if covers {
				found.add(c.withNarrowedPeers(r, subject.Namespace), p)
			}
		}
	}
	return found
}

// mayShare is mayOverlap for a subject that may be a NetworkPolicy's, whose namespace is known.
func (c *checker) mayShare(s, subject *PodSelector) bool {
	return s.mayOverlap(subject) && (subject.Namespaces != nil || c.SelectsNamespace(s, subject.Namespace))
}

// narrowed returns the part of a selector within a namespace, written as a NetworkPolicy there would write it.
// It returns s if that does not look into the namespace of this cluster, or if the name is empty.
func (c *checker) narrowed(s *PodSelector, namespace string) *PodSelector {
	if namespace == "" || s.NamesCluster() || !c.SelectsNamespace(s, namespace) {
		return s
	}
	return &PodSelector{Namespace: namespace, Pods: s.Pods}
}

// withNarrowedPeers adds to a rule its selectors as narrowed to a namespace, which match nothing new.
func (c *checker) withNarrowedPeers(rule Rule, namespace string) Rule {
	rule.Peers = slices.Clip(rule.Peers)
	for _, peer := range rule.Peers {
		if peer.Selector != nil && namespace != "" {
			rule.Peers = append(rule.Peers, Peer{Selector: c.narrowed(peer.Selector, namespace)})
		}
	}
	return rule
}

// mayOverlap reports false only if no flow can match both rules.
func (r *Rule) mayOverlap(other *Rule) bool {
	return somePair(r.Peers, other.Peers, Peer.mayOverlap) && somePair(r.Ports, other.Ports, Port.mayOverlap)
}

// somePair reports whether an item of a overlaps one of b. An empty list stands for everything.
func somePair[T any](a, b []T, overlap func(T, T) bool) bool {
	return len(a) == 0 || len(b) == 0 || slices.ContainsFunc(a, func(x T) bool {
		return slices.ContainsFunc(b, func(y T) bool { return overlap(x, y) })
	})
}

func (p Peer) mayOverlap(other Peer) bool {
	if p.Selector != nil && other.Selector != nil {
		return p.Selector.mayOverlap(other.Selector)
	}
	return !p.CIDR.IsValid() || !other.CIDR.IsValid() || p.CIDR.Overlaps(other.CIDR)
}

func (p Port) mayOverlap(other Port) bool {
	if p.Name != "" || other.Name != "" {
		return true
	}
	return p.Protocol == other.Protocol && (p.AllPorts() || other.AllPorts() || p.From <= other.To && other.From <= p.To)
}
