package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/tui"
)

// runConsole is what the root command does.
func runConsole(t *target) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		cluster, err := t.connect(cmd.Context())
		if err != nil {
			return err
		}
		return errors.Join(openConsole(cmd.Context(), cluster, tui.Options{}), cluster.Close())
	}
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
	return tui.Run(ctx, tui.Live(cluster), opts)
}
