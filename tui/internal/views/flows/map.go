package flows

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// workloadMap draws one end between its callers and its callees.
type workloadMap struct {
	reader           *reader
	centre           traffic.End
	callers, callees side
	// focus is the side that has the cursor.
	focus *side
	shown *snapshot
	// failure says why shown is stale.
	failure error

	expr  string
	match func(*row) bool
}

// newMap returns the map of an end, with the cursor among its callers or its callees, on edge if that is there.
func newMap(reader *reader, centre traffic.End, edge *row, callers bool) *workloadMap {
	v := &workloadMap{reader: reader, centre: centre}
	if v.focus = &v.callees; callers {
		v.focus = &v.callers
	}
	v.prepare(reader.last, "", nil)()
	v.focus.seek(edge)
	return v
}

// prepare finds the neighbours in the caller's goroutine, and returns the step that shows them.
func (v *workloadMap) prepare(s *snapshot, expr string, match func(*row) bool) view.Apply {
	rows := s.narrowed(expr)
	callers, callees := newSide(rows, v.centre, true, match), newSide(rows, v.centre, false, match)
	return func() {
		v.shown = s
		v.callers.replace(callers)
		v.callees.replace(callees)
		if len(v.focus.edges) == 0 && len(v.other().edges) > 0 {
			v.focus = v.other()
		}
	}
}

func (v *workloadMap) other() *side {
	if v.focus == &v.callers {
		return &v.callees
	}
	return &v.callers
}

// Poll implements view.Poller.
func (v *workloadMap) Poll() view.Task {
	expr, match := v.expr, v.match
	return v.reader.poll(func(err error) view.Apply { return func() { v.failure = err } }, func(s *snapshot) view.Apply {
		show := v.prepare(s, expr, match)
		return func() {
			if v.expr != expr {
				show = v.prepare(s, v.expr, v.match)
			}
			v.failure = nil
			show()
		}
	})
}

// Render implements view.View.
func (v *workloadMap) Render(width, height int) []screen.Line {
	return withPane(v.focus.selected(), width, height, v.draw)
}

func (v *workloadMap) draw(width, height int) []screen.Line {
	const headings = 2
	g, room := newGeometry(width-2), max(height-headings, 3)
	v.callers.scroll(g, room)
	v.callees.scroll(g, room)
	summary := v.summary(g.centre - 4)
	// On a tall screen the headings stay with the drawing, and both move down.
	spare := max(room-max(v.callers.lines(g), v.callees.lines(g), len(summary)+2), 0)
	room -= spare
	hub := (room - 1) / 2
	callers, callees := g.column(&v.callers, v.focus.callers, room, hub), g.column(&v.callees, !v.focus.callers, room, hub)
	box := g.box(summary, len(v.callees.edges) > 0, room, hub)

	// A heading may reach over the centre, which has none.
	half := g.side() + g.centre/2
	lines := append(make([]screen.Line, spare/3), v.callers.heading().Fit(half).Join(v.callees.heading().FitRight(2*g.side()+g.centre-half)))
	for y := range room {
		lines = append(lines, callers[y].Fit(g.side()).Join(box[y].Fit(g.centre), callees[y]))
	}
	return append([]screen.Line{v.title().Cut(width - 1)}, screen.Indent((width-2*g.side()-g.centre)/2, lines)...)
}

func (v *workloadMap) title() screen.Line {
	title := screen.Text(screen.Strong, " Map  ").AddName(screen.Plain, v.centre.Short())
	if v.expr != "" {
		title = title.Add(screen.Accent, "  /"+v.expr)
	}
	if v.failure != nil {
		return title.Add(screen.Warn, "  stale: "+v.failure.Error())
	}
	return title.Join(screen.Pad(2), v.shown.note())
}

// heading counts a side's neighbours, and the edges that are off the screen.
func (s *side) heading() screen.Line {
	line := screen.Text(screen.Heading, text.Count(s.neighbours, s.noun()))
	if s.failing > 0 {
		line = line.Add(screen.Drop, "  "+text.Number(s.failing)+" failing")
	}
	if s.top > 0 {
		line = line.Add(screen.Dim, fmt.Sprint("  ↑", s.top))
	}
	if below := len(s.edges) - s.end; below > 0 {
		line = line.Add(screen.Dim, fmt.Sprint("  ↓", below))
	}
	return line
}

// summary is the text of the centre.
func (v *workloadMap) summary(width int) []screen.Line {
	lines := fold(screen.Strong, v.centre.Name, width)
	lines = append(lines, screen.Text(screen.Dim, string(v.centre.Kind)), nil)
	for _, total := range []struct {
		name string
		side *side
	}{{"in  ", &v.callers}, {"out ", &v.callees}} {
		if len(total.side.edges) > 0 {
			lines = append(lines, screen.Text(screen.Dim, total.name).Join(amount(total.side.rate).FitRight(5)).Add(screen.Dim, "/s"))
		}
	}
	return lines
}

// caption returns what a card says of an end: its namespace or else its kind, and its name.
func caption(e traffic.End) (group, name string) {
	switch ref, isExternal := policy.ExternalRef(e.Name); {
	case isExternal:
		return path.Dir(e.Name), ref.Name
	case e.Kind == policy.KindService:
		return e.Namespace, "svc/" + e.Name
	case e.Namespace == "":
		return strings.ToLower(string(e.Kind)), e.Name
	}
	return e.Namespace, e.Name
}

// walk opens the map of the selected neighbour, with the cursor on the side that leads further.
func (v *workloadMap) walk() {
	if peer := v.focus.peer(v.focus.selected()); peer != v.centre {
		v.reader.console.Push(newMap(v.reader, peer, nil, v.focus.callers))
	}
}

// towards returns what an arrow does: it crosses to a side, and from there walks on.
func (v *workloadMap) towards(s *side) func() {
	switch {
	case len(s.edges) == 0:
		return nil
	case v.focus == s:
		return v.walk
	}
	return func() { v.focus = s }
}

// Bindings implements view.View.
func (v *workloadMap) Bindings() []keys.Binding {
	r := v.focus.selected()
	return slices.Concat([]keys.Binding{
		keys.Bind("enter", "walk", "map the neighbour", v.walk).If(r != nil),
		keys.Bind("← h", "", "to the callers, then walk", v.towards(&v.callers)),
		keys.Bind("→ l", "", "to the callees, then walk", v.towards(&v.callees)),
		keys.Bind("p", "Pods", "the Pods behind the edge", func() { v.reader.console.Push(newPods(v.reader, r)) }).If(r != nil),
	}, v.reader.bindings(r), keys.Moves(v.focus.end-v.focus.top, v.focus.move))
}

// Flow implements view.Flower.
func (v *workloadMap) Flow() (view.Flow, bool) { return flowOf(v.focus.selected()) }

// Save implements view.Saver with the map's graph.
func (v *workloadMap) Save() view.File {
	return graph(v.shown, v.expr, func(r *traffic.Row) bool { return r.Src == v.centre || r.Dst == v.centre })
}

// Filter implements view.Filterer.
func (v *workloadMap) Filter() string { return v.expr }

// SetFilter implements view.Filterer.
func (v *workloadMap) SetFilter(expr string) error {
	match, err := language{}.Compile(expr)
	if err != nil {
		return err
	}
	v.expr, v.match = expr, match
	v.prepare(v.shown, expr, match)()
	return nil
}

// Complete implements view.Filterer.
func (v *workloadMap) Complete(expr string) []prompt.Choice {
	return language{}.Complete(expr, slices.Values(slices.Concat(v.callers.edges, v.callees.edges)))
}
