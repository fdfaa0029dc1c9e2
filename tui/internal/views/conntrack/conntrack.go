// Package conntrack is the view of policy_ct_map, and of the translations in ct_map.
package conntrack

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/maprows"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/details"
)

// Map is the name of the map.
const Map = flow.ConntrackMap

type entry = *maprows.Row

type entries struct {
	*maprows.Table
	console view.Console
	// all is set while closed and expired entries are shown whatever the filter.
	all bool
}

// New returns the view of the entries of live flows.
func New(console view.Console) view.View {
	v := filtered(console, "")
	v.toggleClosed()
	return v
}

// Open returns the view of a flow's entries, closed ones included.
func Open(console view.Console, f view.Flow) view.View {
	return filtered(console, maprows.Terms(f))
}

func filtered(console view.Console, expr string) *entries {
	v := &entries{console: console, all: true, Table: maprows.New(console, Map, table.Config[entry]{
		Title: "Conntrack", Noun: "entry", Sort: "FLOW", Columns: columns(),
		Empty: screen.Empty{
			Why:    "No flow is tracked",
			Advice: "Entries appear when a Pod's hook admits a flow. Press 3 to trace a pair of Pods and send a probe.",
		},
	})}
	v.setFilter(expr)
	return v
}

// closed reports whether an entry's flow has ended, or has been idle for too long.
func closed(e entry) bool {
	return e.Cell("state") == "closed" || e.Table.Index("expires_in") >= 0 && e.Duration("expires_in") == 0
}

// asksForClosed finds the words of a filter that is about how flows end.
var asksForClosed = regexp.MustCompile(`(?i)\b(state|outcome|expires_in|flags_seen|closed|refused|unanswered|reset)\b`)

// SetFilter implements view.Filterer.
func (v *entries) SetFilter(expr string) error {
	err := v.Table.SetFilter(expr)
	v.hideClosed()
	return err
}

func (v *entries) toggleClosed() {
	v.all = !v.all
	v.hideClosed()
}

func (v *entries) hideClosed() {
	var hiding table.Hiding[entry]
	if !v.all && !asksForClosed.MatchString(v.Filter()) {
		hiding = table.Hiding[entry]{Hides: closed, What: "closed", Empty: screen.Empty{
			Why: "Only closed and expired flows are left", Advice: "Press a to show them.",
		}}
	}
	v.Hide(hiding)
}

func ends(e entry) screen.Line { return details.Ends(e.Flow.Flow, e.Reply) }

// Render implements view.View. A last line repeats the selected entry's ends, if they are long.
func (v *entries) Render(width, height int) []screen.Line {
	const least = 12
	e, selected := v.Selected()
	if !selected || height < least || ends(e).Width() <= details.EndsWidth {
		return v.Table.Render(width, height)
	}
	return append(v.Table.Render(width, height-1), details.Divider(ends(e), width))
}

func columns() []table.Column[entry] {
	return []table.Column[entry]{
		{Title: "FLOW", Min: details.EndsWidth, Compare: byFlow, Cell: ends},
		maprows.Port(),
		maprows.Socket("CLIENT", screen.Dim, func(e entry) flow.End { return e.Flow.From }).Dropped(5),
		maprows.Socket("SERVER", screen.Dim, func(e entry) flow.End { return e.Flow.To }).Dropped(3),
		maprows.Column("VPC", "vpc").Dropped(1),
		maprows.Name("NODE", "node").Shrunk(12).Dropped(7),
		maprows.Column("HOOK", "hook").Abridged(func(e entry) string { return strings.TrimPrefix(e.Cell("hook"), "pod_") }),
		maprows.Column("STATE", "state").Drawn(state),
		maprows.Count("HANDSHAKE", "handshake_us").Drawn(handshake).Spared(1),
		maprows.Count("EPOCH", "epoch").Drawn(epoch),
		maprows.Count("PKTS", "packets").Dropped(6),
		maprows.Count("BYTES", "bytes").Dropped(4),
		maprows.Column("FLAGS", "flags_seen").Dropped(2),
		maprows.Duration("AGE", "age").Dropped(8),
		maprows.Duration("LEFT", "expires_in").Dropped(9),
	}
}

// byFlow keeps a flow's entries together, in the order that its packets meet them.
func byFlow(a, b entry) int {
	x, y := &a.Flow, &b.Flow
	if c := cmp.Or(cmp.Compare(x.From.Pod, y.From.Pod), cmp.Compare(x.To.Pod, y.To.Pod)); c != 0 {
		return c
	}
	if c := cmp.Or(x.From.Addr.Compare(y.From.Addr), x.To.Addr.Compare(y.To.Addr),
		cmp.Compare(x.Protocol, y.Protocol), cmp.Compare(x.To.Port, y.To.Port), cmp.Compare(x.From.Port, y.From.Port)); c != 0 {
		return c
	}
	return cmp.Or(cmp.Compare(identifier(a), identifier(b)), cmp.Compare(turn(a), turn(b)))
}

// identifier tells one ping from another.
func identifier(e entry) uint64 {
	if e.Flow.Protocol.HasPorts() {
		return 0
	}
	return e.Get("sport").Number
}

// turn numbers a flow's entries: the request leaves and arrives, then the reply does.
func turn(e entry) uint64 {
	if e.Reply {
		return e.Get("hook").Number + 2
	}
	return e.Get("hook").Number
}

func revoked(e entry) bool { return e.Get("revoked").Number != 0 }

func audited(e entry) bool { return e.Get("audited").Number != 0 }

// failed reports whether the flow was refused, unanswered or reset, and has not gone on regardless.
func failed(e entry) bool {
	return slices.Contains([]string{"refused", "unanswered", "reset"}, e.Cell("outcome")) && e.Cell("state") != "established"
}

func handshake(e entry) screen.Line {
	micros := e.Get("handshake_us").Number
	if micros == 0 {
		return screen.Text(screen.Dim, "–")
	}
	return screen.Text(screen.Plain, screen.Latency(time.Duration(min(micros, math.MaxUint32))*time.Microsecond))
}

func state(e entry) screen.Line {
	name := e.Cell("state")
	switch {
	case revoked(e):
		return screen.Text(screen.Drop, "✗ revoked")
	case failed(e):
		return screen.Text(screen.Drop, "✗ "+e.Cell("outcome"))
	case audited(e) && name != "closed":
		return screen.Text(screen.Warn, "! audited")
	case name == "established":
		return screen.Text(screen.Pass, name)
	case name == "closed":
		return screen.Text(screen.Dim, name)
	}
	return screen.Text(screen.Plain, name)
}

func epoch(e entry) screen.Line { return epochCell(e.Get("epoch").Number, e.CurrentEpoch()) }

func epochCell(epoch uint64, current uint32) screen.Line {
	if epoch < uint64(current) {
		return screen.Text(screen.Warn, fmt.Sprint("old ", epoch))
	}
	return screen.Text(screen.Plain, fmt.Sprint(epoch))
}

// Bindings implements view.View.
func (v *entries) Bindings() []keys.Binding {
	row, selected := v.Selected()
	others := "all"
	if v.all {
		others = "live"
	}
	return append([]keys.Binding{
		keys.Bind("enter", "flow", "the flow's entries", func() { v.console.Push(newFlow(v.console, row)) }).If(selected),
		showRule(v.console, row).If(selected),
		keys.Bind("a", others, "show closed flows too, or not", v.toggleClosed),
		keys.Bind("H", "hook", "cycle the hook", func() { v.cycle("hook", "hook=pod_egress", "hook=pod_ingress") }),
		keys.Bind("E", "old/new", "cycle the epoch", func() { v.cycle("epoch", "epoch=current", "epoch<current") }),
		keys.Bind("b", "group", "group by hook and epoch", func() { v.console.Push(newGroups(v.console, v.Filter())) }),
		keys.Bind("x", "NAT", "the translations in "+flow.NATMap, func() { v.console.Push(newTranslations(v.console)) }).Minor(),
	}, v.Table.Bindings()...)
}

func showRule(console view.Console, e entry) keys.Binding {
	return keys.Bind("r", "why", "the rule that decided", func() { console.Push(details.OpenFlow(console, e.Flow)) })
}

// cycle replaces the filter's terms on a column with the next of choices, or
// after the last with none. So the keys also teach the language.
func (v *entries) cycle(column string, choices ...string) {
	next := 0
	kept := slices.DeleteFunc(strings.Fields(v.Filter()), func(term string) bool {
		rest, named := strings.CutPrefix(term, column)
		if !named || strings.IndexAny(rest, "=!<>") != 0 || strings.Contains(rest, ",") {
			return false
		}
		next = slices.Index(choices, term) + 1
		return true
	})
	if next < len(choices) {
		kept = append(kept, choices[next])
	}
	v.setFilter(strings.Join(kept, " "))
}

func (v *entries) setFilter(expr string) {
	if err := v.SetFilter(expr); err != nil {
		v.console.Fail(err)
	}
}

// OfEpoch returns the view of the entries that a node last judged under an epoch.
func OfEpoch(console view.Console, node string, epoch uint32) view.View {
	return filtered(console, fmt.Sprintf("node=%s epoch=%d", node, epoch))
}
