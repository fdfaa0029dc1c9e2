package client

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Coverage says what the histories of many nodes know about, taken together.
type Coverage struct {
	// Period runs from the first time that any node covers to the last. It is zero if none covers any.
	Period
	// Nodes counts the nodes that answered.
	Nodes int
	// Gaps are oldest first. They include the time before a node's history begins, and after it ends.
	Gaps []Gap
	// Partial is set if the Period is zero and yet there are events or edits. These reach ClickHouse before their minute does.
	Partial bool
}

// Gap is something that one or several nodes lack, for one cause and at about one time.
type Gap struct {
	Period
	// Nodes are named CLUSTER/NODE if there are several clusters.
	Nodes []string
	Cause nodev1.GapCause
	Count uint64
	Owner string
}

// slack is how far apart the nodes' times may be and still count as one. The nodes answer
// at different moments, and start at different moments.
const slack = 5 * time.Second

// CoverageOf returns the coverage of the nodes that answered.
func CoverageOf(results Results[*nodev1.History]) Coverage {
	results = results.Answers()
	c := Coverage{Nodes: len(results)}
	for _, r := range results {
		if own := r.Value.GetCoverage(); own.GetUntil() != 0 {
			c.Period = c.widened(periodOf(own.GetSince(), own.GetUntil()))
		}
	}
	if c.Until.IsZero() {
		c.Partial = slices.ContainsFunc(results.Values(), func(h *nodev1.History) bool { return len(h.GetEvents())+len(h.GetEdits()) > 0 })
		return c
	}
	var gaps []Gap
	several := len(ByCluster(results.Values())) > 1
	for _, r := range results {
		if several {
			r.Node = path.Join(r.Value.GetCluster(), r.Node)
		}
		gaps = append(gaps, c.gapsOf(r.Node, r.Value.GetCoverage())...)
	}
	c.Gaps = mergeGaps(gaps)
	return c
}

func periodOf(since, until int64) Period { return Period{time.Unix(0, since), time.Unix(0, until)} }

// widened returns the period that holds both p, unless that is zero, and o.
func (p Period) widened(o Period) Period {
	if !p.Until.IsZero() && p.Since.Before(o.Since) {
		o.Since = p.Since
	}
	if p.Until.After(o.Until) {
		o.Until = p.Until
	}
	return o
}

// gapsOf returns what one node lacks of the whole period.
func (c Coverage) gapsOf(node string, own *nodev1.Coverage) (gaps []Gap) {
	unrecorded := []Period{c.Period}
	if own.GetUntil() != 0 {
		p := periodOf(own.GetSince(), own.GetUntil())
		unrecorded = slices.DeleteFunc([]Period{{c.Since, p.Since}, {p.Until, c.Until}}, func(p Period) bool { return p.Until.Sub(p.Since) <= slack })
	}
	for _, p := range unrecorded {
		gaps = append(gaps, Gap{Period: p, Nodes: []string{node}, Cause: nodev1.GapCause_GAP_CAUSE_NOT_RECORDED})
	}
	for _, g := range own.GetGaps() {
		gaps = append(gaps, Gap{periodOf(g.GetSince(), g.GetUntil()), []string{node}, g.GetCause(), g.GetCount(), g.GetOwner()})
	}
	return gaps
}

// mergeGaps joins the gaps of different nodes that have the same cause and the same ends.
func mergeGaps(gaps []Gap) (merged []Gap) {
	slices.SortStableFunc(gaps, func(a, b Gap) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Cause, b.Cause)) })
	first := 0 // Those before it began too early to be joined.
	for _, g := range gaps {
		for first < len(merged) && g.Since.Sub(merged[first].Since) > slack {
			first++
		}
		i := slices.IndexFunc(merged[first:], func(m Gap) bool {
			return m.Cause == g.Cause && m.Owner == g.Owner && m.Until.Sub(g.Until).Abs() <= slack && !slices.Contains(m.Nodes, g.Nodes[0])
		})
		if i < 0 {
			merged = append(merged, g)
			continue
		}
		m := &merged[first+i]
		m.Period, m.Nodes, m.Count = m.widened(g.Period), append(m.Nodes, g.Nodes...), m.Count+g.Count
	}
	return merged
}

// Sentence says what period is covered, and how that falls short of the one that was asked for.
func (c Coverage) Sentence(asked Period, now time.Time) string {
	if c.Partial {
		return "no whole minute yet, only the first drops and edits"
	}
	if c.Until.IsZero() {
		return "nothing was recorded in this period"
	}
	s := history.Between(c.Since, c.Until, now)
	end := now
	if !asked.Until.IsZero() && asked.Until.Before(now) {
		end = asked.Until
	}
	switch late, early := !asked.Since.IsZero() && c.Since.Sub(asked.Since) > slack, !asked.Until.IsZero() && end.Sub(c.Until) > slack; {
	case late && early:
		s += ", which is all that was recorded"
	case late:
		s += "; history begins there"
	case early:
		s += "; history ends there"
	}
	return s
}

// Sentence reads like "03:02:10 to 03:02:40 on node-a: nothing was recorded". It holds untrusted text.
func (g Gap) Sentence(now time.Time) string {
	return fmt.Sprintf("%s on %s: %s", history.Between(g.Since, g.Until, now), NodeList(g.Nodes), history.Lack(g.Cause, g.Count, g.Owner))
}

// NodeList names one or two nodes, and of more the first and their number.
func NodeList(nodes []string) string {
	if nodes = slices.Sorted(slices.Values(nodes)); len(nodes) > 2 {
		return nodes[0] + " and " + text.Count(len(nodes)-1, "other node")
	}
	return strings.Join(nodes, " and ")
}
