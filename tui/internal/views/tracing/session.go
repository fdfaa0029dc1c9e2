package tracing

import (
	"context"
	"maps"
	"slices"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/details"
)

// session is one trace on the screen.
type session struct {
	console   view.Console
	collector *collector

	snapshot
	// rows are those that pass the filter, oldest first.
	rows     []row
	unfolded bool
	expr     string
	filter   *filter.Filter

	// pinned is the selected packet, or nil while the cursor follows the newest row.
	pinned *packet
	// top is the place of the first row on the screen.
	top int

	closest journey.Closest
	// stopCapture is set while a capture runs.
	stopCapture func()

	probing
}

func newSession(console view.Console, wanted client.Selector, probe bool) *session {
	return &session{
		console: console, collector: newCollector(wanted), closest: journey.Closest{},
		probing: probing{wantProbe: probe, size: wanted.ProbeSize},
	}
}

// selector returns what is traced: as it was picked, until it is resolved.
func (s *session) selector() client.Selector {
	if s.Selector != nil {
		return *s.Selector
	}
	return s.collector.wanted
}

// restart forgets every packet.
func (s *session) restart() {
	waiting := s.waiting()
	s.collector, s.snapshot, s.rows, s.pinned = newCollector(s.collector.wanted), snapshot{}, nil, nil
	s.outcomes = nil
	s.wait(waiting)
}

func (s *session) poll() view.Task {
	collector, sought := s.collector, s.sought
	return func(context.Context) view.Apply {
		next := collector.snapshot(s.console.Now(), sought)
		return func() {
			s.snapshot = next
			// A packet's rule, entries and epoch are looked up where it was seen.
			s.console.Cover(slices.Collect(maps.Keys(next.Nodes)))
			if next.probe != nil && sought == s.sought {
				s.noteProbe(next.probe, next.outcome)
			}
			if t := s.collector.trap.Load(); t != nil && t.caught.Load() != nil {
				s.pinned = t.caught.Load()
				s.collector.trap.Store(nil)
				s.console.Notify("Caught a drop. Press d for the next, or G to follow the trace.")
			}
			s.arrange()
			if s.wantProbe && s.allArmed() {
				s.sendProbe()
			}
		}
	}
}

func (s *session) all() []row {
	if s.unfolded {
		return s.singles
	}
	return s.folded
}

// holds reports whether a row stands for a packet.
func (s *session) holds(r row, p *packet) bool {
	return r.Number == p.Number || !s.unfolded && r.kind == p.kind
}

// arrange filters the rows and finds the cursor's again. The selected packet
// stands for its fold, and stays even if the trace no longer keeps it.
func (s *session) arrange() {
	s.rows = slices.Clone(s.all())
	if p := s.pinned; p != nil {
		switch i := slices.IndexFunc(s.rows, func(r row) bool { return s.holds(r, p) }); {
		case i < 0:
			at, _ := slices.BinarySearchFunc(s.rows, p.Number, func(r row, place int) int { return r.place - place })
			s.rows = slices.Insert(s.rows, at, single(p))
		case p.Finished && (s.rows[i].Number != p.Number || !s.rows[i].Amended):
			s.rows[i].packet = p
		default:
			s.pinned = s.rows[i].packet
		}
	}
	match := s.matcher()
	s.rows = slices.DeleteFunc(s.rows, func(r row) bool { return !match(r.packet) })
	if s.cursor() < 0 {
		s.pinned = nil
	}
	s.explain()
}

// explain fetches the objects that name the selected packet's closest rule.
func (s *session) explain() {
	p := s.selected()
	if p == nil {
		return
	}
	denial := p.Denial()
	pods, fetch := s.closest.Ask(denial)
	if !fetch {
		return
	}
	source := view.Answering(s.console)
	s.console.Go(func(ctx context.Context) view.Apply {
		model, err := source.Model(ctx, pods...)
		if err != nil {
			return func() { s.closest.Forget(denial) } // The next poll asks again.
		}
		return func() { s.closest.Put(denial, model) }
	})
}

// matcher returns the filter as of now, for any goroutine.
func (s *session) matcher() func(*packet) bool {
	f, epochs := s.filter, view.Epochs(s.console)
	return func(p *packet) bool {
		return slices.ContainsFunc(p.steps, func(step journey.Step) bool {
			return f.Match(&event.Row{Event: step.Event, Node: step.Node, Epoch: epochs[step.Node]})
		})
	}
}

func (s *session) toggleFolding() {
	s.unfolded = !s.unfolded
	s.arrange()
}

func (s *session) waiting() bool { return s.collector.trap.Load() != nil }

// wait starts or stops waiting for a drop that passes the filter.
func (s *session) wait(on bool) {
	var t *trap
	if on {
		t = &trap{match: s.matcher()}
	}
	s.collector.trap.Store(t)
}

func (s *session) cursor() int {
	if s.pinned == nil {
		return len(s.rows) - 1
	}
	return slices.IndexFunc(s.rows, func(r row) bool { return r.packet == s.pinned })
}

func (s *session) selected() *packet {
	if len(s.rows) == 0 {
		return nil
	}
	return s.rows[s.cursor()].packet
}

// move follows the newest row again when it goes past the end.
func (s *session) move(step int) {
	to := s.cursor() + step
	s.pinned = nil
	if len(s.rows) > 0 && to < len(s.rows) {
		s.pinned = s.rows[max(to, 0)].packet
	}
	s.arrange()
}

func (s *session) flow() (view.Flow, bool) {
	if p := s.selected(); p != nil {
		return p.flow(), true
	}
	if s.Selector == nil {
		return view.Flow{}, false
	}
	f := s.Selector.Flow
	f.From.Port, f.Vpc = 0, 0
	f.From.Workload, f.To.Workload = s.Selector.FromGroup.Workload(), s.Selector.ToGroup.Workload()
	return view.Flow{Flow: f, InFamily: s.Selector.Family}, true
}

func (s *session) bindings() []keys.Binding {
	const packetsPerPage = 3
	p := s.selected()
	wait, fold := "next drop", "unfold"
	if s.waiting() {
		wait = "stop waiting"
	}
	if s.unfolded {
		fold = "fold"
	}
	return append([]keys.Binding{
		keys.Bind("enter", "steps", "the packet, step by step", func() { s.console.Push(s.newStory(p)) }).If(p != nil),
		showRule(s.console, p),
		keys.Bind("p", "probe", "send a probe", s.sendProbe).If(!view.Recorded(s.console)),
		keys.Bind("s", "size", "probe with a size, to try the MTU", s.askSize).If(!view.Recorded(s.console)).Minor(),
		keys.Bind("d w", wait, "wait for the next drop", func() { s.wait(!s.waiting()) }),
		s.captureKey(),
		keys.Bind("f", fold, "fold identical packets", s.toggleFolding).Minor(),
	}, keys.Moves(packetsPerPage, s.move)...)
}

// Filter implements view.Filterer. A packet passes if any of its steps does.
func (s *session) Filter() string { return s.expr }

// SetFilter implements view.Filterer.
func (s *session) SetFilter(expr string) error {
	f, err := event.ParseFilter(expr)
	if err != nil {
		return err
	}
	s.expr, s.filter = expr, f
	s.wait(s.waiting())
	s.arrange()
	return nil
}

// Complete implements view.Filterer.
func (s *session) Complete(expr string) []prompt.Choice {
	schema := table.Schema[filter.Row]{Columns: event.Columns(), Row: func(r filter.Row) filter.Row { return r }}
	return schema.Complete(expr, func(yield func(filter.Row) bool) {
		for _, p := range slices.Backward(s.all()) {
			for _, step := range p.steps {
				if !yield(&event.Row{Event: step.Event, Node: step.Node}) {
					return
				}
			}
		}
	})
}

func showRule(console view.Console, p *packet) keys.Binding {
	return keys.Bind("r", "why", "the rule that decided", func() {
		node, e := p.verdict()
		console.Push(details.Open(console, node, e, details.Repeats{}))
	}).If(p != nil)
}

// newStory returns the page that shows one packet, step by step.
func (s *session) newStory(p *packet) view.View {
	content := func(width int) []screen.Line {
		story := p.story(s.closest.Rule(p.Denial()), width)
		if o, known := s.outcomes[p.Number]; known && o.result != journey.Denied {
			story = slices.Concat(story, []screen.Line{nil}, o.lines(width))
		}
		return story
	}
	return pager.New(content, showRule(s.console, p)).About(p.flow(), true)
}
