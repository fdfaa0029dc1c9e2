package events

import (
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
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
		{Title: "VERDICT", Descending: true, Drop: 8, Signed: true, Compare: table.By(func(r *row) nodev1.Verdict { return r.verdict }), Cell: func(r *row) screen.Line {
			if r.event == nil {
				return screen.Text(screen.Warn, "? lost")
			}
			return details.Verdict(r.event)
		}},
		ofEvent("HOOK", func(e *nodev1.Event) string { return event.HookName(e.GetHook()) }).Abridged(side),
		table.Text("FLOW", func(r *row) string { return flowCell(r).String() }).Drawn(flowCell).Shrunk(details.EndsWidth),
		ofEvent("PORT", details.Service).Drawn(portCell),
		table.Text("WHY", func(r *row) string { return cause(r).String() }).Drawn(cause).Shrunk(13),
		table.Name("NODE", nodeCell).Shrunk(12).Spared(5),
		ofEvent("REASON", func(e *nodev1.Event) string { return event.ReasonOf(e).Name }).Spared(3),
		table.Count("EPOCH", func(r *row) uint64 { return uint64(r.event.GetEpoch()) }).Drawn(epochCell).Spared(4),
		table.Text("SOURCE", func(r *row) string { return socket(r.flow.From, r.sources) }).Spared(1),
		table.Text("DESTINATION", func(r *row) string { return socket(r.flow.To, r.destinations) }).Spared(2),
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

func portCell(r *row) screen.Line {
	switch {
	case r.event == nil:
		return nil
	case r.flow.Family() == 0:
		return screen.Text(screen.Plain, details.Service(r.event))
	}
	return view.Port(view.EventFlow(r.event).Flow)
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
	reply := r.direction == nodev1.Direction_DIRECTION_REPLY
	return screen.Cluster(r.cluster, r.amongClusters).
		Join(endCell(r.flow.From.String(), r.flow.From.Workload, r.sources), details.Arrow(reply), endCell(r.flow.Dialled(), r.flow.To.Workload, r.destinations))
}

// endCell names an end, or its workload where the row stands for several Pods.
func endCell(name string, workload policy.Workload, pods int) screen.Line {
	if pods > 1 {
		return screen.Name(screen.Plain, workload.Name()).Add(screen.Dim, " ×"+text.Number(pods))
	}
	return screen.Name(screen.Plain, name)
}

func socket(end flow.End, pods int) string {
	if pods > 1 {
		return text.Count(pods, "Pod")
	}
	return end.Socket()
}

func nodeCell(r *row) string {
	if r.nodes > 1 {
		return text.Count(r.nodes, "node")
	}
	return r.node
}

// cause is the deciding object and rule, or the reason where that says more.
func cause(r *row) screen.Line {
	if r.event == nil {
		return screen.Text(screen.Plain, event.StageName(r.stage))
	}
	reason := event.ReasonOf(r.event)
	words := reason.Label
	switch {
	case event.IsFault(r.event):
		words = event.FaultBrief(r.event)
	case reason.Brief != "":
		words = reason.Brief
	case event.MissingEntry(r.event) != "":
		words = event.MissingEntry(r.event)
	case r.event.GetCause() == nodev1.EventCause_EVENT_CAUSE_PEER_AWAITED:
		words = "unknown peer"
	case event.PassedOn(r.event) != "":
		words = "passed on"
	case r.policy != "":
		return deciders(r)
	case reason.Kind == event.Admit:
		words = "open"
	}
	return screen.Text(screen.Plain, words)
}

// deciders names the objects that decided without their kinds, and then the rule.
func deciders(r *row) screen.Line {
	line := screen.Names(screen.Plain, text.Join(strings.Split(r.policy, ","), ",", func(ref string) string { return ref[strings.IndexByte(ref, '/')+1:] }))
	if r.rule != "" {
		line = line.Add(screen.Plain, " "+r.rule)
	}
	return line
}

// language is that of `juneau-top events`, over a row's latest event. Gaps pass
// every filter, since what was lost may have matched.
type language struct{ table.Schema[*row] }

// Compile implements table.Language. A row of several replicas passes if any of them does.
func (l language) Compile(expr string) (func(*row) bool, error) {
	match, err := l.Schema.Compile(expr)
	if err != nil {
		return nil, err
	}
	return func(r *row) bool { return match(r) || slices.ContainsFunc(r.members, match) }, nil
}

func newLanguage() language {
	return language{table.Schema[*row]{Columns: event.Columns(), Row: func(r *row) filter.Row {
		if r.event == nil {
			return nil
		}
		return &event.Row{Event: r.event, Node: r.node, Epoch: r.epoch}
	}}}
}
