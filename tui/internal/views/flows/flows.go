// Package flows is the view of who talks to whom, by workload: a table with the
// worst first, the Pods behind a row, and a map of one workload's neighbours.
package flows

import (
	"context"
	"io"

	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

type flows struct {
	*table.Table[*row]
	reader *reader
	// shown is where the rows come from, and summed the filter that their counts follow.
	shown      *snapshot
	summed     string
	recounting bool
}

// New returns the view.
func New(console view.Console) view.View {
	return &flows{reader: &reader{console: console}, Table: table.New(console, table.Config[*row]{
		Title: "Flows", Noun: "row", Sort: "HEALTH", Columns: columnsFor(console), Language: language{},
		ID: func(r *row) string { return r.id },
	})}
}

// Poll implements view.Poller.
func (v *flows) Poll() view.Task {
	return v.reader.poll(v.Fail, v.prepare)
}

// prepare arranges a snapshot's rows in the caller's goroutine, and returns the step that shows them.
func (v *flows) prepare(s *snapshot) view.Apply {
	expr, passes := v.Filter(), v.Passes()
	rows, failing := s.narrowed(expr), 0
	for _, r := range rows {
		if r.health >= degraded && passes(r) {
			failing++
		}
	}
	show := v.Prepare(rows)
	return func() {
		show()
		v.shown, v.summed = s, expr
		v.SetEmpty(s.empty)
		if v.Note = s.note(); failing > 0 {
			v.Note = screen.Text(screen.Drop, text.Number(failing)+" with failures  ").Join(v.Note)
		}
		v.recount()
	}
}

// SetFilter implements view.Filterer.
func (v *flows) SetFilter(expr string) error {
	defer v.recount()
	return v.Table.SetFilter(expr)
}

// recount sums the rows anew if the filter has changed. One such task runs at a time, however fast the user types.
func (v *flows) recount() {
	s := v.shown
	if s == nil || v.recounting || v.summed == v.Filter() {
		return
	}
	v.recounting = true
	v.reader.console.Go(func(context.Context) view.Apply {
		show := v.prepare(s)
		return func() {
			if v.recounting = false; v.shown == s {
				show()
			}
			v.recount()
		}
	})
}

// Render implements view.View.
func (v *flows) Render(width, height int) []screen.Line {
	r, _ := v.Selected()
	return withPane(r, width, height, v.Table.Render)
}

// Bindings implements view.View.
func (v *flows) Bindings() []keys.Binding {
	r, selected := v.Selected()
	open := func(page func() view.View) func() {
		return func() {
			v.reader.last = v.shown.ofCluster(r.Cluster)
			v.reader.console.Push(page())
		}
	}
	bindings := []keys.Binding{
		keys.Bind("enter", "Pods", "the Pods behind the row", open(func() view.View { return newPods(v.reader, r) })).If(selected),
		keys.Bind("m", "map", "map the destination", open(func() view.View { return newMap(v.reader, r.Dst, r, true) })).If(selected),
		keys.Bind("M", "", "map the source", open(func() view.View { return newMap(v.reader, r.Src, r, false) })).If(selected),
	}
	return append(append(bindings, v.reader.bindings(r)...), v.Table.Bindings()...)
}

// Flow implements view.Flower.
func (v *flows) Flow() (view.Flow, bool) {
	r, _ := v.Selected()
	return flowOf(r)
}

// Save implements view.Saver with the graph of the rows that pass the filter.
func (v *flows) Save() view.File {
	return graph(v.shown, v.Filter(), func(*traffic.Row) bool { return true })
}

// graph returns the rows that keep accepts and that pass a filter, as DOT. s may be nil.
func graph(s *snapshot, expr string, keep func(*traffic.Row) bool) view.File {
	return view.File{Extension: "dot", Write: func(w io.Writer) error {
		t := &traffic.Table{}
		if s != nil {
			t = s.filtered(expr).Where(keep)
		}
		_, err := io.WriteString(w, t.DOT())
		return err
	}}
}
