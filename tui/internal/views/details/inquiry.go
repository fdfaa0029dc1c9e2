package details

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/explain/blame"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// inquiry asks history which change made an event's verdict.
type inquiry struct {
	event *nodev1.Event
	known blame.Evidence
	// own is the event's node, and peer that of its other Pod if that is another.
	own, peer witness
	picked    client.PastReader
	cluster   string
}

// witness is a node, and the reader of its history.
type witness struct {
	node   string
	reader client.PastReader
}

// story is what an inquiry finds.
type story struct {
	blame.Finding
	// hadModel is set if the objects in force were known.
	hadModel bool
	// coverage is that of the edits which were tried.
	coverage *nodev1.Coverage
	// connected is set if the flow connected before the event, and connectedAt says when, if that is known.
	connected   bool
	connectedAt int64
	// connectedAgain is set if it connected later in the event's minute, which hides that minute's earlier connections.
	connectedAgain int64
	// flowsErr is set if some node could not be asked for its flows.
	flowsErr error
}

// inquire starts an inquiry, unless the page has its answer: the past does not change. It
// follows the fetch of the objects, so that the edits include all that are in force.
func (p *page) inquire() {
	answered := p.story.known && p.story.value.hadModel == p.model.known
	if p.event == nil || !blame.Applies(p.event) || answered || p.inquiring {
		return
	}
	p.inquiring = true
	finish := func(s story, err error) view.Apply {
		return func() { p.story.set(s, err); p.inquiring = false }
	}
	node := p.flow.At.Node
	q := &inquiry{event: p.event, known: blame.Evidence{Now: p.model.value}, own: witness{node, p.console.Past(node)}, picked: p.console.Past()}
	p.console.Go(func(ctx context.Context) view.Apply {
		if err := q.findPods(ctx); err != nil {
			return finish(story{}, err)
		}
		return func() {
			if peer := q.known.PeerNode(q.event); peer != "" && peer != node {
				q.peer = witness{peer, p.console.Past(peer)}
			}
			p.console.Go(func(ctx context.Context) view.Apply { return finish(q.run(ctx)) })
		}
	})
}

// findPods asks for the event itself, since an answer holds the Pods that its events name.
// That also tells which cluster it is of, where several have a node of that name.
func (q *inquiry) findPods(ctx context.Context) error {
	at := time.Unix(0, q.event.GetTime())
	query := client.PastQuery{
		Period: client.Period{Since: at.Add(-history.MaxSpan), Until: at.Add(time.Second)},
		Parts:  []nodev1.HistoryPart{history.Events, history.Objects},
	}
	if pod := q.event.GetSrcPod(); pod != "" {
		query.EventFilters = append(query.EventFilters, "src_pod="+pod)
	}
	if pod := q.event.GetDstPod(); pod != "" {
		query.EventFilters = append(query.EventFilters, "dst_pod="+pod)
	}
	found, err := q.own.ask(ctx, query)
	if err != nil {
		return err
	}
	if len(found) > 1 {
		found = slices.DeleteFunc(found, func(h *nodev1.History) bool {
			return !slices.ContainsFunc(h.GetEvents(), func(e *nodev1.Event) bool { return e.GetTime() == q.event.GetTime() })
		})
	}
	if len(found) != 1 {
		return fmt.Errorf("several clusters have a node %s", q.own.node)
	}
	q.cluster, q.known.Objects = found[0].GetCluster(), found[0].GetObjects()
	return nil
}

// ask returns the answer of each node of the witness's name, of which there is at least one.
func (w witness) ask(ctx context.Context, query client.PastQuery) ([]*nodev1.History, error) {
	all := w.reader.Past(ctx, query)
	named := slices.DeleteFunc(slices.Clone(all), func(r client.Result[*nodev1.History]) bool { return r.Node != w.node })
	if found := named.Values(); len(found) > 0 {
		return found, nil
	}
	return nil, cmp.Or(all.Err(), fmt.Errorf("%s has no history", w.node))
}

// edits returns a node's edits from a time on.
func (q *inquiry) edits(ctx context.Context, w witness, since time.Time) (*nodev1.History, error) {
	found, err := w.ask(ctx, client.PastQuery{Period: client.Period{Since: since}, Parts: []nodev1.HistoryPart{history.Edits}, Cluster: q.cluster})
	if i := slices.IndexFunc(found, func(h *nodev1.History) bool { return h.GetCluster() == q.cluster }); i >= 0 {
		return found[i], nil
	}
	return &nodev1.History{}, err
}

// run tries the edits of ever longer periods, since most causes are recent.
func (q *inquiry) run(ctx context.Context) (story, error) {
	s, at := story{hadModel: q.known.Now != nil}, time.Unix(0, q.event.GetTime())
	for _, since := range []time.Time{at.Add(-time.Hour), at.Add(-24 * time.Hour), {}} {
		own, err := q.edits(ctx, q.own, since)
		if err != nil {
			return s, err
		}
		// The fleet's store lags, and an edit that it lacks may be in force already.
		if until := own.GetCoverage().GetUntil(); s.hadModel && until != 0 && until < q.event.GetTime() {
			return s, errors.New("history has not reached the event yet")
		}
		if q.peer.node != "" {
			// Without the peer's node, the node's own edits have the changes of labels that mattered to it.
			peer, _ := q.edits(ctx, q.peer, since)
			q.known.PeerEdits = peer.GetEdits()
		}
		q.known.Edits, s.coverage = own.GetEdits(), own.GetCoverage()
		s.Finding = blame.Find(q.event, q.known)
		if s.Allowed || s.Suspect != nil || s.coverage.GetSince() > since.Add(time.Minute).UnixNano() {
			break
		}
	}
	// Flows are kept by the minute. If the event's own has a later connection, those before it are asked for.
	if q.lastConnected(ctx, &s, at); s.connectedAt > at.UnixNano() {
		s.connectedAgain = s.connectedAt
		q.lastConnected(ctx, &s, at.Truncate(time.Minute))
	}
	return s, nil
}

// lastConnected asks both ends' nodes, and the picked ones, since the workloads' earlier Pods may have run on any.
func (q *inquiry) lastConnected(ctx context.Context, s *story, until time.Time) {
	query := client.PastQuery{Period: client.Period{Until: until}, Parts: []nodev1.HistoryPart{history.Flows}, FlowFilters: blame.FlowFilters(q.event), Cluster: q.cluster}
	results := q.picked.Past(ctx, query)
	for _, w := range []witness{q.own, q.peer} {
		if w.node != "" && !slices.ContainsFunc(results, func(r client.Result[*nodev1.History]) bool { return r.Node == w.node }) {
			results = append(results, w.reader.Past(ctx, query)...)
		}
	}
	var flows []*nodev1.Flow
	for _, r := range results {
		if s.flowsErr = cmp.Or(s.flowsErr, r.Err); r.Value.GetCluster() == q.cluster {
			flows = append(flows, r.Value.GetFlows()...)
		}
	}
	s.connectedAt, s.connected = blame.LastConnected(q.event, flows)
}
