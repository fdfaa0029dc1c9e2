package main

import (
	"context"
	"math"
	"slices"

	"github.com/spf13/cobra"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/mapreport"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
)

func newBPFCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{Use: "bpf", Short: "List and dump the nodes' BPF maps"}
	cmd.AddCommand(newBPFListCommand(t), newBPFDumpCommand(t))
	return cmd
}

func newBPFListCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the maps with their kind, use, capacity and columns",
		Args:  cobra.NoArgs,
	}
	format := output.AddFlag(cmd, output.Table, output.Tree, output.JSON, output.YAML, output.CSV)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		nodes, err := askNodes(cmd, t, (*client.Cluster).Maps)
		if err != nil {
			return err
		}
		return mapreport.List(cmd.OutOrStdout(), *format, nodes)
	}
	return cmd
}

func newBPFDumpCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump MAP",
		Short: "Print the entries of a map, decoded",
		Example: `  juneau-top bpf dump policy_ct_map --filter 'pod=shop/db hook=ingress'
  juneau-top bpf dump policy_ct_map --filter 'epoch<current' --limit 0 -o json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usagef("name one map, such as policy_ct_map: 'juneau-top bpf list' shows them all")
			}
			return nil
		},
	}
	flags := cmd.Flags()
	filters := flags.StringArray("filter", nil, "keep only the rows that match this `expression` (repeatable)")
	innerKeys := flags.StringArray("inner-key", nil, "the same as --filter `expression`")
	limit := flags.Int64("limit", 4096, "print at most this many `rows` of each node; 0 for all")
	allNodes := flags.Bool("all-nodes", true, "ask every node up to --max-nodes, unless --node names some")
	wide := flags.Bool("wide", false, "in a table, show every column in full")
	format := output.AddFlag(cmd, output.Table, output.Tree, output.JSON, output.YAML, output.CSV)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *limit < 0 || *limit > math.MaxUint32 {
			return usagef("--limit %d: use a number of rows, or 0 for all", *limit)
		}
		if !*allNodes && len(t.nodes) == 0 {
			return usagef("--all-nodes=false needs --node NAME")
		}
		request := &nodev1.DumpMapRequest{Name: args[0], Filters: slices.Concat(*filters, *innerKeys), Limit: uint32(*limit)}
		nodes, err := askNodes(cmd, t, func(c *client.Cluster, ctx context.Context) client.Results[*maptable.Table] {
			return c.Dump(ctx, request)
		})
		if err != nil {
			return err
		}
		tables := nodes.Values()
		if t.namespace+t.selector != "" && client.PodColumns(tables[0]) == nil {
			return usagef("%s does not take -n or -l: its rows name no Pod", args[0])
		}
		// The nodes have accepted the filter.
		wanted, _ := filter.Parse(tables[0].Columns, request.GetFilters()...)
		caution(cmd, wanted)
		if err := mapreport.Dump(cmd.OutOrStdout(), *format, *wide, tables); err != nil {
			return err
		}
		for _, note := range mapreport.Notes(*format, tables) {
			notice(cmd, "%s", note)
		}
		return nil
	}
	return cmd
}
