// Package fragments is the view of fragmented datagrams.
package fragments

import (
	"time"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/maprows"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/details"
)

// Map is the name of the map, whose dump has the datagrams of IPv6 too.
const Map = "ipv4_frag_map"

// lifetime is how long the programs believe an entry, since IP ids wrap.
const lifetime = 5 * time.Second

type entry = *maprows.Row

type fragments struct {
	*maprows.Table
	console view.Console
}

// New returns the view.
func New(console view.Console) view.View {
	return &fragments{console: console, Table: maprows.New(console, Map, table.Config[entry]{
		Title: "Fragments", Noun: "datagram", Sort: "AGE", Follow: true, Faded: expired,
		Columns: []table.Column[entry]{
			table.Name("FROM", func(e entry) string { return e.Flow.From.String() }),
			table.Name("TO", func(e entry) string { return e.Flow.Dialled() }),
			maprows.Port(),
			maprows.Socket("SOURCE", screen.Plain, func(e entry) flow.End { return e.Flow.From }).Dropped(3),
			maprows.Socket("DESTINATION", screen.Plain, func(e entry) flow.End { return e.Flow.To }).Dropped(2),
			maprows.Column("VPC", "vpc").Dropped(1),
			maprows.Name("NODE", "node").Shrunk(12).Dropped(4),
			maprows.Column("IP ID", "id"),
			maprows.Duration("AGE", "age"),
			{Title: "STATE", Cell: func(e entry) screen.Line {
				if expired(e) {
					return screen.Text(screen.Dim, "expired")
				}
				return screen.Text(screen.Pass, "live")
			}},
		},
		Empty: screen.Empty{
			Why:    "No fragment has been seen",
			Advice: "The first fragment of a datagram records its ports here, for the later ones. Send a datagram larger than the MTU to see one.",
		},
	})}
}

func expired(e entry) bool { return e.Duration("age") > lifetime }

// Render implements view.View.
func (v *fragments) Render(width, height int) []screen.Line {
	var recorded, recovered, missed uint64
	for _, node := range v.console.Nodes() {
		for _, e := range node.Status.GetEndpoints() {
			recorded += e.GetReasons()[uint32(trace.FragmentRecorded)]
			recovered += e.GetReasons()[uint32(trace.FragmentRecovered)]
			missed += e.GetReasons()[uint32(trace.L4UnreadableDrop)]
		}
	}
	alarm := screen.Strong
	if missed > 0 {
		alarm = screen.Drop
	}
	counts := screen.Pad(1).
		Add(screen.Strong, text.Number(recorded)).Add(screen.Plain, " recorded  ").
		Add(screen.Strong, text.Number(recovered)).Add(screen.Plain, " recovered  ").
		Add(alarm, text.Number(missed)).Add(screen.Plain, " missed").
		Add(screen.Dim, " (304: no ports to judge by)")
	return append(v.Table.Render(width, height-2), screen.Rule(width), counts)
}

// Bindings implements view.View.
func (v *fragments) Bindings() []keys.Binding {
	e, selected := v.Selected()
	open := keys.Bind("enter", "details", "the whole entry", func() { v.console.Push(newPage(v.console, e)) })
	return append([]keys.Binding{open.If(selected), showRule(v.console, e).If(selected)}, v.Table.Bindings()...)
}

func showRule(console view.Console, e entry) keys.Binding {
	return keys.Bind("r", "why", "the rule that decides", func() { console.Push(details.OpenFlow(console, e.Flow)) })
}

func newPage(console view.Console, e entry) view.View {
	verdict := "Later fragments with this IP id take their ports from this entry."
	if expired(e) {
		verdict = "The entry is past 5 s and counts as absent: a later fragment with this IP id has no ports, and a policed direction drops it (304)."
	}
	return pager.New(func(width int) []screen.Line {
		lines := details.Title(e.Flow.Flow, e.Flow.Service(), width)
		lines = append(append(lines, screen.Wrap(screen.Dim, verdict, width)...), nil)
		for i, column := range e.Table.Columns {
			lines = append(lines, screen.Text(screen.Dim, column.Name).Fit(15).AddName(screen.Plain, e.Text(i)))
		}
		return lines
	}, showRule(console, e)).About(e.Flow, true)
}
