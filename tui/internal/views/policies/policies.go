// Package policies is the view of the rules in force, by Pod and by object.
package policies

import (
	"fmt"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/chart"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

type list struct {
	// Table is the visible one of pods and objects.
	*table.Table[subject]
	pods, objects *table.Table[subject]
	console       view.Console
	state         *state
}

// New returns the view.
func New(console view.Console) view.View {
	pods := podTable(console)
	return &list{console: console, Table: pods, pods: pods, objects: objectTable(console)}
}

// Rebase implements view.Rebaser.
func (v *list) Rebase() {
	v.pods.Rebase()
	v.objects.Rebase()
}

// Poll implements view.Poller.
func (v *list) Poll() view.Task {
	fail := func(err error) view.Apply {
		return func() {
			v.pods.Fail(err)()
			v.objects.Fail(err)()
		}
	}
	return poll(v.console, v.state, nil, fail, func(s *state) view.Apply {
		pods, objects := s.subjects()
		showPods, showObjects := v.pods.Prepare(pods), v.objects.Prepare(objects)
		podNote := failures(objects).Join(s.note())
		return func() {
			v.state, v.pods.Note, v.objects.Note = s, podNote, s.note()
			showPods()
			showObjects()
		}
	})
}

// failures keeps an object that failed from going unseen behind the list of Pods.
func failures(objects []subject) screen.Line {
	n := 0
	for _, o := range objects {
		if o.health() == failed {
			n++
		}
	}
	if n == 0 {
		return nil
	}
	return screen.Text(screen.Drop, "✗ "+text.Count(n, "object")+" failed: press b  ")
}

// Render implements view.View. The selected row's rules show under the list.
func (v *list) Render(width, height int) []screen.Line {
	s, selected := v.Selected()
	if !selected || height < 14 {
		return v.Table.Render(width, height)
	}
	below := height * 9 / 20
	return append(screen.Fill(height-below, v.Table.Render(width, height-below)), screen.Indent(1, v.preview(s, width-2, below))...)
}

func (v *list) preview(s subject, width, height int) []screen.Line {
	lines := append([]screen.Line{chart.Title(screen.Phrase(screen.Heading, "Rules of "+s.name), width)}, drawProblems(s.problems, width)...)
	steps := s.steps(v.state)
	lines = append(lines, audits(steps, width)...)
	shown := steps[:min(len(steps), max(height-len(lines), 0))]
	if len(shown) < len(steps) && len(shown) > 0 {
		shown = shown[:len(shown)-1]
	}
	object, label := step.briefObject, 0
	if width >= 110 {
		object = step.object
	}
	for _, st := range shown {
		label = min(max(label, screen.Width(object(st))), width/4)
	}
	for i, st := range shown {
		var direction, hits screen.Line
		if i == 0 || shown[i-1].direction != st.direction {
			direction = screen.Text(screen.Accent, st.direction.String())
		}
		if st.rule != nil {
			unit := " hits"
			if st.hits == 1 {
				unit = " hit "
			}
			hits = st.drawHits().Add(screen.Dim, unit)
		}
		if st.action != fail {
			// The reason for a failure gets this room.
			hits = hits.FitRight(11)
		}
		lines = append(lines, direction.Fit(9).Join(
			screen.Names(screen.Plain, object(st)).Fit(label), screen.Text(screen.Dim, st.number()).FitRight(6), screen.Pad(2),
			st.drawAction().Fit(7), hits, screen.Pad(2), st.drawMatch()))
	}
	if more := len(steps) - len(shown); more > 0 {
		lines = append(lines, screen.Text(screen.Dim, fmt.Sprintf("%d more: press enter", more)))
	}
	return screen.Fill(height, lines)
}

func drawProblems(problems []*nodev1.Problem, width int) (lines []screen.Line) {
	for _, p := range problems {
		if p.GetWarning() {
			lines = append(lines, screen.Wrap(screen.Warn, "! "+p.GetMessage(), width)...)
		} else {
			lines = slices.Concat(screen.Wrap(screen.Drop, "✗ "+p.GetMessage(), width), lines)
		}
	}
	return lines
}

// Bindings implements view.View.
func (v *list) Bindings() []keys.Binding {
	s, selected := v.Selected()
	hint, other := "by object", v.objects
	if v.Table == v.objects {
		hint, other = "by Pod", v.pods
	}
	return append([]keys.Binding{
		keys.Bind("enter", "rules", "all its rules, in order", func() {
			if flow, ok := v.Flow(); ok {
				v.console.Push(Open(v.console, flow))
			} else {
				v.console.Push(openObject(v.console, s.name, s.ref))
			}
		}).If(selected),
		keys.Bind("b", hint, "list objects, or Pods again", func() { v.Table = other }),
	}, v.Table.Bindings()...)
}

// Flow implements view.Flower.
func (v *list) Flow() (view.Flow, bool) {
	s, _ := v.Selected()
	f, _ := view.PodFlow(s.name)
	return f, s.pod != nil
}
