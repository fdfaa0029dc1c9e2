package recording

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// tick is how often a stream looks at the clock.
const tick = 50 * time.Millisecond

// eventFilter removes the unwanted events of a record.
type eventFilter func(node string, time int64, events []*nodev1.Event) []*nodev1.Event

// History returns the events that were recorded up to now, the nodes' own
// history included.
func (p *Player) History(_ context.Context, q client.EventQuery) client.Results[*nodev1.EventBatch] {
	keep, err := p.query(q)
	var results client.Results[*nodev1.EventBatch]
	batches := map[string]*nodev1.EventBatch{}
	for _, node := range p.Nodes() {
		batches[node] = &nodev1.EventBatch{}
		results = append(results, client.Result[*nodev1.EventBatch]{Node: node, Value: batches[node], Err: err})
	}
	if err != nil {
		return results
	}
	entries := p.tape.streams[0]
	for _, e := range entries[:upTo(entries, p.horizon())] {
		if u := update(e, keep); batches[u.Node] != nil {
			all := batches[u.Node]
			all.Events, all.Losses = append(all.Events, u.Events...), append(all.Losses, u.Losses...)
		}
	}
	return results
}

// Follow streams History, and then each event as the clock reaches it.
func (p *Player) Follow(ctx context.Context, q client.EventQuery) *client.Stream {
	keep, err := p.query(q)
	if err == nil {
		return p.stream(ctx, 0, keep)
	}
	nodes := p.Nodes()
	updates := make(chan client.Update, len(nodes))
	for _, node := range nodes {
		updates <- client.Update{Node: node, State: client.Failed, Err: err}
	}
	close(updates)
	return &client.Stream{Nodes: nodes, Updates: updates}
}

// badQuery is an error for which client.IsBadRequest holds.
type badQuery struct{ error }

func (e badQuery) GRPCStatus() *status.Status { return status.New(codes.InvalidArgument, e.Error()) }

func (p *Player) query(q client.EventQuery) (eventFilter, error) {
	wanted, err := event.ParseFilter(q.Filters...)
	if err != nil {
		return nil, badQuery{err}
	}
	opened := p.Now().UnixNano()
	return func(node string, time int64, events []*nodev1.Event) []*nodev1.Event {
		row := event.Row{Node: node}
		if len(q.Filters) > 0 {
			// As on a node, the current epoch is that of the moment an event is sent.
			row.Epoch = p.tape.snapshot(series{kind: kindStatus, node: node}, max(time, opened)).GetStatus().GetEpoch()
		}
		return slices.DeleteFunc(events, func(e *nodev1.Event) bool {
			row.Event = e
			return !q.Since.IsZero() && e.GetTime() < q.Since.UnixNano() || !wanted.Match(&row) || !p.Scope().HasFlow(flow.OfPacket(e))
		})
	}, nil
}

// horizon is the time up to which streams have played. The nodes' history takes a
// moment to arrive, and belongs to the start all the same.
func (p *Player) horizon() int64 {
	const arrival = 250 * time.Millisecond
	return p.tape.start + int64(max(p.Position(), min(arrival, p.Length())))
}

func update(e entry, keep eventFilter) client.Update {
	record := e.decode()
	events := record.GetEvents()
	u := client.Update{
		Node: record.GetNode(), Time: time.Unix(0, e.time),
		Events: keep(record.GetNode(), e.time, events.GetBatch().GetEvents()), Losses: events.GetBatch().GetLosses(),
	}
	if events.GetAway() != "" {
		u.State, u.Err = client.Away, errors.New(events.GetAway())
	}
	return u
}

// stream plays one of the tape's streams from its start, until ctx ends.
func (p *Player) stream(ctx context.Context, number uint32, keep eventFilter) *client.Stream {
	nodes, updates := p.Nodes(), make(chan client.Update)
	send := func(u client.Update) {
		select {
		case updates <- u:
		case <-ctx.Done():
		}
	}
	go func() {
		defer close(updates)
		away := map[string]bool{}
		for _, node := range nodes {
			away[node] = false
			send(client.Update{Node: node, State: client.Armed})
		}
		entries := p.tape.streams[number]
		every(ctx, tick, func() {
			for horizon := p.horizon(); len(entries) > 0 && entries[0].time <= horizon && ctx.Err() == nil; entries = entries[1:] {
				u := update(entries[0], keep)
				wasAway, picked := away[u.Node]
				if !picked {
					continue
				}
				if away[u.Node] = u.Err != nil; wasAway && u.Err == nil {
					u.State = client.Back
				}
				if u.State != client.Unchanged || len(u.Events)+len(u.Losses) > 0 {
					send(u)
				}
			}
		})
	}()
	return &client.Stream{Nodes: nodes, Updates: updates}
}

// Trace streams the selected packets from the recording's start. If no recorded
// trace covers them, it streams their ordinary events, and has a Note.
func (p *Player) Trace(ctx context.Context, s client.Selector) (*client.Stream, error) {
	traces, pair := p.tape.header.GetTraces(), describeTrace(s)
	number := 1 + slices.IndexFunc(traces, func(t *recordpb.Trace) bool { return covers(t, pair) })
	legs := s.Legs()
	stream := p.stream(ctx, uint32(number), func(_ string, _ int64, events []*nodev1.Event) []*nodev1.Event {
		return slices.DeleteFunc(events, func(e *nodev1.Event) bool {
			return !slices.ContainsFunc(legs, func(leg client.Selector) bool { return leg.Selects(e) })
		})
	})
	if number == 0 {
		stream.Note = "Not traced in this recording: only drops and new flows show."
		if len(traces) > 0 {
			stream.Note += " Traced: " + text.Join(traces, ", ", (*recordpb.Trace).GetTitle)
		}
	}
	return stream, nil
}

// pairOf widens a selector to all that passes between its ends.
func pairOf(s client.Selector) client.Selector {
	s.Protocol, s.To.Port = policy.AnyProtocol, 0
	return s
}

func describeTrace(s client.Selector) *recordpb.Trace {
	return &recordpb.Trace{Title: s.String(), Saddr: s.From.Addr.AsSlice(), Daddr: s.To.Addr.AsSlice(), VpcId: uint32(s.Vpc)}
}

// covers reports whether a recorded trace saw every packet of the wanted one.
func covers(recorded, wanted *recordpb.Trace) bool {
	within := func(wide, narrow []byte) bool { return len(wide) == 0 || bytes.Equal(wide, narrow) }
	return (recorded.GetVpcId() == 0 || recorded.GetVpcId() == wanted.GetVpcId()) &&
		(within(recorded.GetSaddr(), wanted.GetSaddr()) && within(recorded.GetDaddr(), wanted.GetDaddr()) ||
			within(recorded.GetSaddr(), wanted.GetDaddr()) && within(recorded.GetDaddr(), wanted.GetSaddr()))
}
