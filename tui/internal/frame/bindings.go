package frame

import (
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// bindings is the one table behind the keys, the footer and the help.
func (f *Frame) bindings() []keys.Binding {
	return append(f.top().view.Bindings(), f.everywhere()...)
}

func (f *Frame) everywhere() []keys.Binding {
	p := f.top()
	filterer, filters := p.filterer()
	_, polls := p.view.(view.Poller)
	copier, copies := p.view.(view.Copier)
	_, helping := p.view.(*help)
	_, picking := p.view.(*nodePicker)
	pause := "pause"
	if p.paused {
		pause = "resume"
	}

	bindings := append(slices.Concat(f.timeKeys(), f.jumps(), f.playback()),
		keys.Bind("/", "filter", "filter as you type", func() { f.openFilter(filterer) }).If(filters),
		keys.Bind("space", pause, "pause or resume", f.togglePause).If(polls && f.player() == nil && !f.inPast()),
		f.escape(),
		keys.Bind("F", "scope", "scope: namespace, labels", f.openScope).Minor(),
		keys.Bind("c", "copy", "copy the selection", func() { f.copy(copier.Copy()) }).If(copies).Minor(),
		keys.Bind("ctrl-s", "", "save the view", f.save),
		keys.Bind("n", "nodes", "pick nodes", func() { f.push(newNodePicker(f), p.tab, false) }).If(!picking && len(f.cluster.nodes) > 0).Minor(),
		keys.Bind(":", "", "go to a view or map", f.openCommand),
	)
	for i, tab := range f.config.Tabs {
		bindings = append(bindings, keys.Bind(tab.Key, "", tab.Name, func() { f.switchTo(i) }))
	}
	toggleHelp := f.openHelp
	if helping {
		toggleHelp = f.Pop
	}
	return append(bindings,
		keys.Bind("?", "help", "this help", toggleHelp),
		keys.Bind("ctrl-z", "", "suspend", f.suspend),
		keys.Bind("q ctrl-c", "quit", "quit", func() { f.leaving = true }))
}

func (f *Frame) escape() keys.Binding {
	const help = "clear filter, go back"
	p := f.top()
	if filterer, ok := p.filterer(); ok && filterer.Filter() != "" && filterer.Filter() != p.opened {
		return keys.Bind("esc", "clear filter", help, func() { _ = filterer.SetFilter("") }) // No filter is always valid.
	}
	if backer, ok := p.view.(view.Backer); ok && len(f.stack) == 1 && backer.Back() != nil {
		return keys.Bind("esc", "back", help, backer.Back())
	}
	return keys.Bind("esc", "back", help, f.Pop).If(len(f.stack) > 1)
}

// jumps returns the keys that open another view on the selected flow.
func (f *Frame) jumps() []keys.Binding {
	flow, selected := f.top().selection()
	leadTo := func(jump view.Jump, tab int, timed bool) func() {
		return func() {
			if err := f.reaches(flow.Cluster); err != nil && f.inPast() && !timed {
				f.Fail(err)
				return
			}
			f.push(jump.Open(f, flow), tab, timed)
		}
	}
	var bindings []keys.Binding
	for i, tab := range f.config.Tabs {
		if jump := tab.Jump; jump != nil {
			hint := jump.Hint
			if i == f.top().tab {
				hint = ""
			}
			bindings = append(bindings, keys.Bind(jump.Key, hint, jump.Help, leadTo(*jump, i, tab.Past)).If(selected))
		}
	}
	for _, jump := range f.config.Jumps {
		bindings = append(bindings, keys.Bind(jump.Key, jump.Hint, jump.Help, leadTo(jump, f.top().tab, false)).If(selected))
	}
	return bindings
}

func (f *Frame) viewName() string { return strings.ToLower(f.config.Tabs[f.top().tab].Name) }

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
