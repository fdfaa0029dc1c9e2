package compile

import (
	"cmp"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Each set costs a new flow a few lookups, so only some policies get their own.
const (
	// heavy is the weight from which policies are not merged with their neighbours.
	heavy = 64
	// maxSets keeps a new flow within 1.25 times the cost of one set. Four go past that.
	maxSets = 3
)

// weigh estimates the map entries that a rule takes.
func weigh(rule policy.Rule) int {
	weight := 1 + len(rule.Ports)
	for _, peer := range rule.Peers {
		weight += 1 + peer.CIDR.Addr().BitLen()/4*len(peer.Except)
		if s := peer.Selector; s != nil && s.Pods.Empty() && onlyNamespace(s) == "" {
			// It may match every class in the cluster.
			weight += heavy
		}
	}
	return weight
}

// run is the lists from one index up to another.
type run struct{ from, to, weight int }

// split cuts the NetworkPolicies of a Pod into the sets of a layer. It keeps their
// order, so the first matching rule stays the same. Neighbours with one podSelector
// stay together, and the heaviest such runs are cut out, so that Pods share them
// whatever other policies they have. The cuts depend on no other Pod.
func (c *Compiler) split(lists []policy.RuleList) (sets [][]policy.RuleList) {
	if len(lists) == 0 {
		return nil
	}
	var runs []run
	for i, list := range lists {
		summary := c.summary(list)
		if i == 0 || summary.selector != c.summary(lists[i-1]).selector {
			runs = append(runs, run{from: i})
		}
		last := &runs[len(runs)-1]
		last.to, last.weight = i+1, last.weight+summary.weight
	}
	slices.SortStableFunc(runs, func(a, b run) int { return cmp.Compare(b.weight, a.weight) })

	cuts := []int{0, len(lists)}
	for _, r := range runs {
		if r.weight < heavy {
			break
		}
		if more := slices.Compact(slices.Sorted(slices.Values(append(cuts, r.from, r.to)))); len(more)-1 <= maxSets {
			cuts = more
		}
	}
	for i, to := range cuts[1:] {
		sets = append(sets, lists[cuts[i]:to])
	}
	return sets
}
