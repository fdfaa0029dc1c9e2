package tracing

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

func (s *session) render(width, height int) []screen.Line {
	lines := append(s.caption(width), s.warnings(width)...)
	lines = append(lines, s.news(width)...)
	if s.Sizes != "" {
		lines = append(lines, screen.Indent(1, screen.Wrap(screen.Warn, s.Sizes, width-2))...)
	}
	if s.waiting() {
		lines = append(lines, screen.Text(screen.Accent, " Waiting for the next drop…"))
	}
	if s.sizePrompt != nil {
		lines = append(lines, s.drawSizePrompt(width))
	}
	selected := s.selected()
	if selected == nil {
		return append(lines, s.empty().Render(width, height-len(lines))...)
	}

	result := append([]screen.Line{screen.Rule(width)}, screen.Indent(1, s.result(selected, width-2))...)
	most := height * 2 / 5
	if len(result) > most && most > resultRows(width) {
		result[most-1] = screen.Text(screen.Dim, " … enter shows the rest")
	}
	// The room for the result does not follow its length, or the lanes would jump.
	result = screen.Fill(min(max(len(result), resultRows(width)), most), result)
	layout := newLayout(s.rows, width)
	lines = append(lines, layout.header()...)
	room := height - len(lines) - len(result)
	return slices.Concat(lines, screen.Fill(room, s.window(layout, width, room)), result)
}

// result is what became of a packet or, if it is a probe that policy let pass, of its connection.
func (s *session) result(p *packet, width int) []screen.Line {
	if o, known := s.outcomes[p.Number]; known && o.result != journey.Denied && p.Audit().Event == nil {
		return o.lines(width)
	}
	return p.result(s.closest.Rule(p.Denial()), width)
}

// resultRows is the room that a rule, a sentence and the closest rule mostly need.
func resultRows(width int) int {
	const unwrapped = 110
	if width < unwrapped {
		return 4
	}
	return 3
}

// window draws the packets around the cursor, and no others.
func (s *session) window(layout layout, width, room int) []screen.Line {
	cursor := s.cursor()
	draw := func(i int) []screen.Line {
		p := s.rows[i]
		var mark screen.Line
		if slices.ContainsFunc(s.probes, p.Is) {
			mark = screen.Text(screen.Accent, "  probe")
		}
		heading := p.heading(width - 1 - mark.Width()).Join(mark)
		if i == cursor {
			heading = screen.Text(screen.Key, "▸").Join(heading).Fit(width).Select()
		} else {
			heading = screen.Pad(1).Join(heading)
		}
		return append([]screen.Line{heading}, layout.rows(p.packet)...)
	}

	lines := draw(cursor)
	if over := len(lines) - max(room, 2); over > 0 {
		// The end of a journey matters most.
		lines = slices.Delete(lines, 1, 1+over)
	}
	first := cursor
	prepend := func(from int) {
		for first > 0 && s.rows[first-1].place >= from {
			above := draw(first - 1)
			if len(above)+len(lines) > room {
				return
			}
			lines, first = append(above, lines...), first-1
		}
	}
	prepend(s.top)
	for i := cursor + 1; i < len(s.rows) && len(lines) < room; i++ {
		lines = append(lines, draw(i)...)
	}
	prepend(0)
	s.top = s.rows[first].place
	return lines
}

func (s *session) caption(width int) []screen.Line {
	selector := s.selector()
	left := screen.Pad(1).AddName(screen.Strong, selector.Source()).Add(screen.Strong, " → ")
	if service := selector.ToService; service != nil {
		left = left.Add(screen.Strong, "Service ").AddName(screen.Strong, service.Name)
	} else {
		left = left.AddName(screen.Strong, selector.Destination())
	}
	if port := selector.Port(); port != "" {
		left = left.Add(screen.Strong, "  "+port)
	}
	if selector.Family == policy.IPv6 || selector.OtherFamily() != 0 {
		left = left.Add(screen.Strong, "  "+selector.Family.String())
	}
	if s.expr != "" {
		left = left.Add(screen.Accent, "  /"+s.expr)
	}
	right := screen.Text(screen.Plain, text.Count(s.total, "packet"))
	if s.Tally.Dropped > 0 {
		right = right.Add(screen.Plain, ", ").Add(screen.Drop, text.Number(s.Tally.Dropped)+" dropped")
	}
	if s.Tally.Discarded > 0 {
		right = right.Add(screen.Plain, ", ").Add(screen.Drop, text.Count(s.Tally.Discarded, "kernel drop"))
	}
	if s.Tally.Missing > 0 {
		right = right.Add(screen.Plain, ", ").Add(screen.Drop, text.Number(s.Tally.Missing)+" never arrived")
	}
	if s.stopCapture != nil {
		right = right.Add(screen.Plain, ", ").Add(screen.Accent, "capturing")
	}
	if s.LostEvents > 0 {
		right = right.Add(screen.Plain, ", ").Add(screen.Warn, text.Count(s.LostEvents, "event")+" lost")
	}
	if newer := len(s.rows) - 1 - s.cursor(); newer > 0 {
		right = screen.Text(screen.Accent, fmt.Sprintf("↓ %d newer (G)  ", newer)).Join(right)
	}
	right = right.Add(screen.Plain, " ")
	// The packets' rows do not name a workload, so a long one keeps a line to itself.
	if (selector.FromGroup != nil || selector.ToGroup != nil) && left.Width() > width*2/3 {
		return []screen.Line{left.Cut(width), screen.Spread(width, nil, right)}
	}
	return []screen.Line{screen.Spread(width, left, right)}
}

// news says how the ends' names were taken, and which Pods have come or gone lately.
func (s *session) news(width int) (lines []screen.Line) {
	const latest = 2
	for _, note := range s.selector().Notes() {
		lines = append(lines, screen.Wrap(screen.Dim, note, width-2)...)
	}
	for _, news := range s.News[max(len(s.News)-latest, 0):] {
		line := screen.Text(screen.Dim, news.Time.Format(time.TimeOnly)).Join(screen.Phrase(screen.Accent, " "+news.Text))
		lines = append(lines, line.Cut(width-2))
	}
	return screen.Indent(1, lines)
}

// warnings says which packets the trace cannot see.
func (s *session) warnings(width int) []screen.Line {
	if s.err != nil && len(s.rows) > 0 {
		return []screen.Line{screen.Text(screen.Warn, " The trace has stopped: "+s.err.Error())}
	}
	if s.Note != "" {
		return screen.Indent(1, screen.Wrap(screen.Warn, s.Note, width-2))
	}
	for _, node := range slices.Sorted(maps.Keys(s.Nodes)) {
		if err := s.Nodes[node].Err; err != nil && s.err == nil {
			return []screen.Line{screen.Text(screen.Warn, fmt.Sprintf(" Packets on %s are not seen until it is back: %v", node, err)).Cut(width)}
		}
	}
	return nil
}

func (s *session) empty() screen.Empty {
	switch {
	case s.err != nil:
		return screen.Empty{Why: s.err.Error(), Advice: "The console keeps trying. Press P to pick other Pods.", Failed: true}
	case len(s.all()) > 0:
		return screen.Empty{Why: "No packet matches " + s.expr, Advice: "Press esc to clear the filter."}
	case s.total > 0:
		return screen.Empty{Why: "A packet is on its way…"}
	case !s.allArmed():
		return screen.Empty{Why: "Arming the nodes…"}
	}
	if view.Recorded(s.console) {
		return screen.Empty{Why: "No packet has matched up to here", Advice: "Let the recording play on, or press ] to skip ahead."}
	}
	if err := s.Selector.CanProbe(); err != nil {
		return screen.Empty{Why: "The trace is armed, and no packet has matched yet", Advice: fmt.Sprintf("Wait for traffic, or press P to pick again: %v.", err)}
	}
	advice := "Press p to send a probe, or wait for traffic."
	if other := s.Selector.OtherFamily(); other != 0 {
		advice += fmt.Sprintf(" Press v to trace %s instead.", other)
	}
	return screen.Empty{Why: "The trace is armed, and no packet has matched yet", Advice: advice}
}
