package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/event/history/clickhouse"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// fleetLookback is the period that ClickHouse is asked about without --since.
const fleetLookback = time.Hour

// past holds the flags that say which period a command is about, and where it reads that.
type past struct {
	target       *target
	since, until string
	files        []string
	// url, credentials and cluster are for ClickHouse.
	url, credentials, cluster string

	// period is set by parse.
	period client.Period
}

// addFlags adds all but --from.
func (p *past) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&p.since, "since", "", "start at this `time`: a duration such as 5m or 2d, a time such as 03:00, or RFC 3339")
	flags.StringVar(&p.until, "until", "", "end at this `time` (default: now)")
	flags.StringVar(&p.url, "history", "", "read the history of all nodes from the ClickHouse at this `URL`")
	flags.StringVar(&p.credentials, "history-secret", "",
		"`folder` with ClickHouse's username, password and ca.crt (default: $JUNEAU_HISTORY_USER and $JUNEAU_HISTORY_PASSWORD)")
	flags.StringVar(&p.cluster, "cluster-name", "", "with --history, read only the cluster of this `name`")
}

func (p *past) addFromFlag(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&p.files, "from", nil, "read this `file`: a recording, or a flow log, a folder of them or - (repeatable)")
}

// parse checks the flags, and reads the period.
func (p *past) parse() (err error) {
	switch {
	case p.url == "" && p.credentials+p.cluster != "":
		return usagef("--history-secret and --cluster-name go with --history")
	case p.url != "" && len(p.files) > 0:
		return usagef("--history and --from are two sources: pass only one")
	case len(p.files) > 1 && slices.ContainsFunc(p.files, recording.Is):
		return usagef("--from takes one recording, or any number of flow logs")
	}
	for _, pattern := range p.target.nodes {
		if _, err := path.Match(pattern, ""); err != nil && !p.isLive() {
			return usagef("--node %q: %w", pattern, err)
		}
	}
	if p.period, err = client.ParsePeriod(p.since, p.until, time.Now()); err != nil {
		return usageError(err)
	}
	return nil
}

func (p *past) isLive() bool { return p.url == "" && len(p.files) == 0 }

func (p *past) isLog() bool { return len(p.files) > 0 && !recording.Is(p.files[0]) }

// lookBack gives the period a length, unless it has a start.
func (p *past) lookBack(length time.Duration) {
	if p.period.Since.IsZero() {
		p.period.Since = cmp.Or(p.period.Until, time.Now()).Add(-length)
	}
}

// fleet returns the reader of --history, which no scope narrows.
func (p *past) fleet() (client.PastReader, error) {
	credentials := clickhouse.Credentials{User: os.Getenv("JUNEAU_HISTORY_USER"), Password: os.Getenv("JUNEAU_HISTORY_PASSWORD")}
	var err error
	if p.credentials != "" {
		if credentials, err = clickhouse.ReadCredentials(p.credentials); err != nil {
			return nil, err
		}
	}
	fleet := client.Fleet{Cluster: p.cluster}
	if fleet.Database, err = clickhouse.Open(p.url, credentials); err != nil {
		return nil, usagef("--history: %w", err)
	}
	if len(p.target.nodes) > 0 {
		fleet.Selects = p.target.selects
	}
	return fleet, nil
}

// ask puts a question about the period to the nodes, to ClickHouse or to the files, within the scope.
// It warns of the nodes that fail, and returns the others' answers. also, if set, may ask live nodes for more.
func (p *past) ask(cmd *cobra.Command, q client.PastQuery, also func(*client.Cluster)) (client.Results[*nodev1.History], error) {
	if p.url != "" {
		p.lookBack(fleetLookback)
	}
	q.Period = p.period
	if p.isLive() {
		return askNodes(cmd, p.target, func(c *client.Cluster, ctx context.Context) client.Results[*nodev1.History] {
			results := c.Past(ctx, q)
			if also != nil && results.Err() == nil {
				also(c)
			}
			return results
		})
	}
	scope, err := p.target.scope()
	if err != nil {
		return nil, err
	}
	var reader client.PastReader
	switch given := p.target.given(); {
	case p.url != "":
		reader, err = p.fleet()
	case len(given) > 0:
		err = usagef("--from reads only its files: leave out %s", given[0])
	case p.isLog() && scope.Selector() != "":
		err = usagef("a flow log holds no labels: in place of -l, use -n or a --filter on workload")
	case p.isLog():
		reader = p.logs(cmd)
	default:
		reader, err = p.recording(cmd)
	}
	if err != nil {
		return nil, err
	}
	results, err := answers(cmd, scope.Past(reader).Past(cmd.Context(), q))
	// ClickHouse has a name for a cluster that has none. If that is the only one, its rows are as its nodes give them.
	if clusters := client.ByCluster(results.Values()); len(clusters) == 1 {
		for _, h := range clusters[clickhouse.DefaultCluster] {
			h.Cluster = ""
		}
	}
	return results, err
}

// logs returns the reader of the flow logs, narrowed to --node.
func (p *past) logs(cmd *cobra.Command) client.PastReader {
	logs := recording.Logs{Paths: p.files, Stdin: cmd.InOrStdin(), Warn: func(format string, args ...any) { notice(cmd, "warning: "+format, args...) }}
	return client.PastFunc(func(ctx context.Context, q client.PastQuery) client.Results[*nodev1.History] {
		all := logs.Past(ctx, q)
		picked := slices.DeleteFunc(slices.Clone(all), func(r client.Result[*nodev1.History]) bool { return r.Err == nil && !p.target.selects(r.Node) })
		if len(picked) == 0 && len(all) > 0 {
			known := text.Names(all, func(r client.Result[*nodev1.History]) string { return r.Node })
			return append(picked, client.Result[*nodev1.History]{Err: nearest.Unknown("node", p.target.nodes[0], known)})
		}
		return picked
	})
}

// recording opens the recording at its end, narrowed to --node.
func (p *past) recording(cmd *cobra.Command) (*recording.Player, error) {
	player, err := openRecording(cmd, p.files[0])
	if err != nil {
		return nil, err
	}
	player.SetPaused(true)
	player.Seek(player.Length())
	if flaw := player.Flaw(); flaw != nil {
		notice(cmd, "warning: %s is %v at %s", p.files[0], flaw, history.Moment(player.Now(), time.Now()))
	}
	picked, err := p.target.only(player.Cluster)
	if err != nil {
		return nil, err
	}
	return player.Only(picked.Nodes()...)
}

// coverage says what period the answers cover and whose they are, and where the gaps are.
// Unless they are about events, the gaps that concern only events are left out.
func (p *past) coverage(results client.Results[*nodev1.History], ofEvents bool) (period string, gaps []string) {
	const shown = 8
	c, now := client.CoverageOf(results), time.Now()
	if period = c.Sentence(p.period, now); p.url != "" {
		period += " (" + text.Count(c.Nodes, "node")
		if names := slices.Sorted(maps.Keys(client.ByCluster(results.Values()))); len(names) > 3 {
			period += " of " + text.Count(len(names), "cluster")
		} else if list := strings.Join(names, ", "); list != "" {
			period += " of " + list
		}
		period += ")"
	}
	c.Gaps = slices.DeleteFunc(c.Gaps, func(g client.Gap) bool {
		return !ofEvents && (g.Cause == nodev1.GapCause_GAP_CAUSE_EVENTS_LOST || g.Cause == nodev1.GapCause_GAP_CAUSE_SUMMED || g.Cause == nodev1.GapCause_GAP_CAUSE_ADMISSIONS)
	})
	// An answer that was cut short is the first thing to know.
	isCut := func(g client.Gap) bool { return g.Cause == nodev1.GapCause_GAP_CAUSE_LIMIT }
	if i := slices.IndexFunc(c.Gaps, isCut); i > 0 {
		c.Gaps[0], c.Gaps[i] = c.Gaps[i], c.Gaps[0]
	}
	for _, gap := range c.Gaps[:min(len(c.Gaps), shown)] {
		gaps = append(gaps, gap.Sentence(now))
	}
	if more := len(c.Gaps) - shown; more > 0 {
		gaps = append(gaps, fmt.Sprintf("and %s more: narrow the period or --node to see them", text.Number(more)))
	}
	return period, gaps
}

// sayCoverage prints the coverage of answers that hold a part.
func (p *past) sayCoverage(cmd *cobra.Command, results client.Results[*nodev1.History], part nodev1.HistoryPart) {
	period, gaps := p.coverage(results, part == history.Events)
	notice(cmd, "period: %s", period)
	for _, gap := range gaps {
		notice(cmd, "gap: %s", gap)
	}
}
