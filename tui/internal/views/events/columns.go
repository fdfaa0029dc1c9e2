package events

import (
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/views/details"
)

func columns() []table.Column[*row] {
	return []table.Column[*row]{
		{Title: "FIRST", Descending: true, Drop: 6, Compare: func(a, b *row) int { return a.first.Compare(b.first) }, Cell: func(r *row) screen.Line {
			return screen.Text(screen.Dim, screen.Clock(r.first))
		}},
		{Title: "LAST", Descending: true, Right: true, Drop: 7, Compare: func(a, b *row) int { return a.last.Compare(b.last) }, Cell: func(r *row) screen.Line {
			age := screen.Age(r.idle)
			return screen.Text(screen.Plain, age[:strings.IndexAny(age, "smhd")+1])
		}},
		table.Count("COUNT", func(r *row) uint64 { return r.count }),
		{Title: "VERDICT", Descending: true, Compare: table.By(func(r *row) nodev1.Verdict { return r.verdict }), Cell: func(r *row) screen.Line {
			if r.event == nil {
				return screen.Text(screen.Warn, "? lost")
			}
			return details.Verdict(r.event)
		}},
		ofEvent("HOOK", func(e *nodev1.Event) string { return event.HookName(e.GetHook()) }).Abridged(side),
		table.Text("FLOW", func(r *row) string { return flowCell(r).String() }).Drawn(flowCell).Shrunk(23),
		ofEvent("SERVICE", details.Service),
		table.Text("WHY", cause).Shrunk(10),
		table.Text("NODE", func(r *row) string { return r.node }).Shrunk(12).Spared(5),
		ofEvent("REASON", func(e *nodev1.Event) string { return event.ReasonOf(e).Name }).Spared(3),
		table.Count("EPOCH", func(r *row) uint64 { return uint64(r.event.GetEpoch()) }).Drawn(epochCell).Spared(4),
		table.Text("SOURCE", func(r *row) string { return r.flow.From.Socket() }).Spared(1),
		table.Text("DESTINATION", func(r *row) string { return r.flow.To.Socket() }).Spared(2),
	}
}

// ofEvent returns a column that is blank for a gap.
func ofEvent(title string, text func(*nodev1.Event) string) table.Column[*row] {
	return table.Text(title, func(r *row) string {
		if r.event == nil {
			return ""
		}
		return text(r.event)
	})
}

// side abbreviates the hook, which tells apart the two rows of a flow between Pods.
func side(r *row) string {
	return map[nodev1.Hook]string{
		nodev1.Hook_HOOK_POD_EGRESS: "out", nodev1.Hook_HOOK_POD_INGRESS: "in", nodev1.Hook_HOOK_VXLAN_INGRESS: "vx",
		nodev1.Hook_HOOK_KERNEL: "krn",
	}[r.hook]
}

func epochCell(r *row) screen.Line {
	if r.event == nil {
		return nil
	}
	return screen.Text(screen.Plain, text.Number(r.event.GetEpoch()))
}

func flowCell(r *row) screen.Line {
	if r.event == nil {
		return screen.Text(screen.Warn, "╌╌ gap on "+r.node+" ╌╌")
	}
	arrow := " → "
	if r.direction == nodev1.Direction_DIRECTION_REPLY {
		arrow = " ← "
	}
	return screen.Text(screen.Plain, r.flow.From.String()).Add(screen.Accent, arrow).Add(screen.Plain, r.flow.To.String())
}

// cause is the deciding object and rule, or the reason where that says more.
func cause(r *row) string {
	if r.event == nil {
		return event.StageName(r.stage)
	}
	reason := event.ReasonOf(r.event)
	switch {
	case event.IsFault(r.event):
		return event.FaultBrief(r.event)
	case reason.Brief != "":
		return reason.Brief
	case event.MissingEntry(r.event) != "":
		return event.MissingEntry(r.event)
	case r.policy != "":
		return journey.Decider(r.event)
	case reason.Kind == event.Admit:
		return "open"
	}
	return reason.Label
}

// newLanguage returns that of `juneau-top events`, over a row's latest event. Gaps pass
// every filter, since what was lost may have matched.
func newLanguage() table.Schema[*row] {
	return table.Schema[*row]{Columns: event.Columns(), Row: func(r *row) filter.Row {
		if r.event == nil {
			return nil
		}
		return &event.Row{Event: r.event, Node: r.node, Epoch: r.epoch}
	}}
}
