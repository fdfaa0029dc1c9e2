package frame

import (
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// pastState takes the place of "live" in the header.
func (f *Frame) pastState() screen.Line {
	return screen.Text(screen.Caret, " PAST ").Add(screen.Warn, " "+spell(f.period, f.Now()))
}

// pastFigures takes the place of the live rates in the header.
func (f *Frame) pastFigures() []screen.Line {
	a := f.top().answer
	if !a.known {
		return nil
	}
	style, asked := screen.Plain, a.coverage.Nodes+len(a.failures)
	nodes := text.Number(a.coverage.Nodes)
	if f.config.Fleet == nil {
		asked = len(f.cluster.nodes)
	}
	if len(a.failures) > 0 {
		style = screen.Warn
	}
	if a.coverage.Nodes < asked {
		nodes += " of " + text.Number(asked)
	}
	unit := " nodes"
	if nodes == "1" {
		unit = " node"
	}
	return []screen.Line{screen.Text(style, nodes).Add(screen.Dim, unit)}
}

// lacks lists what the visible page's answer leaves out: first the nodes that gave none, and then the gaps, latest first.
func (f *Frame) lacks() (all []string) {
	a := f.top().answer
	for _, failure := range a.failures {
		all = append(all, "No history from "+failure.Error())
	}
	for _, gap := range slices.Backward(a.coverage.Gaps) {
		all = append(all, "Gap from "+gap.Sentence(f.Now()))
	}
	return all
}

// covered says what period the visible page's answer covers.
func (f *Frame) covered() string {
	switch a := f.top().answer; {
	case !a.known:
		return "Reading the history…"
	case a.coverage.Nodes == 0 && len(a.failures) > 0:
		return "The history could not be read"
	case a.coverage.Until.IsZero() && !a.coverage.Partial:
		return "Nothing was recorded in this period"
	default:
		return "Covers " + a.coverage.Sentence(f.period, f.Now())
	}
}

// pastDivider is the rule under the tabs once the user has gone back in time. It says what
// the page covers, with a line for what it lacks, or else that the page shows the present.
func (f *Frame) pastDivider() []screen.Line {
	if !f.inPast() {
		return []screen.Line{labelled(screen.Text(screen.Warn, "This view shows now, not "+spell(f.period, f.Now())), f.width)}
	}
	a := f.top().answer
	label, lacks := screen.Text(screen.Dim, f.covered()), len(a.failures)+len(a.coverage.Gaps)
	if lacks == 0 || a.coverage.Nodes == 0 {
		if a.known && lacks == 0 && !a.coverage.Until.IsZero() {
			label = label.Add(screen.Dim, " · no gaps")
		}
		return []screen.Line{labelled(label, f.width)}
	}
	first, more := screen.Text(screen.Warn, " ! "+text.Line(f.lacks()[0])), screen.Line(nil)
	if lacks > 1 {
		more = screen.Text(screen.Key, " i").Add(screen.Dim, fmt.Sprintf(" %s more ", text.Number(lacks-1)))
	} else if first.Width() >= f.width {
		more = screen.Text(screen.Key, " i").Add(screen.Dim, " more ")
	}
	return []screen.Line{labelled(label, f.width), screen.Spread(f.width, first, more)}
}

// labelled is a rule that begins with a label.
func labelled(label screen.Line, width int) screen.Line {
	line := screen.Rule(1).Join(screen.Pad(1), label.Cut(width-4), screen.Pad(1))
	return line.Join(screen.Rule(width - line.Width()))
}

// openCoverage shows all that the visible page's answer lacks.
func (f *Frame) openCoverage() {
	covered, lacks := f.covered()+".", f.lacks()
	f.Push(pager.New(func(width int) []screen.Line {
		lines := append(screen.Wrap(screen.Strong, covered, width), nil)
		if len(lacks) == 0 {
			lines = append(lines, screen.Text(screen.Plain, "There is no gap."))
		}
		for _, lack := range lacks {
			lines = append(lines, screen.Wrap(screen.Plain, lack, width)...)
		}
		return lines
	}))
}
