// Package matrix is the view of who can reach whom on one port, by workload, and
// of how that would change without some policies. It sends and changes nothing.
package matrix

import (
	"cmp"
	"context"
	"time"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// worldLife is how long the objects serve while no node reports a change.
const worldLife = 10 * time.Second

type matrix struct {
	console view.Console

	// version is the nodes' epochs and revisions when the objects were read.
	version string
	read    time.Time
	failure error

	// sheet is nil until the first answer. It trails want while judging is set.
	want    question
	sheet   *sheet
	judging bool

	// cursor and corner are places in the sheet's axes, and page how many fit.
	cursor, corner, page [2]int

	// portPrompt is set while a port is typed.
	portPrompt *prompt.Prompt
	portErr    error

	switches *table.Table[toggle]
	// switching is set while the keys go to the list of policies.
	switching bool
}

// New returns the view.
func New(console view.Console) view.View {
	return &matrix{console: console, switches: newSwitches(console)}
}

// Poll implements view.Poller.
func (v *matrix) Poll() view.Task {
	source, now := view.Answering(v.console), v.console.Now()
	version := view.Version(v.console)
	if v.want.world != nil && v.failure == nil && version == v.version && now.Sub(v.read).Abs() < worldLife {
		return nil
	}
	return func(ctx context.Context) view.Apply {
		model, err := source.Model(ctx)
		if err != nil {
			return func() { v.failure = err }
		}
		w := newWorld(model, view.ScopeOf(source))
		return func() {
			if v.want.world == nil {
				v.want.port = w.busiest
			}
			if v.want.family = cmp.Or(v.want.family, policy.IPv4); !w.dualStack {
				v.want.family = 0
			}
			v.want.world, v.version, v.read, v.failure = w, version, now, nil
			v.forgetDeleted()
			v.settle()
		}
	}
}

// settle catches the sheet up with the question and the cursor. One task runs at
// a time, however fast the keys come.
func (v *matrix) settle() {
	if v.judging || v.want.world == nil || v.sheet != nil && v.sheet.question == v.want && v.sheet.covers(v.cursor) {
		return
	}
	v.judging = true
	q, around, switches := v.want, v.names(), v.switches
	v.console.Go(func(context.Context) view.Apply {
		next, showSwitches := newSheet(q, around), switches.Prepare(toggles(q))
		return func() {
			for axis, name := range v.names() {
				v.cursor[axis] = next.find(axis, name)
			}
			if v.sheet == nil && len(next.axes[destinations]) > 1 {
				// The first cell is a workload with itself, which says little.
				v.cursor[destinations] = 1
			}
			v.sheet, v.judging = next, false
			showSwitches()
			v.settle()
		}
	})
}

// names returns the workloads under the cursor.
func (v *matrix) names() (names [2]string) {
	for axis, at := range v.cursor {
		if v.sheet != nil && at < len(v.sheet.axes[axis]) {
			names[axis] = v.sheet.axes[axis][at].name
		}
	}
	return names
}

func (v *matrix) selected() (cell, bool) {
	if v.sheet == nil {
		return cell{}, false
	}
	return v.sheet.at(v.cursor)
}

func (v *matrix) move(axis, step int) {
	if v.sheet != nil {
		v.cursor[axis] = max(min(v.cursor[axis]+step, len(v.sheet.axes[axis])-1), 0)
		v.settle()
	}
}

// Bindings implements view.View.
func (v *matrix) Bindings() []keys.Binding {
	switch {
	case v.portPrompt != nil:
		return v.promptBindings()
	case v.switching:
		return v.switchBindings()
	}
	_, selected := v.selected()
	ready, other := v.sheet != nil, v.want.family.Other()
	across := func(step int) func() { return func() { v.move(destinations, step) } }
	return append([]keys.Binding{
		keys.Bind("enter", "layers", "what every layer makes of the cell", func() { v.console.Push(v.newLayers()) }).If(selected),
		keys.Bind("p", "port", "type a protocol and port", v.askPort).If(ready),
		keys.Bind("tab >", "", "the next port that a rule names", func() { v.cyclePort(1) }).If(ready),
		keys.Bind("shift-tab <", "", "the previous one", func() { v.cyclePort(-1) }).If(ready),
		keys.Bind("f", other.String(), "show the other family", func() {
			v.want.family = other
			v.settle()
		}).If(ready && v.want.family != 0),
		keys.Bind("w", "what if", "switch policies off, as a what-if", v.openSwitches).If(ready),
		keys.Bind("d", "next change", "the next cell that the what-if changes", func() {
			v.cursor = v.sheet.nextChange(v.cursor)
			v.settle()
		}).If(ready && v.sheet.changes > 0),
		v.undo(),
		keys.Bind("h ←", "", "left", across(-1)),
		keys.Bind("l →", "", "right", across(1)),
		keys.Bind("H", "", "a page left", across(-max(v.page[destinations], 1))),
		keys.Bind("L", "", "a page right", across(max(v.page[destinations], 1))),
	}, keys.Moves(v.page[sources], func(step int) { v.move(sources, step) })...)
}

// Filterer implements view.Delegator.
func (v *matrix) Filterer() view.Filterer {
	if v.switching {
		return v.switches
	}
	return v
}

// Flow implements view.Flower with the pair of Pods that explains the cell.
func (v *matrix) Flow() (view.Flow, bool) {
	c, ok := v.selected()
	if !ok || c.alone() {
		return view.Flow{}, false
	}
	from, to, e := c.shown.From, c.shown.To, v.sheet.explain(c.shown.From, c.shown.To)
	f := flow.Flow{
		From:     flow.End{Pod: from.Name, Addr: e.From.Addr},
		To:       flow.End{Pod: to.Name, Addr: e.To.Addr, Port: v.sheet.port.Number},
		Protocol: e.Port.Protocol,
	}
	if vpc := v.sheet.shown.model.VpcOf(from); vpc != nil {
		f.Vpc = vpc.ID
	}
	return view.Flow{Flow: f}, true
}

// Copy implements view.Copier with the cell's explanation.
func (v *matrix) Copy() string {
	const unwrapped = 1 << 12
	if c, ok := v.selected(); ok {
		return screen.PlainText(v.story(c, unwrapped))
	}
	return ""
}
