// Package maps is the view of every BPF map and program.
package maps

import (
	"context"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/tui/internal/chart"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// summary is one map over the picked nodes.
type summary struct {
	// fullest is the map on the node where it has the least room.
	fullest *nodev1.Map
	node    string
	entries uint64
}

func (s summary) name() string { return s.fullest.GetName() }
func (s summary) kind() string { return s.fullest.GetKind() }

// fills reports whether the map can run out of room. An array cannot: it always has all its entries.
func (s summary) fills() bool {
	return !slices.Contains([]string{"array", "percpu_array", "ringbuf"}, s.kind())
}

func share(m *nodev1.Map) float64 {
	return float64(m.GetEntries()) / float64(max(m.GetMaxEntries(), 1))
}

func summarize(results client.Results[[]*nodev1.Map]) (all []summary) {
	for _, result := range results.Answers() {
		for _, m := range result.Value {
			i := slices.IndexFunc(all, func(s summary) bool { return s.name() == m.GetName() })
			if i < 0 {
				i, all = len(all), append(all, summary{fullest: m, node: result.Node})
			}
			all[i].entries += uint64(m.GetEntries())
			if share(m) > share(all[i].fullest) {
				all[i].fullest, all[i].node = m, result.Node
			}
		}
	}
	return all
}

// Pages lists a page for each map that the nodes have.
func Pages(ctx context.Context, source client.MapReader) (pages []view.Page) {
	for _, s := range summarize(source.Maps(ctx)) {
		pages = append(pages, view.Page{Name: s.name(), Open: func(console view.Console) view.View { return newDump(console, s.fullest) }})
	}
	return pages
}

type list struct {
	*table.Table[summary]
	console  view.Console
	programs []program
}

// New returns the view.
func New(console view.Console) view.View {
	entries := func(s summary) uint64 { return s.entries }
	return &list{console: console, Table: table.New(console, table.Config[summary]{
		Title: "Maps", Noun: "map", ID: summary.name, Sort: "MAP",
		Language: table.Fields(nil,
			table.TextField("map", filter.Text, summary.name), table.TextField("kind", filter.Text, summary.kind),
			table.NumberField("entries", filter.Number, entries)),
		Columns: []table.Column[summary]{
			table.Text("MAP", summary.name).Shrunk(18),
			table.Text("KIND", summary.kind).Dropped(3),
			table.Count("ENTRIES", entries),
			table.Count("MAX/NODE", func(s summary) uint64 { return uint64(s.fullest.GetMaxEntries()) }).Dropped(4),
			{Title: "FULLEST", Descending: true, Compare: table.By(fullness), Cell: use(24), Terse: use(10)},
			table.Text("ON", func(s summary) string {
				if fullness(s) <= 0 {
					return ""
				}
				return s.node
			}).Shrunk(12).Dropped(2),
			{Title: "KEY", Drop: 1, Min: 30, Cell: key},
		},
		Empty: screen.Empty{Why: "The nodes list no map", Advice: "Press n to pick other nodes."},
	})}
}

func fullness(s summary) float64 {
	if !s.fills() {
		return -1
	}
	return share(s.fullest)
}

func use(width int) func(summary) screen.Line {
	return func(s summary) screen.Line {
		if !s.fills() {
			return screen.Text(screen.Dim, "–").FitRight(4)
		}
		return chart.Use(s.fullest.GetEntries(), s.fullest.GetMaxEntries(), width)
	}
}

func key(s summary) (line screen.Line) {
	for _, column := range s.fullest.GetColumns() {
		if column.GetRole() == nodev1.ColumnRole_COLUMN_ROLE_KEY {
			line = line.Add(screen.Dim, column.GetName()+" ")
		}
	}
	return line
}

// Poll implements view.Poller.
func (v *list) Poll() view.Task {
	source := view.Answering(v.console)
	return func(ctx context.Context) view.Apply {
		results := source.Maps(ctx)
		show := v.Fail(results.Err())
		if results.Err() == nil {
			show = v.Prepare(summarize(results))
		}
		return func() {
			v.programs, v.Note = merge(programsOf(v.console.Nodes())), nil
			for _, failure := range results.Failures() {
				v.Note = screen.Text(screen.Warn, "without "+failure.Error())
			}
			show()
		}
	}
}

// Render implements view.View.
func (v *list) Render(width, height int) []screen.Line {
	below := programPanel(v.programs, width)
	if len(below) > height/2 {
		below = nil
	}
	return append(screen.Fill(height-len(below), v.Table.Render(width, height-len(below))), below...)
}

// Bindings implements view.View.
func (v *list) Bindings() []keys.Binding {
	s, selected := v.Selected()
	return append([]keys.Binding{
		keys.Bind("enter", "entries", "the map's entries", func() { v.console.Push(newDump(v.console, s.fullest)) }).If(selected),
		keys.Bind("b", "programs", "the programs, by node", func() { v.console.Push(newPrograms(v.console)) }),
	}, v.Table.Bindings()...)
}
