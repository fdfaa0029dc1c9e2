package tui

import (
	"context"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"
	"unsafe"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/charmbracelet/x/ansi"
	"github.com/muesli/termenv"

	"github.com/juneau-top/juneau-top/internal/testenv/tmux"
	"github.com/juneau-top/juneau-top/tui/internal/frame"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

const (
	testBeat = 20 * time.Millisecond
	// patience allows for a table of 131,072 rows, under the race detector on a busy machine.
	patience = 2 * time.Minute
)

var colours = regexp.MustCompile("\x1b\\[[0-9;]*m")

// console drives the whole program. Every frame that it draws is checked
// against the size of the screen and for stray control characters.
type console struct {
	t       testing.TB
	program *tea.Program
	saveDir string
	done    chan struct{}

	mu       sync.Mutex
	screen   string
	painted  string
	redraws  int
	terminal strings.Builder
}

// open starts the console at 80×24.
func open(t testing.TB, source Source, opts Options, changes ...func(*frame.Config)) *console {
	t.Helper()
	c := &console{t: t, saveDir: t.TempDir(), done: make(chan struct{})}
	config := configure(source, opts, screen.NewTheme(termenv.ANSI256, true), c)
	config.Beat, config.SaveDir = testBeat, c.saveDir
	for _, change := range changes {
		change(&config)
	}
	ctx, stop := context.WithCancel(t.Context())
	c.program = tea.NewProgram(&watched{Model: frame.New(ctx, config), console: c},
		tea.WithInput(nil), tea.WithoutRenderer(), tea.WithoutSignalHandler())
	go func() {
		defer close(c.done)
		if _, err := c.program.Run(); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() {
		c.program.Quit()
		<-c.done
		stop()
	})
	c.resize(80, 24)
	return c
}

// Write takes what the console sends the terminal besides frames.
func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.terminal.Write(p)
}

type watched struct {
	tea.Model
	console *console
	size    tea.WindowSizeMsg
	last    string
}

// barrier is closed once every message before it has been drawn.
type barrier chan struct{}

// visit runs on the UI goroutine, with the frame.
type visit func(tea.Model)

func (w *watched) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case barrier:
		close(msg)
	case visit:
		msg(w.Model)
	case tea.WindowSizeMsg:
		w.size = msg
	}
	_, cmd := w.Model.Update(msg)
	return w, cmd
}

func (w *watched) View() string {
	painted := w.Model.View()
	// The frame returns the very same string until it draws again.
	if unsafe.StringData(painted) == unsafe.StringData(w.last) {
		return painted
	}
	w.last = painted
	c, lines := w.console, strings.Split(painted, "\n")
	if len(lines) != w.size.Height {
		c.t.Errorf("%d lines on a screen of %d:\n%s", len(lines), w.size.Height, painted)
	}
	for _, line := range lines {
		if ansi.StringWidth(line) > w.size.Width {
			c.t.Errorf("line wider than %d: %q", w.size.Width, line)
		}
		if strings.ContainsFunc(colours.ReplaceAllString(line, ""), unicode.IsControl) {
			c.t.Errorf("control character in %q", line)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.screen, c.painted = ansi.Strip(painted), painted
	c.redraws++
	return painted
}

func (c *console) send(msg tea.Msg) {
	c.program.Send(msg)
	drawn := make(barrier)
	c.program.Send(drawn)
	select {
	case <-drawn:
	case <-c.done:
	}
}

func (c *console) resize(width, height int) { c.send(tea.WindowSizeMsg{Width: width, Height: height}) }

// press sends named keys, and anything else as text that came in one read.
func (c *console) press(keys ...string) {
	named := map[string]tea.KeyType{
		"enter": tea.KeyEnter, "esc": tea.KeyEsc, "tab": tea.KeyTab, "space": tea.KeySpace, "down": tea.KeyDown,
		"ctrl-s": tea.KeyCtrlS, "ctrl-f": tea.KeyCtrlF, "ctrl-u": tea.KeyCtrlU,
	}
	for _, key := range keys {
		if kind, ok := named[key]; ok {
			c.send(tea.KeyMsg{Type: kind})
		} else {
			c.send(tea.KeyMsg{Type: tea.KeyRunes, Runes: []rune(key)})
		}
	}
}

func (c *console) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.screen
}

// drawn returns the screen with its colours, and how often one has been drawn.
func (c *console) drawn() (painted string, redraws int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.painted, c.redraws
}

func (c *console) until(what string, holds func() bool) {
	c.t.Helper()
	tick, deadline := time.NewTicker(2*time.Millisecond), time.After(patience)
	defer tick.Stop()
	for !holds() {
		select {
		case <-tick.C:
		case <-deadline:
			c.t.Fatalf("never saw %s; the screen is\n%s", what, c.text())
		}
	}
}

// sees waits for a screen with a line for each of want, in that order. Runs of
// spaces count as one, and … in a want stands for any text.
func (c *console) sees(want ...string) {
	c.t.Helper()
	c.until(strings.Join(want, " | "), func() bool { return tmux.Shows(c.text(), want...) })
}

func (c *console) lacks(unwanted string) {
	c.t.Helper()
	c.until("the end of "+unwanted, func() bool { return !tmux.Shows(c.text(), unwanted) })
}
