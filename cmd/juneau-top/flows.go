package main

import (
	"io"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/text"
)

func newFlowsCommand(t *target) *cobra.Command {
	var (
		p       = &past{target: t}
		filters []string
		byPod   bool
	)
	cmd := &cobra.Command{
		Use:   "flows [WORKLOAD]",
		Short: "Show who talks to whom, worst first",
		Long: `flows counts the flows between workloads, and what became of them, in the last 15
minutes or in the whole minutes of a period. With a workload it shows only its
callers and callees. No rate limit affects the counts.`,
		Example: `  juneau-top flows -n shop
  juneau-top flows deploy/checkout -n shop --pods
  juneau-top flows --filter 'failed>0' --since 03:00 --until 03:10 -o json
  juneau-top flows -o dot | dot -Tsvg >flows.svg`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	p.addFlags(cmd)
	p.addFromFlag(cmd)
	cmd.Flags().StringArrayVar(&filters, "filter", nil, "print only the rows that match this `expression` (repeatable)")
	cmd.Flags().BoolVar(&byPod, "pods", false, "print a row for each pair of Pods")
	// This fails only for a flag that is missing or already has completions.
	_ = cmd.RegisterFlagCompletionFunc("filter", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return offerTerms(typed, traffic.Columns(), func(func(filter.Row) bool) {})
	})
	format := output.AddFlag(cmd, output.Table, output.JSON, output.YAML, output.DOT)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := p.parse(); err != nil {
			return err
		}
		wanted, err := filter.Parse(traffic.Columns(), filters...)
		if err != nil {
			return usageError(err)
		}
		caution(cmd, wanted)
		table, err := readFlows(cmd, p)
		if err != nil {
			return err
		}
		if len(args) > 0 {
			end, err := table.Find(args[0], t.namespace)
			if err != nil {
				return err
			}
			table = table.Around(end)
		}
		table = table.Filter(wanted)
		if byPod {
			table = table.ByPod()
		}
		return printFlows(cmd, table, *format)
	}
	return cmd
}

// readFlows returns the flows of the period that lie in the scope, and says what they cover.
func readFlows(cmd *cobra.Command, p *past) (*traffic.Table, error) {
	if len(p.files) == 0 {
		p.lookBack(15 * time.Minute)
	}
	scope, err := p.target.scope()
	if err != nil {
		return nil, err
	}
	results, err := p.ask(cmd, client.PastQuery{Parts: []nodev1.HistoryPart{history.Flows}}, nil)
	if err != nil {
		return nil, err
	}
	p.sayCoverage(cmd, results, history.Flows)
	if p.isLog() {
		notice(cmd, "a flow log tells what policy decided on the flows that it logged, and not their bytes or what became of them afterwards")
	} else if len(p.files) > 0 && p.since+p.until != "" {
		notice(cmd, "a recording holds snapshots of the counts, which cannot be cut to a period")
	}
	return traffic.OfHistory(results, scope), nil
}

func printFlows(cmd *cobra.Command, table *traffic.Table, format output.Format) error {
	if len(table.Rows) == 0 {
		notice(cmd, "no flow matches")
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
