package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/cli/watch"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/filter"
)

func newEventsCommand(t *target) *cobra.Command {
	var (
		query  client.EventQuery
		since  string
		follow bool
	)
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Print recent drops and admitted flows",
		Example: `  juneau-top events --filter verdict=drop --since 5m
  juneau-top events --follow --filter 'pod=shop/db port=5432' -o json`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on with live events until interrupted")
	cmd.Flags().StringVar(&since, "since", "", "start at this `time`: a duration such as 5m, or RFC 3339")
	cmd.Flags().StringArrayVar(&query.Filters, "filter", nil, "print only the events that match this `expression` (repeatable)")
	format := output.AddFlag(cmd, output.Table, output.JSON)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if query.Since, err = parseSince(since); err != nil {
			return err
		}
		wanted, err := event.ParseFilter(query.Filters...)
		if err != nil {
			return usageError(err)
		}
		caution(cmd, wanted)
		cluster, err := t.survey(cmd)
		if err != nil {
			return err
		}
		defer cluster.Close()
		out := report.NewEvents(cmd.OutOrStdout(), *format)
		if follow {
			defer cluster.Watch(cmd.Context())()
			return watch.Events(cmd.Context(), cluster, query, out, notifier(cmd))
		}
		return printHistory(cmd, cluster, query, out)
	}
	return cmd
}

// caution warns of a filter that may not say what was meant.
func caution(cmd *cobra.Command, f *filter.Filter) {
	if f.Caution() != "" {
		notice(cmd, "warning: %s", f.Caution())
	}
}

func printHistory(cmd *cobra.Command, cluster client.EventReader, query client.EventQuery, out *report.Events) error {
	results, err := answers(cmd, cluster.History(cmd.Context(), query))
	if err != nil {
		return err
	}
	var batches []client.Update
	events := 0
	for _, r := range results {
		batches = append(batches, client.Update{Node: r.Node, Events: r.Value.GetEvents(), Losses: r.Value.GetLosses()})
		events += len(r.Value.GetEvents())
	}
	if events == 0 {
		notice(cmd, "no recent event matches: --follow waits for one")
	}
	return out.Write(batches)
}

func parseSince(s string) (time.Time, error) {
	if s == "" {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(s); err == nil && ago >= 0 {
		return time.Now().Add(-ago), nil
	}
	if at, err := time.Parse(time.RFC3339, s); err == nil {
		return at, nil
	}
	return time.Time{}, usagef("--since %q: use a duration such as 90s or 5m, or a time such as 2006-01-02T15:04:05Z", s)
}

func notifier(cmd *cobra.Command) watch.Notify {
	return func(s string) { notice(cmd, "%s", s) }
}
