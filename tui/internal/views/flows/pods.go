package flows

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// pods divides one row among its pairs of Pods.
type pods struct {
	*table.Table[*row]
	reader *reader
	key    traffic.Key
}

func newPods(reader *reader, of *row) *pods {
	shown := slices.DeleteFunc(columnsFor(reader.console), func(c table.Column[*row]) bool {
		return slices.Contains([]string{"SERVICE", "PORT", "TREND"}, c.Title)
	})
	shown[0] = table.Name("FROM", func(r *row) string { return within(r.Src.Namespace, r.from) }).Shrunk(shown[0].Min)
	shown[1] = table.Name("TO", func(r *row) string { return within(r.Dst.Namespace, r.to) }).Shrunk(shown[1].Min)
	if slices.ContainsFunc(of.whole.Pairs, func(p traffic.Pair) bool { return p.Family() == policy.IPv6 }) {
		shown = slices.Insert(shown, 2, table.Text("FAMILY", func(r *row) string { return r.Pairs[0].Family().String() }))
	}
	v := &pods{reader: reader, key: of.Key, Table: table.New(reader.console, table.Config[*row]{
		Title: "Pods", Noun: "pair", Sort: "HEALTH", Columns: shown, Language: language{},
		ID:    func(r *row) string { return r.id },
		Empty: screen.Empty{Why: "These ends have had no flow lately", Advice: "Press w to look further back, or esc to go back."},
	})}
	v.show(pairs(reader.last.byKey[of.Key]), reader.last)()
	return v
}

// pairs returns a row for each pair of a row, which may be nil. Those of one health come by name, and so hold still.
func pairs(of *row) []*row {
	if of == nil {
		return nil
	}
	rows := make([]*row, len(of.Pairs))
	for i, p := range of.Pairs {
		r := newRow(of.period, &traffic.Row{Key: of.Key, Counts: p.Counts, Pairs: of.Pairs[i : i+1]})
		r.ofPods, r.from, r.to = true, endName(p.From, of.Src), endName(p.To, of.Dst)
		r.id = fmt.Sprint(p.From, p.From.AddrPort(), p.To, p.To.AddrPort())
		rows[i] = r
	}
	slices.SortFunc(rows, worstFirst)
	return rows
}

// endName names a Pod, or else one of the addresses that a row's end stands for.
func endName(e flow.End, group traffic.End) string {
	switch {
	case e.Pod == "" && group.Namespace != "":
		return group.Short() + " (any)"
	case group.Kind == traffic.KindHost && e.Addr.IsValid():
		return e.Addr.String()
	}
	return cmp.Or(string(e.Pod), group.Short())
}

func (v *pods) show(rows []*row, s *snapshot) view.Apply {
	show := v.Prepare(rows)
	return func() {
		show()
		v.Note = screen.Ends(screen.Plain, v.key.Src.Name, v.key.Dst.Name).Add(screen.Plain, "  "+v.key.PortName()+"  ").Join(s.note())
	}
}

// Poll implements view.Poller.
func (v *pods) Poll() view.Task {
	return v.reader.poll(v.Fail, func(s *snapshot) view.Apply { return v.show(pairs(s.byKey[v.key]), s) })
}

// Render implements view.View.
func (v *pods) Render(width, height int) []screen.Line {
	r, _ := v.Selected()
	return withPane(r, width, height, v.Table.Render)
}

// Bindings implements view.View.
func (v *pods) Bindings() []keys.Binding {
	r, _ := v.Selected()
	return append(v.reader.bindings(r), v.Table.Bindings()...)
}

// Flow implements view.Flower.
func (v *pods) Flow() (view.Flow, bool) {
	r, _ := v.Selected()
	return flowOf(r)
}
