package screen

import (
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/text/fit"
)

// Name returns a line that holds the name of a Pod, a workload, a policy or a host, or an address. A line
// that is too long shortens its names, as [fit.Name] does, before it loses its end.
func Name(style Style, name string) Line { return Line{{Text: name, Style: style, name: name}} }

// AddName returns the line followed by a [Name].
func (l Line) AddName(style Style, name string) Line { return l.Join(Name(style, name)) }

// Ends returns "from → to" as names, which share the width that the line is cut to.
func Ends(style Style, from, to string) Line {
	return Name(style, from).Add(Accent, " → ").AddName(style, to)
}

// Names returns a line in which each item of a list with commas is a [Name].
func Names(style Style, list string) (line Line) {
	for name := range strings.SplitSeq(list, ",") {
		if line != nil {
			line = line.Add(style, ",")
		}
		line = line.AddName(style, name)
	}
	return line
}

// Phrase returns a line in which each word with a slash, and each IPv6 address, is a [Name].
func Phrase(style Style, phrase string) (line Line) {
	for i, word := range strings.Split(phrase, " ") {
		if i > 0 {
			line = line.Add(style, " ")
		}
		if strings.Contains(word, "/") || fit.IsIPv6(word) {
			line = line.AddName(style, word)
		} else {
			line = line.Add(style, word)
		}
	}
	return line
}

func (s Span) shrinks() bool { return s.name != "" && !s.fixed }

// fix keeps the line's names as they are, should it become part of a line that is cut.
func (l Line) fix() Line {
	if !slices.ContainsFunc(l, Span.shrinks) {
		return l
	}
	l = slices.Clone(l)
	for i := range l {
		l[i].fixed = true
	}
	return l
}

// shortenNames shares among the line's names what its other text leaves of width.
func (l Line) shortenNames(width int) Line {
	var names []string
	room := width
	for _, span := range l {
		if span.shrinks() {
			names = append(names, span.name)
		} else {
			room -= Width(span.Text)
		}
	}
	if names == nil {
		return l
	}
	if room < width/3 {
		// Too little would be left of the names, so the other text is cut too.
		room = width * 2 / 3
	}
	names = fit.Share(names, room)
	l = slices.Clone(l)
	for i := range l {
		if !l[i].shrinks() {
			continue
		}
		if Width(names[0]) < Width(l[i].Text) {
			l[i].Text = names[0]
		}
		names = names[1:]
	}
	return l
}

// TellApart rewrites the names among lines that differ but were shortened to the same
// text. Each keeps its width.
func TellApart(lines []Line) {
	alike := map[string][]string{}
	for _, line := range lines {
		for _, span := range line {
			if span.name != "" && !slices.Contains(alike[span.Text], span.name) {
				alike[span.Text] = append(alike[span.Text], span.name)
			}
		}
	}
	for i, line := range lines {
		for j, span := range line {
			if names := alike[span.Text]; span.name != "" && len(names) > 1 {
				width := Width(span.Text)
				apart := fit.Apart(names, width)[slices.Index(names, span.name)]
				lines[i] = slices.Clone(lines[i])
				lines[i][j].Text = apart + strings.Repeat(" ", max(width-Width(apart), 0))
			}
		}
	}
}
