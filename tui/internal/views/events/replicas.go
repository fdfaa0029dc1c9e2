package events

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// foldReplicas makes one row of those that differ only in which replicas of a workload
// they are between. Rows that pass the filter are kept apart from those that do not,
// so that a filter on one Pod or node counts only its own events.
func foldReplicas(rows []*row, passes func(*row) bool) (folded []*row) {
	type key struct {
		likeness
		passes, explained bool
	}
	// A folded row takes the id of its oldest, which holds the cursor as others join.
	rows = slices.SortedStableFunc(slices.Values(rows), func(a, b *row) int { return a.first.Compare(b.first) })
	open := map[key]*row{}
	for _, r := range rows {
		if r.flow.From.Workload == "" && r.flow.To.Workload == "" {
			folded = append(folded, r)
			continue
		}
		k := key{r.likeness, passes(r), r.behind != nil}
		k.node, k.flow.From, k.flow.To, k.flow.Backend = "", anyReplica(r.flow.From), anyReplica(r.flow.To), netip.AddrPort{}
		if r.flow.To.Pod != "" {
			// A backend's node knows the Service that was dialled only for its own clients.
			k.flow.Via = ""
		}
		if sum := open[k]; sum != nil && r.first.Sub(sum.last) <= eventSilence {
			sum.include(r)
			continue
		}
		sum := *r
		sum.members = []*row{r}
		open[k], folded = &sum, append(folded, &sum)
	}
	for _, r := range folded {
		r.sources = distinct(r.members, func(m *row) policy.PodName { return m.flow.From.Pod })
		r.destinations = distinct(r.members, func(m *row) policy.PodName { return m.flow.To.Pod })
		r.nodes = distinct(r.members, func(m *row) string { return m.node })
	}
	return folded
}

// anyReplica leaves out what differs among a workload's Pods, or among a host name's addresses.
func anyReplica(end flow.End) flow.End {
	if end.Workload == "" && end.Name == "" {
		return end
	}
	return flow.End{Workload: end.Workload, Name: end.Name, Port: end.Port}
}

// include adds a row's events, and takes on its latest if that is the later.
func (r *row) include(member *row) {
	r.members, r.count, r.stale = append(r.members, member), r.count+member.count, r.stale && member.stale
	if member.last.After(r.last) {
		r.likeness, r.event, r.last, r.idle, r.epoch = member.likeness, member.event, member.last, member.idle, member.epoch
	}
}

func distinct[K cmp.Ordered](rows []*row, of func(*row) K) int {
	keys := make([]K, len(rows))
	for i, r := range rows {
		keys[i] = of(r)
	}
	slices.Sort(keys)
	return len(slices.Compact(keys))
}
