// Package pager is a view of text that scrolls, for details and help.
package pager

import (
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// Pager gives a view that embeds it scrolling, copying and saving.
type Pager struct {
	content   func(width int) []screen.Line
	lines     []screen.Line
	top, page int
	own       []keys.Binding
	flow      view.Flow
	hasFlow   bool
}

// New returns a pager that calls content for each frame, and has these keys besides its own.
func New(content func(width int) []screen.Line, own ...keys.Binding) *Pager {
	return &Pager{content: content, own: own}
}

// About sets what Flow returns, so that other views can open on the page's flow.
func (p *Pager) About(flow view.Flow, ok bool) *Pager {
	p.flow, p.hasFlow = flow, ok
	return p
}

// Flow implements view.Flower.
func (p *Pager) Flow() (view.Flow, bool) { return p.flow, p.hasFlow }

// Render implements view.View.
func (p *Pager) Render(width, height int) []screen.Line {
	p.lines = p.content(width - 2)
	if len(p.lines) <= height {
		p.top, p.page = 0, height
		return screen.Indent(1, p.lines)
	}
	p.page = max(height-1, 1)
	p.scroll(0)
	end := min(p.top+p.page, len(p.lines))
	position := fmt.Sprintf("lines %d–%d of %d, j and k scroll ", p.top+1, end, len(p.lines))
	return append(screen.Indent(1, p.lines[p.top:end]), screen.Text(screen.Dim, position).FitRight(width))
}

func (p *Pager) scroll(step int) { p.top = max(min(p.top+step, len(p.lines)-p.page), 0) }

// Bindings implements view.View.
func (p *Pager) Bindings() []keys.Binding { return slices.Concat(p.own, keys.Moves(p.page, p.scroll)) }

// Copy implements view.Copier with the whole text.
func (p *Pager) Copy() string { return screen.PlainText(p.lines) }

// Save implements view.Saver.
func (p *Pager) Save() view.File { return TextFile(p.lines) }

// TextFile returns lines as a file to save.
func TextFile(lines []screen.Line) view.File { return view.FileOf("txt", screen.PlainText(lines)) }
