// Package traffic turns the nodes' flow reports into one table of who talks to
// whom, by workload. A flow that two nodes report is counted once.
package traffic

import (
	"cmp"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Key identifies a Row, from one Table to the next.
type Key struct {
	Src, Dst End
	// Protocol is policy.AnyProtocol in a row of KindOther.
	Protocol policy.Protocol
	// Port is the one that Src dialled: the Service's, if there is one.
	Port uint16
	// Service is NAMESPACE/NAME of the Service that Src dialled.
	Service string
	// Cluster is the name that the agents give their cluster. Only history has it.
	Cluster string
}

// PortName reads like "tcp/5432" or "icmp".
func (k Key) PortName() string {
	return flow.Flow{Protocol: k.Protocol, To: flow.End{Port: k.Port}}.Service()
}

// Row sums the flows from one workload to another, on one port.
type Row struct {
	Key
	flow.Counts
	// Pairs divides the counts among the Pods, departed ones too, worst first.
	Pairs []Pair
}

// Pair is the part of a Row between two Pods, or a Pod and another peer, in one family.
type Pair struct {
	// To.Port is the port that the server receives on. Where no node saw which
	// backend a Service picked, To has no Pod, and its address is the Service's.
	From, To flow.End
	flow.Counts
}

// Family returns the family of the pair's flows, or zero if its ends have no address.
func (p *Pair) Family() policy.Family { return flow.Flow{From: p.From, To: p.To}.Family() }

// Table holds the rows of a period, worst first.
type Table struct {
	Since, Until time.Time
	Rows         []Row
}

// Period returns how long the table covers.
func (t *Table) Period() time.Duration { return t.Until.Sub(t.Since) }

// PerSecond returns a count as its mean rate over the period.
func (t *Table) PerSecond(n uint64) float64 { return float64(n) / max(t.Period().Seconds(), 1) }

// Overflow sums the rows whose peers the nodes had no room to tell apart.
func (t *Table) Overflow() (sum flow.Counts) {
	for i := range t.Rows {
		if r := &t.Rows[i]; r.Src.Kind == KindOther || r.Dst.Kind == KindOther {
			sum.Add(r.Counts)
		}
	}
	return sum
}

// Where returns a table of the rows that keep accepts.
func (t *Table) Where(keep func(*Row) bool) *Table {
	kept := &Table{Since: t.Since, Until: t.Until}
	for i := range t.Rows {
		if keep(&t.Rows[i]) {
			kept.Rows = append(kept.Rows, t.Rows[i])
		}
	}
	return kept
}

// Around returns a table of an end's callers and callees. A Service has only callers.
func (t *Table) Around(e End) *Table {
	return t.Where(func(r *Row) bool { return r.Src == e || r.Dst == e || serviceEnd(r.Service) == e })
}

// ByPod returns a table with a row for each pair, whose ends are Pods where those are known.
// The families of two Pods share a row.
func (t *Table) ByPod() *Table {
	split := &Table{Since: t.Since, Until: t.Until}
	places := map[Key]int{}
	for i := range t.Rows {
		for _, p := range t.Rows[i].Pairs {
			key := t.Rows[i].Key
			if p.From.Pod != "" {
				key.Src = End(p.From.Pod.Ref())
			}
			if p.To.Pod != "" {
				key.Dst = End(p.To.Pod.Ref())
			}
			at, known := places[key]
			if !known {
				at, places[key] = len(split.Rows), len(split.Rows)
				split.Rows = append(split.Rows, Row{Key: key})
			}
			split.Rows[at].Add(p.Counts)
			split.Rows[at].Pairs = append(split.Rows[at].Pairs, p)
		}
	}
	slices.SortStableFunc(split.Rows, func(a, b Row) int { return a.Compare(&b) })
	return split
}

// Narrow returns a table of the pairs that keep accepts, with the rows summed anew.
func (t *Table) Narrow(keep func(*Row, *Pair) bool) *Table {
	kept := &Table{Since: t.Since, Until: t.Until}
	for i := range t.Rows {
		row := Row{Key: t.Rows[i].Key}
		for j := range t.Rows[i].Pairs {
			if p := &t.Rows[i].Pairs[j]; keep(&t.Rows[i], p) {
				row.Pairs = append(row.Pairs, *p)
				row.Add(p.Counts)
			}
		}
		if len(row.Pairs) > 0 {
			kept.Rows = append(kept.Rows, row)
		}
	}
	slices.SortFunc(kept.Rows, func(a, b Row) int { return a.Compare(&b) })
	return kept
}

// Compare orders rows worst first: by failures, then audited flows, flows and bytes, and last by name.
func (r *Row) Compare(o *Row) int {
	if order := worstFirst(&r.Counts, &o.Counts); order != 0 {
		return order
	}
	return cmp.Or(r.Src.Compare(o.Src), r.Dst.Compare(o.Dst),
		cmp.Compare(r.Protocol, o.Protocol), cmp.Compare(r.Port, o.Port), cmp.Compare(r.Service, o.Service), cmp.Compare(r.Cluster, o.Cluster))
}

func worstFirst(a, b *flow.Counts) int {
	return cmp.Or(cmp.Compare(b.Failed(), a.Failed()), cmp.Compare(b.Audited, a.Audited),
		cmp.Compare(b.Opened, a.Opened), cmp.Compare(b.Bytes(), a.Bytes()))
}
