package recording

import (
	"bytes"
	"cmp"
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
			return !slices.ContainsFunc(legs, func(leg client.Selector) bool { return selects(leg, e) })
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
	return client.Selector{Source: s.Source, Destination: s.Destination, Proto: policy.AnyProtocol}
}

func vpcOf(s client.Selector) uint32 {
	return cmp.Or(s.Source.Pod.GetVpcId(), s.Destination.Pod.GetVpcId())
}

func describeTrace(s client.Selector) *recordpb.Trace {
	return &recordpb.Trace{Title: s.String(), Saddr: s.Source.Addr.AsSlice(), Daddr: s.Destination.Addr.AsSlice(), VpcId: vpcOf(s)}
}

// covers reports whether a recorded trace saw every packet of the wanted one.
func covers(recorded, wanted *recordpb.Trace) bool {
	within := func(wide, narrow []byte) bool { return len(wide) == 0 || bytes.Equal(wide, narrow) }
	return (recorded.GetVpcId() == 0 || recorded.GetVpcId() == wanted.GetVpcId()) &&
		(within(recorded.GetSaddr(), wanted.GetSaddr()) && within(recorded.GetDaddr(), wanted.GetDaddr()) ||
			within(recorded.GetSaddr(), wanted.GetDaddr()) && within(recorded.GetDaddr(), wanted.GetSaddr()))
}

// selects follows bpf/trace.h, except that an event does not hold the packet
// that an ICMP error quotes.
func selects(s client.Selector, e *nodev1.Event) bool {
	if vpc := vpcOf(s); vpc != 0 && vpc != e.GetVpcId() {
		return false
	}
	is := func(end client.End, addr []byte, pod string) bool {
		// The name catches what a Pod sends under another address.
		return !end.Addr.IsValid() || bytes.Equal(end.Addr.AsSlice(), addr) || pod != "" && pod == end.Pod.GetName()
	}
	if len(e.GetSaddr()) == 0 {
		// A frame that is not IP belongs to every trace of its Pod.
		pod := cmp.Or(e.GetSrcPod(), e.GetDstPod())
		return !s.Source.Addr.IsValid() && !s.Destination.Addr.IsValid() || s.NodeOf(pod) != ""
	}
	proto := policy.Protocol(e.GetProto() & 0xff)
	if s.Proto != policy.AnyProtocol && s.Proto != proto {
		return false
	}
	anyPort := s.Port == 0 || !proto.HasPorts() || e.GetSport()|e.GetDport() == 0
	between := func(from, to client.End, port uint32) bool {
		return is(from, e.GetSaddr(), e.GetSrcPod()) && is(to, e.GetDaddr(), e.GetDstPod()) && (anyPort || port == uint32(s.Port))
	}
	return between(s.Source, s.Destination, e.GetDport()) || between(s.Destination, s.Source, e.GetSport())
}
