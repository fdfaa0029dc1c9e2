package recording

import (
	"cmp"
	"context"
	"maps"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

// Past returns what was recorded of a period, up to the clock's time. A recording has no samples, only the
// edits that started an epoch, and the flows of one snapshot: the first that was taken after the period, or else the last.
func (p *Player) Past(ctx context.Context, q client.PastQuery) client.Results[*nodev1.History] {
	return p.Scope().Past(client.PastFunc(p.wholePast)).Past(ctx, q)
}

func (p *Player) wholePast(_ context.Context, q client.PastQuery) (results client.Results[*nodev1.History]) {
	checked, err := q.Check(0)
	now, memories := p.horizon(), map[string]*client.Memory{}
	var objects []*nodev1.Object
	if checked.Wants(history.Objects) {
		objects = p.tape.objects(min(checked.Until, now))
	}
	for _, node := range p.Nodes() {
		memories[node] = &client.Memory{
			Node: node, Asked: p.tape.start, Until: now, Objects: objects,
			Epochs: p.tape.epochs(node, now), Flows: p.tape.flows(node, checked, now),
		}
	}
	if checked.Wants(history.Events, history.Admissions) {
		p.tape.addEvents(memories, now)
	}
	for _, node := range p.Nodes() {
		r := client.Result[*nodev1.History]{Node: node, Err: err}
		if err == nil {
			r.Value = memories[node].Answer(checked)
		}
		results = append(results, r)
	}
	return results
}

// addEvents gives each node's memory its events up to a time, and the gaps in them.
func (t *tape) addEvents(memories map[string]*client.Memory, until int64) {
	away, heard := map[string]*nodev1.Gap{}, map[string]int64{}
	entries := t.streams[0]
	for _, e := range entries[:upTo(entries, until)] {
		u := update(e, func(_ string, _ int64, events []*nodev1.Event) []*nodev1.Event { return events })
		m := memories[u.Node]
		if m == nil {
			continue
		}
		m.Events = append(m.Events, u.Events...)
		if u.Lost() > 0 {
			m.Gaps = append(m.Gaps, &nodev1.Gap{Since: heard[u.Node], Until: e.time, Cause: nodev1.GapCause_GAP_CAUSE_EVENTS_LOST, Count: u.Lost()})
		}
		heard[u.Node] = e.time
		if gap := away[u.Node]; gap == nil && u.Err != nil {
			away[u.Node] = &nodev1.Gap{Since: e.time, Until: until, Cause: nodev1.GapCause_GAP_CAUSE_NOT_RECORDED}
			m.Gaps = append(m.Gaps, away[u.Node])
		} else if gap != nil && u.Err == nil {
			gap.Until, away[u.Node] = e.time, nil
		}
	}
}

// upToNow returns the snapshots of a series up to a time, and at least the first.
func (t *tape) upToNow(s series, now int64) []entry {
	entries := t.snapshots[s]
	return entries[:min(max(upTo(entries, now), 1), len(entries))]
}

// epochs returns all that a node's snapshots list. One alone lacks those that the node has forgotten.
func (t *tape) epochs(node string, now int64) []*nodev1.Epoch {
	type bump struct {
		epoch uint32
		cause nodev1.Cause
	}
	all := map[bump]*nodev1.Epoch{}
	for _, e := range t.upToNow(series{kind: kindEpochs, node: node}, now) {
		for _, epoch := range e.decode().GetEpochs().GetEpochs() {
			all[bump{epoch.GetEpoch(), epoch.GetCause()}] = epoch
		}
	}
	return slices.SortedFunc(maps.Values(all), func(a, b *nodev1.Epoch) int { return cmp.Compare(a.GetTime(), b.GetTime()) })
}

// objects returns those of every snapshot up to a time, oldest first, so that Pods which have gone are among them.
func (t *tape) objects(until int64) (all []*nodev1.Object) {
	for _, e := range t.upToNow(series{kind: kindObjects}, until) {
		all = append(all, slices.DeleteFunc(e.decode().GetObjects().GetObjects(), func(o *nodev1.Object) bool {
			return o.GetPod() == nil && o.GetNamespaceSpec() == nil
		})...)
	}
	return all
}

// flows returns the snapshot that ends nearest after a period, or nil if it does not overlap the period.
func (t *tape) flows(node string, q history.Query, now int64) *nodev1.FlowReport {
	entries := t.upToNow(series{kind: kindFlows, node: node}, now)
	for _, e := range slices.Backward(entries[:min(upTo(entries, q.Until)+1, len(entries))]) {
		// A snapshot that failed has no report.
		if report := e.decode().GetFlows(); report.GetUntil() > q.Since && report.GetSince() < q.Until {
			return report
		} else if report.GetUntil() != 0 && report.GetUntil() <= q.Since {
			break
		}
	}
	return nil
}
