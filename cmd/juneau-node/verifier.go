//go:build linux

package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/cli/output"
)

// kernelLimit is how many instructions the verifier walks before it gives up.
const kernelLimit = 1_000_000

func newVerifierCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verifier-check",
		Short: "Load each program and hold its verified instructions to the budget",
		Args:  cobra.NoArgs,
	}
	format := output.AddFlag(cmd, output.Table, output.JSON)
	budget := cmd.Flags().Uint32("budget", bpf.InstructionBudget, "fail if a program takes more `instructions`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		costs, err := bpf.Verify()
		if err != nil {
			return err
		}
		var (
			rows [][]string
			over []string
		)
		for _, c := range costs {
			if c.Instructions > *budget {
				over = append(over, c.Program)
			}
			rows = append(rows, []string{c.Program, strconv.Itoa(int(c.Instructions)), fmt.Sprintf("%.2f%%", 100*float64(c.Instructions)/kernelLimit)})
			if *format == output.JSON {
				if err := output.WriteJSON(cmd.OutOrStdout(), c); err != nil {
					return err
				}
			}
		}
		if *format == output.Table {
			if err := output.WriteTable(cmd.OutOrStdout(), []string{"PROGRAM", "INSTRUCTIONS", "OF 1,000,000"}, rows); err != nil {
				return err
			}
		}
		if len(over) > 0 {
			return fmt.Errorf("over the budget of %d instructions: %s", *budget, strings.Join(over, ", "))
		}
		return nil
	}
	return cmd
}
