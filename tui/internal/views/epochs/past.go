package epochs

import (
	"fmt"
	"iter"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// edit is a row of the past: one change, however many nodes saw it.
type edit struct {
	client.Edit
	// amongClusters is set if other rows are of another cluster.
	amongClusters bool
}

// bump returns the edit as the epoch that its first node was in afterwards.
func (e edit) bump() bump {
	b := bump{Epoch: &nodev1.Epoch{Epoch: e.GetEpoch(), Time: e.GetTime(), Cause: e.GetCause()}, node: e.Nodes[0]}
	if e.GetChange().GetObject() != "" {
		b.Changes = []*nodev1.Change{e.GetChange()}
	}
	return b
}

func (e edit) manager() string { return e.GetChange().GetManager() }

func (e edit) nodes() string {
	if len(e.Nodes) > 1 {
		return text.Count(len(e.Nodes), "node")
	}
	return e.Nodes[0]
}

// changed names the object with a cell of the live table, or else says what began the epoch.
func (e edit) changed(cell func(bump) screen.Line) screen.Line {
	b, cluster := e.bump(), screen.Cluster(e.Cluster, e.amongClusters)
	if len(b.GetChanges()) == 0 {
		return cluster.Add(screen.Dim, b.why())
	}
	return cluster.Join(cell(b))
}

// story says when the edit came into force and who made it, and then what it changed.
func (e edit) story(now time.Time, width int) []screen.Line {
	b := e.bump()
	when := "At " + screen.Stamp(b.time(), now)
	if e.GetMissed() {
		when = "Before " + screen.Stamp(b.time(), now) + ", while no agent ran,"
	}
	sentence := fmt.Sprintf("%s on %s: %s", when, client.NodeList(e.Nodes), b.why())
	if e.manager() != "" {
		sentence += ", by " + e.manager()
	}
	return append(screen.Wrap(screen.Strong, sentence, width), changes(b, width)...)
}

// page lists each node's epoch under the story.
func (e edit) page(now time.Time) view.View {
	return pager.New(func(width int) []screen.Line {
		lines := append(e.story(now, width), nil)
		for _, node := range e.Nodes {
			lines = append(lines, screen.Name(screen.Plain, node).Add(screen.Dim, fmt.Sprint(" was then at epoch ", e.Epochs[node])))
		}
		return lines
	})
}

// edits is the view of a period of the past.
type edits struct {
	*table.Table[edit]
	console view.Console
}

func newEdits(console view.Console) *edits {
	now := console.Now()
	return &edits{console: console, Table: table.New(console, table.Config[edit]{
		Title: "Epochs", Noun: "change", Sort: "TIME", Follow: true, Unmarked: true, Language: newEditLanguage(),
		ID: func(e edit) string {
			return fmt.Sprintln(e.Cluster, e.Nodes[0], e.GetTime(), e.GetChange().GetObject())
		},
		Columns: []table.Column[edit]{
			{Title: "TIME", Descending: true, Compare: table.By(edit.GetTime), Cell: func(e edit) screen.Line {
				return screen.Text(screen.Plain, screen.Stamp(e.bump().time(), now))
			}},
			table.Name("NODE", edit.nodes).Shrunk(12).Dropped(2),
			table.Count("EPOCH", func(e edit) uint64 { return uint64(e.GetEpoch()) }).Drawn(func(e edit) screen.Line {
				return screen.Text(screen.Plain, fmt.Sprint(e.GetEpoch()))
			}).Spared(1),
			table.Text("CAUSE", func(e edit) string { return e.bump().cause() }).Drawn(func(e edit) screen.Line { return causeCell(e.bump()) }),
			table.Text("BY", edit.manager).Shrunk(12).Dropped(3),
			{
				Title: "CHANGED", Min: 36,
				Cell: func(e edit) screen.Line { return e.changed(changesCell) }, Terse: func(e edit) screen.Line { return e.changed(changedCell) },
			},
		},
		Empty: screen.Empty{Why: "No change was recorded in this period", Advice: "Press < for the period before, or T to pick another time."},
	})}
}

// Poll implements view.Poller.
func (v *edits) Poll() view.Task {
	return v.console.Recall(client.PastQuery{Parts: []nodev1.HistoryPart{history.Edits}}, v.Fail, func(results client.Results[*nodev1.History]) view.Apply {
		var rows []edit
		several := len(client.ByCluster(results.Values())) > 1
		for _, e := range slices.Backward(client.EditsOf(results)) {
			rows = append(rows, edit{e, several})
		}
		return v.Prepare(rows)
	})
}

// Render implements view.View.
func (v *edits) Render(width, height int) []screen.Line {
	e, selected := v.Selected()
	if !selected {
		return v.Table.Render(width, height)
	}
	return withPane(e.story(v.console.Now(), width-2), width, height, v.Table.Render)
}

// Bindings implements view.View.
func (v *edits) Bindings() []keys.Binding {
	e, selected := v.Selected()
	open := keys.Bind("enter", "details", "the whole change, and each node's epoch", func() { v.console.Push(e.page(v.console.Now())) })
	return append([]keys.Binding{open.If(selected)}, v.Table.Bindings()...)
}

// sighting is an edit on one of its nodes.
type sighting struct {
	edit
	node string
}

// editLanguage passes an edit if the filter holds on any of its nodes.
type editLanguage struct{ table.Schema[sighting] }

func newEditLanguage() editLanguage {
	return editLanguage{table.Fields(nil,
		table.TextField("node", filter.Text, func(s sighting) string { return s.node }),
		table.NumberField("epoch", filter.Number, func(s sighting) uint64 { return uint64(s.Epochs[s.node]) }),
		causeField(sighting.GetCause),
		table.TextField("object", filter.Names, func(s sighting) string { return s.GetChange().GetObject() }),
		table.TextField("manager", filter.Text, sighting.manager),
		table.TextField("cluster", filter.Text, func(s sighting) string { return s.Cluster }))}
}

// Compile implements table.Language.
func (l editLanguage) Compile(expr string) (func(edit) bool, error) {
	match, err := l.Schema.Compile(expr)
	if err != nil {
		return nil, err
	}
	return func(e edit) bool {
		return slices.ContainsFunc(e.Nodes, func(node string) bool { return match(sighting{e, node}) })
	}, nil
}

// Complete implements table.Language.
func (l editLanguage) Complete(expr string, rows iter.Seq[edit]) []prompt.Choice {
	return l.Schema.Complete(expr, func(yield func(sighting) bool) {
		for e := range rows {
			if !yield(sighting{e, e.Nodes[0]}) {
				return
			}
		}
	})
}
