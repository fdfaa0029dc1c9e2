// Package details is the page that says why: for an event, a flow or a conntrack
// entry it shows the deciding rule, the edit that made the verdict, the flow's entries and the epoch.
//
// Other views open it, so it imports none. It leads to them by the frame's jumps.
package details

import (
	"context"
	"fmt"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// maxEntries is how many entries a node is asked for.
const maxEntries = 16

// Repeats says how often an event's like has been seen.
type Repeats struct {
	Count uint64
	Since time.Time
}

// fetched is the latest answer to a question, and why there is none newer.
type fetched[T any] struct {
	value T
	known bool
	err   error
}

func (f *fetched[T]) set(value T, err error) {
	if f.err = err; err == nil {
		f.value, f.known = value, true
	}
}

// news says that the answer is missing or stale, if it is.
func (f *fetched[T]) news(width int) []screen.Line {
	switch {
	case f.err != nil && f.known:
		return screen.Wrap(screen.Warn, "Stale: "+f.err.Error(), width)
	case f.err != nil:
		return screen.Wrap(screen.Warn, "Unknown: "+f.err.Error(), width)
	case !f.known:
		return []screen.Line{screen.Text(screen.Dim, "Asking the nodes…")}
	}
	return nil
}

type page struct {
	*pager.Pager
	console view.Console
	flow    view.Flow
	// event is nil on the page of a flow or an entry.
	event   *nodev1.Event
	repeats Repeats

	model fetched[*policy.Model]
	// modelOf is the state of the nodes when the model was fetched.
	modelOf string
	entries fetched[entries]
	bumps   fetched[[]*nodev1.Epoch]
	story   fetched[story]
	// inquiring is set while the story is being fetched.
	inquiring bool
}

// Open returns the details of an event of a node. repeats is zero for one that stands alone.
func Open(console view.Console, node string, e *nodev1.Event, repeats Repeats) view.View {
	p := newPage(console, Flow(node, e))
	p.event, p.repeats = e, repeats
	return p
}

// OpenFlow returns the details of a flow: what both its ends make of it now.
func OpenFlow(console view.Console, f view.Flow) view.View { return newPage(console, f) }

// Flow returns an event's flow, with the place that judged it.
func Flow(node string, e *nodev1.Event) view.Flow {
	f := view.EventFlow(e)
	f.At = view.Place{Node: node, Pod: flow.JudgedBy(e), Epoch: e.GetEpoch()}
	return f
}

func newPage(console view.Console, f view.Flow) *page {
	p := &page{console: console, flow: f}
	p.Pager = pager.New(p.content).About(f, true)
	return p
}

// Poll implements view.Poller. The objects, which may be many, are fetched again
// only once a node has moved on.
func (p *page) Poll() view.Task {
	source, all, f := view.Answering(p.console), p.console.Source(), p.flow
	state := view.Version(p.console)
	outdated, tracked := state != p.modelOf || !p.model.known || p.model.err != nil, p.tracked()
	pods := why.PodsOf(f.Flow)
	reachable := !p.elsewhere()
	return func(ctx context.Context) view.Apply {
		var applies []view.Apply
		if f.At.Node != "" && reachable {
			bumps, err := fetchBumps(ctx, source, all, f.At.Node)
			applies = append(applies, func() { p.bumps.set(bumps, err) })
		}
		if outdated && reachable {
			model, err := source.Model(ctx, pods...)
			applies = append(applies, func() { p.model.set(model, err); p.modelOf = state })
		}
		if tracked {
			found, err := fetchEntries(ctx, source, f)
			found.partial = found.partial || len(source.Nodes()) < len(all.Nodes())
			applies = append(applies, func() { p.entries.set(found, err) })
		}
		return func() {
			for _, apply := range applies {
				apply()
			}
			p.inquire()
		}
	}
}

// elsewhere reports whether only history knows the event's node, so that what the nodes say now is not about it.
func (p *page) elsewhere() bool { return p.past() && p.console.Elsewhere(p.flow.At.Node) }

func fetchBumps(ctx context.Context, answering, picked view.Source, node string) ([]*nodev1.Epoch, error) {
	if !slices.Contains(picked.Nodes(), node) {
		return nil, fmt.Errorf("%s is not among the picked nodes", node)
	}
	source, err := answering.Only(node)
	if err != nil {
		return nil, fmt.Errorf("%s is away", node)
	}
	results := source.Epochs(ctx)
	if err := results.Err(); err != nil {
		return nil, err
	}
	return results[0].Value, nil
}

// content puts first what answers "why", so that it needs no scrolling at 80×24.
func (p *page) content(width int) []screen.Line {
	const sideBySide, gap, readable = 150, 4, 110
	if width < sideBySide {
		width = min(width, readable)
		ends := p.ends(width)
		first := min(len(ends), 1)
		if p.event == nil {
			first = len(ends)
		}
		answer := append(slices.Clone(ends[:first]), p.change(width))
		if len(p.story.value.Causes) > 0 {
			slices.Reverse(answer)
		}
		return stack(slices.Concat([][]screen.Line{p.summary(width)}, answer,
			[][]screen.Line{p.epoch(width), p.conntrack(width), p.names(width), p.packet(width)}, ends[first:])...)
	}
	half := (width - gap) / 2
	return stack(p.summary(width), screen.Beside(width/2,
		stack(p.ends(half)...),
		screen.Indent(gap/2, stack(p.change(half), p.epoch(half), p.conntrack(half), p.names(half), p.packet(half)))))
}

// stack joins the blocks that are not empty, with a blank line between them.
func stack(blocks ...[]screen.Line) []screen.Line {
	var lines []screen.Line
	for _, block := range blocks {
		if len(block) > 0 && len(lines) > 0 {
			lines = append(lines, nil)
		}
		lines = append(lines, block...)
	}
	return lines
}

// heading begins a section, and names the key that leads on from it.
func heading(title, key, leads string, width int) []screen.Line {
	right := screen.Pad(1).Add(screen.Key, key).Add(screen.Dim, " "+leads)
	if key == "" {
		right = nil
	}
	left := screen.Phrase(screen.Heading, title+" ").Cut(width - right.Width())
	return []screen.Line{left.Join(screen.Rule(width-left.Width()-right.Width()), right)}
}

// hang wraps prose beside a lead, which the later lines stay clear of.
func hang(lead screen.Line, style screen.Style, prose string, width int) []screen.Line {
	indent := lead.Width()
	if indent > width/2 {
		return append([]screen.Line{lead}, screen.Indent(2, screen.Wrap(style, prose, width-2))...)
	}
	wrapped := screen.Wrap(style, prose, width-indent)
	return append([]screen.Line{lead.Join(wrapped[0])}, screen.Indent(indent, wrapped[1:])...)
}
