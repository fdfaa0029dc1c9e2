// Package tracing is the Trace view: a picker of ends, and then each packet's way
// through the hooks.
package tracing

import (
	"math"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// tracing shows its session if it has one, and else its picker.
type tracing struct {
	console view.Console
	picker  *picker
	session *session
}

// New returns the view at its picker.
func New(console view.Console) view.View { return newTracing(console) }

// Start returns the view of a trace, which with probe set sends one probe once
// every node is armed.
func Start(console view.Console, selector client.Selector, probe bool) view.View {
	v := newTracing(console)
	v.session = newSession(console, selector, probe)
	return v
}

// Open returns the view of a trace of a flow's pair and service. For a flow of the
// past it traces the workloads, since their Pods of that time may be gone.
func Open(console view.Console, f view.Flow) view.View {
	f.From.Port, f.Vpc = 0, 0
	if f.From.Addr.IsValid() && f.To.Addr.IsValid() {
		f.InFamily = f.Family()
	}
	for _, end := range []*flow.End{&f.From, &f.To} {
		if view.InPast(console) && end.Workload != "" {
			*end = flow.End{Workload: end.Workload, Port: end.Port}
		}
	}
	return Start(console, client.Selector{Flow: f.Flow, Family: f.InFamily}, false)
}

func newTracing(console view.Console) *tracing {
	v := &tracing{console: console}
	v.picker = newPicker(console, func(s client.Selector) {
		v.session = newSession(console, s, false)
		console.Refresh()
	})
	return v
}

// Render implements view.View.
func (v *tracing) Render(width, height int) []screen.Line {
	if v.session == nil {
		return v.picker.render(width, height)
	}
	return v.session.render(width, height)
}

// Bindings implements view.View.
func (v *tracing) Bindings() []keys.Binding {
	if v.session == nil {
		return v.picker.bindings()
	}
	if v.session.sizePrompt != nil {
		return v.session.sizeBindings()
	}
	other := v.session.selector().OtherFamily()
	return append(v.session.bindings(),
		keys.Bind("v", other.String(), "trace the other version of IP", func() {
			v.session = newSession(v.console, v.session.collector.wanted.In(other), false)
			v.console.Refresh()
		}).If(other != 0),
		keys.Bind("P", "pick", "pick other Pods", v.pickAgain).Minor())
}

func (v *tracing) pickAgain() {
	v.session = nil
	v.picker.restart()
	v.console.Refresh()
}

// Back implements view.Backer.
func (v *tracing) Back() func() {
	if v.session == nil {
		return nil
	}
	if v.session.sizePrompt != nil {
		return func() { v.session.sizePrompt = nil }
	}
	return v.pickAgain
}

// Type implements view.Typist.
func (v *tracing) Type(key tea.KeyMsg) bool {
	if v.session == nil {
		return v.picker.typeKey(key)
	}
	return v.session.typeSize(key)
}

// Typing implements view.Typist.
func (v *tracing) Typing() bool {
	if v.session == nil {
		return v.picker.search != nil
	}
	return v.session.sizePrompt != nil
}

// Poll implements view.Poller.
func (v *tracing) Poll() view.Task {
	if v.session == nil {
		return v.picker.poll()
	}
	return v.session.poll()
}

// Stream implements view.Streamer.
func (v *tracing) Stream() view.Feed {
	if v.session == nil {
		return nil
	}
	if view.Recorded(v.console) {
		// A recording sends its trace from the start each time.
		v.session.restart()
	}
	return v.session.collector.feed(v.console.Source())
}

// Filterer implements view.Delegator.
func (v *tracing) Filterer() view.Filterer {
	if v.session == nil {
		return nil
	}
	return v.session
}

// Flow implements view.Flower.
func (v *tracing) Flow() (view.Flow, bool) {
	if v.session == nil {
		return view.Flow{}, false
	}
	return v.session.flow()
}

// Copy implements view.Copier.
func (v *tracing) Copy() string {
	if v.session == nil {
		return v.picker.list.Copy()
	}
	if p := v.session.selected(); p != nil {
		return screen.PlainText(p.story(v.session.closest.Rule(p.Denial()), savedWidth))
	}
	return ""
}

// savedWidth is where prose wraps in a file or on the clipboard.
const savedWidth = 120

// Save implements view.Saver.
func (v *tracing) Save() view.File {
	if v.session == nil {
		return v.picker.list.Save()
	}
	lines := []screen.Line{screen.Text(screen.Plain, v.session.selector().String())}
	for _, r := range v.session.rows {
		lines = append(append(lines, nil, r.heading(math.MaxInt)), r.story(v.session.closest.Rule(r.Denial()), savedWidth)[1:]...)
	}
	return pager.TextFile(lines)
}
