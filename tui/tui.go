// Package tui is juneau-top's console.
package tui

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/charmbracelet/lipgloss"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording"
	"github.com/juneau-top/juneau-top/tui/internal/frame"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/tracing"
)

// Source is where the console gets its data, and the time.
type Source = view.Source

// Live returns the Source of a cluster's nodes.
func Live(cluster *client.Cluster) Source { return live{cluster} }

type live struct{ *client.Cluster }

func (live) Now() time.Time { return time.Now() }

func (l live) Only(nodes ...string) (Source, error) {
	cluster, err := l.Cluster.Only(nodes...)
	if err != nil {
		return nil, err
	}
	return live{cluster}, nil
}

func (l live) Covering(nodes ...string) Source { return live{l.Cluster.Covering(nodes...)} }

func (l live) Current() (Source, bool) {
	current := l.Cluster.Current()
	return live{current}, current != l.Cluster
}

func (l live) Scoped(ctx context.Context, scope *client.Scope) (view.Scoper, error) {
	cluster, err := l.Cluster.Scoped(ctx, scope)
	if err != nil {
		return nil, err
	}
	return live{cluster}, nil
}

// Options says how the console opens. The zero value opens its first view.
type Options struct {
	// Trace, if set, opens the console on this trace.
	Trace *client.Selector
	// Probe sends one probe of that trace, once every node is armed.
	Probe bool
	// Period, unless it is zero, opens the console on that time.
	Period client.Period
	// Fleet, if set, tells the past in place of the source's nodes, and of other clusters too.
	Fleet client.PastReader
}

// Run shows the console on the process's terminal until the user quits or ctx
// ends. Neither is an error.
func Run(ctx context.Context, source Source, opts Options) error {
	tasks, stop := context.WithCancel(ctx)
	defer stop()
	config := configure(source, opts, screen.NewTheme(lipgloss.ColorProfile(), darkBackground()), os.Stdout)
	_, err := tea.NewProgram(frame.New(tasks, config),
		tea.WithContext(ctx), tea.WithAltScreen(), tea.WithMouseCellMotion(), tea.WithFPS(30)).Run()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func configure(source Source, opts Options, theme *screen.Theme, terminal io.Writer) frame.Config {
	config := frame.Config{Source: source, Tabs: tabs(), Jumps: jumps(), Theme: theme, Terminal: terminal, Beat: time.Second}
	config.Period, config.Fleet = opts.Period, opts.Fleet
	if _, recorded := source.(view.Player); recorded {
		// There, 0 goes to the recording's start.
		config.Tabs[slices.IndexFunc(config.Tabs, func(tab view.Tab) bool { return tab.Key == "0" })].Key = ")"
	}
	if opts.Trace != nil {
		config.Start = "trace"
		config.Open = func(c view.Console) view.View { return tracing.Start(c, *opts.Trace, opts.Probe) }
	}
	return config
}

// darkBackground lets the user overrule a terminal that does not tell, as tmux may not.
func darkBackground() bool {
	switch os.Getenv("JUNEAU_THEME") {
	case "dark":
		return true
	case "light":
		return false
	}
	return lipgloss.HasDarkBackground()
}

// Replay returns the Source of a recording. The caption says what it is, in a
// few words that stay on the screen.
func Replay(player *recording.Player, caption string) Source { return replay{player, caption} }

type replay struct {
	*recording.Player
	caption string
}

var _ view.Player = replay{}

func (r replay) Caption() string { return r.caption }

func (r replay) Flaw() string {
	switch flaw := r.Player.Flaw(); {
	case flaw == nil:
		return ""
	case errors.Is(flaw, recording.ErrCut):
		return "Cut off: ends early"
	}
	return "Damaged: ends early"
}

func (r replay) Only(nodes ...string) (Source, error) {
	player, err := r.Player.Only(nodes...)
	if err != nil {
		return nil, err
	}
	return replay{player, r.caption}, nil
}

func (r replay) Scoped(ctx context.Context, scope *client.Scope) (view.Scoper, error) {
	player, err := r.Player.Scoped(ctx, scope)
	if err != nil {
		return nil, err
	}
	return replay{player, r.caption}, nil
}
