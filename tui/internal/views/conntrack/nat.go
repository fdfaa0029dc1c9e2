package conntrack

import (
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/maprows"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/details"
)

// translations is the view of ct_map.
type translations struct {
	*maprows.Table
	console view.Console
}

func newTranslations(console view.Console) *translations {
	return &translations{console: console, Table: maprows.New(console, flow.NATMap, table.Config[entry]{
		Title: "NAT", Noun: "entry", Sort: "FLOW",
		Columns: []table.Column[entry]{
			{Title: "FLOW", Min: details.EndsWidth, Compare: byFlow, Cell: ends},
			maprows.Port(),
			maprows.Column("ACTION", "action"),
			maprows.Socket("CLIENT", screen.Dim, func(e entry) flow.End { return e.Flow.From }).Dropped(4),
			maprows.Socket("SENT AS", screen.Plain, func(e entry) flow.End { return beyond(e).From }).Dropped(7),
			maprows.Socket("DIALLED", screen.Dim, func(e entry) flow.End { return e.Flow.To }).Dropped(3),
			maprows.Socket("SENT TO", screen.Plain, func(e entry) flow.End { return beyond(e).To }),
			maprows.Column("VPC", "vpc").Dropped(1),
			maprows.Name("NODE", "node").Shrunk(12).Dropped(2),
			maprows.Column("STATE", "state").Drawn(state).Dropped(6),
			maprows.Duration("IDLE", "age").Dropped(5),
		},
		Empty: screen.Empty{
			Why:    "No flow is translated",
			Advice: "Entries appear when a Pod outside Vpc default calls a Service, leaves through a NATGateway or is probed.",
		},
	})}
}

// Bindings implements view.View.
func (v *translations) Bindings() []keys.Binding {
	row, selected := v.Selected()
	return append([]keys.Binding{
		keys.Bind("enter", "flow", "the flow's entries", func() { v.console.Push(newFlow(v.console, row)) }).If(selected),
		showRule(v.console, row).If(selected),
	}, v.Table.Bindings()...)
}

// beyond returns the flow of an entry of ct_map as it is past its Pod's hook.
func beyond(e entry) flow.Flow {
	_, f := flow.Translation(e.Row)
	return f
}

// arriving returns that flow as its receiver's entries name it. Those of a Pod that a Service led to itself name the Pod twice.
func arriving(e entry) flow.Flow {
	seen, f := flow.Translation(e.Row)
	if f.From.Addr == seen.To.Addr {
		f.From.Addr = seen.From.Addr
	}
	return f
}

func isTranslation(e entry) bool { return e.Table.Map.GetName() == flow.NATMap }

func natFields() []field {
	socket := func(label, end string) field {
		return plain(label, func(e entry) string {
			return flow.End{Addr: e.Get(end + "addr").Addr, Port: uint16(e.Get(end+"port").Number & 0xffff)}.Socket()
		})
	}
	rewritten := func(label, end string) field {
		old, rewritten := socket(label, end), socket(label, "new_"+end)
		return field{label, func(e entry) screen.Line {
			if rewritten.cell(e).String() == old.cell(e).String() {
				return screen.Text(screen.Dim, "the same")
			}
			return rewritten.cell(e)
		}}
	}
	return []field{
		{"", heading}, named("action", "action"),
		socket("from", "s"), socket("to", "d"), rewritten("new from", "s"), rewritten("new to", "d"),
		{"state", state},
	}
}
