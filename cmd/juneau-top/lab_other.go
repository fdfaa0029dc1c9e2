//go:build !linux

package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newLabCommand(*target) *cobra.Command {
	return linuxOnly("lab", "Try policies on real packets, on this machine")
}

// linuxOnly stands in for a command, to say why it is missing.
func linuxOnly(name, short string) *cobra.Command {
	return &cobra.Command{
		Use:                name,
		Short:              short + " (Linux only)",
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return fmt.Errorf("%s needs Linux, for network namespaces and eBPF: run it in a virtual machine", name)
		},
	}
}
