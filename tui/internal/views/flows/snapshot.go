package flows

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// windows are the periods that w goes through. Zero is all that the nodes have kept.
var windows = [...]time.Duration{time.Minute, 5 * time.Minute, 0}

// snapshot is the flows at one poll. It never changes.
type snapshot struct {
	table *traffic.Table
	// rows are worst first.
	rows  []*row
	byKey map[traffic.Key]*row
	// missing names the picked nodes that gave no report.
	missing []string
	// empty says why there are no rows.
	empty screen.Empty
	// counted is false if no node counts flows, and in the past, of which the header tells.
	counted bool
	// amongClusters is set if the rows are of several clusters.
	amongClusters bool
}

// newSnapshot orders a table's rows, and carries their trends on from the last snapshot, which may be nil.
func newSnapshot(t *traffic.Table, last *snapshot) *snapshot {
	s := &snapshot{table: t, rows: make([]*row, len(t.Rows)), byKey: make(map[traffic.Key]*row, len(t.Rows)), amongClusters: t.SpansClusters()}
	var before map[traffic.Key]*row
	var elapsed time.Duration
	if last != nil {
		before = last.byKey
		// Two counts can be subtracted only if they start at the same time.
		if t.Since.Sub(last.table.Since).Abs() < time.Second {
			elapsed = t.Until.Sub(last.table.Until)
		}
	}
	for i := range t.Rows {
		r := newRow(t, &t.Rows[i])
		r.weight, r.amongClusters = r.load(), s.amongClusters
		if was := before[r.Key]; was != nil {
			r.follow(was, elapsed)
		}
		s.rows[i], s.byKey[r.Key] = r, r
	}
	slices.SortFunc(s.rows, worstFirst)
	return s
}

// narrowed returns the rows, with only the pairs that pass a filter in their counts. A row with no such pair stays whole.
func (s *snapshot) narrowed(expr string) []*row {
	if expr == "" {
		return s.rows
	}
	kept := s.filtered(expr).Rows
	parts := map[traffic.Key]*row{}
	for i := range kept {
		if whole := s.byKey[kept[i].Key]; len(kept[i].Pairs) < len(whole.Pairs) {
			part := newRow(s.table, &kept[i])
			part.whole, part.weight, part.amongClusters = whole.Row, whole.weight, s.amongClusters
			parts[part.Key] = part
		}
	}
	rows := make([]*row, len(s.rows))
	for i, r := range s.rows {
		rows[i] = cmp.Or(parts[r.Key], r)
	}
	slices.SortFunc(rows, worstFirst)
	return rows
}

// filtered returns the pairs that pass a filter which a view has accepted.
func (s *snapshot) filtered(expr string) *traffic.Table {
	f, _ := filter.Parse(traffic.Columns(), expr)
	return s.table.Filter(f)
}

func worstFirst(a, b *row) int {
	if order := cmp.Or(cmp.Compare(b.health, a.health), cmp.Compare(b.weight, a.weight)); order != 0 {
		return order
	}
	return cmp.Compare(a.id, b.id)
}

// load is the rate of a row's failures if it has any, and else that of its flows.
func (r *row) load() float64 { return r.perSecond(cmp.Or(r.Failed(), r.Opened)) }

// follow continues a row from the last poll. It keeps its weight until its load
// has halved or doubled, so that rows of about the same load do not trade places.
func (r *row) follow(was *row, elapsed time.Duration) {
	if r.health == was.health && r.weight < 2*was.weight && was.weight < 2*r.weight {
		r.weight = was.weight
	}
	if r.trend = was.trend; elapsed > 0 && r.Opened >= was.Opened {
		kept := r.trend[max(len(r.trend)-trendLength+1, 0):]
		r.trend = append(slices.Clip(kept), float64(r.Opened-was.Opened)/elapsed.Seconds())
	}
}

// note says what period the counts cover, and whose are not among them.
func (s *snapshot) note() screen.Line {
	if !s.counted {
		return nil
	}
	note := screen.Text(screen.Dim, "last "+screen.Age(s.table.Period()))
	if len(s.missing) == 1 {
		return note.Add(screen.Warn, "  no counts from "+s.missing[0])
	} else if len(s.missing) > 1 {
		return note.Add(screen.Warn, "  no counts from "+text.Count(len(s.missing), "node"))
	}
	return note
}

// reader reads the nodes' flows for the table and for the pages that open from it.
type reader struct {
	console view.Console
	// window is an index of windows.
	window int
	// last is nil until the first poll has ended.
	last *snapshot
}

// poll returns the task that reads a snapshot. show runs off the UI goroutine.
func (r *reader) poll(fail func(error) view.Apply, show func(*snapshot) view.Apply) view.Task {
	if view.InPast(r.console) {
		return r.recall(fail, show)
	}
	source, picked, recorded := view.Answering(r.console), r.console.Source().Nodes(), view.Recorded(r.console)
	scope, last := view.Scope(r.console), r.last
	var query client.FlowQuery
	if window := windows[r.window]; window > 0 {
		query.Since = r.console.Now().Add(-window)
	}
	return func(ctx context.Context) view.Apply {
		results := source.Flows(ctx, query)
		err := results.Err()
		// An old agent lacks the call, and an old recording the snapshot.
		broken := func(f *client.NodeError) bool {
			return status.Code(f.Err) != codes.Unimplemented && status.Code(f.Err) != codes.NotFound
		}
		if err != nil && slices.ContainsFunc(results.Failures(), broken) {
			return fail(err)
		}
		t := traffic.Merge(results.Values()...).Within(scope)
		s := newSnapshot(t, last)
		answered := map[string]bool{}
		for _, result := range results.Answers() {
			answered[result.Node] = true
		}
		s.missing = slices.DeleteFunc(slices.Clone(picked), func(node string) bool { return answered[node] })
		s.counted = err == nil
		s.empty = s.whyEmpty(scope, recorded)
		return r.keep(s, show(s))
	}
}

func (s *snapshot) whyEmpty(scope *client.Scope, recorded bool) screen.Empty {
	switch period := screen.Age(s.table.Period()); {
	case !s.counted && recorded:
		return screen.Empty{Why: "This recording holds no flow counts", Advice: "It was made by, or from, a version that does not count flows. Press 2 for its events."}
	case !s.counted:
		return screen.Empty{Why: "The agents do not count flows", Advice: "They are older than this console: upgrade juneau-node. Meanwhile, press 4 for the open flows."}
	case scope != nil:
		return screen.Empty{Why: fmt.Sprintf("No Pod of %s has had a flow in the last %s", scope, period), Advice: "Press w to look further back, or widen the scope."}
	default:
		return screen.Empty{Why: "No Pod has had a flow in the last " + period, Advice: "Flows appear here as Pods connect. Press w to look further back."}
	}
}

func (r *reader) windowKey() keys.Binding {
	return keys.Bind("w", "period", "count over 1 minute, 5, or all", func() {
		r.window = (r.window + 1) % len(windows)
		if window := windows[r.window]; window > 0 {
			r.console.Notify("Counting over the last " + text.Count(int(window.Minutes()), "whole minute") + " and the current one")
		} else {
			r.console.Notify("Counting all that the nodes have kept")
		}
		r.console.Refresh()
	}).Minor().If(!view.InPast(r.console))
}
