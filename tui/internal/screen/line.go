// Package screen is what views draw with. A view returns lines of styled spans
// and never an escape sequence; only Theme.Paint writes those, after it has
// made the text safe and cut it to the screen.
package screen

import (
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/juneau-top/juneau-top/internal/text"
)

// Span is text in one style. The text may be untrusted.
type Span struct {
	Text  string
	Style Style
	// name is the whole of a name that Text may be short for, and empty for other text.
	name string
	// fixed is set once the span is part of a cell, whose width must not change again.
	fixed bool
}

// Line is one row of the screen, or a part of one. Its methods do not change it.
type Line []Span

// Text returns a line in one style.
func Text(style Style, s string) Line { return Line{{Text: s, Style: style}} }

// Pad returns n spaces.
func Pad(n int) Line { return Text(Plain, strings.Repeat(" ", max(n, 0))) }

// Rule returns a horizontal line.
func Rule(width int) Line { return Text(Border, strings.Repeat("─", max(width, 0))) }

// Width returns the number of cells that s takes on the screen.
func Width(s string) int { return ansi.StringWidth(text.Safe(s)) }

// Add returns the line followed by s.
func (l Line) Add(style Style, s string) Line {
	return append(l[:len(l):len(l)], Span{Text: s, Style: style})
}

// Join returns the line followed by others.
func (l Line) Join(others ...Line) Line {
	l = l[:len(l):len(l)]
	for _, other := range others {
		l = append(l, other...)
	}
	return l
}

// Width returns the number of cells that the line takes.
func (l Line) Width() int {
	width := 0
	for _, span := range l {
		width += Width(span.Text)
	}
	return width
}

// String returns the line's text, made safe and without styles.
func (l Line) String() string {
	var b strings.Builder
	for _, span := range l {
		b.WriteString(text.Safe(span.Text))
	}
	return b.String()
}

// Cut shortens the line to at most width cells: its names first, and then its end.
func (l Line) Cut(width int) Line {
	if l.Width() <= width {
		return l
	}
	if l = l.shortenNames(width); l.Width() <= width {
		return l
	}
	var cut Line
	for _, span := range l {
		w := Width(span.Text)
		if w >= width {
			if width > 0 {
				cut = append(cut, Span{Text: ansi.Truncate(text.Safe(span.Text), width-1, "") + "…", Style: span.Style})
			}
			break
		}
		cut = append(cut, span)
		width -= w
	}
	return cut
}

// Fit cuts or pads the line to exactly width cells.
func (l Line) Fit(width int) Line {
	l = l.Cut(width).fix()
	return l.Join(Pad(width - l.Width()))
}

// FitRight is Fit with the padding on the left.
func (l Line) FitRight(width int) Line {
	l = l.Cut(width).fix()
	return Pad(width - l.Width()).Join(l)
}

// Restyle returns the line in one style.
func (l Line) Restyle(style Style) Line {
	return l.mapStyles(func(Style) Style { return style })
}

// Select returns the line as the cursor shows it.
func (l Line) Select() Line {
	return l.mapStyles(func(s Style) Style { return s | selected })
}

func (l Line) mapStyles(f func(Style) Style) Line {
	mapped := make(Line, len(l))
	for i, span := range l {
		span.Style = f(span.Style)
		mapped[i] = span
	}
	return mapped
}
