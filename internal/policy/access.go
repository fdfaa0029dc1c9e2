package policy

import (
	"maps"
	"slices"
)

// AccessPolicy is an AccessControlPolicy. Each of its statements joins the NetworkPolicy
// layer, on ingress, of the Pods that are its resources.
type AccessPolicy struct {
	Name       string
	Statements []Statement
	// Isolates closes the resources to all that the layer does not admit.
	Isolates bool
	Audit    bool
}

// Statement admits some peers to some Pods.
type Statement struct {
	// Resources ask no more of a namespace than its name.
	Resources []*PodSelector
	// Rules has one rule, with the statement's index for its Number, or none if the statement cannot be read.
	Rules []Rule
}

// Ref implements Object.
func (p *AccessPolicy) Ref() Ref { return Ref{Kind: KindAccessControlPolicy, Name: p.Name} }

func (p *AccessPolicy) rules() Rules {
	rules := Rules{Stated: true}
	for _, s := range p.Statements {
		rules.List = append(rules.List, s.Rules...)
	}
	return rules
}

// resourceIndex finds the statements of a Pod without trying every one.
type resourceIndex struct {
	// resources is in the order of the policies' names, and of their statements.
	resources []resource
	filed     selectorFile
}

type resource struct {
	policy    *AccessPolicy
	statement *Statement
	selector  *PodSelector
}

func (m *Model) indexResources() *resourceIndex {
	x := &resourceIndex{filed: selectorFile{}}
	for _, name := range slices.Sorted(maps.Keys(m.AccessPolicies)) {
		p := m.AccessPolicies[name]
		for i := range p.Statements {
			for _, selector := range p.Statements[i].Resources {
				x.filed.add(len(x.resources), selector)
				x.resources = append(x.resources, resource{p, &p.Statements[i], selector})
			}
		}
	}
	return x
}

// grant is what one AccessPolicy gives one Pod: a list for each statement.
type grant struct {
	policy *AccessPolicy
	lists  []RuleList
}

// grants returns those of a Pod by the policies' names, with or without the audited ones.
func (m *Model) grants(pod *Pod, dir Direction, audited bool) (grants []grant) {
	if dir != Ingress || len(m.AccessPolicies) == 0 {
		return nil
	}
	x, self := m.resourceIndex.get(m.indexResources), pod.Identity()
	var last *Statement
	for _, i := range x.filed.candidates(&Namespace{Name: self.Namespace}, pod.Labels) {
		r := x.resources[i]
		if r.statement == last || r.policy.Audit && !audited || !m.Selects(r.selector, self) {
			continue
		}
		if len(grants) == 0 || grants[len(grants)-1].policy != r.policy {
			grants = append(grants, grant{policy: r.policy})
		}
		g := &grants[len(grants)-1]
		g.lists, last = append(g.lists, RuleList{Owner: r.policy.Ref(), Rules: r.statement.Rules, Selector: r.statement.Resources[0].Pods}), r.statement
	}
	return grants
}

// IsAllowList reports whether an object is an AccessControlPolicy that isolates nothing.
func (m *Model) IsAllowList(ref Ref) bool {
	p, ok := m.Get(ref).(*AccessPolicy)
	return ok && !p.Isolates
}

// Lightened returns a NetworkPolicy layer without its allow-lists, for a node that is short of room. A layer that
// defers closes nothing at all, and is left with no owner.
func (l *Layer) Lightened() Layer {
	closesNothing := func(owner Ref) bool { return l.Defers || !slices.Contains(l.Deniers(), owner) }
	light := *l
	light.LeftOut = slices.Concat(l.LeftOut, slices.DeleteFunc(slices.Clone(l.Owners), func(owner Ref) bool { return !closesNothing(owner) }))
	light.Owners = slices.DeleteFunc(slices.Clone(l.Owners), closesNothing)
	light.Lists = slices.DeleteFunc(slices.Clone(l.Lists), func(list RuleList) bool { return closesNothing(list.Owner) })
	return light
}
