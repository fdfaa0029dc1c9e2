package conntrack

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/maprows"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/details"
)

// flowPage shows the entries of one flow side by side.
type flowPage struct {
	*pager.Pager
	console view.Console
	opened  entry
	// entries are the last that were seen, and news says if they are out of date.
	entries []entry
	news    string
}

func newFlow(console view.Console, opened entry) *flowPage {
	v := &flowPage{console: console, opened: opened, entries: []entry{opened}, news: "Asking the nodes for its other entries…"}
	v.Pager = pager.New(v.content, showRule(console, opened)).About(opened.Flow, true)
	return v
}

// Poll implements view.Poller.
func (v *flowPage) Poll() view.Task {
	source, want := view.Answering(v.console), v.opened
	return func(ctx context.Context) view.Apply {
		results := source.Dump(ctx, maprows.Request(source, Map, maprows.Terms(want.Flow)))
		if err := results.Err(); err != nil {
			return func() { v.news = "Stale: " + err.Error() }
		}
		found := slices.DeleteFunc(maprows.Rows(false, results.Values()...), func(e entry) bool { return !sameFlow(e, want) })
		if len(found) == 0 {
			return func() { v.news = "The flow's entries are gone. This is how they were last seen." }
		}
		slices.SortFunc(found, table.By(turn))
		return func() { v.entries, v.news = found, "" }
	}
}

func sameFlow(a, b entry) bool {
	return a.Flow.From.Socket() == b.Flow.From.Socket() && a.Flow.To.Socket() == b.Flow.To.Socket() && identifier(a) == identifier(b)
}

func (v *flowPage) content(width int) []screen.Line {
	const labelWidth, least, most = 10, 17, 48
	f := v.opened.Flow
	lines := details.Title(f.Flow, f.Service()+"  "+text.Count(len(v.entries), "entry"), width)
	if v.news != "" {
		lines = append(lines, screen.Wrap(screen.Warn, v.news, width)...)
	} else {
		lines = append(lines, screen.Wrap(screen.Dim, v.summary(), width)...)
	}
	across := len(v.entries)
	for across > 1 && (width-labelWidth)/across < least {
		across = (across + 1) / 2
	}
	cardWidth := min((width-labelWidth)/across, most)
	if from, to := v.opened.Cell("saddr"), v.opened.Cell("daddr"); max(len(from), len(to)) >= cardWidth {
		// The cards shorten these addresses.
		lines = append(lines, screen.Wrap(screen.Plain, f.From.Socket()+" → "+f.To.Socket(), width)...)
	}
	for row := range slices.Chunk(v.entries, across) {
		lines = append(lines, nil)
		for _, field := range fields() {
			line := screen.Text(screen.Dim, field.label).Fit(labelWidth)
			for _, e := range row {
				line = line.Join(field.cell(e).Cut(cardWidth - 1).Fit(cardWidth))
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func (v *flowPage) summary() string {
	f := v.opened.Flow
	switch {
	case slices.ContainsFunc(v.entries, revoked):
		return "A policy change revoked this flow. It drops both ways until it expires or a later epoch allows it."
	case slices.ContainsFunc(v.entries, failed):
		outcome := v.entries[slices.IndexFunc(v.entries, failed)].Cell("outcome")
		return "Policy let this flow start, and it was " + outcome + ". Press t to trace it."
	case slices.ContainsFunc(v.entries, audited):
		return "Only audit lets this flow pass: enforcing will cut it. Press r for the rule."
	case len(v.entries) >= 4:
		return "Both Pods' hooks admitted it, and each wrote an entry for either direction."
	case f.From.Pod == "" || f.To.Pod == "":
		return "Only one end is a Pod, so there is one pair of entries."
	case turn(v.entries[0]) == 1:
		return fmt.Sprintf("%s let it out, and no picked node shows %s letting it in. Press t to trace it.", f.From, f.Dialled())
	}
	return fmt.Sprintf("%s let it in, and no picked node shows %s letting it out.", f.To, f.From)
}

type field struct {
	label string
	cell  func(entry) screen.Line
}

func fields() []field {
	plain := func(label string, text func(entry) string) field {
		return field{label, func(e entry) screen.Line { return screen.Text(screen.Plain, text(e)) }}
	}
	named := func(label, column string) field {
		return plain(label, func(e entry) string { return e.Cell(column) })
	}
	return []field{
		{"", func(e entry) screen.Line {
			if e.Reply {
				return screen.Text(screen.Heading, "← reply")
			}
			return screen.Text(screen.Heading, "→ request")
		}},
		{"hook", func(e entry) screen.Line { return screen.Text(screen.Strong, e.Cell("hook")) }},
		{"of Pod", func(e entry) screen.Line { return screen.Name(screen.Plain, e.Cell("pod")) }},
		named("on node", "node"),
		{"from", func(e entry) screen.Line { return screen.Name(screen.Plain, e.Cell("saddr")) }},
		{"to", func(e entry) screen.Line { return screen.Name(screen.Plain, e.Cell("daddr")) }},
		plain("ports", func(e entry) string {
			if !e.Flow.Protocol.HasPorts() {
				return "none"
			}
			return e.Cell("sport") + " → " + e.Cell("dport")
		}),
		{"state", state},
		{"outcome", func(e entry) screen.Line {
			outcome := screen.Text(screen.Plain, cmp.Or(e.Cell("outcome"), "none"))
			if e.Get("handshake_us").Number == 0 {
				return outcome
			}
			return outcome.Join(screen.Pad(1), handshake(e))
		}},
		{"epoch", epoch},
		plain("packets", func(e entry) string { return text.Number(e.Get("packets").Number) }),
		plain("bytes", func(e entry) string { return text.Number(e.Get("bytes").Number) }),
		named("flags", "flags_seen"),
		plain("age", func(e entry) string { return screen.Age(e.Duration("age")) }),
		plain("time left", func(e entry) string { return screen.Age(e.Duration("expires_in")) }),
	}
}
