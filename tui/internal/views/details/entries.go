package details

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/maprows"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// shownEntries is all the entries of one connection.
const shownEntries = 4

// entries is the first few of a flow's conntrack entries.
type entries struct {
	rows  []*maprows.Row
	total int
	// partial is set if some node did not answer.
	partial bool
}

// tracked is false where there is no flow for conntrack to know.
func (p *page) tracked() bool {
	return p.event == nil || !p.elsewhere() && p.judged() && len(p.event.GetSaddr()) > 0
}

func fetchEntries(ctx context.Context, source view.Source, f view.Flow) (entries, error) {
	results := source.Dump(ctx, &nodev1.DumpMapRequest{Name: flow.ConntrackMap, Filters: []string{maprows.Terms(f)}, Limit: maxEntries})
	found := entries{partial: len(results.Failures()) > 0, rows: maprows.Rows(false, results.Values()...)}
	for _, dump := range results.Values() {
		found.total += dump.Matched
	}
	// The order is that in which a request, and then its reply, meet the entries.
	slices.SortStableFunc(found.rows, func(a, b *maprows.Row) int {
		return cmp.Or(cmp.Compare(a.Flow.From.Port, b.Flow.From.Port),
			cmp.Compare(a.Get("direction").Number, b.Get("direction").Number), cmp.Compare(a.Get("hook").Number, b.Get("hook").Number))
	})
	found.rows = found.rows[:min(len(found.rows), shownEntries)]
	return found, results.Err()
}

func (p *page) conntrack(width int) []screen.Line {
	if !p.tracked() {
		return nil
	}
	found := p.entries.value
	title := "Conntrack"
	if p.past() {
		title += " now"
	}
	if found.total > 0 {
		title += ", " + text.Count(found.total, "entry")
	}
	lines := append(heading(title, "C", "entries", width), p.entries.news(width)...)
	switch {
	case !p.entries.known:
		return lines
	case found.partial:
		lines = append(lines, screen.Text(screen.Warn, "A node is away, and its entries are missing."))
	case found.total == 0 && event.Denied(p.event):
		return append(lines, screen.Text(screen.Dim, "No entry: a hook tracks only what it admits."))
	case found.total == 0:
		return append(lines, screen.Text(screen.Dim, "No entry: the flow has ended, or was never tracked."))
	}
	rows := make([][]screen.Line, len(found.rows))
	for i, row := range found.rows {
		rows[i] = entryCells(row)
	}
	return append(lines, align(rows, width)...)
}

// entryCells puts last what a narrow screen can best do without.
func entryCells(r *maprows.Row) []screen.Line {
	arrow, state, epoch := "→ ", screen.Text(screen.Plain, r.Cell("state")), screen.Text(screen.Plain, "epoch "+r.Cell("epoch"))
	if r.Reply {
		arrow = "← "
	}
	if r.Get("revoked").Number != 0 {
		state = screen.Text(screen.Drop, "✗ revoked")
	} else if r.Get("audited").Number != 0 {
		state = screen.Text(screen.Warn, "! audited")
	}
	if r.Get("epoch").Number < uint64(r.CurrentEpoch()) {
		epoch = screen.Text(screen.Warn, fmt.Sprint("old epoch ", r.Get("epoch").Number))
	}
	return []screen.Line{
		screen.Text(screen.Accent, arrow).Add(screen.Plain, r.Cell("hook")),
		screen.Name(screen.Plain, r.Cell("pod")),
		state, epoch,
		screen.Text(screen.Dim, text.Count(r.Get("packets").Number, "packet")),
		screen.Text(screen.Dim, screen.Age(r.Duration("expires_in"))+" left"),
		screen.Text(screen.Dim, r.Cell("node")),
	}
}

// align lays cells out in columns, as many as fit.
func align(rows [][]screen.Line, width int) []screen.Line {
	const gap = 2
	lines := make([]screen.Line, len(rows))
	for column := 0; len(rows) > 0 && column < len(rows[0]); column++ {
		var widest int
		for _, row := range rows {
			widest = max(widest, row[column].Width())
		}
		if widest = min(widest, width/3); lines[0].Width()+widest > width {
			break
		}
		for i, row := range rows {
			lines[i] = lines[i].Join(row[column].Fit(widest), screen.Pad(gap))
		}
	}
	for i, line := range lines {
		lines[i] = line[:max(len(line)-1, 0)]
	}
	return lines
}
