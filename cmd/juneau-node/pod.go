//go:build linux

package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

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
