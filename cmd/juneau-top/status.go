package main

import (
	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/client"
)

func newStatusCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each node's epoch, programs, map use, lost events and problems",
		Args:  cobra.NoArgs,
	}
	format := output.AddFlag(cmd, output.Table, output.JSON, output.YAML)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		results, err := askNodes(cmd, t, (*client.Cluster).Status)
		if err != nil {
			return err
		}
		return report.Status(cmd.OutOrStdout(), *format, results.Values())
	}
	return cmd
}
