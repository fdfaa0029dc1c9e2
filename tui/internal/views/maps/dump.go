package maps

import (
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/maprows"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

type entry = *maprows.Row

// dump is the entries of one map, in the columns that the node describes.
type dump struct {
	*maprows.Table
	console view.Console
}

func newDump(console view.Console, m *nodev1.Map) *dump {
	empty := screen.Empty{Why: m.GetName() + " is empty", Advice: "Entries show here as they come. Press esc for the other maps."}
	if m.GetKind() == "ringbuf" {
		empty = screen.Empty{Why: "A ring buffer keeps no entries", Advice: "Press 2 for the events that pass through it."}
	}
	all := columns(m)
	return &dump{console: console, Table: maprows.New(console, m.GetName(), table.Config[entry]{
		Title: m.GetName(), Noun: "entry", Columns: all, Sort: all[0].Title, Empty: empty,
	})}
}

// columns puts the names that people know a row by first, and the node last.
func columns(m *nodev1.Map) []table.Column[entry] {
	described := append(maptable.Columns(m), filter.Column{Name: maptable.NodeColumn, Kind: filter.Text})
	var names, rest []table.Column[entry]
	for i, c := range described {
		role := nodev1.ColumnRole_COLUMN_ROLE_DERIVED
		if i < len(m.GetColumns()) {
			role = m.GetColumns()[i].GetRole()
		}
		column := maprows.Column(strings.ToUpper(c.Name), c.Name)
		switch {
		case c.Kind == filter.Duration:
			column = maprows.Duration(column.Title, c.Name)
		case c.Kind == filter.Number:
			column.Right, column.Descending = true, role != nodev1.ColumnRole_COLUMN_ROLE_KEY
		case c.Kind.IsAddr():
			column = maprows.Address(column.Title, c.Name)
		case c.Kind.IsText():
			column = maprows.Name(column.Title, c.Name).Shrunk(22)
		}
		// Among columns of equal worth, the last leaves first.
		column.Drop = worth(c, role)*len(described) + len(described) - i
		if namesRow(c) {
			names = append(names, column)
		} else {
			rest = append(rest, column)
		}
	}
	return slices.Concat(names, rest)
}

func namesRow(c filter.Column) bool { return c.Kind == filter.Pod || c.Name == "policy" }

// worth ranks a column by how much it tells a person: names and addresses most,
// and least the ids and timestamps that derived columns restate.
func worth(c filter.Column, role nodev1.ColumnRole) int {
	switch {
	case strings.HasSuffix(c.Name, "_ns"):
		return 0
	case strings.HasSuffix(c.Name, "_id") || slices.Contains([]string{"scope", "endpoint", "set", "class"}, c.Name):
		return 1
	case namesRow(c):
		return 5
	case c.Kind == filter.Names || c.Kind.IsAddr():
		return 4
	case role == nodev1.ColumnRole_COLUMN_ROLE_KEY:
		return 3
	}
	return 2
}

// Bindings implements view.View.
func (v *dump) Bindings() []keys.Binding {
	e, selected := v.Selected()
	open := keys.Bind("enter", "details", "the whole entry", func() { v.console.Push(newDetails(e)) })
	return append([]keys.Binding{open.If(selected)}, v.Table.Bindings()...)
}

// Flow implements view.Flower.
func (v *dump) Flow() (view.Flow, bool) {
	if e, ok := v.Selected(); ok {
		return flowOf(e)
	}
	return view.Flow{}, false
}

// flowOf returns the flow that an entry tracks, or else the Pod that it is about.
func flowOf(e entry) (view.Flow, bool) {
	if e.Flow.From.Addr.IsValid() {
		return e.Flow, true
	}
	return view.PodFlow(e.Cell("pod"))
}

func newDetails(e entry) view.View {
	return pager.New(func(width int) []screen.Line {
		const label = 20
		t := e.Table
		lines := []screen.Line{screen.Text(screen.Strong, t.Map.GetName()).Add(screen.Plain, " on "+t.Node).Add(screen.Dim, "  at "+screen.Clock(t.Time))}
		for _, part := range []struct {
			title string
			role  nodev1.ColumnRole
		}{
			{"Key", nodev1.ColumnRole_COLUMN_ROLE_KEY},
			{"Value", nodev1.ColumnRole_COLUMN_ROLE_VALUE},
			{"Worked out by the agent", nodev1.ColumnRole_COLUMN_ROLE_DERIVED},
		} {
			heading := []screen.Line{nil, screen.Text(screen.Heading, part.title)}
			for i, column := range t.Map.GetColumns() {
				if column.GetRole() != part.role {
					continue
				}
				lines, heading = append(lines, heading...), nil
				value := screen.Wrap(screen.Plain, e.Text(i), width-label)
				value = screen.Fill(max(len(value), 1), value)
				lines = append(lines, screen.Text(screen.Dim, "  "+column.GetName()).Fit(label).Join(value[0]))
				lines = append(lines, screen.Indent(label, value[1:])...)
			}
		}
		return lines
	}).About(flowOf(e))
}
