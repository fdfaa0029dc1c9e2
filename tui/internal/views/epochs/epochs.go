// Package epochs is the view of each node's policy epoch and its bumps.
package epochs

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/maprows"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
)

// Map is the name of the map that holds the epoch.
const Map = "policy_epoch_map"

type bump struct {
	*nodev1.Epoch
	node    string
	current uint32
	age     time.Duration
	stale   bool
}

func (b bump) number() uint64  { return uint64(b.GetEpoch()) }
func (b bump) entries() uint64 { return uint64(b.GetEntries()) }
func (b bump) revoked() uint64 { return uint64(b.GetRevoked()) }
func (b bump) time() time.Time { return time.Unix(0, b.GetTime()) }

// forgotten reports whether only conntrack entries still know of the epoch.
func (b bump) forgotten() bool { return b.GetTime() == 0 }

func (b bump) cause() string {
	if b.GetCause() == nodev1.Cause_CAUSE_UNSPECIFIED {
		return "unknown"
	}
	return strings.ToLower(strings.TrimPrefix(b.GetCause().String(), "CAUSE_"))
}

func (b bump) objects() string { return text.Join(b.GetChanges(), ",", (*nodev1.Change).GetObject) }

type epochs struct {
	*table.Table[bump]
	console view.Console
	// last holds each node's latest answer.
	last map[string][]*nodev1.Epoch
}

// New returns the view.
func New(console view.Console) view.View { return Open(console, view.Flow{}) }

// Open returns the view of the epoch that judged a flow, or of its node's epochs
// if the flow names none. In the past it lists the changes that led up to that epoch.
func Open(console view.Console, flow view.Flow) view.View {
	var terms []string
	if flow.At.Node != "" {
		terms = append(terms, "node="+flow.At.Node)
	}
	var v interface {
		view.View
		view.Filterer
	} = newEpochs(console)
	term := "epoch="
	if view.InPast(console) {
		v, term = newEdits(console), "epoch<="
	}
	if flow.At.Epoch != 0 {
		terms = append(terms, fmt.Sprint(term, flow.At.Epoch))
	}
	if err := v.SetFilter(strings.Join(terms, " ")); err != nil {
		console.Fail(err)
	}
	return v
}

func newEpochs(console view.Console) *epochs {
	node := func(b bump) string { return b.node }
	return &epochs{console: console, Table: table.New(console, table.Config[bump]{
		Title: "Epochs", Noun: "bump", Sort: "TIME", Follow: true,
		ID:    func(b bump) string { return fmt.Sprint(b.node, " ", b.number()) },
		Faded: func(b bump) bool { return b.stale },
		Language: table.Fields(func(b bump) uint32 { return b.current },
			table.TextField("node", filter.Text, node),
			table.NumberField("epoch", filter.Epoch, bump.number),
			causeField(bump.GetCause),
			table.TextField("object", filter.Names, bump.objects),
			table.NumberField("entries", filter.Number, bump.entries),
			table.NumberField("revoked", filter.Number, bump.revoked)),
		Columns: []table.Column[bump]{
			{Title: "TIME", Descending: true, Compare: table.By(bump.GetTime), Cell: func(b bump) screen.Line {
				if b.forgotten() {
					return screen.Text(screen.Dim, "earlier")
				}
				return screen.Text(screen.Plain, screen.Clock(b.time()))
			}},
			{Title: "AGO", Right: true, Drop: 1, Cell: func(b bump) screen.Line {
				if b.forgotten() {
					return nil
				}
				return screen.Text(screen.Dim, screen.Age(b.age))
			}},
			table.Name("NODE", node).Shrunk(12),
			table.Count("EPOCH", bump.number).Drawn(epochCell),
			table.Text("CAUSE", bump.cause).Drawn(causeCell),
			table.Count("ENTRIES", bump.entries).Dropped(2),
			table.Count("REVOKED", bump.revoked).Dropped(3).Drawn(revokedCell),
			{Title: "CHANGED", Min: 26, Cell: changesCell, Terse: changedCell},
		},
		Empty: screen.Empty{Why: "No node has begun an epoch", Advice: "An agent begins one once it has read all its objects. 'juneau-top status' shows what holds it up."},
	})}
}

func causeField[R any](of func(R) nodev1.Cause) table.Field[R] {
	return table.NumberField("cause", filter.Enum, func(r R) uint64 { return uint64(max(of(r), 0)) },
		cause(nodev1.Cause_CAUSE_START), cause(nodev1.Cause_CAUSE_POLICY), cause(nodev1.Cause_CAUSE_PODS), cause(nodev1.Cause_CAUSE_MODE))
}

func cause(c nodev1.Cause) filter.EnumValue {
	return filter.EnumValue{Number: uint64(max(c, 0)), Label: c.String(), Short: bump{Epoch: &nodev1.Epoch{Cause: c}}.cause()}
}

func epochCell(b bump) screen.Line {
	if b.GetEpoch() == b.current {
		return screen.Text(screen.Pass, "● ").Add(screen.Strong, fmt.Sprint(b.number()))
	}
	return screen.Text(screen.Plain, fmt.Sprint(b.number()))
}

func causeCell(b bump) screen.Line {
	if b.GetCause() == nodev1.Cause_CAUSE_POLICY || b.GetCause() == nodev1.Cause_CAUSE_MODE {
		return screen.Text(screen.Warn, b.cause())
	}
	return screen.Text(screen.Dim, b.cause())
}

func revokedCell(b bump) screen.Line {
	if b.forgotten() {
		return screen.Text(screen.Dim, "?")
	}
	if b.revoked() > 0 {
		return screen.Text(screen.Drop, screen.Short(b.revoked()))
	}
	return screen.Text(screen.Dim, "0")
}

// changesCell adds its difference to the name of a bump's only change.
func changesCell(b bump) screen.Line {
	if changes := b.GetChanges(); len(changes) == 1 && b.GetMoreChanges() == 0 {
		return changedCell(b).Add(screen.Dim, "  "+changes[0].GetDetail())
	}
	return changedCell(b)
}

func changedCell(b bump) screen.Line {
	if b.forgotten() {
		return screen.Text(screen.Dim, "not remembered")
	}
	changes := b.GetChanges()
	if len(changes) == 0 {
		return nil
	}
	line := view.ChangeLine(changes[0])
	if more := len(changes) - 1 + int(b.GetMoreChanges()); more > 0 {
		return line.Add(screen.Dim, fmt.Sprintf(" and %d more", more))
	}
	return line
}

// Poll implements view.Poller.
func (v *epochs) Poll() view.Task {
	source, picked, last := view.Answering(v.console), v.console.Source().Nodes(), v.last
	return func(ctx context.Context) view.Apply {
		results := source.Epochs(ctx)
		if err := results.Err(); err != nil {
			return v.Fail(err)
		}
		latest := map[string][]*nodev1.Epoch{}
		for _, result := range results.Answers() {
			latest[result.Node] = result.Value
		}
		var rows []bump
		var note screen.Line
		for _, warning := range addEarlier(ctx, source, latest) {
			note = note.Add(screen.Warn, warning+"  ")
		}
		for _, node := range picked {
			list, fresh := latest[node]
			if !fresh {
				list, latest[node] = last[node], last[node]
			}
			if len(list) == 0 {
				continue
			}
			current := list[len(list)-1].GetEpoch()
			note = note.Add(screen.Dim, node+" is at ").Add(screen.Plain, fmt.Sprint(current, "  "))
			for _, epoch := range list {
				rows = append(rows, bump{epoch, node, current, source.Now().Sub(time.Unix(0, epoch.GetTime())), !fresh})
			}
		}
		show := v.Prepare(rows)
		return func() {
			v.last, v.Note = latest, note
			show()
		}
	}
}

// Render implements view.View. Under the table it says what the selected bump changed.
func (v *epochs) Render(width, height int) []screen.Line {
	b, selected := v.Selected()
	if !selected {
		return v.Table.Render(width, height)
	}
	return withPane(append([]screen.Line{headline(b)}, changes(b, width-2)...), width, height, v.Table.Render)
}

// withPane draws a table, and under it as much of a story as has room.
func withPane(story []screen.Line, width, height int, above func(width, height int) []screen.Line) []screen.Line {
	pane := height / 4
	if pane < 4 {
		return above(width, height)
	}
	lines := append(above(width, height-pane-1), screen.Rule(width))
	if len(story) > pane {
		story = append(story[:pane-1], screen.Text(screen.Dim, "… enter shows the rest"))
	}
	return append(lines, screen.Indent(1, story)...)
}

// Bindings implements view.View.
func (v *epochs) Bindings() []keys.Binding {
	b, selected := v.Selected()
	return append([]keys.Binding{
		keys.Bind("enter", "details", "all that the bump changed", func() { v.console.Push(newDetails(v.console, b)) }).If(selected),
		showEntries(v.console, b).If(selected),
	}, v.Table.Bindings()...)
}

// addEarlier puts before each node's bumps the epochs that only its conntrack
// entries still tell of: those outlive an agent, and its bumps do not. It returns
// a warning for each node whose entries could not all be counted.
func addEarlier(ctx context.Context, source view.Source, bumps map[string][]*nodev1.Epoch) (warnings []string) {
	nodesByOldest := map[uint32][]string{}
	for node, list := range bumps {
		if len(list) > 0 && list[0].GetEpoch() > 1 {
			nodesByOldest[list[0].GetEpoch()] = append(nodesByOldest[list[0].GetEpoch()], node)
		}
	}
	for oldest, nodes := range nodesByOldest {
		only, err := source.Only(nodes...)
		if err != nil {
			warnings = append(warnings, err.Error())
			continue
		}
		for _, result := range only.Dump(ctx, maprows.Request(source, conntrack.Map, fmt.Sprint("epoch<", oldest))) {
			if result.Err != nil || result.Value.Cut {
				warnings = append(warnings, result.Node+" has uncounted entries")
			}
			if result.Err != nil {
				continue
			}
			entries, column := map[uint32]uint32{}, result.Value.Index("epoch")
			for i := range result.Value.Rows {
				entries[uint32(result.Value.Rows[i].Value(column).Number&0xffffffff)]++
			}
			var earlier []*nodev1.Epoch
			for _, epoch := range slices.Sorted(maps.Keys(entries)) {
				earlier = append(earlier, &nodev1.Epoch{Epoch: epoch, Entries: entries[epoch]})
			}
			bumps[result.Node] = append(earlier, bumps[result.Node]...)
		}
	}
	slices.Sort(warnings)
	return warnings
}
