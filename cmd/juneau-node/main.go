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
	"golang.org/x/sys/unix"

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

// podCommands stand in for mount and sleep in deploy/, whose image has no shell.
func podCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:    "mount-bpffs",
		Short:  "Mount a BPF file system on /sys/fs/bpf, unless one is there",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(*cobra.Command, []string) error { return mountBPFFS("/sys/fs/bpf") },
	}, {
		Use:    "pause",
		Short:  "Do nothing until stopped",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}}
}

func mountBPFFS(dir string) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return fmt.Errorf("inspect %s: %w", dir, err)
	}
	if uint32(fs.Type) == unix.BPF_FS_MAGIC {
		return nil // A second one would hide the pins in the first.
	}
	if err := unix.Mount("bpf", dir, "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=700"); err != nil {
		return fmt.Errorf("mount a BPF file system on %s: %w", dir, err)
	}
	return nil
}
