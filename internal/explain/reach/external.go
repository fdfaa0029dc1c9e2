package reach

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// externalEnd returns an External at an address of a family, or given none, of either. It prefers one that the External
// owns. It refuses an address that stands for a Pod, a Service or a node, since the answer would be about that.
func externalEnd(m *policy.Model, x *policy.External, family policy.Family) (End, error) {
	addr := cmp.Or(family.First(m.OwnedBy(x)), family.First(x.Addresses))
	if !addr.IsValid() {
		return End{}, fmt.Errorf("%s has no address", x)
	}
	if owner := endAt(m, m.Vpcs[policy.DefaultVpc], addr); owner.owned() && owner.External == nil {
		return End{}, fmt.Errorf("%s claims %s, which belongs to %s and grants it nothing", x, addr, owner)
	}
	return End{Addr: addr, External: x}, nil
}

// externals returns the Externals that a bare selector picks, by the rules of a policy's selector.
// It leaves out those that own no address.
func (n Name) externals(m *policy.Model) (ends []End) {
	if n.Kind != "" || n.Selector == nil {
		return nil
	}
	remote := (&policy.PodSelector{Pods: n.Selector}).NamesCluster()
	for x := range m.AllExternals {
		if remote != (x.Remote != nil) || !n.covers(policy.NewPodName(x.Namespace, x.Name), "", x.Labels) {
			continue
		}
		if end, err := externalEnd(m, x, 0); err == nil {
			ends = append(ends, end)
		}
	}
	slices.SortFunc(ends, func(a, b End) int { return a.External.Ref().Compare(b.External.Ref()) })
	return ends
}

// noteExternal adds the step that stands for the side of an External.
func (e *Explanation) noteExternal() {
	for _, end := range []End{e.From, e.To} {
		if end.External == nil {
			continue
		}
		step := Step{Kind: end.External.Ref().Kind, Verdict: Skip, Port: e.Port}
		step.Reason = "nothing is enforced at " + end.String() + ", so only the Pod's side is judged"
		if end == e.From {
			e.Steps = slices.Insert(e.Steps, 0, step)
		} else {
			e.Steps = append(e.Steps, step)
		}
	}
}

// addressNotes says which ends have an address in conflict, and which Externals have another address that fares differently.
func (e Explanation) addressNotes(m *policy.Model, guarded bool) (notes []string) {
	for i, end := range []End{e.From, e.To} {
		if conflict := why.Conflict(m, end.Addr); conflict != "" && end.Pod == nil {
			notes = append(notes, strings.ToUpper(conflict[:1])+conflict[1:])
		}
		if end.External == nil {
			continue
		}
		for _, addr := range m.OwnedBy(end.External) {
			ends := [...]End{e.From, e.To}
			if ends[i].Addr = addr; addr.Is4() == end.Addr.Is4() && Explain(m, ends[0], ends[1], e.Port, guarded).rank() != e.rank() {
				notes = append(notes, fmt.Sprintf("%s also has %s, which gets another verdict: ask about that address", end, addr))
			}
		}
	}
	return notes
}
