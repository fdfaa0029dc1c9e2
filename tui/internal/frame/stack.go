package frame

import (
	"cmp"
	"context"
	"fmt"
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
	// timed is set if the page follows the console's period, and answer is what it has heard of that.
	timed  bool
	answer answer
	// cluster is that of the row that the page was opened from, if the row named one.
	cluster string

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
	f.stack = []*page{{view: f.roots[tab], tab: tab, timed: f.config.Tabs[tab].Past}}
	f.Refresh()
}

// renew makes the views of some tabs anew, with the filters that they had, and shows a tab.
func (f *Frame) renew(tab int, outdated func(view.Tab) bool) {
	for _, p := range f.stack {
		p.close()
	}
	f.stack = nil
	for i, old := range f.roots {
		if old == nil || !outdated(f.config.Tabs[i]) {
			continue
		}
		f.roots[i] = f.config.Tabs[i].New(f)
		before, had := (&page{view: old}).filterer()
		if after, has := (&page{view: f.roots[i]}).filterer(); had && has {
			if err := after.SetFilter(before.Filter()); err != nil {
				f.Fail(fmt.Errorf("%s has dropped its filter: %w", f.config.Tabs[i].Name, err))
			}
		}
	}
	f.switchTo(tab)
}

// Push implements view.Console.
func (f *Frame) Push(v view.View) { f.push(v, f.top().tab, f.top().timed) }

// selection returns the flow that is selected on the page. It has its cluster even if there is none.
func (p *page) selection() (flow view.Flow, selected bool) {
	if flower, ok := p.view.(view.Flower); ok {
		flow, selected = flower.Flow()
	}
	flow.Cluster = cmp.Or(flow.Cluster, p.cluster)
	return flow, selected
}

func (f *Frame) push(v view.View, tab int, timed bool) {
	from := f.top()
	from.dropPoll()
	flow, _ := from.selection()
	// A page that asks nothing itself shows a part of the answer under it.
	p := &page{view: v, tab: tab, timed: timed, cluster: flow.Cluster, answer: from.answer}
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
	p.answer.question = ""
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
