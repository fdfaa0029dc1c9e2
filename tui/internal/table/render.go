package table

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const (
	// gutter holds the cursor and a row's mark.
	gutter = 2
	gap    = 2
	// roomyGap is the gap on a screen with width to spare.
	roomyGap = 4
	// tightGap is the gap once nothing is left to drop.
	tightGap = 1
	// minsAt is the room up to which a column's Min holds as it is.
	minsAt = 90
	// narrowest is what a column shrinks to once nothing is left to drop.
	narrowest = 4
	// terseBelow is the width under which cells are abridged.
	terseBelow = 110
)

// Render implements view.View.
func (t *Table[R]) Render(width, height int) []screen.Line {
	current := t.current.Load()
	if width != t.width {
		t.width = width
		clear(t.widths)
	}
	t.page = max(height-2, 1)
	t.top = max(min(t.top, t.cursor, len(current.shown)-t.page), t.cursor-t.page+1, 0)
	lines := []screen.Line{t.caption(current, width)}
	if len(current.shown) == 0 {
		return append(lines, t.empty(current).Render(width, height-1)...)
	}

	cells := [][]screen.Line{t.titles(current.order)}
	for at := t.top; at < min(t.top+t.page, len(current.shown)); at++ {
		cells = append(cells, t.cells(current.at(at).row, width < terseBelow))
	}
	for _, row := range cells {
		for i, cell := range row {
			t.widths[i] = max(t.widths[i], cell.Width())
		}
	}
	widths, spacing := t.layout(width - gutter - 1)

	for i, column := range t.config.Columns {
		if column.Signed && widths[i] == 1 {
			cells[0][i] = nil
			for _, row := range cells[1:] {
				row[i] = sign(row[i])
			}
		}
	}

	lines = append(lines, screen.Pad(gutter).Join(t.join(cells[0], widths, spacing)))
	for i, row := range cells[1:] {
		lines = append(lines, t.decorate(t.join(row, widths, spacing), current.at(t.top+i), t.top+i == t.cursor, width))
	}
	screen.TellApart(lines[2:])
	return screen.Fill(height, lines)
}

func sign(cell screen.Line) screen.Line {
	if len(cell) == 0 {
		return nil
	}
	first, _, _ := strings.Cut(cell[0].Text, " ")
	return screen.Text(cell[0].Style, first)
}

func (t *Table[R]) caption(a *arrangement[R], width int) screen.Line {
	left := screen.Pad(1).Join(screen.Phrase(screen.Strong, t.config.Title))
	if a.set != nil {
		count := text.Count(a.set.present-a.hidden, t.config.Noun)
		if a.order.match != nil {
			count = text.Number(a.matching) + " of " + text.Count(a.set.present, t.config.Noun)
		}
		if a.hidden > 0 {
			count += ", " + text.Number(a.hidden) + " " + a.order.hiding.What + " hidden"
		}
		left = left.Add(screen.Plain, "  "+count)
	}
	if expr := t.Filter(); expr != "" {
		left = left.Add(screen.Accent, "  /"+expr)
	}
	if t.failure != nil && len(a.shown) > 0 {
		left = left.Add(screen.Warn, "  stale: "+t.failure.Error())
	} else if t.Note != nil {
		left = left.Join(screen.Pad(2), t.Note)
	}
	var right screen.Line
	if len(a.shown) > t.page {
		right = screen.Text(screen.Dim, fmt.Sprintf("%s/%s ", text.Number(t.cursor+1), text.Number(len(a.shown))))
	}
	return screen.Spread(width, left, right)
}

func (t *Table[R]) empty(a *arrangement[R]) screen.Empty {
	switch {
	case t.failure != nil:
		return screen.Empty{Why: t.failure.Error(), Advice: "The console keeps trying.", Failed: true}
	case a.set == nil:
		return screen.Empty{Why: "Asking the nodes…"}
	case a.hidden > 0:
		return a.order.hiding.Empty
	case a.order.match != nil:
		return screen.Empty{
			Why:    fmt.Sprintf("No %s matches %s", t.config.Noun, a.order.expr),
			Advice: "Press / to change the filter, then esc to clear it.",
		}
	}
	return t.config.Empty
}

func (t *Table[R]) titles(o *order[R]) []screen.Line {
	titles := make([]screen.Line, len(t.config.Columns))
	for i, column := range t.config.Columns {
		titles[i] = screen.Text(screen.Heading, column.Title)
		switch {
		case i == o.column && o.descending:
			titles[i] = titles[i].Add(screen.Key, "↓")
		case i == o.column:
			titles[i] = titles[i].Add(screen.Key, "↑")
		}
	}
	return titles
}

func (t *Table[R]) cells(row R, terse bool) []screen.Line {
	cells := make([]screen.Line, len(t.config.Columns))
	for i, column := range t.config.Columns {
		if terse && column.Terse != nil {
			cells[i] = column.Terse(row)
		} else {
			cells[i] = column.Cell(row)
		}
	}
	return cells
}

// layout fits the columns into room. It drops spare columns until the rest fit
// whole, then others until the rest fit at their least widths, and then shrinks
// those that may shrink, in proportion to their least widths.
func (t *Table[R]) layout(room int) (widths []int, spacing int) {
	columns := t.config.Columns
	widths = slices.Clone(t.widths)
	least := slices.Clone(widths)
	for i, column := range columns {
		if column.Firm {
			least[i] = min(least[i], column.Min)
		} else if column.Min > 0 {
			least[i] = min(least[i], column.Min*max(room, minsAt)/minsAt)
		}
	}
	clear(t.dropped)
	total := func(widths []int, spacing int) int {
		sum := -spacing
		for i, w := range widths {
			if !t.dropped[i] {
				sum += w + spacing
			}
		}
		return sum
	}
	if total(widths, roomyGap) <= room {
		return widths, roomyGap
	}

	spacing = gap
	for total(widths, gap) > room {
		next := -1
		for i, column := range columns {
			if column.Drop > 0 && !t.dropped[i] && (!column.Signed || widths[i] != 1) && (next < 0 || column.Drop < columns[next].Drop) {
				next = i
			}
		}
		if total(least, gap) <= room && (next < 0 || !columns[next].Spare) {
			break
		}
		if next < 0 {
			spacing = tightGap
			break
		}
		if columns[next].Signed {
			widths[next], least[next] = 1, 1
		} else {
			t.dropped[next] = true
		}
	}
	t.shrink(widths, least, total(widths, spacing)-room)
	t.shrink(widths, slices.Repeat([]int{narrowest}, len(widths)), total(widths, spacing)-room)
	return widths, spacing
}

// shrink takes up to excess cells from the columns that are furthest above their least widths.
func (t *Table[R]) shrink(widths, least []int, excess int) {
	for range excess {
		next := -1
		for i, w := range widths {
			if !t.dropped[i] && w > least[i] && (next < 0 || w*least[next] > widths[next]*least[i]) {
				next = i
			}
		}
		if next < 0 {
			return
		}
		widths[next]--
	}
}

func (t *Table[R]) join(cells []screen.Line, widths []int, spacing int) screen.Line {
	var line screen.Line
	for i, cell := range cells {
		if t.dropped[i] {
			continue
		}
		if line != nil {
			line = append(line, screen.Pad(spacing)...)
		}
		if t.config.Columns[i].Right {
			line = append(line, cell.FitRight(widths[i])...)
		} else {
			line = append(line, cell.Fit(widths[i])...)
		}
	}
	return line
}

func (t *Table[R]) decorate(line screen.Line, e *entry[R], selected bool, width int) screen.Line {
	mark := screen.Pad(1)
	switch {
	case e.gone:
		mark = screen.Text(screen.Drop, "-")
	case e.markedAt(t.host.Now()):
		mark = screen.Text(screen.Pass, "+")
	}
	if e.gone || t.config.Faded != nil && t.config.Faded(e.row) {
		line = line.Restyle(screen.Dim)
	}
	if selected {
		return screen.Text(screen.Key, "▸").Join(mark, line).Fit(width).Select()
	}
	return screen.Pad(1).Join(mark, line)
}

func (t *Table[R]) texts(row R) []string {
	return text.Names(t.cells(row, false), func(cell screen.Line) string { return strings.TrimSpace(cell.String()) })
}

// Copy implements view.Copier with every column of the selected row.
func (t *Table[R]) Copy() string {
	row, ok := t.Selected()
	if !ok {
		return ""
	}
	return strings.Join(t.texts(row), "\t")
}

// Save implements view.Saver with every column of the rows that pass the filter.
func (t *Table[R]) Save() view.File {
	current := t.current.Load()
	return view.File{Extension: "csv", Write: func(w io.Writer) error {
		titles := text.Names(t.config.Columns, func(c Column[R]) string { return c.Title })
		return output.WriteCSV(w, titles, func(yield func([]string) bool) {
			for at := range current.shown {
				if e := current.at(at); !e.gone && !yield(t.texts(e.row)) {
					return
				}
			}
		})
	}}
}
