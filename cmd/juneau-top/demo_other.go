//go:build !linux

package main

import "github.com/spf13/cobra"

func newDemoCommand(t *target) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch a recording of a small shop's traffic in the console",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return playDemo(cmd, t, "a live one needs Linux") },
	}
}
