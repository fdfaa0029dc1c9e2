package events

import (
	"cmp"
	"math"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// pastLimit is how many events a node is asked for. The header tells of an answer that reaches it.
const pastLimit = 5000

// pastEmpty says why a period has no rows. The nodes have applied the filter already.
func pastEmpty(filtered bool) screen.Empty {
	if filtered {
		return screen.Empty{Why: "No drop or failure of this period passes the filter", Advice: "Press esc to clear it, or T to pick another time."}
	}
	return screen.Empty{Why: "No drop or failure was recorded in this period", Advice: "Admitted flows are kept only as counts, in Flows. Press T to pick another time."}
}

// pastColumns are the live ones, with times in place of ages. The time of the latest event never leaves a narrow screen.
func pastColumns(console view.Console) []table.Column[*row] {
	all, now := columns(), console.Now()
	first, last := &all[0], &all[1]
	first.Cell = func(r *row) screen.Line { return screen.Text(screen.Dim, screen.Stamp(r.first, now)) }
	last.Cell = func(r *row) screen.Line { return screen.Text(screen.Plain, screen.Stamp(r.last, now)) }
	last.Terse = func(r *row) screen.Line { return screen.Text(screen.Plain, r.last.Local().Format("15:04")) }
	*first, last.Drop, last.Right = first.Spared(first.Drop), 0, false
	return all
}

// recall returns the task that reads the period's events. The filter goes with
// the question, so that it also finds what a noisy Pod would crowd out of the answer.
func (v *events) recall() view.Task {
	query := client.PastQuery{Parts: []nodev1.HistoryPart{history.Events}, Limit: pastLimit}
	if expr := v.Filter(); expr != "" {
		query.EventFilters = []string{expr}
	}
	prepare := v.preparer()
	return v.console.Recall(query, v.Fail, func(results client.Results[*nodev1.History]) view.Apply {
		show := prepare(pastSnapshot(results), true)
		return func() {
			v.SetEmpty(pastEmpty(query.EventFilters != nil))
			show()
		}
	})
}

// pastSnapshot folds the nodes' events into rows. Each cluster has a log of its own, since two may use the same addresses.
func pastSnapshot(results client.Results[*nodev1.History]) snapshot {
	type sighting struct {
		node  string
		event *nodev1.Event
	}
	clusters := map[string][]sighting{}
	for _, r := range results.Answers() {
		cluster := r.Value.GetCluster()
		clusters[cluster] = slices.Grow(clusters[cluster], len(r.Value.GetEvents()))
		for _, e := range r.Value.GetEvents() {
			clusters[cluster] = append(clusters[cluster], sighting{r.Node, e})
		}
	}
	s := snapshot{past: true}
	for cluster, seen := range clusters {
		slices.SortStableFunc(seen, func(a, b sighting) int { return cmp.Compare(a.event.GetTime(), b.event.GetTime()) })
		l := newLog()
		l.cluster, l.drops.room = cluster, math.MaxInt
		for _, one := range seen {
			l.addEvent(one.node, one.event)
		}
		for _, r := range l.snapshot(l.began, nil).rows {
			r.amongClusters = len(clusters) > 1
			s.rows = append(s.rows, r)
		}
	}
	return s
}
