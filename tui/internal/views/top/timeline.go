package top

import (
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/tui/internal/chart"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// plotted lists the graphs of the past.
var plotted = []struct {
	name  string
	style screen.Style
	read  func(*flow.Counts) uint64
}{
	{"Flows", screen.Pass, func(c *flow.Counts) uint64 { return c.Opened }},
	{"Dropped", screen.Drop, (*flow.Counts).Dropped},
	{"Failed", screen.Drop, failed},
}

// failed counts the flows that were refused, unanswered or reset.
func failed(c *flow.Counts) uint64 { return c.Failed() - c.Dropped() }

// timeline is a period's flows in steps of equal length, and its changes of policy.
type timeline struct {
	client.Period
	steps   []step
	changes []client.Edit
}

// step is a part of a timeline. The first and the last may be shorter than the others.
type step struct {
	client.Period
	flow.Counts
	// minutes is how long any node was recording in it, and at least one.
	minutes float64
	// partial is set if some node's flows are missing from it.
	partial bool
}

// stepMinutes returns the length of a step, so that a period has about as many as a wide screen has room for.
func stepMinutes(p client.Period) uint32 {
	return uint32((p.Until.Sub(p.Since)/time.Minute + kept - 1) / kept)
}

func overlap(a, b client.Period) bool { return a.Since.Before(b.Until) && b.Since.Before(a.Until) }

// relabels reports whether an edit changed a Pod or a Namespace that stayed, which can change verdicts as a policy does.
func relabels(e client.Edit) bool { return e.GetBefore() != nil && e.GetAfter() != nil }

func newTimeline(p client.Period, results client.Results[*nodev1.History]) timeline {
	t := timeline{Period: p, changes: slices.DeleteFunc(client.EditsOf(results), func(e client.Edit) bool { return !changesPolicy(e.GetCause()) && !relabels(e) })}
	length := int64(stepMinutes(p)) * int64(time.Minute)
	first, covered, holes := p.Since.UnixNano()/length, client.CoverageOf(results), []client.Period{p}
	if !covered.Until.IsZero() && len(results.Failures()) == 0 {
		holes = uncounted(p, covered)
	}
	for n := first; n*length < p.Until.UnixNano(); n++ {
		s := step{Period: client.Period{Since: time.Unix(0, max(n*length, p.Since.UnixNano())), Until: time.Unix(0, min((n+1)*length, p.Until.UnixNano()))}}
		s.partial = slices.ContainsFunc(holes, func(hole client.Period) bool { return overlap(hole, s.Period) })
		recorded := min(s.Until.Sub(s.Since), covered.Until.Sub(s.Since), s.Until.Sub(covered.Since), covered.Until.Sub(covered.Since))
		s.minutes = max(recorded.Minutes(), 1)
		t.steps = append(t.steps, s)
	}
	for _, h := range results.Values() {
		for _, sample := range h.GetSamples() {
			if i := sample.GetTime()/length - first; i >= 0 && i < int64(len(t.steps)) {
				t.steps[i].Add(flow.CountsOf(sample.GetClient()))
				t.steps[i].Add(flow.CountsOf(sample.GetServer()))
			}
		}
	}
	return t
}

// uncounted returns the parts of a period for which some node's samples are not whole.
func uncounted(p client.Period, covered client.Coverage) []client.Period {
	// closing is how long after a minute's end its counts may still be missing from the fleet's store.
	const closing = 15 * time.Second
	holes := []client.Period{{Until: covered.Since}}
	if covered.Until.Before(p.Until) {
		holes = append(holes, client.Period{Since: covered.Until.Add(-closing), Until: p.Until})
	}
	// These leave out only rows, which the samples still count.
	harmless := []nodev1.GapCause{nodev1.GapCause_GAP_CAUSE_EVENTS_LOST, nodev1.GapCause_GAP_CAUSE_SUMMED, nodev1.GapCause_GAP_CAUSE_ADMISSIONS, nodev1.GapCause_GAP_CAUSE_LIMIT}
	for _, gap := range covered.Gaps {
		if !slices.Contains(harmless, gap.Cause) {
			holes = append(holes, gap.Period)
		}
	}
	return holes
}

// column returns the time that one of width columns stands for.
func (t timeline) column(i, width int) client.Period {
	each := t.Until.Sub(t.Since) / time.Duration(width)
	if i == width-1 {
		return client.Period{Since: t.Since.Add(each * time.Duration(i)), Until: t.Until}
	}
	return client.Period{Since: t.Since.Add(each * time.Duration(i)), Until: t.Since.Add(each * time.Duration(i+1))}
}

// rates returns each column's count a minute. A column of several steps shows the highest, so that a spike stays.
// One in which nothing was counted is zero only if nothing is missing.
func (t timeline) rates(read func(*flow.Counts) uint64, width int) []float64 {
	rates := make([]float64, width)
	for i := range rates {
		column, partial := t.column(i, width), false
		for _, s := range t.steps {
			if overlap(s.Period, column) {
				rates[i], partial = max(rates[i], float64(read(&s.Counts))/s.minutes), partial || s.partial
			}
		}
		if partial && rates[i] == 0 {
			rates[i] = chart.Unknown
		}
	}
	return rates
}

// axis marks the columns in which policy changed, and breaks where counts are missing.
func (t timeline) axis(width int) (line screen.Line) {
	for i := range width {
		switch column := t.column(i, width); {
		case slices.ContainsFunc(t.changes, func(e client.Edit) bool {
			return e.GetTime() >= column.Since.UnixNano() && e.GetTime() < column.Until.UnixNano()
		}):
			line = line.Add(screen.Warn, changeMark)
		case slices.ContainsFunc(t.steps, func(s step) bool { return s.partial && overlap(s.Period, column) }):
			line = line.Add(screen.Warn, "╌")
		default:
			line = line.Add(screen.Border, "─")
		}
	}
	return line
}

// times writes the round times that have room, each after a tick in its column.
func (t timeline) times(width int) screen.Line {
	const day, room = 24 * time.Hour, 9
	length := t.Until.Sub(t.Since)
	every := length/time.Duration(width)*room/day*day + day
	for _, round := range []time.Duration{720, 360, 180, 120, 60, 30, 15, 10, 5, 2, 1} {
		if round*time.Minute >= length/time.Duration(width)*room {
			every = round * time.Minute
		}
	}
	var b strings.Builder
	year, month, date := t.Since.Local().Date()
	for at, used := time.Date(year, month, date, 0, 0, 0, 0, time.Local), 0; at.Before(t.Until); at = at.Add(every) {
		label := "╵" + at.Format("15:04")
		if at.Hour()+at.Minute() == 0 || every >= day {
			label = "╵" + at.Add(time.Hour).Format("Jan 2") // The hour makes up for summer time.
		}
		if column := int(at.Sub(t.Since) / (length / time.Duration(width))); !at.Before(t.Since) && column >= used && column+screen.Width(label) <= width {
			b.WriteString(strings.Repeat(" ", column-used) + label)
			used = column + screen.Width(label)
		}
	}
	return screen.Text(screen.Dim, b.String())
}

// render draws each graph on height lines, between its total and its peak, and under them the axis.
func (t timeline) render(width, height int) (lines []screen.Line) {
	const left, right = 16, 11
	bars := width - left - right
	for _, graph := range plotted {
		var total uint64
		for _, s := range t.steps {
			total += graph.read(&s.Counts)
		}
		rates := t.rates(graph.read, bars)
		for i, row := range chart.Bars(graph.style, rates, bars, height) {
			var name, peak screen.Line
			if i == height-1 {
				name = screen.Text(screen.Heading, " "+graph.name).Fit(9).Join(screen.Text(screen.Plain, screen.Short(total)).FitRight(6))
			}
			if most := chart.Peak(rates, bars); i == 0 && most > 0 {
				peak = screen.Text(screen.Dim, " "+screen.Short(most)+"/min")
			}
			lines = append(lines, name.Fit(left).Join(row, peak))
		}
	}
	var legend screen.Line
	if len(t.changes) > 0 {
		legend = screen.Text(screen.Warn, " "+changeMark+" policy")
	}
	return append(lines, screen.Pad(left).Join(t.axis(bars), legend), screen.Pad(left).Join(t.times(bars)))
}
