package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/chart"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// panel draws a title and at most height lines under it.
type panel func(width, height int) (title screen.Line, lines []screen.Line)

// across shares the width out among panels.
func across(width, height int, panels ...panel) []screen.Line {
	const gap = 2
	each := width/len(panels) - gap
	var blocks [][]screen.Line
	for _, draw := range panels {
		title, lines := draw(each, height)
		blocks = append(blocks, screen.Indent(1, append([]screen.Line{chart.Title(title, each)}, screen.Fill(height, lines)...)))
	}
	return screen.Beside(each+gap, blocks...)
}

// listing is the title of a list, with a count if not all of its rows fit.
func listing(name string, rows, room int) screen.Line {
	title := screen.Text(screen.Heading, name)
	if rows > room {
		title = title.Add(screen.Dim, fmt.Sprintf("  %d of %d", room, rows))
	}
	return title
}

// graphs draws each measure, and on one more line marks when policy changed.
func graphs(t traffic, changes []int64, width, height int) []screen.Line {
	var panels []panel
	for m := range measureCount {
		panels = append(panels, func(width, height int) (screen.Line, []screen.Line) {
			title := screen.Text(screen.Heading, measures[m].name+" ").Join(latest(m, t.rates[m])).Add(screen.Dim, "/s")
			if peak := chart.Peak(t.rates[m], width); peak > 0 && width >= 32 {
				title = title.Add(screen.Dim, "  peak "+screen.Short(peak))
			}
			return title, append(chart.Bars(measures[m].style, t.rates[m], width, height-1), marks(changes, t.times, width))
		})
	}
	return across(width, height+1, panels...)
}

// counter is one row of a list of reasons.
type counter struct {
	tally
	reason trace.Reason
	style  screen.Style
	prefix string
	// kernel is the kernel's own reason, which stands in for reason.
	kernel string
}

func counters(counts map[trace.Reason]tally, style screen.Style, prefix string) (rows []counter) {
	for reason, n := range counts {
		if n.total > 0 {
			rows = append(rows, counter{tally: n, reason: reason, style: style, prefix: prefix})
		}
	}
	return rows
}

// denials lists the drops and the audit verdicts.
func denials(t traffic) panel {
	name, audits := "Drops by reason", counters(t.audits, screen.Warn, "audit: ")
	if len(audits) > 0 {
		name = "Drops and audits"
	}
	rows := slices.DeleteFunc(counters(t.drops, screen.Drop, ""), func(c counter) bool { return c.reason == trace.KernelDrop && len(t.kernel) > 0 })
	for reason, n := range t.kernel {
		rows = append(rows, counter{tally: n, reason: trace.KernelDrop, style: screen.Drop, prefix: "kernel: ", kernel: reason})
	}
	return reasons(name, append(rows, audits...), "No packet has been dropped")
}

// reasons lists counters by their totals, so that the rows hold still.
func reasons(name string, rows []counter, none string) panel {
	slices.SortStableFunc(rows, func(a, b counter) int {
		return cmp.Or(cmp.Compare(b.total, a.total), cmp.Compare(a.reason, b.reason), cmp.Compare(a.kernel, b.kernel))
	})
	return func(width, height int) (screen.Line, []screen.Line) {
		const figures = 8 + 7
		var lines []screen.Line
		// The meter gives way to the names, and a name that is still too long to its brief form.
		label, most, names := 0, uint64(0), make([]string, len(rows))
		for i, n := range rows {
			if names[i] = n.prefix + n.reason.String(); n.prefix != "" || len(names[i]) >= width-figures {
				names[i] = n.prefix + strings.ReplaceAll(strings.TrimSuffix(cmp.Or(n.kernel, n.reason.Name()), "_drop"), "_", " ")
			}
			label, most = min(max(label, len(names[i])+1), width-figures), max(most, n.total)
		}
		for i, n := range rows {
			rate := screen.Dim
			if n.rate > 0 {
				rate = n.style
			}
			lines = append(lines, screen.Text(screen.Plain, names[i]).Fit(label-1).Join(screen.Pad(1),
				chart.Meter(n.style, float64(n.total), float64(most), width-label-figures),
				screen.Text(screen.Plain, screen.Short(n.total)).FitRight(7),
				screen.Text(rate, screen.Short(n.rate)+"/s").FitRight(8)))
		}
		if len(lines) == 0 {
			lines = screen.Wrap(screen.Dim, none, width)
		}
		return listing(name, len(rows), height), lines
	}
}

func mapUse(uses []*nodev1.MapUse) panel {
	return func(width, height int) (screen.Line, []screen.Line) {
		const label, percent = 19, 5
		var lines []screen.Line
		for _, m := range uses {
			var count screen.Line
			if width >= 56 {
				count = screen.Text(screen.Dim, screen.Short(m.GetEntries())+" of "+screen.Short(m.GetMaxEntries())).FitRight(15)
			}
			lines = append(lines, screen.Text(screen.Plain, m.GetName()).Fit(min(label, width-percent)).
				Join(chart.Use(m.GetEntries(), m.GetMaxEntries(), width-label-percent-count.Width()), count))
		}
		return listing("Fullest maps", len(uses), height), lines
	}
}

func nodeList(nodes []row) panel {
	nodes = slices.Clone(nodes)
	slices.SortStableFunc(nodes, func(a, b row) int { return cmp.Compare(b.rates[packets].now(), a.rates[packets].now()) })
	return func(width, height int) (screen.Line, []screen.Line) {
		var lines []screen.Line
		for _, n := range nodes[:min(len(nodes), height)] {
			label := width / 4
			line := screen.Name(screen.Plain, n.node).Fit(label).Join(screen.Pad(1))
			if n.stale {
				lines = append(lines, line.Add(screen.Warn, "○ stale"))
				continue
			}
			lines = append(lines, line.Join(spark(packets, n.rates[packets], width-label-27)).Add(screen.Dim, " pkt/s").
				Join(latest(drops, n.rates[drops]).FitRight(6)).Add(screen.Dim, " "+screen.PerSecond(n.rates[drops].now(), "drop")))
		}
		return listing("Nodes", len(nodes), height), lines
	}
}
