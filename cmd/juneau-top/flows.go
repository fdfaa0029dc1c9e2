package main

import (
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/text"
)

func newFlowsCommand(t *target) *cobra.Command {
	var (
		since   string
		filters []string
		byPod   bool
	)
	cmd := &cobra.Command{
		Use:   "flows [WORKLOAD]",
		Short: "Show who talks to whom, worst first",
		Long: `flows counts the recent flows between workloads, and what became of them. With a
workload it shows only its callers and callees. No rate limit affects the counts.`,
		Example: `  juneau-top flows -n shop
  juneau-top flows deploy/checkout -n shop --pods
  juneau-top flows --filter 'failed>0' -o json
  juneau-top flows -o dot | dot -Tsvg >flows.svg`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.Flags().StringVar(&since, "since", "", "start at the minute of this `time`: a duration such as 5m, or RFC 3339")
	cmd.Flags().StringArrayVar(&filters, "filter", nil, "print only the rows that match this `expression` (repeatable)")
	cmd.Flags().BoolVar(&byPod, "pods", false, "print a row for each pair of Pods")
	// This fails only for a flag that is missing or already has completions.
	_ = cmd.RegisterFlagCompletionFunc("filter", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return offerTerms(typed, traffic.Columns(), func(func(filter.Row) bool) {})
	})
	format := output.AddFlag(cmd, output.Table, output.JSON, output.YAML, output.DOT)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var query client.FlowQuery
		if query.Since, err = parseSince(since); err != nil {
			return err
		}
		wanted, err := filter.Parse(traffic.Columns(), filters...)
		if err != nil {
			return usageError(err)
		}
		caution(cmd, wanted)
		cluster, err := t.survey(cmd)
		if err != nil {
			return err
		}
		defer cluster.Close()
		reports, err := answers(cmd, cluster.Flows(cmd.Context(), query))
		if err != nil {
			return err
		}
		table := traffic.Merge(reports.Values()...)
		if len(args) > 0 {
			end, err := table.Find(args[0], t.namespace)
			if err != nil {
				return err
			}
			table = table.Around(end)
		}
		table = table.Within(cluster.Scope()).Filter(wanted)
		if byPod {
			table = table.ByPod()
		}
		return printFlows(cmd, table, *format)
	}
	return cmd
}

func printFlows(cmd *cobra.Command, table *traffic.Table, format output.Format) error {
	period := "the " + table.Period().Round(time.Second).String() + " since " + table.Since.Format(time.TimeOnly)
	switch {
	case len(table.Rows) == 0:
		notice(cmd, "no flow matches in %s", period)
	case format == output.Table:
		notice(cmd, "flows in %s", period)
	}
	if summed := table.Overflow(); summed.Opened > 0 {
		notice(cmd, "warning: (others) sums %s of Pods with too many peers and ports to list", text.Count(summed.Opened, "flow"))
	}
	if format == output.DOT {
		_, err := io.WriteString(cmd.OutOrStdout(), table.DOT())
		return err
	}
	return report.Flows(cmd.OutOrStdout(), table, format)
}
