// Package frame is everything around a view: the header, tabs and footer, the
// back stack, the keys that work everywhere, and when to poll and to draw.
package frame

import (
	"context"
	"io"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// Config is what a frame is made of.
type Config struct {
	Source view.Source
	Tabs   []view.Tab
	// Jumps lead from a flow to the pages that have no tab.
	Jumps []view.Jump
	// Start is the name of the tab to open on. Open, if set, makes its view.
	Start string
	Open  func(view.Console) view.View
	Theme *screen.Theme
	// Terminal takes the clipboard's escape sequence.
	Terminal io.Writer
	// SaveDir is where ctrl-s writes.
	SaveDir string
	// Beat is the time between polls.
	Beat time.Duration
	// Period is the time to open on, or zero. Fleet, if set, tells the past in place of the nodes.
	Period client.Period
	Fleet  client.PastReader
}

// Frame is the console's bubbletea model, and every view's view.Console.
type Frame struct {
	config Config
	// ctx bounds every task. It is kept because bubbletea's calls carry none.
	ctx context.Context

	// roots holds each tab's view, once it has been opened.
	roots []view.View
	// stack is never empty; the last page is visible.
	stack   []*page
	cluster cluster
	// period is zero while the console is live.
	period client.Period
	home   home
	// bar is the filter or command being typed, or nil.
	bar    *bar
	notice notice

	// awaited counts the polls of this beat that are still out.
	awaited int
	beat    int
	saving  int
	leaving bool

	width, height int
	// commands collects what one Update starts.
	commands []tea.Cmd
	// stale is set when painted no longer shows the state.
	stale   bool
	painted string
}

// New returns a frame whose tasks end with ctx.
func New(ctx context.Context, config Config) *Frame {
	period, now := config.Period, config.Source.Now()
	if config.Fleet != nil && config.Open == nil && period.Since.IsZero() && period.Until.IsZero() {
		// Only the past covers the whole fleet.
		period.Until = now
	}
	return &Frame{
		config: config, ctx: ctx, cluster: newCluster(config.Source), period: wholeMinutes(period, now),
		roots: make([]view.View, len(config.Tabs)),
	}
}

// Init implements tea.Model.
func (f *Frame) Init() tea.Cmd {
	start := max(f.findTab(f.config.Start), 0)
	if f.config.Open != nil {
		f.roots[start] = f.config.Open(f)
	}
	f.switchTo(start)
	f.onBeat()
	// A rate takes two answers, and the first screen should not wait a beat for it.
	f.after(f.config.Beat/3, func() { f.pollStatus(f.drawNow) })
	return f.flush()
}

// Update implements tea.Model.
func (f *Frame) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case view.Apply:
		msg()
	case tea.WindowSizeMsg:
		f.width, f.height, f.stale = msg.Width, msg.Height, true
	case tea.ResumeMsg:
		// bubbletea restores the screen, but not the mouse.
		f.commands, f.stale = append(f.commands, tea.EnableMouseCellMotion), true
	case tea.MouseMsg:
		f.onMouse(msg)
	case tea.KeyMsg:
		f.onKeys(msg)
	}
	if f.leaving {
		for _, p := range f.stack {
			p.endRecording()
		}
	}
	if f.leaving && f.saving == 0 {
		return f, tea.Quit
	}
	return f, f.flush()
}

func (f *Frame) flush() tea.Cmd {
	commands := f.commands
	f.commands = nil
	return tea.Batch(commands...)
}

// View implements tea.Model.
func (f *Frame) View() string {
	if f.stale {
		f.stale = false
		f.painted = f.config.Theme.Paint(f.render(), f.width)
	}
	return f.painted
}

// onKeys splits up keys that came in one read, as they do over a slow link.
func (f *Frame) onKeys(msg tea.KeyMsg) {
	f.stale, f.notice = true, notice{}
	if msg.Alt && (msg.Type == tea.KeyRunes || msg.Type == tea.KeyEsc) && f.bar == nil {
		// Nothing is bound to alt, so this was esc with a key close behind.
		f.onKey(tea.KeyMsg{Type: tea.KeyEsc})
		msg.Alt = false
	}
	if msg.Type != tea.KeyRunes || msg.Paste {
		f.onKey(msg)
		return
	}
	for _, r := range msg.Runes {
		f.onKey(tea.KeyMsg{Type: tea.KeyRunes, Runes: []rune{r}, Alt: msg.Alt})
	}
}

func (f *Frame) onKey(msg tea.KeyMsg) {
	typist, types := f.top().view.(view.Typist)
	switch {
	case msg.Type == tea.KeyCtrlC:
		f.leaving = true
	case msg.Type == tea.KeyCtrlZ:
		f.suspend()
	case f.bar != nil:
		f.typeInBar(msg)
	case types && typist.Type(msg):
	default:
		keys.Press(f.bindings(), keys.Name(msg.String()))
	}
}

// suspend gives the terminal back to the shell, until fg.
func (f *Frame) suspend() { f.commands = append(f.commands, tea.Suspend) }

func (f *Frame) onMouse(msg tea.MouseMsg) {
	const rowsPerNotch = 3
	key, ok := map[tea.MouseButton]string{tea.MouseButtonWheelUp: "↑", tea.MouseButtonWheelDown: "↓"}[msg.Button]
	if !ok {
		return
	}
	for range rowsPerNotch {
		keys.Press(f.top().view.Bindings(), key)
	}
	f.stale = true
}

// Now implements view.Console.
func (f *Frame) Now() time.Time { return f.config.Source.Now() }

// Go implements view.Console.
func (f *Frame) Go(task view.Task) {
	f.start(f.ctx, task, func(apply view.Apply) {
		if apply != nil {
			apply()
			f.stale = true
		}
	})
}

// start runs a task off the UI goroutine, and then done on it.
func (f *Frame) start(ctx context.Context, task view.Task, done func(view.Apply)) {
	f.commands = append(f.commands, func() tea.Msg {
		apply := task(ctx)
		return view.Apply(func() { done(apply) })
	})
}

// after runs do on the UI goroutine once d has passed.
func (f *Frame) after(d time.Duration, do func()) {
	f.start(f.ctx, func(ctx context.Context) view.Apply {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(d):
			return do
		}
	}, func(do view.Apply) {
		if do != nil {
			do()
		}
	})
}

// notice is a message in the footer. A key or its time ends it.
type notice struct {
	text  string
	style screen.Style
	until time.Time
}

const noticeFor = 5 * time.Second

// Notify implements view.Console.
func (f *Frame) Notify(message string) {
	f.notice = notice{"✓ " + message, screen.Pass, time.Now().Add(noticeFor)}
}

// Fail implements view.Console.
func (f *Frame) Fail(err error) {
	f.notice = notice{"✗ " + err.Error(), screen.Drop, time.Now().Add(2 * noticeFor)}
}
