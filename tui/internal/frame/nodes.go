package frame

import (
	"context"
	"fmt"
	"maps"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

type nodeRow struct {
	view.Node
	ticked bool
	state  screen.Line
}

// figure is padded to sort as text, and blank for a node that has not been asked.
func (r nodeRow) figure(n int) string {
	if r.Status == nil {
		return ""
	}
	return fmt.Sprintf("%5d", n)
}

// nodePicker chooses the nodes that every view shows.
type nodePicker struct {
	*table.Table[nodeRow]
	frame  *Frame
	ticked map[string]bool
}

func newNodePicker(f *Frame) *nodePicker {
	name := func(r nodeRow) string { return r.Name }
	p := &nodePicker{frame: f, ticked: map[string]bool{}, Table: table.New(f, table.Config[nodeRow]{
		Title: "Pick nodes", Noun: "node", ID: name, Unmarked: true,
		Language: table.Fields(nil, table.TextField("node", filter.Text, name)),
		Columns: []table.Column[nodeRow]{
			table.Text("NODE", name).Shrunk(24).Drawn(func(r nodeRow) screen.Line {
				if r.ticked {
					return screen.Text(screen.Key, "[x] ").Add(screen.Plain, r.Name)
				}
				return screen.Text(screen.Dim, "[ ] ").Add(screen.Plain, r.Name)
			}),
			table.Text("EPOCH", func(r nodeRow) string { return r.figure(int(r.Status.GetEpoch())) }).Dropped(2),
			table.Text("PODS", func(r nodeRow) string { return r.figure(len(r.Status.GetEndpoints())) }).Dropped(1),
			{Title: "STATE", Min: 20, Cell: func(r nodeRow) screen.Line { return r.state }},
		},
	})}
	for _, node := range f.cluster.picked {
		p.ticked[node] = true
	}
	p.show()
	return p
}

func (p *nodePicker) show() {
	var rows []nodeRow
	for _, node := range p.frame.cluster.nodes {
		state := screen.Text(screen.Pass, "● live")
		switch {
		case !p.frame.cluster.isShown(node.Name):
			state = screen.Text(screen.Dim, "not picked")
		case node.Err != nil:
			state = screen.Text(screen.Warn, "○ "+p.frame.absence(node))
		case enforcementOff(node):
			state = state.Add(screen.Drop, "  BREAK GLASS")
		case node.Status.GetObserving():
			state = state.Add(screen.Warn, "  observing")
		case node.Status.GetMode() == nodev1.Mode_MODE_AUDIT:
			state = state.Add(screen.Warn, "  audit mode")
		}
		rows = append(rows, nodeRow{node, p.ticked[node.Name], state})
	}
	p.Prepare(rows)()
}

// Poll implements view.Poller. The frame has the data already.
func (p *nodePicker) Poll() view.Task {
	return func(context.Context) view.Apply { return p.show }
}

// Bindings implements view.View.
func (p *nodePicker) Bindings() []keys.Binding {
	row, selected := p.Selected()
	use := func(nodes []string) func() {
		return func() {
			p.frame.Pop()
			p.frame.pick(nodes)
		}
	}
	enter := keys.Bind("enter", "only this node", "show only this node", use([]string{row.Name})).If(selected)
	if len(p.ticked) > 0 && !slices.Equal(slices.Sorted(maps.Keys(p.ticked)), p.frame.cluster.picked) {
		enter = keys.Bind("enter", "use ticked", "show the ticked nodes", use(slices.Sorted(maps.Keys(p.ticked))))
	}
	all := keys.Bind("a", "all nodes", "show all nodes", use(nil))
	if p.frame.cluster.bounded {
		all = keys.Bind("a", "first nodes", "show the first nodes, up to --max-nodes", use(nil))
	}
	return append([]keys.Binding{
		enter,
		keys.Bind("space", "tick", "tick or untick this node", func() {
			if p.ticked[row.Name] = !p.ticked[row.Name]; !p.ticked[row.Name] {
				delete(p.ticked, row.Name)
			}
			p.show()
		}).If(selected),
		all,
	}, p.Table.Bindings()...)
}
