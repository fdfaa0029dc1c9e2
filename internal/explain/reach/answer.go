package reach

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Answer explains the flows between two names, each of which may stand for many Pods.
type Answer struct {
	From, To Named
	// Cases has one entry for each way in which pairs are judged, the dropped ones first.
	Cases []Case
	// OtherFamily has, in the same way, the pairs that get another verdict in the family that Cases are not about.
	OtherFamily []Case
	// Caveats say why an answer from files is incomplete.
	Caveats []policy.Caveat

	// apart counts the pairs that are left out, since one end lacks the family.
	apart int
	// notes are about the Externals among the ends.
	notes []string
}

// Case is the pairs that the same rules judge alike. Its Explanation is that of the first.
type Case struct {
	Explanation
	Pairs                 int
	Sources, Destinations sets.Set[string]
}

// Allowed reports whether the flow is allowed for every pair.
func (a Answer) Allowed() bool { return a.Cases[0].Allowed }

// Differs reports whether the flow is allowed for some pairs and not for others.
func (a Answer) Differs() bool { return a.Allowed() != a.Cases[len(a.Cases)-1].Allowed }

// Plural reports whether either name stands for any number of Pods.
func (a Answer) Plural() bool { return a.From.Name.Plural() || a.To.Name.Plural() }

// Notes says which ends were taken as their nodes, what is in doubt about an External, and how many pairs were left out.
func (a Answer) Notes() []string {
	notes := slices.Compact(slices.Concat(a.From.Notes(), a.To.Notes(), a.notes))
	if a.apart > 0 {
		notes = append(notes, "Left out "+text.Count(a.apart, "pair")+" in which one end lacks the family")
	}
	return notes
}

// ExplainAll is [Explain] for every pair of the ends that two names stand for. Given no family, it
// takes IPv4 for the pairs that have it, and IPv6 for the rest.
func ExplainAll(m *policy.Model, source, destination Name, port Port, family policy.Family, guarded bool) (a Answer, err error) {
	if a.From, err = source.findAddressed(m); err != nil {
		return a, err
	}
	// A Service opens no flow, so a source of its name means the workload.
	if owners := source.workloads(m); a.From.Name.Kind == policy.KindService && len(owners) == 1 {
		if a.From, err = (Name{Ref: owners[0]}).findAddressed(m); err != nil {
			return a, err
		}
	}
	if a.To, err = destination.findAddressed(m); err != nil {
		return a, err
	}
	families := port.families(family)
	if _, err = sharedFamily(m, a.From, a.To, families); err != nil {
		return a, err
	}
	var asked, others cases
	for _, source := range a.From.Ends {
		for _, destination := range a.To.Ends {
			if source.External != nil && destination.External != nil {
				break // The rest are Externals too.
			}
			from, to, shared := pairIn(source, destination, families...)
			if !shared {
				a.apart++
				continue
			}
			if from, to, err = withOwners(m, from, to); err != nil {
				return a, err
			}
			// A Pod reaches itself whatever the rules say, which tells nothing of its workload.
			itself := from.Pod != nil && from.Pod == to.Pod && len(a.From.Ends)*len(a.To.Ends) > 1
			if itself || from.Pod == nil && to.Pod == nil && to.Service == nil {
				continue
			}
			e := Explain(m, from, to, port, guarded)
			asked.add(e)
			if from, to, shared = pairIn(source, destination, e.Family().Other()); shared && port.Protocol != policy.ICMPv6 {
				if other := Explain(m, from, to, port, guarded); other.rank() != e.rank() {
					others.add(other)
				}
			}
		}
	}
	if a.Cases, a.OtherFamily = asked.sorted(), others.sorted(); len(a.Cases) == 0 {
		unjudged := fmt.Sprintf("neither %s nor %s is a Pod, so no policy judges the flow", a.From.Ends[0], a.To.Ends[0])
		return a, fmt.Errorf("%s", strings.Join(append(a.Notes(), unjudged), "; "))
	}
	for _, c := range a.Cases {
		a.notes = append(a.notes, c.addressNotes(m, guarded)...)
	}
	slices.Sort(a.notes)
	return a, nil
}

// cases groups explanations by their judgement.
type cases struct {
	list  []Case
	index map[string]int
}

func (cs *cases) add(e Explanation) {
	key := e.judgement()
	if cs.index == nil {
		cs.index = map[string]int{}
	}
	if _, known := cs.index[key]; !known {
		cs.index[key], cs.list = len(cs.list), append(cs.list, Case{Explanation: e, Sources: sets.New[string](), Destinations: sets.New[string]()})
	}
	c := &cs.list[cs.index[key]]
	c.Pairs++
	c.Sources.Insert(e.From.String())
	c.Destinations.Insert(e.To.String())
}

// sorted returns the cases, the worst first.
func (cs *cases) sorted() []Case {
	return slices.SortedStableFunc(slices.Values(cs.list), func(x, y Case) int { return cmp.Compare(x.rank(), y.rank()) })
}

// findAddressed is Find without those Pods of a workload that have no address yet, unless that is all of them.
// A selector that matches no Pod stands for the Externals that it matches.
func (n Name) findAddressed(m *policy.Model) (Named, error) {
	found, err := n.Find(m)
	if err != nil {
		if ends := n.externals(m); len(ends) > 0 {
			return Named{n, ends}, nil
		}
	}
	if started := slices.DeleteFunc(slices.Clone(found.Ends), func(e End) bool { return !e.Addr.IsValid() }); len(started) > 0 {
		found.Ends = started
	}
	return found, err
}

// rank orders explanations from the worst verdict to the best.
func (e Explanation) rank() int {
	return slices.Index([]bool{!e.Allowed && !e.Partly, e.Partly, e.Tolerated(), true}, true)
}

// judgement is equal for explanations in which the same rules come to the same verdicts.
// A backend that is the source itself does not set a source apart.
func (e Explanation) judgement() string {
	steps := sets.New[string]()
	for _, s := range e.Steps {
		if s.Verdict == Skip || s.Direction == policy.Ingress && s.Pod != nil && s.Pod == e.From.Pod {
			continue
		}
		var rule string
		if s.Rule != nil {
			rule = s.Rule.Text
		}
		steps.Insert(strings.Join([]string{s.Title(), s.Direction.String(), string(s.Verdict), policy.JoinRefs(s.By), rule}, " "))
	}
	return fmt.Sprint(e.rank(), sets.List(steps))
}
