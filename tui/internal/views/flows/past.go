package flows

import (
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// columnsFor lists a table's columns. In the past they give totals, since a short incident vanishes in the mean rate of a long period.
func columnsFor(console view.Console) []table.Column[*row] {
	all := columns()
	if !view.InPast(console) {
		return all
	}
	for i, c := range all {
		switch c.Title {
		case "FLOWS/S":
			all[i] = table.Count("FLOWS", func(r *row) uint64 { return r.Opened })
		case "BYTES/S":
			all[i] = table.Count("BYTES", func(r *row) uint64 { return r.Bytes() }).Dropped(c.Drop)
		}
	}
	return slices.DeleteFunc(all, func(c table.Column[*row]) bool { return c.Title == "TREND" })
}

// recall is poll for the console's period.
func (r *reader) recall(fail func(error) view.Apply, show func(*snapshot) view.Apply) view.Task {
	scope := view.Scope(r.console)
	return r.console.Recall(client.PastQuery{Parts: []nodev1.HistoryPart{history.Flows}}, fail, func(results client.Results[*nodev1.History]) view.Apply {
		s := newSnapshot(traffic.OfHistory(results, scope), nil)
		s.empty = screen.Empty{Why: "No flow was recorded in this period", Advice: "Press T to pick another time."}
		return r.keep(s, show(s))
	})
}

// keep returns the step that makes a snapshot the latest, and then shows it.
func (r *reader) keep(s *snapshot, show view.Apply) view.Apply {
	return func() {
		r.last = s
		show()
	}
}

// ofCluster returns the snapshot without the rows of other clusters.
func (s *snapshot) ofCluster(name string) *snapshot {
	if !s.amongClusters {
		return s
	}
	return newSnapshot(s.table.Where(func(r *traffic.Row) bool { return r.Cluster == name }), nil)
}
