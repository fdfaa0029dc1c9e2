package flows

import (
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// geometry is how a map shares out the screen's width. From the edge to the middle come
// a neighbour's card, its wire, the bus that gathers the wires, the stem and the centre.
type geometry struct {
	card, wire, stem, centre int
	// labelled is set if the wires are long enough for their labels, which otherwise go on the cards' borders.
	labelled bool
}

func newGeometry(width int) geometry {
	const labelledFrom, widestCard, longestWire = 120, 40, 38
	g := geometry{centre: min(width*9/40, 32), stem: 1, labelled: width >= labelledFrom}
	if g.labelled {
		g.centre, g.stem = min(width/5, 32), 2
	}
	rest := (width-g.centre)/2 - g.stem - 1
	if g.labelled {
		g.card = min(rest*3/5, widestCard, max(rest-longestWire*3/4, 27))
		g.wire = min(rest-g.card, longestWire)
	} else {
		g.card = min(rest-1, widestCard)
		g.wire = rest - g.card
	}
	return g
}

// side returns the width of the callers, or of the callees, up to the centre.
func (g geometry) side() int { return g.card + g.wire + 1 + g.stem }

// height returns the lines that an edge adds. A neighbour's first also brings the card's top.
func (g geometry) height(first bool) int {
	switch {
	case first:
		return 3
	case g.labelled:
		return 2
	}
	return 1
}

// stripe is one line of a side.
type stripe struct {
	card, wire screen.Line
	// tapped is set where a wire meets the bus, and selected if that is the cursor's.
	tapped, selected bool
}

// stripes draws a side's visible edges, with one card for each neighbour.
func (g geometry) stripes(s *side, focused bool) (stripes []stripe) {
	for at := s.top; at < s.end; {
		n := 1
		for at+n < s.end && !s.opens(at+n) {
			n++
		}
		cursor := -1
		if focused && s.cursor >= at && s.cursor < at+n {
			cursor = s.cursor - at
		}
		stripes = append(stripes, g.neighbour(s, s.edges[at:at+n], cursor)...)
		at += n
	}
	return stripes
}

// neighbour draws a card and its edges, of which the worst is first. cursor is -1 if none is selected.
func (g geometry) neighbour(s *side, edges []*row, cursor int) []stripe {
	peer, frame := s.peer(edges[0]), screen.Border
	if cursor >= 0 {
		frame = screen.Key
	} else if edges[0].health != healthy {
		frame = edges[0].health.style()
	}
	inside := func(content screen.Line, wired bool) screen.Line {
		left, right := "│", "│"
		if wired && s.callers {
			right = "├"
		}
		return screen.Text(frame, left).Join(content.Fit(g.card-2)).Add(frame, right)
	}
	group, name := caption(peer)
	title := screen.Pad(1).Join(screen.Name(screen.Plain, name).Cut(g.card - 4))
	if cursor >= 0 {
		title = screen.Text(screen.Key, "▸").Join(title[1:].Restyle(screen.Strong)).Fit(g.card - 2).Select()
	}
	stripes := []stripe{{card: border("╭", "╮", frame, screen.Name(screen.Dim, group), g.card)}}
	if !g.labelled {
		stripes = append(stripes, stripe{card: inside(title, true), wire: g.line(s, edges[0], nil, cursor >= 0), tapped: true, selected: cursor >= 0})
		for i, e := range edges {
			left, right, label := "├", "┤", e.label(g.card-4)
			if i == len(edges)-1 {
				left, right = "╰", "╯"
			}
			if i == cursor && len(edges) > 1 {
				label = label.Select()
			}
			stripes = append(stripes, stripe{card: border(left, right, frame, label, g.card)})
		}
		return stripes
	}
	for i, e := range edges {
		under := inside(nil, false)
		if i == len(edges)-1 {
			under = border("╰", "╯", frame, nil, g.card)
		}
		stripes = append(stripes,
			stripe{card: inside(title, true), wire: g.line(s, e, e.dialled(g.wire-6), i == cursor), tapped: true, selected: i == cursor},
			stripe{card: under, wire: centred(e.gauge(g.wire-1), g.wire)})
		title = nil
	}
	return stripes
}

// line draws an edge's wire, which is broken if the edge fails.
func (g geometry) line(s *side, e *row, label screen.Line, selected bool) screen.Line {
	stroke, style, width := "─", screen.Border, g.wire
	if e.health >= degraded {
		stroke, style = "╌", e.health.style()
	}
	if selected {
		style = screen.Key
	}
	var head screen.Line
	if !s.callers {
		head, width = screen.Text(style, "▶"), width-1
	}
	if label != nil {
		if label = screen.Pad(1).Join(label, screen.Pad(1)); selected {
			label = label.Select()
		}
	}
	rest := max(width-label.Width(), 0)
	return screen.Text(style, strings.Repeat(stroke, rest/2)).Join(label).Add(style, strings.Repeat(stroke, rest-rest/2)).Join(head)
}

// border draws the top or the bottom of a card, with a label in it.
func border(left, right string, style screen.Style, label screen.Line, width int) screen.Line {
	line := screen.Text(style, left)
	if label.Width() > 0 {
		line = line.Join(screen.Pad(1), label.Cut(width-4), screen.Pad(1))
	}
	return line.Add(style, strings.Repeat("─", max(width-line.Width()-1, 0))+right)
}

func centred(line screen.Line, width int) screen.Line {
	line = line.Cut(width)
	return screen.Pad((width - line.Width()) / 2).Join(line).Fit(width)
}

// column draws one side, height lines high, with its stem at line hub.
func (g geometry) column(s *side, focused bool, height, hub int) []screen.Line {
	lines := make([]screen.Line, height)
	stripes := g.stripes(s, focused)
	if len(stripes) == 0 {
		lines[hub] = centred(screen.Text(screen.Dim, "no "+s.noun()+" seen"), g.side())
		return lines
	}
	above := max(min(hub-len(stripes)/2, height-len(stripes)), 0)
	stripes = slices.Concat(make([]stripe, above), stripes, make([]stripe, height))[:height]
	first, last, cursor := hub, hub, -1
	for y, st := range stripes {
		if st.tapped {
			first, last = min(first, y), max(last, y)
		}
		if st.selected {
			cursor = y
		}
	}
	for y, st := range stripes {
		style := screen.Border
		if cursor >= 0 && y >= min(cursor, hub) && y <= max(cursor, hub) {
			style = screen.Key
		}
		left, right := st.tapped, y == hub
		if !s.callers {
			left, right = right, left
		}
		bus, stem := screen.Text(style, junction(y > first && y <= last, y >= first && y < last, left, right)), screen.Pad(g.stem)
		switch {
		case y == hub && s.callers:
			stem = screen.Text(style, strings.Repeat("─", g.stem-1)+"▶")
		case y == hub:
			stem = screen.Text(style, strings.Repeat("─", g.stem))
		}
		if card, wire := st.card.Fit(g.card), st.wire.Fit(g.wire); s.callers {
			lines[y] = card.Join(wire, bus, stem)
		} else {
			lines[y] = stem.Join(bus, wire, card)
		}
	}
	return lines
}

// junction returns the character that joins the given directions.
func junction(up, down, left, right bool) string {
	index := 0
	for bit, joined := range []bool{up, down, left, right} {
		if joined {
			index |= 1 << bit
		}
	}
	return string([]rune(" │││─╯╮┤─╰╭├─┴┬┼")[index])
}

// box draws the centre around line hub. With calls set, a stem leaves it on the right.
func (g geometry) box(content []screen.Line, calls bool, height, hub int) []screen.Line {
	content = content[:min(len(content), max(height-2, 0))]
	rule := strings.Repeat("─", g.centre-2)
	lines := append(make([]screen.Line, max(hub-len(content)/2-1, 0)), screen.Text(screen.Heading, "╭"+rule+"╮"))
	for _, line := range content {
		right := "│"
		if calls && len(lines) == hub {
			right = "├"
		}
		lines = append(lines, screen.Text(screen.Heading, "│").Join(centred(line, g.centre-2)).Add(screen.Heading, right))
	}
	return screen.Fill(height, append(lines, screen.Text(screen.Heading, "╰"+rule+"╯")))
}

// fold breaks a name after its dashes and dots, into lines of about width cells.
func fold(style screen.Style, name string, width int) (lines []screen.Line) {
	const most = 3
	line := ""
	for name != "" {
		end := strings.IndexAny(name, "-.") + 1
		if end == 0 {
			end = len(name)
		}
		if line != "" && screen.Width(line+name[:end]) > width && len(lines) < most-1 {
			lines, line = append(lines, screen.Name(style, line)), ""
		}
		line, name = line+name[:end], name[end:]
	}
	return append(lines, screen.Name(style, line))
}
