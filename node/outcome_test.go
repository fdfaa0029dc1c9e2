//go:build linux

package node_test

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
	"github.com/juneau-top/juneau-top/trace"
)

func isOutcome(r trace.Reason) bool { return r >= trace.Connected && r <= trace.Reset }

// outcomes returns how often the Pod's hooks have counted each outcome.
func (p *pod) outcomes() map[trace.Reason]uint64 {
	p.w.t.Helper()
	sum := map[trace.Reason]uint64{}
	for _, hook := range []bpf.Hook{bpf.HookPodEgress, bpf.HookPodIngress} {
		counts, err := counter.Read(p.node.Datapath, p.endpoint(), hook)
		p.w.check(err)
		for reason, n := range counts.Steps {
			if isOutcome(trace.Reason(reason)) {
				sum[trace.Reason(reason)] += n
			}
		}
	}
	return sum
}

// complaint is an error, as its type and code in each family.
type complaint map[policy.Family][2]uint8

var (
	hostUnreachable = complaint{policy.IPv4: {rig.Unreachable, 1}, policy.IPv6: {rig.Unreachable6, 3}}
	portUnreachable = complaint{policy.IPv4: {rig.Unreachable, 3}, policy.IPv6: {rig.Unreachable6, 4}}
	prohibited      = complaint{policy.IPv4: {rig.Unreachable, 13}, policy.IPv6: {rig.Unreachable6, 1}}
	tooBig          = complaint{policy.IPv4: {rig.Unreachable, 4}, policy.IPv6: {rig.PacketTooBig, 0}}
	ttlExceeded     = complaint{policy.IPv4: {11, 0}, policy.IPv6: {3, 0}}
	lostFragment    = complaint{policy.IPv4: {11, 1}, policy.IPv6: {3, 1}}
	badParameter    = complaint{policy.IPv4: {12, 0}, policy.IPv6: {4, 0}}
)

// about returns the error that from sends about a packet.
func (c complaint) about(p rig.Packet, from netip.Addr) rig.Packet {
	rejection := p.Rejection(from)
	rejection.Flags, rejection.Code = c[p.Family()][0], c[p.Family()][1]
	return rejection
}

// refusal sends the error that a packet's receiver has for its sender.
func refusal(from, to *pod, about rig.Packet, c complaint) trip {
	return from.send(to, c.about(about, from.addr).Frame())
}

func TestEachOutcomeIsCountedOnceAtBothPods(t *testing.T) {
	const connected, refused, unanswered, reset = trace.Connected, trace.Refused, trace.Unanswered, trace.Reset
	type (
		move    func(flow) trip
		reasons = []trace.Reason
	)
	client := func(flags uint8) move { return func(f flow) trip { return f.segment(flags) } }
	server := func(flags uint8) move { return func(f flow) trip { return f.reversed().segment(flags) } }
	icmp := func(c complaint) move {
		return func(f flow) trip { return refusal(f.server, f.client, f.packet(), c) }
	}
	silence := func(f flow) trip { f.client.w.age(time.Minute); return trip{w: f.client.w} }
	lateReply := func(f flow) trip { return refusal(f.client, f.server, f.answer(), portUnreachable) }
	syn, synAck, ack := flow.begin, server(rig.SYN|rig.ACK), flow.request

	stories := []struct {
		name            string
		protocol        policy.Protocol
		moves           []move
		counted, events reasons
	}{
		{"accepted", policy.TCP, []move{syn, synAck, synAck, ack}, reasons{connected}, nil},
		{"closed port", policy.TCP, []move{syn, server(rig.RST | rig.ACK), server(rig.RST)}, reasons{refused}, reasons{refused}},
		{"rejected", policy.TCP, []move{syn, icmp(prohibited), syn, icmp(prohibited)}, reasons{refused}, reasons{refused}},
		{"silent server", policy.TCP, []move{syn, syn, syn}, reasons{unanswered}, reasons{unanswered}},
		{"slow server", policy.TCP, []move{syn, syn, synAck, ack}, reasons{unanswered, connected}, reasons{unanswered, connected}},
		{"server resets", policy.TCP, []move{syn, synAck, ack, server(rig.RST), ack, server(rig.RST)}, reasons{connected, reset}, reasons{reset}},
		{"forgotten on the way", policy.TCP, []move{syn, synAck, ack, silence, client(rig.RST)}, reasons{connected, reset}, reasons{reset}},
		{"probe", policy.TCP, []move{syn, synAck, client(rig.RST)}, reasons{connected}, nil},
		{"health check", policy.TCP, []move{syn, synAck, ack, client(rig.RST | rig.ACK)}, reasons{connected}, nil},
		{"reset after a FIN", policy.TCP, []move{syn, synAck, ack, client(rig.FIN | rig.ACK), server(rig.RST)}, reasons{connected}, nil},
		{"error on a connection", policy.TCP, []move{syn, synAck, ack, icmp(hostUnreachable)}, reasons{connected}, nil},
		{"closed UDP port", policy.UDP, []move{ack, icmp(portUnreachable), ack, icmp(portUnreachable)}, reasons{refused}, reasons{refused}},
		{"unreachable ping", policy.ICMP, []move{ack, icmp(hostUnreachable)}, reasons{refused}, reasons{refused}},
		{"too big", policy.UDP, []move{ack, icmp(tooBig)}, nil, nil},
		{"routing loop", policy.UDP, []move{ack, icmp(ttlExceeded)}, reasons{refused}, reasons{refused}},
		{"lost fragment", policy.UDP, []move{ack, icmp(lostFragment)}, nil, nil},
		{"client has left", policy.UDP, []move{ack, flow.reply, lateReply}, nil, nil},
	}
	tell := func(w *world, a, b *pod) {
		for i, story := range stories {
			want := map[*pod]map[trace.Reason]uint64{a: a.outcomes(), b: b.outcomes()}
			var events reasons
			for _, move := range story.moves {
				trip := move(a.dial(b, story.protocol, uint16(80+i)))
				trip.passes()
				for _, step := range trip.steps {
					if step.IsEvent && isOutcome(step.Reason) {
						events = append(events, step.Reason)
					}
				}
			}
			if !slices.Equal(events, story.events) {
				w.t.Errorf("%s: the events are %q, want %q", story.name, events, story.events)
			}
			for p, counts := range want {
				for _, reason := range story.counted {
					counts[reason]++
				}
				if got := p.outcomes(); !maps.Equal(got, counts) {
					w.t.Errorf("%s: %s has counted %v, want %v", story.name, p.name, got, counts)
				}
			}
		}
	}
	t.Run("enforcing", func(t *testing.T) { everywhere(t, tell) })
	t.Run("observing", func(t *testing.T) { inEachFamily(t, rig.Options{Observe: true, Untraced: true}, tell) })
}

func TestServerReportsTheFailuresOfAClientThatIsNoPod(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		f := a.dial(b, policy.TCP, 80)
		w.remove(a)
		syn, rst := f.packet(), f.answer()
		syn.Flags, rst.Flags = rig.SYN, rig.RST|rig.ACK
		b.receive(syn.Frame()).passes()
		if steps := b.emit(rst.Frame()).steps; !slices.ContainsFunc(steps, func(s rig.Step) bool { return s.Reason == trace.Refused && s.IsEvent }) {
			w.t.Errorf("no event says refused: %+v", steps)
		}
	})
}

func TestHandshakeIsTimedByTheExactClock(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		f := a.dial(b, policy.TCP, 80)
		start := time.Now()
		f.begin().passes()
		sent := time.Now()
		b.outcomes() // Takes a while.
		least := time.Since(sent)
		f.reversed().segment(rig.SYN | rig.ACK).passes()
		most := time.Since(start)

		totals, err := a.node.Datapath.ReadOutcomes()
		w.check(err)
		for _, entry := range a.entries() {
			if took := time.Duration(entry.HandshakeUs) * time.Microsecond; took < least || took > most {
				w.t.Errorf("the handshake took %s, want %s to %s", took, least, most)
			}
			equal(w, "the node's sum of handshakes", totals.HandshakeUs, uint64(entry.HandshakeUs))
		}
		equal(w, "the clients' outcomes", totals.Client, bpf.OutcomeCounts{Connected: 1})
		equal(w, "the waiting flows", totals.Waiting, bpf.OutcomeTotals{}.Waiting)
	})
}

func TestSYNThatIsNeverRepeatedIsReportedBetweenSweeps(t *testing.T) {
	inEachFamily(t, rig.Options{Untraced: true}, reportBetweenSweeps)
}

func reportBetweenSweeps(w *world, a, b *pod) {
	t := w.t
	a.dial(b, policy.TCP, 80).open()
	a.dial(b, policy.TCP, 81).begin().passes()

	// The second sweep is 30 s away.
	ctx, stop := context.WithTimeout(t.Context(), 20*time.Second)
	var sweeper sync.WaitGroup
	sweeper.Go(func() { sweep.New(a.node.Datapath, endpoints{a.node}).Run(ctx, slog.New(slog.DiscardHandler)) })
	for poll := time.Tick(50 * time.Millisecond); ctx.Err() == nil && a.outcomes()[trace.Unanswered] == 0; {
		<-poll
	}
	stop()
	sweeper.Wait()

	// This reads the event too, which is still in the ring. The repeated SYN must add none.
	steps := a.dial(b, policy.TCP, 81).begin().steps
	if len(steps) != 1 || steps[0].Reason != trace.Unanswered || !steps[0].IsEvent {
		t.Errorf("want one event, unanswered: %+v", steps)
	}
	for _, p := range []*pod{a, b} {
		equal(w, "unanswered flows of "+p.name, p.outcomes()[trace.Unanswered], 1)
	}
}
