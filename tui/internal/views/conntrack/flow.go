package conntrack

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/juneau-top/juneau-top/internal/flow"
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
	// entries and translations are the last that were seen, and news says if they are out of date.
	entries, translations []entry
	news                  string
}

func newFlow(console view.Console, opened entry) *flowPage {
	v := &flowPage{console: console, opened: opened, entries: []entry{opened}, news: "Asking the nodes for its other entries…"}
	if isTranslation(opened) {
		v.entries, v.translations = nil, v.entries
	}
	v.Pager = pager.New(v.content, showRule(console, opened)).About(opened.Flow, true)
	return v
}

// Poll implements view.Poller.
func (v *flowPage) Poll() view.Task {
	source, want := view.Answering(v.console), tuple(v.opened)
	return func(ctx context.Context) view.Apply {
		flows := []flow.Flow{want}
		// An agent of an earlier release has no such map, and translates nothing.
		translations, _ := lookUp(ctx, source, flow.NATMap, flows)
		if len(translations) > 0 {
			// The backend's hook tracks the flow as it is after the translation.
			flows = []flow.Flow{tuple(translations[0]), arriving(translations[0])}
		}
		found, err := lookUp(ctx, source, Map, flows)
		switch {
		case err != nil:
			return func() { v.news = "Stale: " + err.Error() }
		case len(found)+len(translations) == 0:
			return func() { v.news = "The flow's entries are gone. This is how they were last seen." }
		}
		return func() { v.entries, v.translations, v.news = found, translations, "" }
	}
}

// lookUp returns a map's entries for a flow, which may go by several tuples, in the order that its packets meet them.
func lookUp(ctx context.Context, source view.Source, name string, tuples []flow.Flow) (found []entry, err error) {
	for _, want := range slices.CompactFunc(slices.Clone(tuples), sameFlow) {
		terms := view.Flow{Flow: want.WithoutIdentifier()}
		terms.Vpc = 0 // A translation may cross into Vpc default.
		results := source.Dump(ctx, maprows.Request(source, name, maprows.Terms(terms)))
		if err := results.Err(); err != nil {
			return nil, err
		}
		for _, e := range maprows.Rows(false, results.Values()...) {
			if sameFlow(tuple(e), want) || isTranslation(e) && sameFlow(arriving(e), want) {
				found = append(found, e)
			}
		}
	}
	slices.SortFunc(found, table.By(turn))
	return found, nil
}

// tuple returns an entry's flow with the identifier of a ping as both ports.
func tuple(e entry) flow.Flow {
	f := e.Flow.Flow
	if isTranslation(e) {
		f, _ = flow.Translation(e.Row)
	} else if !f.Protocol.HasPorts() {
		f.From.Port = uint16(identifier(e) & 0xffff)
		f.To.Port = f.From.Port
	}
	return f
}

func sameFlow(a, b flow.Flow) bool {
	return a.From.AddrPort() == b.From.AddrPort() && a.To.AddrPort() == b.To.AddrPort() && a.Vpc == b.Vpc
}

func (v *flowPage) content(width int) []screen.Line {
	f := v.opened.Flow
	lines := details.Title(f.Flow, f.Service()+"  "+text.Count(len(v.entries)+len(v.translations), "entry"), width)
	if v.news != "" {
		lines = append(lines, screen.Wrap(screen.Warn, v.news, width)...)
	} else {
		lines = append(lines, screen.Wrap(screen.Dim, v.summary(), width)...)
	}
	if _, cardWidth := cardLayout(len(v.entries), width); max(len(v.opened.Cell("saddr")), len(v.opened.Cell("daddr"))) >= cardWidth {
		// The cards shorten these addresses.
		lines = append(lines, screen.Wrap(screen.Plain, f.From.Socket()+" → "+f.To.Socket(), width)...)
	}
	if len(v.translations) == 0 {
		return append(lines, cards(v.entries, fields(), width)...)
	}
	section := func(title string, cards []screen.Line) {
		if len(cards) > 0 {
			lines = append(append(lines, nil, screen.Text(screen.Strong, title)), cards[1:]...)
		}
	}
	at := v.translations[0]
	section(fmt.Sprintf("%s on %s", flow.NATMap, at.Cell("node")), cards(v.translations, natFields(), width))
	section(Map, cards(v.entries, fields(), width))
	return lines
}

const labelWidth = 10

// cardLayout returns how many of the cards go side by side, and how wide each is.
func cardLayout(count, width int) (across, cardWidth int) {
	const least, most = 17, 48
	across = max(count, 1)
	for across > 1 && (width-labelWidth)/across < least {
		across = (across + 1) / 2
	}
	return across, min((width-labelWidth)/across, most)
}

// cards lays entries out side by side. An empty line leads each row of them.
func cards(entries []entry, fields []field, width int) (lines []screen.Line) {
	across, cardWidth := cardLayout(len(entries), width)
	for row := range slices.Chunk(entries, across) {
		lines = append(lines, nil)
		for _, field := range fields {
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
	f := v.opened.Flow.Flow
	if len(v.translations) > 0 {
		f = beyond(v.translations[0])
	}
	switch {
	case len(v.entries) == 0:
		return "Policy no longer tracks this flow. A translation admits nothing, and the next sweep deletes it."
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

func plain(label string, text func(entry) string) field {
	return field{label, func(e entry) screen.Line { return screen.Text(screen.Plain, text(e)) }}
}

func named(label, column string) field {
	return plain(label, func(e entry) string { return e.Cell(column) })
}

func heading(e entry) screen.Line {
	if e.Reply {
		return screen.Text(screen.Heading, "← reply")
	}
	return screen.Text(screen.Heading, "→ request")
}

func fields() []field {
	return []field{
		{"", heading},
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
