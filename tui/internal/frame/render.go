package frame

import (
	"cmp"
	"slices"

	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const minWidth, minHeight = 40, 10

func (f *Frame) render() []screen.Line {
	if f.width < minWidth || f.height < minHeight {
		return screen.Fill(f.height, screen.Wrap(screen.Warn, "The console needs 40×10. Enlarge the window, or press q.", f.width))
	}
	totals := sum(f.Nodes())
	divider := []screen.Line{f.divider(totals.away)}
	if f.inPast() || view.InPast(f) && len(totals.away) == 0 {
		divider = f.pastDivider()
	}
	above := slices.Concat([]screen.Line{f.header(totals)}, f.banner(), []screen.Line{f.tabs()}, divider)
	below := f.footer()
	height := f.height - len(above) - len(below)
	return slices.Concat(above, screen.Fill(height, f.top().view.Render(f.width, height)), below)
}

// tabs draws the row of tabs. To fit, it narrows the gaps, then shortens the names, then joins
// them to their numbers as htop does, and then keeps only the numbers of the other tabs.
func (f *Frame) tabs() screen.Line {
	var line screen.Line
	for _, look := range []struct {
		gap, pad     string
		names, short bool
	}{{gap: " ", pad: " ", names: true}, {gap: " ", names: true}, {gap: " ", names: true, short: true}, {names: true, short: true}, {}} {
		line = nil
		for i, tab := range f.config.Tabs {
			if look.short {
				tab.Name = cmp.Or(tab.Short, tab.Name)
			}
			switch {
			case i == f.top().tab:
				line = line.Add(screen.Plain, " "[len(look.pad):]).Add(screen.Key, "["+tab.Key+" "+tab.Name+"]")
			case look.names:
				line = line.Add(screen.Accent, " "+tab.Key).Add(screen.Dim, look.gap+tab.Name+look.pad)
			default:
				line = line.Add(screen.Accent, " "+tab.Key)
			}
		}
		if line.Width() <= f.width {
			break
		}
	}
	return line
}

func (f *Frame) footer() []screen.Line {
	switch {
	case f.bar != nil:
		return append([]screen.Line{screen.Rule(f.width)}, f.bar.render(f.width)...)
	case f.notice.text != "":
		lines := screen.Wrap(f.notice.style, text.Line(f.notice.text), f.width-2)
		return screen.Indent(1, lines[:min(len(lines), 3)])
	}
	bindings := f.bindings()
	if typist, ok := f.top().view.(view.Typist); ok && typist.Typing() {
		bindings = slices.DeleteFunc(bindings, func(b keys.Binding) bool { return b.Keys[0] != "enter" && b.Keys[0] != "esc" })
	}
	return []screen.Line{hints(bindings, f.width)}
}

// hints lists the keys that fit. Those that go back, quit and show the help always stay.
func hints(bindings []keys.Binding, width int) screen.Line {
	var major, minor []screen.Line
	var last screen.Line
	var seen []string
	for _, b := range bindings {
		key := b.Keys[0]
		if b.Do == nil || slices.Contains(seen, key) {
			continue
		}
		seen = append(seen, key)
		hint := screen.Text(screen.Key, "  "+key).Add(screen.Dim, " "+b.Hint)
		switch {
		case b.Hint == "":
		case key == "esc" || key == "?" || key == "q":
			last = last.Join(hint)
		case b.Spare:
			minor = append(minor, hint)
		default:
			major = append(major, hint)
		}
	}
	var line screen.Line
	for _, hint := range append(major, minor...) {
		if line.Width()+hint.Width()+last.Width() > width+1 {
			break
		}
		line = line.Join(hint)
	}
	if line = line.Join(last); len(line) > 0 {
		line[0].Text = line[0].Text[1:]
	}
	return line
}
