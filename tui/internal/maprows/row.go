// Package maprows shows a BPF map of every node as one live table.
package maprows

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/fit"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// Row is one entry of a map on one node.
type Row struct {
	*maptable.Row
	// Flow is the entry's flow, initiator first, if the map is keyed by one.
	Flow view.Flow
	// Reply says that the entry runs against Flow.
	Reply bool
	// Stale says that the node is away and this is what it last showed.
	Stale bool
}

// Rows returns the rows of dumps.
func Rows(stale bool, dumps ...*maptable.Table) []*Row {
	var pointers []*Row
	for _, dump := range dumps {
		owner, epoch := dump.Index("pod"), dump.Index("epoch")
		rows := make([]Row, len(dump.Rows))
		for i, entry := range flow.Entries(dump) {
			r := &rows[i]
			r.Row, r.Reply, r.Stale, r.Flow.Flow = &dump.Rows[i], entry.Reply, stale, entry.WithoutIdentifier()
			r.Flow.At = view.Place{Node: dump.Node, Pod: policy.PodName(r.Value(owner).Text), Epoch: uint32(r.Value(epoch).Number & 0xffffffff)}
			pointers = append(pointers, r)
		}
	}
	return pointers
}

// Cell returns the text of the named column, or nothing if the map lacks it.
func (r *Row) Cell(name string) string { return r.Text(r.Table.Index(name)) }

// Duration returns the cell of a column of nanoseconds.
func (r *Row) Duration(name string) time.Duration {
	return time.Duration(min(r.Get(name).Number, 1<<62))
}

// Column shows a column of the map as its filter would name it.
func Column(title, name string) table.Column[*Row] {
	return table.Column[*Row]{
		Title: title,
		Cell:  func(r *Row) screen.Line { return screen.Text(screen.Plain, r.Cell(name)) },
		Compare: func(a, b *Row) int {
			x, y := a.Get(name), b.Get(name)
			return cmp.Or(x.Addr.Compare(y.Addr), cmp.Compare(x.Text, y.Text), cmp.Compare(x.Number, y.Number))
		},
	}
}

// Name is Column for the names of Pods, objects or nodes.
func Name(title, name string) table.Column[*Row] {
	return Column(title, name).Drawn(func(r *Row) screen.Line { return screen.Names(screen.Plain, r.Cell(name)) })
}

// Address is Column for addresses and CIDRs.
func Address(title, name string) table.Column[*Row] {
	c := Name(title, name)
	c.Min, c.Firm = fit.Socket, true
	return c
}

// Socket shows the address and the port of one end of the flows.
func Socket(title string, style screen.Style, end func(*Row) flow.End) table.Column[*Row] {
	c := table.Address(title, style, func(r *Row) string { return end(r).Socket() })
	c.Compare = func(a, b *Row) int { return end(a).AddrPort().Compare(end(b).AddrPort()) }
	return c
}

// Port shows the flows' protocol and port, as [view.Port] does.
func Port() table.Column[*Row] {
	return table.Text("PORT", func(r *Row) string { return r.Flow.Service() }).Drawn(func(r *Row) screen.Line { return view.Port(r.Flow.Flow) })
}

// Count shows a column of amounts.
func Count(title, name string) table.Column[*Row] {
	return table.Count(title, func(r *Row) uint64 { return r.Get(name).Number })
}

// Duration shows a column of nanoseconds.
func Duration(title, name string) table.Column[*Row] {
	column := Column(title, name)
	column.Right = true
	age := func(r *Row) string { return screen.Age(r.Duration(name)) }
	return column.Drawn(func(r *Row) screen.Line { return screen.Text(screen.Plain, age(r)) }).
		Abridged(func(r *Row) string {
			s := age(r)
			return s[:strings.IndexAny(s, "smhd")+1]
		})
}

// Terms is the filter for a flow's conntrack entries, whichever way they run.
func Terms(f view.Flow) string {
	var terms []string
	for _, end := range []flow.End{f.From, f.To} {
		switch {
		case end.Addr.IsValid():
			terms = append(terms, "ip="+end.Addr.String())
		case end.Pod != "":
			terms = append(terms, "pod="+string(end.Pod))
		case end.Workload != "":
			terms = append(terms, "workload="+string(end.Workload))
		}
	}
	if f.Via != "" && f.To.Pod == "" && !f.To.Addr.IsValid() {
		terms = append(terms, "service="+f.Via)
	}
	if f.Protocol >= 0 {
		terms = append(terms, "proto="+f.Protocol.String())
	}
	for _, end := range []flow.End{f.To, f.From} {
		if end.Port != 0 {
			terms = append(terms, fmt.Sprint("port=", end.Port))
		}
	}
	if f.Vpc != 0 {
		terms = append(terms, fmt.Sprint("scope=", f.Vpc))
	}
	return strings.Join(terms, " ")
}
