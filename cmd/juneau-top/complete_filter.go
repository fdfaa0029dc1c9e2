package main

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/filter"
)

// eventFilter needs the target only for values such as Pods, which it takes from
// the Pods themselves and from the recent events.
func (c completer) eventFilter(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return offerTerms(typed, event.Columns(), func(yield func(filter.Row) bool) {
		var rows []filter.Row
		c.ask(cmd, func(ctx context.Context, cluster *client.Cluster) {
			pods, _ := cluster.Pods(ctx) // There are then none to offer.
			for _, pod := range pods {
				for _, addr := range client.Addresses(pod) {
					e := &nodev1.Event{SrcPod: pod.GetName(), DstPod: pod.GetName(), Saddr: addr.AsSlice(), Daddr: addr.AsSlice()}
					e.SrcWorkload, e.DstWorkload = pod.GetWorkload(), pod.GetWorkload()
					rows = append(rows, &event.Row{Event: e, Node: pod.GetNode()})
				}
			}
			for _, node := range cluster.History(ctx, client.EventQuery{}).Answers() {
				events := node.Value.GetEvents()
				for _, e := range events[max(len(events)-sampledRows, 0):] {
					rows = append(rows, &event.Row{Event: e, Node: node.Node})
				}
			}
		})
		slices.Values(rows)(yield)
	})
}

// sampledRows is how many rows of each node are read for the values to offer.
const sampledRows = 500

func (c completer) mapFilter(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var columns []filter.Column
	var rows []filter.Row
	c.ask(cmd, func(ctx context.Context, cluster *client.Cluster) {
		for _, dump := range cluster.Dump(ctx, &nodev1.DumpMapRequest{Name: args[0], Limit: sampledRows}).Values() {
			if columns == nil {
				columns = dump.Columns
			}
			// Nodes may run different versions.
			if slices.EqualFunc(columns, dump.Columns, func(a, b filter.Column) bool { return a.Name == b.Name }) {
				for i := range dump.Rows {
					rows = append(rows, &dump.Rows[i])
				}
			}
		}
	})
	if columns == nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return offerTerms(typed, columns, slices.Values(rows))
}

// offerTerms completes the last term of a filter.
func offerTerms(typed string, columns []filter.Column, rows iter.Seq[filter.Row]) ([]string, cobra.ShellCompDirective) {
	// A shell passes on an opening quote that is not closed yet.
	typed = strings.TrimLeft(typed, `'"`)
	start, endings := filter.Complete(columns, typed, rows)
	for i, ending := range endings {
		endings[i] = typed[:start] + ending
	}
	exprs, directive := offer(typed, endings)
	if slices.ContainsFunc(exprs, func(expr string) bool { return strings.HasSuffix(expr, "=") }) {
		directive |= cobra.ShellCompDirectiveNoSpace
	}
	return exprs, directive
}
