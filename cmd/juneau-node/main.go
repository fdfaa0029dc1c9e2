//go:build linux

// Command juneau-node is the agent that enforces policy on a node.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/install/version"
)

func main() { os.Exit(run()) }

// usageError is a mistake on the command line that only a command can spot.
type usageError struct{ error }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	started := false
	root := &cobra.Command{
		Use:              "juneau-node",
		Short:            "Enforce network policy on this node's Pods",
		Version:          version.Current().String(),
		SilenceUsage:     true,
		SilenceErrors:    true,
		PersistentPreRun: func(*cobra.Command, []string) { started = true },
	}
	root.AddCommand(newRunCommand(), newControllerCommand(), newVerifierCheckCommand(), newModeCommand(), newUninstallCommand(), version.NewCommand())
	root.AddCommand(podCommands()...)

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "juneau-node:", err)
	if !started || errors.As(err, new(usageError)) {
		return 2
	}
	return 1
}
