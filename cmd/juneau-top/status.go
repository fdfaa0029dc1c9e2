package main

import (
	"github.com/spf13/cobra"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/report"
)

func newStatusCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each node's epoch, programs, map use, lost events and problems",
		Args:  cobra.NoArgs,
	}
	format := output.AddFlag(cmd, output.Table, output.JSON, output.YAML)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cluster, err := t.survey(cmd)
		if err != nil {
			return err
		}
		defer cluster.Close()
		results, err := answers(cmd, cluster.Status(cmd.Context()))
		if err != nil {
			return err
		}
		nodes := make([]*nodev1.StatusResponse, len(results))
		for i, r := range results {
			nodes[i] = r.Value
		}
		return report.Status(cmd.OutOrStdout(), *format, nodes)
	}
	return cmd
}
