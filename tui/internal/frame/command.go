package frame

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

var errAsking = errors.New("still asking the nodes for their maps")

// command is the prompt of the : key, which opens a view or a page by its name.
type command struct {
	frame *Frame
	// places are in the order that completion offers them.
	places []place
	// asking counts the tabs whose pages have yet to come.
	asking int
}

type place struct {
	name  string
	visit func()
}

func (f *Frame) openCommand() {
	c := &command{frame: f}
	for i, tab := range f.config.Tabs {
		c.add(strings.ToLower(tab.Name), func() { f.switchTo(i) })
	}
	for i, tab := range f.config.Tabs {
		for _, alias := range tab.Aliases {
			c.add(alias, func() { f.switchTo(i) })
		}
	}
	c.add("ns", f.openScope)
	c.add("quit", func() { f.leaving = true })
	f.bar = &bar{sign: ":", hint: "tab completes  enter goes  esc closes", prompt: prompt.New("", c.complete), accept: c.accept, cancel: func() {}}
	for i, tab := range f.config.Tabs {
		if tab.Pages != nil {
			c.ask(i)
		}
	}
}

// add keeps the first place of a name, so a map with a view of its own opens there.
func (c *command) add(name string, visit func()) {
	if !slices.ContainsFunc(c.places, func(p place) bool { return p.name == name }) {
		c.places = append(c.places, place{name, visit})
	}
}

// ask fetches a tab's pages, and then acts on an enter that was pressed while it waited.
func (c *command) ask(tab int) {
	f := c.frame
	b, source, list := f.bar, view.Answering(f), f.config.Tabs[tab].Pages
	c.asking++
	f.Go(func(ctx context.Context) view.Apply {
		pages := list(ctx, source)
		return func() {
			c.asking--
			for _, page := range pages {
				c.add(page.Name, func() {
					f.switchTo(tab)
					f.Push(page.Open(f))
				})
			}
			if f.bar == b && errors.Is(b.err, errAsking) {
				f.submit()
			}
		}
	})
}

func (c *command) matching(input string) []place {
	input = strings.ToLower(strings.TrimSpace(input))
	return slices.DeleteFunc(slices.Clone(c.places), func(p place) bool { return !strings.HasPrefix(p.name, input) })
}

func (c *command) complete(input string) (choices []prompt.Choice) {
	for _, p := range c.matching(input) {
		choices = append(choices, prompt.Choice{Label: p.name, Input: p.name})
	}
	return choices
}

func (c *command) accept(input string) error {
	name := strings.TrimSpace(input)
	switch tab, places := c.frame.findTab(name), c.matching(name); {
	case name == "":
	case strings.HasPrefix(name, "ns "):
		return c.frame.setScope(strings.TrimPrefix(name, "ns "))
	case tab >= 0:
		c.frame.switchTo(tab)
	case len(places) > 0:
		exact := slices.IndexFunc(places, func(p place) bool { return strings.EqualFold(p.name, name) })
		places[max(exact, 0)].visit()
	case c.asking > 0:
		return errAsking
	default:
		return nearest.Unknown("view", name, text.Names(c.places, func(p place) string { return p.name }))
	}
	return nil
}
