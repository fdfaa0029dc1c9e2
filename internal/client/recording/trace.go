package recording

import (
	"bytes"
	"context"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
	"github.com/juneau-top/juneau-top/internal/policy"
)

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
		var titles []string
		for _, t := range traces {
			titles = append(titles, t.GetTitle())
		}
		if len(titles) > 0 {
			stream.Note += " Traced: " + strings.Join(titles, ", ")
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
