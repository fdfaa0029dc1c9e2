package tracing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/eventfilter"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// session is one trace on the screen.
type session struct {
	console   view.Console
	collector *collector
	title     string

	progress progress
	// packets are those of all that pass the filter, oldest first.
	all, packets []*packet
	expr         string
	filter       *filter.Filter

	// pinned is the selected packet, or nil while the cursor follows the newest.
	pinned *packet
	// top is the number of the first packet on the screen.
	top int

	probes []*nodev1.ProbeResponse
	// wantProbe is a probe that waits for the nodes to be armed, and sought one
	// that the cursor moves to once it shows.
	wantProbe bool
	sought    *nodev1.ProbeResponse
}

func newSession(console view.Console, title string, resolve resolver, probe bool) *session {
	return &session{console: console, title: title, collector: newCollector(resolve), wantProbe: probe}
}

func (s *session) poll() view.Task {
	return func(context.Context) view.Apply {
		progress, packets := s.collector.snapshot(s.console.Now())
		return func() {
			s.progress, s.all = progress, packets
			if progress.selector != nil {
				s.title = progress.selector.String()
			}
			s.arrange()
			if s.wantProbe && progress.allArmed() {
				s.probe()
			}
		}
	}
}

// arrange filters the packets and finds the cursor's again. One that the trace
// no longer keeps stays for as long as it is selected.
func (s *session) arrange() {
	if s.pinned != nil && len(s.all) > 0 && s.pinned.Number < s.all[0].Number {
		s.all = append([]*packet{s.pinned}, s.all...)
	}
	epochs := s.epochs()
	s.packets = slices.DeleteFunc(slices.Clone(s.all), func(p *packet) bool {
		for _, step := range p.steps {
			if s.filter.Match(&eventfilter.Row{Event: step.Event, Node: step.Node, Epoch: epochs[step.Node]}) {
				return false
			}
		}
		return true
	})
	was := s.pinned
	s.pinned = nil
	for _, p := range s.packets {
		if s.sought != nil && p.Is(s.sought) {
			s.pinned, s.sought = p, nil
			return
		}
		if was != nil && p.Number == was.Number {
			s.pinned = p
		}
	}
}

func (s *session) epochs() map[string]uint32 {
	epochs := map[string]uint32{}
	for _, node := range s.console.Nodes() {
		epochs[node.Name] = node.Status.GetEpoch()
	}
	return epochs
}

func (s *session) cursor() int {
	if s.pinned == nil {
		return len(s.packets) - 1
	}
	return slices.Index(s.packets, s.pinned)
}

func (s *session) selected() *packet {
	if len(s.packets) == 0 {
		return nil
	}
	return s.packets[s.cursor()]
}

// move follows the newest packet again when it goes past the end.
func (s *session) move(step int) {
	to := s.cursor() + step
	s.pinned = nil
	if len(s.packets) > 0 && to < len(s.packets) {
		s.pinned = s.packets[max(to, 0)]
	}
}

func (s *session) flow() (view.Flow, bool) {
	if p := s.selected(); p != nil {
		return p.flow(), true
	}
	sel := s.progress.selector
	if sel == nil {
		return view.Flow{}, false
	}
	return view.Flow{
		From:  view.End{Pod: sel.Source.Pod.GetName(), Address: sel.Source.Addr},
		To:    view.End{Pod: sel.Destination.Pod.GetName(), Address: sel.Destination.Addr, Port: sel.Port},
		Proto: sel.Proto,
	}, true
}

func (s *session) probe() {
	// The probe would pass unseen, so it waits for the trace.
	if s.wantProbe = !s.progress.allArmed(); s.wantProbe {
		s.console.Fail(errors.New("not every node is armed: the probe is sent once they are"))
		return
	}
	source, selector := s.console.Source(), *s.progress.selector
	s.console.Go(func(ctx context.Context) view.Apply {
		sent, err := source.Probe(ctx, selector)
		return func() {
			if err != nil {
				s.console.Fail(err)
				return
			}
			s.probes, s.sought = append(s.probes[max(len(s.probes)-keptPackets, 0):], sent), sent
			s.arrange()
		}
	})
}

func (s *session) bindings() []keys.Binding {
	const packetsPerPage = 3
	p := s.selected()
	return append([]keys.Binding{
		keys.Bind("enter", "details", "the packet, step by step", func() { s.console.Push(details{pager.New(p.story), p}) }).If(p != nil),
		keys.Bind("p", "probe", "send a probe", s.probe),
	}, keys.Moves(packetsPerPage, s.move)...)
}

// Filter implements view.Filterer. A packet passes if any of its steps does.
func (s *session) Filter() string { return s.expr }

// SetFilter implements view.Filterer.
func (s *session) SetFilter(expr string) error {
	f, err := eventfilter.Parse(expr)
	if err != nil {
		return err
	}
	s.expr, s.filter = expr, f
	s.arrange()
	return nil
}

// Complete implements view.Filterer.
func (s *session) Complete(expr string) []prompt.Choice {
	schema := table.Schema[filter.Row]{Columns: eventfilter.Columns(), Row: func(r filter.Row) filter.Row { return r }}
	return schema.Complete(expr, func(yield func(filter.Row) bool) {
		for _, p := range slices.Backward(s.all) {
			for _, step := range p.steps {
				if !yield(&eventfilter.Row{Event: step.Event, Node: step.Node}) {
					return
				}
			}
		}
	})
}

func (s *session) render(width, height int) []screen.Line {
	lines := append([]screen.Line{s.caption(width)}, s.warnings(width)...)
	selected := s.selected()
	if selected == nil {
		return append(lines, s.empty().Render(width, height-len(lines))...)
	}

	result := append([]screen.Line{screen.Rule(width)}, screen.Indent(1, selected.result(width-2))...)
	// The room for the result does not follow its length, or the lanes would jump.
	result = screen.Fill(min(max(len(result), 3), height/3), result)
	layout := newLayout(s.packets, width)
	lines = append(lines, layout.header()...)
	room := height - len(lines) - len(result)
	return slices.Concat(lines, screen.Fill(room, s.window(layout, width, room)), result)
}

// window draws the packets around the cursor, and no others.
func (s *session) window(layout layout, width, room int) []screen.Line {
	cursor := s.cursor()
	draw := func(i int) []screen.Line {
		p := s.packets[i]
		heading := p.heading()
		if p.isAmong(s.probes) {
			heading = heading.Add(screen.Accent, "  probe")
		}
		if i == cursor {
			heading = screen.Text(screen.Key, "▸").Join(heading).Fit(width).Select()
		} else {
			heading = screen.Pad(1).Join(heading)
		}
		return append([]screen.Line{heading}, layout.rows(p)...)
	}

	lines := draw(cursor)
	if over := len(lines) - max(room, 2); over > 0 {
		// The end of a journey matters most.
		lines = slices.Delete(lines, 1, 1+over)
	}
	first := cursor
	prepend := func(from int) {
		for first > 0 && s.packets[first-1].Number >= from {
			above := draw(first - 1)
			if len(above)+len(lines) > room {
				return
			}
			lines, first = append(above, lines...), first-1
		}
	}
	prepend(s.top)
	for i := cursor + 1; i < len(s.packets) && len(lines) < room; i++ {
		lines = append(lines, draw(i)...)
	}
	prepend(0)
	s.top = s.packets[first].Number
	return lines
}

func (s *session) caption(width int) screen.Line {
	p := s.progress
	left := screen.Pad(1).Add(screen.Strong, s.title)
	if s.expr != "" {
		left = left.Add(screen.Accent, "  /"+s.expr)
	}
	right := screen.Text(screen.Plain, screen.Count(p.total, "packet", "packets"))
	if p.dropped > 0 {
		right = right.Add(screen.Plain, ", ").Add(screen.Drop, screen.Number(p.dropped)+" dropped")
	}
	if p.lost > 0 {
		right = right.Add(screen.Plain, ", ").Add(screen.Warn, screen.Count(p.lost, "event", "events")+" lost")
	}
	if newer := len(s.packets) - 1 - s.cursor(); newer > 0 {
		right = screen.Text(screen.Accent, fmt.Sprintf("↓ %d newer (G)  ", newer)).Join(right)
	}
	return screen.Spread(width, left, right.Add(screen.Plain, " "))
}

// warnings says which packets the trace cannot see.
func (s *session) warnings(width int) []screen.Line {
	p := s.progress
	if p.err != nil && len(s.packets) > 0 {
		return []screen.Line{screen.Text(screen.Warn, " The trace has stopped: "+p.err.Error())}
	}
	for _, node := range slices.Sorted(maps.Keys(p.nodes)) {
		if err := p.nodes[node].Err; err != nil && p.err == nil {
			return []screen.Line{screen.Text(screen.Warn, fmt.Sprintf(" Packets on %s are not seen until it is back: %v", node, err)).Cut(width)}
		}
	}
	return nil
}

func (s *session) empty() screen.Empty {
	p := s.progress
	switch {
	case p.err != nil:
		return screen.Empty{Why: p.err.Error(), Advice: "The console keeps trying. Press P to pick other Pods.", Failed: true}
	case len(s.all) > 0:
		return screen.Empty{Why: "No packet matches " + s.expr, Advice: "Press esc to clear the filter."}
	case !p.allArmed():
		return screen.Empty{Why: "Arming the nodes…"}
	}
	if err := p.selector.CanProbe(); err != nil {
		return screen.Empty{Why: "The trace is armed, and no packet has matched yet", Advice: fmt.Sprintf("Wait for traffic, or press P to pick again: %v.", err)}
	}
	return screen.Empty{Why: "The trace is armed, and no packet has matched yet", Advice: "Press p to send a probe, or wait for traffic."}
}

// details is the page of one packet.
type details struct {
	*pager.Pager
	packet *packet
}

// Flow implements view.Flower.
func (d details) Flow() (view.Flow, bool) { return d.packet.flow(), true }
