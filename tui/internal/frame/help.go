package frame

import (
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// help lists the keys of the view under it.
type help struct{ *pager.Pager }

func (f *Frame) openHelp() {
	own := helpSection("In this view", f.top().view.Bindings())
	var common, tabs []keys.Binding
	for _, b := range f.everywhere() {
		if f.findTab(b.Keys[0]) >= 0 {
			tabs = append(tabs, b)
		} else {
			common = append(common, b)
		}
	}
	everywhere, views := helpSection("Everywhere", common), helpSection("Views", tabs)

	f.Push(&help{pager.New(func(width int) []screen.Line {
		const gap = 3
		blank := []screen.Line{nil}
		left, right := screen.Widest(own)+gap, screen.Widest(everywhere)+gap
		switch {
		case left+right+screen.Widest(views) <= width:
			return beside(own, left, beside(everywhere, right, views))
		case left+right-gap <= width:
			return beside(slices.Concat(own, blank, views), left, everywhere)
		}
		return slices.Concat(own, blank, everywhere, blank, views)
	})})
}

func beside(left []screen.Line, width int, right []screen.Line) []screen.Line {
	lines := screen.Beside(width, screen.Fill(max(len(left), len(right)), left))
	for i, line := range right {
		lines[i] = lines[i].Join(line)
	}
	return lines
}

func helpSection(title string, bindings []keys.Binding) []screen.Line {
	width := 0
	for _, b := range bindings {
		width = max(width, screen.Width(strings.Join(b.Keys, " ")))
	}
	lines := []screen.Line{screen.Text(screen.Heading, title)}
	for _, b := range bindings {
		style := screen.Plain
		if b.Do == nil {
			style = screen.Dim
		}
		lines = append(lines, screen.Text(screen.Key, strings.Join(b.Keys, " ")).Fit(width+2).Add(style, b.Help))
	}
	return lines
}
