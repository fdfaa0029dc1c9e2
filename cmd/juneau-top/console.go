package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording"
	"github.com/juneau-top/juneau-top/internal/lab/demo"
	"github.com/juneau-top/juneau-top/tui"
)

func newReplayCommand(t *target) *cobra.Command {
	return &cobra.Command{
		Use:   "replay FILE",
		Short: "Open a recording in the console",
		Long: `Open a file from 'juneau-top record' in the console. It needs no root and no cluster.
Space pauses, [ and ] seek, and + and - change the speed.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if t.lab != "" || len(t.addrs) > 0 {
				return usagef("replay reads only its file: leave out --lab and --addr")
			}
			player, err := openRecording(cmd, args[0])
			if err != nil {
				return err
			}
			if flaw := player.Flaw(); flaw != nil {
				notice(cmd, "warning: %s is %v; %v of it can be played", args[0], flaw, player.Length().Round(100*time.Millisecond))
			}
			return play(cmd, t, player, filepath.Base(args[0]))
		},
	}
}

// playDemo stands in for the demo where no lab can run, and says why.
func playDemo(cmd *cobra.Command, t *target, why string) error {
	player, err := recording.Open(cmd.Context(), strings.NewReader(demo.Recording))
	if err != nil {
		return fmt.Errorf("the recording of the demo: %w", err)
	}
	notice(cmd, "playing a recording of the demo, since %s", why)
	return play(cmd, t, player, "Recorded demo ("+why+")")
}

func play(cmd *cobra.Command, t *target, player *recording.Player, caption string) error {
	player, err := player.Only(t.nodes...)
	if err != nil {
		return err
	}
	scope, err := t.scope()
	if err != nil {
		return err
	}
	if player, err = player.Scoped(cmd.Context(), scope); err != nil {
		return err
	}
	if err := needTerminal(); err != nil {
		return err
	}
	return tui.Run(cmd.Context(), tui.Replay(player, caption), tui.Options{})
}

func openRecording(cmd *cobra.Command, path string) (*recording.Player, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	player, err := recording.Open(cmd.Context(), file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return player, nil
}

// runConsole connects to the target, and shows it in the console. With --history it opens even if no agent can be reached.
func runConsole(ctx context.Context, p *past) (err error) {
	if err := p.parse(); err != nil {
		return err
	}
	var opts tui.Options
	if p.url != "" {
		if opts.Fleet, err = p.fleet(); err != nil {
			return err
		}
	}
	if p.until != "" || p.url != "" {
		p.lookBack(fleetLookback)
	}
	opts.Period = p.period
	cluster, err := p.target.connect(ctx)
	if err == nil {
		if cluster.Scope() != nil && len(cluster.Nodes()) < len(cluster.Known()) {
			hosts, _ := cluster.Hosts(ctx) // The console asks again.
			cluster = cluster.Covering(hosts...)
		}
		if err = errors.Join(openConsole(ctx, cluster, opts), cluster.Close()); !client.IsRefusal(err) {
			return err
		}
	}
	if _, wrongUsage := errors.AsType[statusError](err); wrongUsage || opts.Fleet == nil {
		return err
	}
	scope, _ := p.target.scope() // connect has parsed it.
	if err := needTerminal(); err != nil {
		return err
	}
	return tui.Run(ctx, tui.Unreached("history", scope, err), opts)
}

// needTerminal says why the console cannot open, if it cannot.
func needTerminal() error {
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("the console needs a terminal: in a pipe or a script, use 'events', 'trace' or 'bpf dump'")
	}
	return nil
}

// openConsole shows the console until the user quits.
func openConsole(ctx context.Context, cluster *client.Cluster, opts tui.Options) error {
	if err := needTerminal(); err != nil {
		return err
	}
	// The console waits for nodes that are away, but a refusal will not pass with time.
	if err := cluster.Check(ctx); client.IsRefusal(err) {
		return err
	}
	defer cluster.Watch(ctx)()
	return tui.Run(ctx, tui.Live(cluster), opts)
}
