// Package chart draws amounts with block characters.
package chart

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// eighths is how many levels one cell shows.
const eighths = 8

var blocks = []rune(" ▁▂▃▄▅▆▇█")

// Unknown is a sample of a time that was not recorded.
const Unknown = -1

// Peak returns the largest of the last width samples.
func Peak(samples []float64, width int) float64 {
	if samples = last(samples, width); len(samples) == 0 {
		return 0
	}
	return max(slices.Max(samples), 0)
}

func last(samples []float64, n int) []float64 { return samples[max(len(samples)-max(n, 0), 0):] }

// Bars draws a column for each of the last width samples, the newest on the
// right, scaled to their peak. Any sample above zero shows; a zero is a dim line,
// and [Unknown] is dotted, as is the time before the first sample.
func Bars(style screen.Style, samples []float64, width, height int) []screen.Line {
	samples = last(samples, width)
	peak := Peak(samples, width)
	levels := height * eighths
	if height == 1 {
		// Sparklines on adjacent rows must not touch.
		levels--
	}
	lines := make([]screen.Line, height)
	for row := range lines {
		floor := (height - 1 - row) * eighths
		line := screen.Pad(width - len(samples))
		if floor == 0 {
			line = screen.Text(screen.Border, strings.Repeat("·", max(width-len(samples), 0)))
		}
		for _, sample := range samples {
			span := screen.Span{Text: " ", Style: style}
			switch {
			case sample > 0:
				level := int(math.Ceil(sample / peak * float64(levels)))
				span.Text = string(blocks[min(max(level-floor, 0), eighths)])
			case floor == 0 && sample == Unknown:
				span = screen.Span{Text: "·", Style: screen.Border}
			case floor == 0:
				span = screen.Span{Text: "_", Style: screen.Border}
			}
			if n := len(line) - 1; n >= 0 && line[n].Style == span.Style {
				line[n].Text += span.Text
			} else {
				line = append(line, span)
			}
		}
		lines[row] = line
	}
	return lines
}

// Meter draws part of a whole as a bar. Any part above zero shows.
func Meter(style screen.Style, part, whole float64, width int) screen.Line {
	width = max(width, 0)
	filled := 0
	if whole > 0 {
		filled = min(int(math.Ceil(part/whole*float64(width))), width)
	}
	return screen.Text(style, strings.Repeat("■", filled)).Add(screen.Border, strings.Repeat("·", width-filled))
}

// Use draws how full something is, as a percentage and a meter of width cells.
func Use(entries, capacity uint32, width int) screen.Line {
	percent := uint64(entries) * 100 / uint64(max(capacity, 1))
	text, number, bar := fmt.Sprint(percent, "%"), screen.Plain, screen.Pass
	switch {
	case percent >= 90:
		number, bar = screen.Drop, screen.Drop
	case percent >= 75:
		number, bar = screen.Warn, screen.Warn
	case entries == 0:
		number = screen.Dim
	case percent == 0:
		text = "<1%"
	}
	return screen.Text(number, text).FitRight(4).Join(screen.Pad(1), Meter(bar, float64(entries), float64(capacity), width))
}

// Title heads a panel with a rule that runs to its edge.
func Title(title screen.Line, width int) screen.Line {
	line := title.Cut(width - 1).Join(screen.Pad(1))
	return line.Join(screen.Rule(max(width-line.Width(), 0)))
}
