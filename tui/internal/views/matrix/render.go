package matrix

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

const (
	// From sideBySide columns, the list of policies opens beside the grid instead of under it.
	sideBySide, switchesWidth = 120, 58
	// A column is headed by its name if all fit at namedWidth, and else by its number.
	namedWidth, longestHead, numberedWidth = 7, 24, 4
	// Under shortenedWidth, a number heads a column better than a stump of its name.
	shortenedWidth = 13
	// headings is the lines above the cells: the title, the legend and two of column heads.
	headings  = 4
	axesLabel = "from ↓  to →"
)

// Render implements view.View.
func (v *matrix) Render(width, height int) []screen.Line {
	switch {
	case v.sheet == nil && v.failure != nil:
		return screen.Empty{Why: v.failure.Error(), Advice: "The console keeps trying.", Failed: true}.Render(width, height)
	case v.sheet == nil:
		return screen.Empty{Why: "Asking the nodes…"}.Render(width, height)
	}
	pane := min(max(height/3, 2), 8)
	if v.switching && width < sideBySide {
		pane = min(max(pane, 4), height-1)
	}
	above := height - pane - 1
	var top, below []screen.Line
	if v.switching && width >= sideBySide {
		left := width - switchesWidth
		top = screen.Fill(above, v.drawGrid(left-1, above))
		for i, line := range screen.Fill(above, v.switches.Render(switchesWidth-1, above)) {
			top[i] = top[i].Fit(left).Add(screen.Border, "│").Join(line)
		}
	} else {
		top = v.drawGrid(width, above)
	}
	switch c, selected := v.selected(); {
	case v.portPrompt != nil:
		below = screen.Indent(1, v.drawPrompt(width-2))
	case v.switching && width < sideBySide:
		below = v.switches.Render(width, pane)
	case selected:
		if below = screen.Indent(1, v.story(c, width-2)); len(below) > pane {
			below[pane-1] = screen.Text(screen.Dim, " … enter shows the rest")
		}
	}
	return slices.Concat(screen.Fill(above, top), []screen.Line{v.divider(width)}, screen.Fill(pane, below))
}

// divider says which part of the grid is in view, if not all.
func (v *matrix) divider(width int) screen.Line {
	var position screen.Line
	for axis, noun := range [2]string{sources: "rows", destinations: "columns"} {
		if total := len(v.sheet.axes[axis]); v.page[axis] > 0 && v.page[axis] < total {
			position = position.Add(screen.Dim, fmt.Sprintf(" %s %d–%d of %d ", noun, v.corner[axis]+1, v.corner[axis]+v.page[axis], total))
		}
	}
	return screen.Rule(width - position.Width()).Join(position)
}

func (v *matrix) drawGrid(width, height int) []screen.Line {
	s := v.sheet
	var body []screen.Line
	switch {
	case len(s.world.workloads) == 0:
		v.page = [2]int{}
		body = screen.Empty{Why: "The nodes know of no Pod", Advice: "Workloads appear here as their Pods start."}.Render(width, height-2)
	case len(s.axes[sources]) == 0 || len(s.axes[destinations]) == 0:
		v.page = [2]int{}
		body = screen.Empty{Why: "No pair of workloads matches " + s.filter.expr, Advice: "Press esc to clear the filter."}.Render(width, height-2)
	default:
		body = v.drawCells(width, height-headings)
	}
	lines := append([]screen.Line{v.drawTitle(width), v.drawLegend(width)}, body...)
	if height <= headings {
		// The cells come before the headings, but not before the label of a what-if.
		lines = append(lines[1:2], lines[len(lines)-1])
	}
	return lines
}

func (v *matrix) drawTitle(width int) screen.Line {
	s := v.sheet
	count := text.Count(len(s.world.workloads), "workload")
	if s.filter != nil {
		count = fmt.Sprintf("%d×%d of %s", len(s.axes[sources]), len(s.axes[destinations]), count)
	}
	left := screen.Text(screen.Heading, " Matrix").Add(screen.Dim, "  "+count+"  ")
	if s.family != 0 {
		left = left.Add(screen.Accent, "f ").Add(screen.Key, s.family.String()+"  ")
	}
	if s.filter != nil {
		left = left.Join(screen.Text(screen.Accent, "/"+s.filter.expr).Cut(width/4), screen.Pad(2))
	}
	return left.Add(screen.Accent, "tab ").Join(s.drawPorts(width - left.Width() - len("tab ") - 1))
}

func (v *matrix) staleness() []screen.Line {
	if v.failure == nil {
		return nil
	}
	return []screen.Line{screen.Text(screen.Warn, "Stale: "+v.failure.Error())}
}

// drawLegend gives way to the label of a what-if, and to a failure.
func (v *matrix) drawLegend(width int) screen.Line {
	s := v.sheet
	line := screen.Text(screen.Pass, "✓").Add(screen.Dim, " allowed  ").Add(screen.Drop, "✗").Add(screen.Dim, " denied  ").
		Add(screen.Warn, "◐").Add(screen.Dim, " partly  ").Add(screen.Warn, "!").Add(screen.Dim, " audited  · itself")
	if s.family != 0 {
		line = line.Add(screen.Warn, "  ≠").Add(screen.Dim, " "+s.family.Other().String()+" differs")
	}
	switch {
	case s.off != nil && s.whole():
		line = s.disclaimer(text.Count(s.changes, "change")+" (*) ", width-1)
	case s.off != nil:
		end := [2]int{v.corner[sources] + v.page[sources], v.corner[destinations] + v.page[destinations]}
		line = s.disclaimer(text.Count(s.changesWithin(v.corner, end), "change")+" (*) in view ", width-1)
	}
	if stale := v.staleness(); stale != nil && s.off == nil {
		line = stale[0]
	}
	return screen.Pad(1).Join(line).Cut(width)
}

// scroll keeps the cursor among the rows or columns that fit, and returns them.
func (v *matrix) scroll(axis, room int) []*workload {
	all := v.sheet.axes[axis]
	v.page[axis] = max(min(room, len(all), maxShown), 1)
	v.corner[axis] = min(max(v.corner[axis], v.cursor[axis]-v.page[axis]+1), v.cursor[axis], len(all)-v.page[axis])
	return all[v.corner[axis]:][:v.page[axis]]
}

func (w *workload) label() screen.Line {
	line := screen.Name(screen.Plain, w.name)
	if len(w.pods) > 1 {
		line = line.Add(screen.Dim, fmt.Sprint(" ×", len(w.pods)))
	}
	return line
}

// drawCells returns two lines of column heads, and at most height rows.
func (v *matrix) drawCells(width, height int) []screen.Line {
	s := v.sheet
	rows, all := v.scroll(sources, height), s.axes[destinations]
	// The labels are measured over the judged rows, so that the grid holds still as it scrolls.
	label, digits := screen.Width(axesLabel), len(strconv.Itoa(len(s.world.workloads)))
	for _, w := range s.axes[sources][s.first[sources]:s.end[sources]] {
		label = max(label, w.label().Width())
	}
	whole := label
	label = min(whole, width/3) + 3
	widths := namedWidths(all, width-label)
	named, room := widths != nil, len(all)
	if !named {
		each := max(numberedWidth, digits+2)
		// The labels take what the numbered columns leave.
		label = max(label, min(whole+3, width-each*len(all)-digits-1)) + digits + 1
		widths, room = slices.Repeat([]int{each}, maxShown), (width-label)/each
	}
	columns := v.scroll(destinations, room)

	lines := v.drawHeads(columns, label, widths, named, width)
	for i, w := range rows {
		row, lead, name := v.corner[sources]+i, screen.Pad(2), w.label()
		if row == v.cursor[sources] {
			lead, name = screen.Text(screen.Key, " ▸"), name.Restyle(screen.Key)
		}
		if !named {
			lead = lead.Add(screen.Dim, fmt.Sprintf("%*d ", digits, w.number))
		}
		line := lead.Join(name).Cut(label - 1).Fit(label)
		for j := range columns {
			line = append(line, v.drawCell([2]int{row, v.corner[destinations] + j}, widths[j])...)
		}
		lines = append(lines, line)
	}
	screen.TellApart(lines)
	return lines
}

// namedWidths cuts the longest names until all columns fit. It returns nil if they cannot.
func namedWidths(columns []*workload, room int) []int {
	if len(columns) > maxShown {
		return nil
	}
	widths := make([]int, len(columns))
	for limit := longestHead; limit >= namedWidth; limit-- {
		total := 0
		for i, w := range columns {
			_, name, _ := strings.Cut(w.name, "/")
			widths[i] = min(max(screen.Width(name)+2, numberedWidth+2), limit)
			if total += widths[i]; limit < shortenedWidth && screen.Width(name) > 2*limit {
				return nil
			}
		}
		if total <= room {
			return widths
		}
	}
	return nil
}

// drawHeads heads columns by namespace and name, or else by the numbers of the rows.
func (v *matrix) drawHeads(columns []*workload, label int, widths []int, named bool, width int) []screen.Line {
	upper, lower := screen.Pad(label), screen.Text(screen.Dim, "  "+axesLabel).Fit(label)
	// run is the width of the columns of one namespace so far.
	run := 0
	for i, w := range columns {
		namespace, name, _ := strings.Cut(w.name, "/")
		if !named {
			name = strconv.Itoa(w.number)
		}
		style := screen.Heading
		if v.corner[destinations]+i == v.cursor[destinations] {
			style = screen.Key
		}
		lower, run = lower.Join(screen.Pad(1), screen.Name(style, name).Fit(widths[i]-1)), run+widths[i]
		if i == len(columns)-1 {
			run = max(run, width-upper.Width())
		} else if strings.HasPrefix(columns[i+1].name, namespace+"/") {
			continue
		}
		upper, run = upper.Join(screen.Pad(1), screen.Name(screen.Dim, namespace).Add(screen.Dim, "/").Fit(run-1)), 0
	}
	return []screen.Line{upper, lower}
}

// drawCell brackets the cursor and stars a change, so that neither rests on colour.
func (v *matrix) drawCell(at [2]int, width int) screen.Line {
	c, judged := v.sheet.at(at)
	sign, _ := verdict(c.shown)
	mark := screen.Line{sign}
	switch {
	case !judged:
		mark = screen.Text(screen.Dim, "…")
	case c.alone():
		mark = screen.Text(screen.Dim, "·")
	case c.changed():
		mark = mark.Add(screen.Warn, "*")
	case c.shown.Split > 0:
		mark = mark.Add(screen.Warn, "≠")
	case v.sheet.axes[sources][at[sources]].vpc != v.sheet.axes[destinations][at[destinations]].vpc:
		// No rule could open it, so it should not draw the eye.
		mark = mark.Restyle(screen.Dim)
	}
	if at == v.cursor {
		return screen.Text(screen.Key, "[").Join(mark).Add(screen.Key, "]").Select().Fit(width)
	}
	return screen.Pad(1).Join(mark).Fit(width)
}
