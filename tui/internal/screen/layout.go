package screen

import (
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/juneau-top/juneau-top/internal/text"
)

// Spread puts left and right at the two ends of a line. If both do not fit, left is cut.
func Spread(width int, left, right Line) Line {
	right = right.Cut(width)
	room := width - right.Width()
	return left.Cut(room - 1).Fit(room).Join(right)
}

// Wrap breaks prose into lines of at most width cells.
func Wrap(style Style, prose string, width int) []Line {
	var lines []Line
	for s := range strings.SplitSeq(wrap(text.Line(prose), max(width, 1)), "\n") {
		lines = append(lines, Text(style, s))
	}
	return lines
}

// wrap breaks at spaces only, so that a name such as db-sg stays in one piece.
func wrap(prose string, width int) string {
	var b strings.Builder
	used := 0
	for word := range strings.FieldsSeq(prose) {
		w := Width(word)
		switch {
		case used > 0 && used+1+w > width:
			b.WriteByte('\n')
			used = 0
		case used > 0:
			b.WriteByte(' ')
			used++
		}
		if w > width {
			word = ansi.Hardwrap(word, width, false)
			w = Width(word[strings.LastIndexByte(word, '\n')+1:])
		}
		b.WriteString(word)
		used += w
	}
	return b.String()
}

// Indent moves lines n cells to the right.
func Indent(n int, lines []Line) []Line {
	indented := make([]Line, len(lines))
	for i, line := range lines {
		indented[i] = Pad(n).Join(line)
	}
	return indented
}

// Fill cuts or pads lines to exactly height rows.
func Fill(height int, lines []Line) []Line {
	filled := make([]Line, max(height, 0))
	copy(filled, lines)
	return filled
}

// Beside lays blocks of lines side by side, each width cells wide.
func Beside(width int, blocks ...[]Line) []Line {
	height := 0
	for _, block := range blocks {
		height = max(height, len(block))
	}
	lines := make([]Line, height)
	for _, block := range blocks {
		for i, line := range Fill(height, block) {
			lines[i] = lines[i].Join(line.Fit(width))
		}
	}
	return lines
}

// Widest returns the width of the widest line.
func Widest(lines []Line) int {
	width := 0
	for _, line := range lines {
		width = max(width, line.Width())
	}
	return width
}

// Empty is what a view shows in place of rows.
type Empty struct {
	// Why says why there is nothing, and Advice what to do about it.
	Why, Advice string
	Failed      bool
}

// Render centres the message.
func (e Empty) Render(width, height int) []Line {
	const readable = 76
	style := Strong
	if e.Failed {
		style = Drop
	}
	wrapAt := min(width-4, readable)
	message := append(Wrap(style, e.Why, wrapAt), Wrap(Dim, e.Advice, wrapAt)...)
	lines := make([]Line, max(height-len(message), 0)/3)
	for _, line := range message {
		lines = append(lines, Pad((width-line.Width())/2).Join(line))
	}
	return Fill(height, lines)
}
