package main

import (
	"slices"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/cli/watch"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/filter"
)

func newEventsCommand(t *target) *cobra.Command {
	var (
		query  client.EventQuery
		p      = &past{target: t}
		follow bool
	)
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Print drops, failed connections and admitted flows",
		Example: `  juneau-top events --filter verdict=drop --since 5m
  juneau-top events --since 02:55 --until 03:10 -n shop
  juneau-top events --follow --filter 'pod=shop/db port=5432' -o json`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on with live events until interrupted")
	p.addFlags(cmd)
	p.addFromFlag(cmd)
	cmd.Flags().StringArrayVar(&query.Filters, "filter", nil, "print only the events that match this `expression` (repeatable)")
	format := output.AddFlag(cmd, output.Table, output.JSON)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := p.parse(); err != nil {
			return err
		}
		if follow && (p.until != "" || !p.isLive()) {
			return usagef("--follow goes on with the nodes' live events: leave out --until, --from and --history")
		}
		wanted, err := event.ParseFilter(query.Filters...)
		if err != nil {
			return usageError(err)
		}
		caution(cmd, wanted)
		out := report.NewEvents(cmd.OutOrStdout(), *format)
		if !follow {
			return printEvents(cmd, p, query.Filters, out)
		}
		cluster, err := t.survey(cmd)
		if err != nil {
			return err
		}
		defer cluster.Close()
		defer cluster.Watch(cmd.Context())()
		if p.since != "" {
			if query.Since, err = catchUp(cmd, p, cluster, query.Filters, out); err != nil {
				return err
			}
		}
		return watch.Events(cmd.Context(), cluster, query, out, notifier(cmd))
	}
	return cmd
}

// catchUp prints the period's events from the nodes' history, up to a moment ago. It returns that moment, at which to go on live.
func catchUp(cmd *cobra.Command, p *past, cluster *client.Cluster, filters []string, out *report.Events) (time.Time, error) {
	seam := time.Now().Add(-client.Overlap)
	if !p.period.Since.Before(seam) {
		return p.period.Since, nil
	}
	q := client.PastQuery{Period: p.period, Parts: []nodev1.HistoryPart{history.Events, history.Admissions}, EventFilters: filters}
	results, err := answers(cmd, cluster.Past(cmd.Context(), q))
	if err != nil {
		return seam, err
	}
	// A query that ended at the seam would fold the repeats that the nodes still have one by one.
	for _, h := range results.Values() {
		h.Events = slices.DeleteFunc(h.Events, func(e *nodev1.Event) bool { return e.GetTime() >= seam.UnixNano() })
	}
	p.sayCoverage(cmd, results, history.Events)
	return seam, out.WriteHistory(results, cluster.Losses(cmd.Context(), client.Period{Since: p.period.Since, Until: seam}))
}

// caution warns of a filter that may not say what was meant.
func caution(cmd *cobra.Command, f *filter.Filter) {
	if f.Caution() != "" {
		notice(cmd, "warning: %s", f.Caution())
	}
}

func printEvents(cmd *cobra.Command, p *past, filters []string, out *report.Events) error {
	q := client.PastQuery{Parts: []nodev1.HistoryPart{history.Events}, EventFilters: filters}
	// Admissions soon leave a node's memory. Without them, a period that has ended always gives the same rows.
	toNow := p.isLive() && p.until == ""
	admissions := toNow || len(p.files) > 0
	if admissions {
		q.Parts = append(q.Parts, history.Admissions)
	}
	var losses client.Results[[]*nodev1.Loss]
	results, err := p.ask(cmd, q, func(cluster *client.Cluster) {
		if toNow {
			losses = cluster.Losses(cmd.Context(), p.period)
		}
	})
	if err != nil {
		return err
	}
	p.sayCoverage(cmd, results, history.Events)
	if !admissions {
		notice(cmd, "history keeps drops and failures: 'juneau-top flows' counts the admitted flows")
	}
	switch {
	case slices.ContainsFunc(results.Values(), func(h *nodev1.History) bool { return len(h.GetEvents()) > 0 }):
	case toNow:
		notice(cmd, "no recent event matches: --follow waits for one")
	default:
		notice(cmd, "no event matches")
	}
	return out.WriteHistory(results, losses)
}

func notifier(cmd *cobra.Command) watch.Notify {
	return func(s string) { notice(cmd, "%s", s) }
}
