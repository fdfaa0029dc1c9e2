package conntrack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/maprows"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// groupKey has the node, since each node counts its own epochs.
type groupKey struct {
	node, hook string
	epoch      uint64
}

func (k groupKey) terms() string {
	return fmt.Sprintf("node=%s hook=%s epoch=%d", k.node, k.hook, k.epoch)
}

type group struct {
	groupKey
	current                                uint32
	entries, established, revoked, packets uint64
	// share is of the largest group, from 0 to 1.
	share float64
}

// groups counts the entries that pass a filter by node, hook and epoch.
type groups struct {
	*table.Table[*group]
	console view.Console
	expr    string
}

func newGroups(console view.Console, expr string) *groups {
	const barWidth = 16
	node, hook := func(g *group) string { return g.node }, func(g *group) string { return g.hook }
	epoch, count := func(g *group) uint64 { return g.epoch }, func(g *group) uint64 { return g.entries }
	revoked := func(g *group) uint64 { return g.revoked }
	return &groups{console: console, expr: expr, Table: table.New(console, table.Config[*group]{
		Title: "Conntrack by hook and epoch", Noun: "group",
		ID: func(g *group) string { return g.terms() },
		Language: table.Fields(func(g *group) uint32 { return g.current },
			table.TextField("node", filter.Text, node), table.TextField("hook", filter.Text, hook),
			table.NumberField("epoch", filter.Epoch, epoch), table.NumberField("entries", filter.Number, count),
			table.NumberField("revoked", filter.Number, revoked)),
		Columns: []table.Column[*group]{
			table.Name("NODE", node).Shrunk(12),
			table.Text("HOOK", hook),
			table.Count("EPOCH", epoch).Drawn(func(g *group) screen.Line { return epochCell(g.epoch, g.current) }),
			table.Count("ENTRIES", count),
			{Title: "SHARE", Drop: 3, Cell: func(g *group) screen.Line {
				return screen.Text(screen.Accent, strings.Repeat("■", max(int(g.share*barWidth), 1)))
			}},
			table.Count("ESTABLISHED", func(g *group) uint64 { return g.established }).Dropped(2),
			table.Count("REVOKED", revoked),
			table.Count("PKTS", func(g *group) uint64 { return g.packets }).Dropped(1),
		},
		Empty: screen.Empty{Why: "No entry to group", Advice: "Press b to go back to the entries."},
	})}
}

// Poll implements view.Poller.
func (v *groups) Poll() view.Task {
	source := view.Answering(v.console)
	return func(ctx context.Context) view.Apply {
		results := source.Dump(ctx, maprows.Request(source, Map, v.expr))
		if err := results.Err(); err != nil {
			return v.Fail(err)
		}
		var note screen.Line
		if v.expr != "" {
			note = screen.Text(screen.Accent, "of "+v.expr+"  ")
		}
		found := map[groupKey]*group{}
		for _, result := range results.Answers() {
			tally(found, result.Value)
			if result.Value.Cut {
				note = note.Add(screen.Warn, result.Node+" is counted in part  ")
			}
		}
		rows := slices.SortedFunc(maps.Values(found), func(a, b *group) int {
			return cmp.Or(cmp.Compare(a.node, b.node), cmp.Compare(a.hook, b.hook), cmp.Compare(b.epoch, a.epoch))
		})
		var largest uint64
		for _, g := range rows {
			largest = max(largest, g.entries)
		}
		for _, g := range rows {
			g.share = float64(g.entries) / float64(largest)
		}
		show := v.Prepare(rows)
		return func() {
			v.Note = note
			show()
		}
	}
}

func tally(found map[groupKey]*group, dump *maptable.Table) {
	for _, e := range maprows.Rows(false, dump) {
		key := groupKey{dump.Node, e.Cell("hook"), e.Get("epoch").Number}
		g := found[key]
		if g == nil {
			g = &group{groupKey: key, current: dump.Epoch}
			found[key] = g
		}
		g.entries++
		g.packets += e.Get("packets").Number
		if revoked(e) {
			g.revoked++
		} else if e.Cell("state") == "established" {
			g.established++
		}
	}
}

// Bindings implements view.View.
func (v *groups) Bindings() []keys.Binding {
	g, selected := v.Selected()
	return append([]keys.Binding{
		keys.Bind("enter", "entries", "the group's entries", func() {
			v.console.Push(filtered(v.console, strings.TrimSpace(v.expr+" "+g.terms())))
		}).If(selected),
		keys.Bind("b", "ungroup", "back to the entries", v.console.Pop),
	}, v.Table.Bindings()...)
}
