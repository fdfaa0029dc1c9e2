package frame

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// page is a view on the back stack.
type page struct {
	view view.View
	// tab is the tab to light up.
	tab    int
	paused bool
	// opened is the filter that the page came with, which esc does not clear.
	opened string

	// stopPoll is set while a poll runs, and stopFeed while a feed runs.
	stopPoll, stopFeed context.CancelFunc
	// stopRecording ends the latest task of Record, if there has been one.
	stopRecording context.CancelFunc
	// rested is when a slow poll may run again.
	rested time.Time
	// changed is set when the feed has new data that no poll has read.
	changed bool
}

func (p *page) filterer() (view.Filterer, bool) {
	if delegator, ok := p.view.(view.Delegator); ok {
		filterer := delegator.Filterer()
		return filterer, filterer != nil
	}
	filterer, ok := p.view.(view.Filterer)
	return filterer, ok
}

func (p *page) dropPoll() {
	if p.stopPoll != nil {
		p.stopPoll()
		p.stopPoll = nil
	}
}

func (p *page) endRecording() {
	if p.stopRecording != nil {
		p.stopRecording()
	}
}

func (p *page) close() {
	p.endRecording()
	p.dropPoll()
	if p.stopFeed != nil {
		p.stopFeed()
		p.stopFeed = nil
	}
}

func (f *Frame) top() *page { return f.stack[len(f.stack)-1] }

func (f *Frame) findTab(name string) int {
	return slices.IndexFunc(f.config.Tabs, func(tab view.Tab) bool {
		return name == tab.Key || strings.EqualFold(name, tab.Name) || slices.Contains(tab.Aliases, name)
	})
}

// switchTo starts the back stack afresh at a tab, whose view is as it was left.
func (f *Frame) switchTo(tab int) {
	if len(f.stack) > 0 && f.stack[0].tab == tab {
		// Its feed goes on undisturbed.
		for len(f.stack) > 1 {
			f.Pop()
		}
		return
	}
	for _, p := range f.stack {
		p.close()
	}
	if f.roots[tab] == nil {
		f.roots[tab] = f.config.Tabs[tab].New(f)
	}
	f.stack = []*page{{view: f.roots[tab], tab: tab}}
	f.Refresh()
}

// Push implements view.Console.
func (f *Frame) Push(v view.View) { f.push(v, f.top().tab) }

func (f *Frame) push(v view.View, tab int) {
	f.top().dropPoll()
	p := &page{view: v, tab: tab}
	if filterer, ok := p.filterer(); ok {
		p.opened = filterer.Filter()
	}
	f.stack = append(f.stack, p)
	f.Refresh()
}

// Pop implements view.Console.
func (f *Frame) Pop() {
	if len(f.stack) == 1 {
		return
	}
	f.top().close()
	f.stack = f.stack[:len(f.stack)-1]
	if p := f.top(); !p.paused {
		rebase(p)
		f.poll(p, f.drawNow)
	}
}

// Refresh implements view.Console.
func (f *Frame) Refresh() {
	p := f.top()
	p.close()
	rebase(p)
	f.feed(p)
	f.poll(p, f.drawNow)
}

func rebase(p *page) {
	if rebaser, ok := p.view.(view.Rebaser); ok {
		rebaser.Rebase()
	}
}

func (f *Frame) togglePause() {
	p := f.top()
	p.paused = !p.paused
	if p.paused {
		p.dropPoll()
	} else {
		f.poll(p, f.drawNow)
	}
}
