// Package events is the view of admitted flows and drops: the nodes' history,
// and then what happens.
package events

import (
	"context"
	"maps"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/details"
)

type events struct {
	*table.Table[*row]
	console view.Console
	log     *log
	preview preview
	// loaded is set once every node has sent its history, or has failed.
	loaded bool
	// history is the log's count at the last poll.
	history int
	// seeking is set while d waits for a drop to go to.
	seeking bool
	// moved is set by the first key.
	moved bool
	// opening is set if enter was pressed meanwhile.
	opening bool
	// sought is the row that d went to. The cursor stays on it even at the top,
	// where it would otherwise follow the newest.
	sought string
	// byPod gives each replica of a workload its own rows.
	byPod bool
	// all lists a failed connection even beside the drop that explains it.
	all bool
}

// New returns the view of all events.
func New(console view.Console) view.View { return Open(console, "") }

// Open returns the view with a filter in force.
func Open(console view.Console, expr string) view.View {
	config := table.Config[*row]{
		Title: "Events", Noun: "row", Sort: "FIRST", Follow: true,
		Columns: columns(), Language: newLanguage(),
		ID:    func(r *row) string { return r.id },
		Faded: func(r *row) bool { return r.stale },
		Empty: screen.Empty{
			Why:    "No flow has been admitted or dropped yet",
			Advice: "New flows and drops appear here as they happen. Press 3 to trace a pair of Pods and send a probe.",
		},
	}
	if view.InPast(console) {
		config.Columns, config.Unmarked = pastColumns(console), true
	}
	v := &events{console: console, log: newLog(), Table: table.New(console, config)}
	v.hide()
	if err := v.SetFilter(expr); err != nil {
		console.Fail(err)
	}
	return v
}

// hide leaves out each failed connection whose drop passes the filter, so that the cause is not buried under its effects.
func (v *events) hide() {
	var hiding table.Hiding[*row]
	if !v.all {
		hiding = table.Hiding[*row]{
			What: "explained", Hides: func(r *row) bool { return r.behind != nil && v.Passes()(r.behind) },
			Empty: screen.Empty{Why: "An earlier drop explains each failed connection", Advice: "Press a to list them."},
		}
	}
	v.Hide(hiding)
}

// Stream implements view.Streamer. It begins afresh, since the history comes again.
func (v *events) Stream() view.Feed {
	v.log, v.loaded = newLog(), false
	if view.InPast(v.console) {
		return nil
	}
	return v.log.feed(v.console.Source())
}

// Poll implements view.Poller.
func (v *events) Poll() view.Task {
	if view.InPast(v.console) {
		return v.recall()
	}
	log, epochs := v.log, view.Epochs(v.console)
	nodes, prepare := len(v.console.Source().Nodes()), v.preparer()
	return func(context.Context) view.Apply {
		s := log.snapshot(v.console.Now(), epochs)
		failures := s.failures()
		switch {
		case len(s.rows) == 0 && !s.loaded(nodes):
			return nil
		case len(s.rows) == 0 && len(failures) == nodes && nodes > 0:
			return v.Fail(failures[0])
		}
		return prepare(s, s.loaded(nodes))
	}
}

// preparer returns the function that arranges a snapshot's rows off the UI goroutine, as the
// view is now set up. loaded says whether the nodes' history is complete.
func (v *events) preparer() func(s snapshot, loaded bool) view.Apply {
	byPod, passes := v.byPod, v.Passes()
	return func(s snapshot, loaded bool) view.Apply {
		if !byPod {
			s.rows = foldReplicas(s.rows, passes)
		}
		show, note := v.Prepare(s.rows), s.note()
		return func() {
			before, _ := v.Selected()
			show()
			v.Note = note
			if v.loaded = loaded; !v.loaded {
				v.Rebase() // The history that is still to come is not news.
			}
			if before != nil && before.id == v.sought {
				v.Seek(1, func(r *row) bool { return r.id == v.sought })
			}
			// A row opened while the history still comes in would show too low a count, and too old an event.
			if v.seeking && s.history == v.history {
				v.seekFirstDrop()
			}
			v.history = s.history
			v.lookUp()
		}
	}
}

func (s snapshot) failures() []*client.NodeError {
	var failures []*client.NodeError
	for _, node := range slices.Sorted(maps.Keys(s.nodes)) {
		if err := s.nodes[node].Err; err != nil {
			failures = append(failures, &client.NodeError{Node: node, Err: err})
		}
	}
	return failures
}

func (s snapshot) note() screen.Line {
	if failures := s.failures(); len(failures) > 0 {
		return screen.Text(screen.Warn, "stale: "+failures[0].Error())
	}
	var passed, denied, audited, failed uint64
	for _, r := range s.rows {
		switch {
		case r.event.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT:
			audited += r.count
		case event.Denied(r.event):
			denied += r.count
		case r.failed():
			failed += r.count
		case r.event != nil:
			passed += r.count
		}
	}
	var note screen.Line
	if !s.past {
		note = screen.Text(screen.Dim, screen.Short(passed)+" admitted, ")
	}
	note = note.Add(screen.Dim, screen.Short(denied)+" denied")
	if audited > 0 {
		note = note.Add(screen.Dim, ", "+screen.Short(audited)+" audited")
	}
	if failed > 0 {
		note = note.Add(screen.Dim, ", "+screen.Short(failed)+" failed")
	}
	if s.forgotten > 0 {
		note = note.Add(screen.Warn, ", "+screen.Short(s.forgotten)+" older let go")
	}
	return note
}

// goTo moves the cursor to a row that matches, unless it is on one. It reports whether there is any.
func (v *events) goTo(matches func(*row) bool) bool {
	r, selected := v.Selected()
	return selected && matches(r) || v.Seek(1, matches)
}

func (v *events) hold() {
	if r, selected := v.Selected(); selected && r.failed() {
		v.sought = r.id
	}
}

// seekFirstDrop goes to a packet that was really dropped. Other trouble does
// only once the nodes' history is complete, and has no drop.
func (v *events) seekFirstDrop() {
	v.seeking = !v.goTo((*row).dropped) && (!v.loaded || !v.goTo((*row).failed))
	if v.seeking {
		return
	}
	v.hold()
	if v.opening {
		v.opening = false
		v.open()
	}
}

func (v *events) seekDrop(step int, first bool) {
	if first {
		v.seekFirstDrop()
	} else {
		v.seeking = !v.Seek(step, (*row).failed)
		v.hold()
	}
	if v.seeking && v.loaded && !view.InPast(v.console) {
		v.console.Notify("No drop is listed. The cursor will go to the next.")
	}
}

func (v *events) open() {
	r, _ := v.Selected()
	v.console.Push(details.Open(v.console, r.node, r.event, details.Repeats{Count: r.count, Since: r.first}))
}

// regroup switches between rows of workloads and rows of Pods.
func (v *events) regroup() {
	v.byPod = !v.byPod
	if view.InPast(v.console) {
		v.console.Refresh()
		return
	}
	v.Rebase()
	v.console.Go(v.Poll())
}

// Bindings implements view.View.
func (v *events) Bindings() []keys.Binding {
	r, selected := v.Selected()
	first, grouping := !v.moved, "by Pod"
	if v.byPod {
		grouping = "by workload"
	}
	bindings := append([]keys.Binding{
		keys.Bind("d", "next drop", "to the next drop or failure", func() { v.seekDrop(1, first) }),
		keys.Bind("D", "", "to the previous one", func() { v.seekDrop(-1, first) }),
		keys.Bind("b", grouping, "give each replica its own rows, or not", v.regroup).Minor(),
		keys.Bind("a", "", "list failures that a drop explains, or not", func() {
			v.all = !v.all
			v.hide()
		}),
	}, v.Table.Bindings()...)
	for i, b := range bindings {
		if b.Do != nil {
			bindings[i].Do = func() {
				v.seeking, v.opening, v.sought, v.moved = false, false, "", true
				b.Do()
				v.lookUp()
			}
		}
	}
	// Someone who types ahead of the nodes' answers still gets the drop that d waits for.
	why := keys.Bind("enter", "why", "the rule, entries and epoch", func() {
		if v.opening = v.seeking; !v.opening {
			v.open()
		}
	})
	return append([]keys.Binding{why.If(v.seeking || selected && r.event != nil)}, bindings...)
}

// Flow implements view.Flower.
func (v *events) Flow() (view.Flow, bool) {
	r, selected := v.Selected()
	if !selected || r.event == nil {
		return view.Flow{}, false
	}
	f := details.Flow(r.node, r.event)
	f.Cluster = r.cluster
	return f, true
}
