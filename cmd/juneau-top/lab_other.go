//go:build !linux

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

// newLabCommand stands in for the command, to say why it is missing.
func newLabCommand(*target) *cobra.Command {
	return &cobra.Command{
		Use:                "lab",
		Short:              "Try policies on real packets, on this machine (Linux only)",
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("lab needs Linux, for network namespaces and eBPF: run it in a virtual machine")
		},
	}
}

func newDemoCommand(t *target) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch a recording of a small shop's traffic in the console",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return playDemo(cmd, t, "a live one needs Linux") },
	}
}
