package tracing

import (
	"cmp"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// layout draws the steps of packets.
type layout interface {
	header() []screen.Line
	rows(*packet) []screen.Line
}

// newLayout returns lanes if they fit, and else a list.
func newLayout(packets []row, width int) layout {
	var stops []stop
	for _, p := range packets {
		for _, visit := range p.Visits {
			if s := (stop{visit.Node, visit.Hook, p.Reply}); s.hook != nodev1.Hook_HOOK_KERNEL && !slices.Contains(stops, s) {
				stops = append(stops, s)
			}
		}
	}
	if l, fits := newLanes(stops, width-gutter); fits && len(l) > 0 {
		return l
	}
	l := list{}
	for _, p := range packets {
		for _, visit := range p.Visits {
			l.nodeWidth = max(l.nodeWidth, min(screen.Width(visit.Node), width/4))
		}
	}
	return l
}

// stop is a hook on a node, as requests or replies cross it.
type stop struct {
	node  string
	hook  nodev1.Hook
	reply bool
}

// The places of a flow, from left to right.
const (
	atInitiator = iota
	inTunnel
	atResponder
)

func (s stop) place() int {
	if s.reply {
		return atResponder - journey.Order(s.hook)
	}
	return journey.Order(s.hook)
}

// lane is a stop of the requests and the stop that mirrors it on the way back.
// Either may be missing.
type lane struct {
	request, reply stop
	width          int
}

func (l lane) either() stop { return cmp.Or(l.request, l.reply) }

type lanes []lane

const minLane, maxLane = 21, 44

func newLanes(stops []stop, room int) (_ lanes, fits bool) {
	var ls lanes
	for _, s := range stops {
		// A Pod's two hooks are on one node; a tunnel has an end on each.
		i := slices.IndexFunc(ls, func(l lane) bool {
			other := l.either()
			single := l.request == stop{} || l.reply == stop{}
			return single && other.reply != s.reply && other.place() == s.place() && (s.place() == inTunnel) == (other.node != s.node)
		})
		if i < 0 {
			i, ls = len(ls), append(ls, lane{})
		}
		if s.reply {
			ls[i].reply = s
		} else {
			ls[i].request = s
		}
	}
	slices.SortFunc(ls, func(a, b lane) int {
		return cmp.Or(cmp.Compare(a.either().place(), b.either().place()), cmp.Compare(a.either().node, b.either().node))
	})
	if len(ls)*minLane > room {
		return nil, false
	}
	for i := range ls {
		ls[i].width = min(room/len(ls), maxLane)
	}
	return ls, true
}

func (ls lanes) header() []screen.Line {
	if !slices.ContainsFunc(ls, func(l lane) bool { return l.reply != stop{} }) {
		nodes, hooks := screen.Pad(gutter), screen.Pad(gutter)
		for i, l := range ls {
			node := l.request.node
			if i > 0 && ls[i-1].request.node == node {
				node = ""
			}
			nodes = nodes.Join(screen.Text(screen.Strong, node).Cut(l.width - 1).Fit(l.width))
			hooks = hooks.Join(screen.Text(screen.Heading, trace.HookName(l.request.hook)).Fit(l.width))
		}
		return []screen.Line{nodes, hooks}
	}
	name := func(s stop, width int) screen.Line {
		hook := screen.Text(screen.Heading, " "+trace.HookName(s.hook))
		return screen.Text(screen.Strong, s.node).Cut(width - 1 - hook.Width()).Join(hook).Fit(width)
	}
	requests := screen.Text(screen.Accent, "→  ").FitRight(gutter)
	replies := screen.Text(screen.Accent, "←  ").FitRight(gutter)
	for _, l := range ls {
		requests, replies = requests.Join(name(l.request, l.width)), replies.Join(name(l.reply, l.width))
	}
	return []screen.Line{requests, replies}
}

// shown leaves out the entries into a Pod's hooks, which the layout shows anyway.
func shown(p *packet) []journey.Step {
	var steps []journey.Step
	for i, step := range p.steps {
		followed := i+1 < len(p.steps) && p.steps[i+1].Event.GetHook() == step.Event.GetHook()
		if !followed || !enters(step.Event) || step.Event.GetHook() == nodev1.Hook_HOOK_VXLAN_INGRESS {
			steps = append(steps, step)
		}
	}
	return steps
}

func (ls lanes) rows(p *packet) []screen.Line {
	steps := shown(p)
	// The kernel has no lane: its drop stands below the packet's last hook.
	var end screen.Line
	when := screen.Pad(gutter)
	if last := steps[len(steps)-1]; last.Event.GetHook() == nodev1.Hook_HOOK_KERNEL {
		steps, when = steps[:len(steps)-1], elapsed(last)
		end = stepText(last.Event, "").Add(screen.Dim, "  "+event.Whereabouts(last.Node, last.Event))
	} else if p.missed != "" {
		end = neverReached(p)
	}
	laneOf := func(i int) int {
		s := stop{steps[i].Node, steps[i].Event.GetHook(), p.Reply}
		return slices.IndexFunc(ls, func(l lane) bool { return l.request == s || l.reply == s })
	}
	text := func(i int) screen.Line { return stepText(steps[i].Event, journey.Decider(steps[i].Event)) }

	var rows []screen.Line
	for i := 0; i < len(steps); i++ {
		at, line, when, first := laneOf(i), text(i), elapsed(steps[i]), i
		if i+1 < len(steps) && laneOf(i+1) != at {
			// A packet leaves one lane and reaches the next on one row.
			to := laneOf(i + 1)
			if to > at {
				line = ls.arrow(at, to, line, " ", "▶ ", text(i+1))
			} else {
				at, line = to, ls.arrow(to, at, text(i+1), " ◀", " ", line)
			}
			i++
		}
		details := detailRows(steps[i].Event)
		if len(details) == 1 && ls.start(at)+line.Width()+details[0].Width() <= ls.start(len(ls)) && i == first {
			line, details = line.Join(details[0]), nil
		}
		rows = append(rows, when.Join(ls.among(at, line)))
		for _, detail := range details {
			rows = append(rows, screen.Pad(gutter).Join(ls.below(laneOf(i), detail)))
		}
	}
	if end == nil {
		return rows
	}
	at := 0
	if len(steps) > 0 {
		at = laneOf(len(steps) - 1)
	}
	return append(rows, when.Join(ls.below(at, end)))
}

// below is among for a line that starts in an earlier lane if it needs the room.
func (ls lanes) below(at int, line screen.Line) screen.Line {
	for at > 0 && ls.start(at)+line.Width() > ls.start(len(ls)) {
		at--
	}
	return ls.among(at, line)
}

// detailRows says what a step of NAT found or changed.
func detailRows(e *nodev1.Event) (rows []screen.Line) {
	for _, detail := range event.Details(e) {
		rows = append(rows, screen.Pad(2).Join(screen.Phrase(screen.Accent, detail)))
	}
	return rows
}

func neverReached(p *packet) screen.Line {
	return screen.Text(screen.Drop, "✗ never reached "+p.missed)
}

func (ls lanes) start(lane int) int {
	x := 0
	for _, l := range ls[:lane] {
		x += l.width
	}
	return x
}

// arrow joins the steps in two lanes.
func (ls lanes) arrow(from, to int, left screen.Line, tail, head string, right screen.Line) screen.Line {
	const ends = 3
	span := ls.start(to) - ls.start(from)
	left = left.Cut(span - ends)
	return left.Add(screen.Accent, tail+strings.Repeat("─", span-ends-left.Width())+head).Join(right)
}

// among draws a line from the start of a lane, and the lanes that it leaves free.
func (ls lanes) among(at int, line screen.Line) screen.Line {
	var row screen.Line
	for i := range ls {
		gap := ls.start(i) - row.Width()
		switch {
		case i == at:
			row = row.Join(screen.Pad(gap), line)
		case gap > 0 || i == 0:
			row = row.Join(screen.Pad(gap)).Add(screen.Border, "│")
		}
	}
	return row
}

// list is the layout for a screen too narrow for lanes.
type list struct{ nodeWidth int }

const hookWidth = len("vxlan_ingress")

func (l list) header() []screen.Line {
	return []screen.Line{l.row(screen.Pad(gutter), screen.Heading, "NODE", "HOOK").Add(screen.Heading, "STEP")}
}

func (l list) row(when screen.Line, style screen.Style, node, hook string) screen.Line {
	return when.Join(screen.Text(style, node).Fit(l.nodeWidth), screen.Pad(2), screen.Text(style, hook).Fit(hookWidth+2))
}

func (l list) rows(p *packet) []screen.Line {
	var rows []screen.Line
	for _, step := range shown(p) {
		e := step.Event
		rows = append(rows, l.row(elapsed(step), screen.Dim, step.Node, trace.HookName(e.GetHook())).Join(stepText(e, journey.Decider(e))))
		for _, detail := range detailRows(e) {
			rows = append(rows, screen.Pad(gutter).Join(detail))
		}
	}
	if p.missed != "" {
		rows = append(rows, l.row(screen.Pad(gutter), screen.Dim, "", "").Join(neverReached(p)))
	}
	return rows
}
