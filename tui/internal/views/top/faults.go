package top

import (
	"context"
	"slices"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/chart"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	why "github.com/juneau-top/juneau-top/tui/internal/views/details"
)

func (f fault) ends() screen.Line { return why.Ends(f.flow, false) }

func (f fault) brief() string {
	if event.Denied(f.Event) {
		return "policy"
	}
	return event.FaultBrief(f.Event)
}

// sentence says where and why, on as many lines as that takes.
func (f fault) sentence(width int) []screen.Line {
	if event.Denied(f.Event) {
		return why.Sentence(f.Node, f.Event, width)
	}
	return screen.Wrap(screen.Drop, event.FaultSentence(f.Node, f.Event), width)
}

// lines draws the flow with the sentence under it, or beside it on a wide screen.
func (f fault) lines(width int) []screen.Line {
	const wide, wideHead = 150, 72
	room := width
	if width >= wide {
		room = wideHead
	}
	service, figures := screen.Text(screen.Plain, " "+f.flow.Service()), screen.Text(screen.Dim, "  "+screen.Short(f.count)+"×, "+screen.Age(f.idle)+" ago")
	head := f.ends().Cut(room-service.Width()-figures.Width()).Join(service, figures)
	if width >= wide {
		sentence := f.sentence(width - wideHead - 2)
		return append([]screen.Line{head.Fit(wideHead + 2).Join(sentence[0])}, screen.Indent(wideHead+2, sentence[1:])...)
	}
	return append([]screen.Line{head}, screen.Indent(2, f.sentence(width-2))...)
}

// faultPanel draws as many whole faults as fit in height lines under its title, and at least one.
func faultPanel(faults []fault, width, height int) []screen.Line {
	var lines []screen.Line
	shown := 0
	for _, f := range faults {
		more := f.lines(width)
		if shown > 0 && len(lines)+len(more) > height {
			break
		}
		lines, shown = append(lines, more...), shown+1
	}
	if shown == 0 {
		return nil
	}
	return append([]screen.Line{chart.Title(listing("Failing lately", len(faults), shown), width)}, lines...)
}

func (f fault) open(console view.Console) {
	console.Push(why.Open(console, f.Node, f.Event, why.Repeats{Count: f.count, Since: f.first}))
}

// faultList is the page of all faults that keep accepts.
type faultList struct {
	*table.Table[fault]
	top  *top
	keep func(fault) bool
}

func faultsKey(v *top, keep func(fault) bool) keys.Binding {
	return keys.Bind("f", "failing", "the kernel's drops, failed connections and lookups", func() { v.console.Push(newFaultList(v, keep)) })
}

func newFaultList(v *top, keep func(fault) bool) *faultList {
	node := func(f fault) string { return f.Node }
	l := &faultList{top: v, keep: keep, Table: table.New(v.console, table.Config[fault]{
		Title: "Failing lately", Noun: "fault", ID: func(f fault) string { return f.id },
		Columns: []table.Column[fault]{
			table.Text("FLOW", func(f fault) string { return f.ends().String() }).Drawn(fault.ends).Shrunk(why.EndsWidth),
			table.Text("PORT", func(f fault) string { return f.flow.Service() }),
			table.Text("WHY", fault.brief).Shrunk(16),
			table.Name("NODE", node).Spared(1),
			table.Count("COUNT", func(f fault) uint64 { return f.count }),
			{Title: "LAST", Right: true, Compare: func(a, b fault) int { return b.Time().Compare(a.Time()) }, Cell: func(f fault) screen.Line {
				return screen.Text(screen.Plain, screen.Age(f.idle))
			}},
		},
		Language: table.Schema[fault]{Columns: event.Columns(), Row: func(f fault) filter.Row { return &event.Row{Event: f.Event, Node: f.Node} }},
		Empty: screen.Empty{
			Why:    "No connection has failed, and the kernel has dropped nothing, in the last " + text.Count(int(faultWindow.Minutes()), "minute"),
			Advice: "What policy drops is in Events.",
		},
	})}
	l.Prepare(v.faults(keep))()
	return l
}

// faults lists those that keep accepts.
func (v *top) faults(keep func(fault) bool) []fault {
	return slices.DeleteFunc(v.log.list(v.console.Now()), func(f fault) bool { return !keep(f) })
}

// Poll implements view.Poller. Top's feed goes on while its pages are up.
func (l *faultList) Poll() view.Task {
	return func(context.Context) view.Apply { return func() { l.Prepare(l.top.faults(l.keep))() } }
}

// Render implements view.View. Under the table it explains the selected fault.
func (l *faultList) Render(width, height int) []screen.Line {
	const least, pane = 10, 3
	f, selected := l.Selected()
	if !selected || height < least {
		return l.Table.Render(width, height)
	}
	story := screen.Indent(1, f.sentence(width-2))
	return slices.Concat(l.Table.Render(width, height-max(len(story), pane)-1), []screen.Line{why.Divider(f.ends(), width)}, story)
}

// Bindings implements view.View.
func (l *faultList) Bindings() []keys.Binding {
	f, selected := l.Selected()
	return append([]keys.Binding{keys.Bind("enter", "why", "its latest event, and what to do", func() { f.open(l.top.console) }).If(selected)}, l.Table.Bindings()...)
}

// Flow implements view.Flower.
func (l *faultList) Flow() (view.Flow, bool) {
	f, selected := l.Selected()
	return why.Flow(f.Node, f.Event), selected
}
