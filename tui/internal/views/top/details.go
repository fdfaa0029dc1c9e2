package top

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// details is the live page of one Pod or node.
type details struct {
	*pager.Pager
	top    *top
	row    row
	faults []fault
	gone   bool
	height int
}

func newDetails(v *top, r row) *details {
	d := &details{top: v, row: r}
	d.faults = v.faults(d.concerns)
	d.Pager = pager.New(d.content).About(view.PodFlow(r.pod))
	return d
}

func (d *details) concerns(f fault) bool { return f.involves(d.row) }

// Poll implements view.Poller. Top goes on collecting while it is hidden.
func (d *details) Poll() view.Task {
	readChanges := d.top.changes.poll(d.top.console)
	return func(ctx context.Context) view.Apply {
		var keepChanges view.Apply
		if readChanges != nil {
			keepChanges = readChanges(ctx)
		}
		return func() {
			if keepChanges != nil {
				keepChanges()
			}
			d.faults = d.top.faults(d.concerns)
			h := d.top.histories[d.row.node]
			t, ok := h.traffic, true
			if d.row.pod != "" {
				t, ok = h.pods[d.row.pod]
			}
			if d.gone = !ok; ok {
				d.row.traffic = t
			}
		}
	}
}

// Render implements view.View.
func (d *details) Render(width, height int) []screen.Line {
	d.height = height
	return d.Pager.Render(width, height)
}

func (d *details) content(width int) []screen.Line {
	r := d.row
	title := screen.Text(screen.Strong, " "+r.node).Add(screen.Plain, "  "+text.Count(r.pods, "Pod"))
	if r.pod != "" {
		title = screen.Pad(1).AddName(screen.Strong, r.pod).
			Join(screen.Phrase(screen.Plain, fmt.Sprintf("  %s on %s", text.Join(r.addresses, " ", netip.Addr.String), r.node)))
	}
	if d.gone {
		title = title.Add(screen.Warn, "  gone")
	}
	volume := func(name string, t tally) screen.Line {
		return screen.Text(screen.Dim, " "+name+" ").Add(screen.Plain, screen.Short(t.rate)+"B/s").Add(screen.Dim, ", "+screen.Short(t.total)+"B in all  ")
	}
	var audit []screen.Line
	if r.observing {
		audit = screen.Wrap(screen.Warn, "! Node "+r.node+" only observes: it reports what it would drop.", width-2)
	} else if r.open {
		audit = screen.Wrap(screen.Warn, "! Node "+r.node+" is in audit mode: no policy is enforced.", width-2)
	} else if len(r.audited) > 0 {
		audit = screen.Wrap(screen.Warn, "! Audited, not enforced: "+strings.Join(r.audited, ", ")+".", width-2)
	}
	steps := reasons("Steps taken", counters(r.steps, screen.Accent, ""), "No packet has been seen")
	return slices.Concat(
		[]screen.Line{title, volume("in", r.in).Join(volume("out", r.out))}, screen.Indent(1, audit), screen.Indent(1, faultPanel(d.faults, width-2, d.height/3)), []screen.Line{nil},
		graphs(r.traffic, d.top.changes.times, width, min(max(d.height/4-2, 1), 12)),
		across(width, max(len(r.steps), len(r.drops)+len(r.kernel)+len(r.audits), 1), denials(r.traffic), steps))
}

// Bindings implements view.View.
func (d *details) Bindings() []keys.Binding {
	return append([]keys.Binding{
		keys.Bind("enter", "why", "the event of the first fault, and what to do", func() { d.faults[0].open(d.top.console) }).If(len(d.faults) > 0),
		dropsKey(d.top.console, d.row), faultsKey(d.top, d.concerns),
	}, d.Pager.Bindings()...)
}
