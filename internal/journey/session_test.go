package journey

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
)

// cannedTracer has one stream, and every Pod on one node, or none if that is empty.
type cannedTracer struct {
	client.Tracer
	stream client.Stream
	node   string
}

func (c *cannedTracer) Trace(context.Context, client.Selector) (*client.Stream, error) {
	return &c.stream, nil
}

func (c *cannedTracer) Pod(_ context.Context, name string) (*nodev1.Pod, error) {
	if c.node == "" {
		return nil, errors.New("unknown Pod")
	}
	return &nodev1.Pod{Name: name, Node: c.node}, nil
}

// leaving returns a session in which a packet has left node a for shop/db, at now.
func leaving(t *testing.T, tracer *cannedTracer) *Session {
	s := NewSession(8)
	if _, err := s.Open(t.Context(), tracer, client.Selector{}); err != nil {
		t.Fatal(err)
	}
	s.Add(client.Update{Node: "a", State: client.Armed, Events: jt.SYN(1).Egress(time.Duration(now.UnixNano()), toTunnel)}, now)
	return s
}

func TestPacketIsLostOnlyIfItsNodeCannotHaveMissedIt(t *testing.T) {
	const lost, unseen = "never reached b", "does not see all that reaches b"
	state := func(s client.State, after time.Duration) client.Update {
		return client.Update{Node: "b", State: s, Time: now.Add(after)}
	}
	loss := func(after time.Duration) client.Update {
		return client.Update{Node: "b", Time: now.Add(after), Losses: []*nodev1.Loss{{Count: 1}}}
	}
	armed := state(client.Armed, -time.Minute)
	for name, c := range map[string]struct {
		node, note string
		updates    []client.Update
		want       string
	}{
		"armed all along":           {"b", "", []client.Update{armed}, lost},
		"back before it set out":    {"b", "", []client.Update{state(client.Away, -time.Second), state(client.Back, -µs)}, lost},
		"lost events long before":   {"b", "", []client.Update{armed, loss(-2 * Patience)}, lost},
		"not part of the trace":     {"b", "", nil, unseen},
		"armed after it set out":    {"b", "", []client.Update{state(client.Armed, µs)}, unseen},
		"away":                      {"b", "", []client.Update{armed, state(client.Away, -time.Second)}, unseen},
		"away meanwhile":            {"b", "", []client.Update{armed, state(client.Away, -time.Second), state(client.Back, µs)}, unseen},
		"lost events just before":   {"b", "", []client.Update{armed, loss(-Patience / 2)}, unseen},
		"lost events meanwhile":     {"b", "", []client.Update{armed, loss(µs)}, unseen},
		"recorded without a trace":  {"b", "not traced", []client.Update{armed}, unseen},
		"the Pod's node is unknown": {"", "", []client.Update{armed}, "cannot find the node of shop/db"},
	} {
		s := leaving(t, &cannedTracer{node: c.node, stream: client.Stream{Note: c.note}})
		for _, u := range c.updates {
			s.Add(u, now)
		}
		// However late the packet is judged, a gap is not forgotten.
		j, want := only(t, s.Settle(now.Add(time.Hour))), Tally{Unknown: 1}
		if c.want == lost {
			want = Tally{Missing: 1}
		}
		if got := j.Sentence(s.Locator(j)); !strings.Contains(got, c.want) || s.Tally != want {
			t.Errorf("%s: got %q and %v, want %q and %v", name, got, s.Tally, c.want, want)
		}
	}
}

func TestNoPacketIsGivenUpWhileUpdatesAreUnread(t *testing.T) {
	updates := make(chan client.Update, 1)
	s, late := leaving(t, &cannedTracer{node: "b", stream: client.Stream{Updates: updates}}), now.Add(time.Minute)
	updates <- client.Update{Node: "b", State: client.Armed, Events: jt.SYN(1).Ingress(µs, hit)}
	s.Settle(late)
	s.Add(<-updates, late)
	if s.Tally != (Tally{Passed: 1}) {
		t.Errorf("got %v, want it passed", s.Tally)
	}
}

func TestPacketIsNotLostWhileAPodMayBeUnknown(t *testing.T) {
	for name, c := range map[string]struct {
		known client.Knowledge
		want  Tally
	}{
		"nothing changed":        {client.Knowledge{Checked: now.Add(time.Minute)}, Tally{Missing: 1}},
		"a Pod came long before": {client.Knowledge{Checked: now.Add(time.Minute), Changed: now.Add(-time.Minute)}, Tally{Missing: 1}},
		"a Pod came just after":  {client.Knowledge{Checked: now.Add(time.Minute), Changed: now.Add(time.Millisecond)}, Tally{Unknown: 1}},
		"no lookup since":        {client.Knowledge{Checked: now}, Tally{Unknown: 1}},
	} {
		s := leaving(t, &cannedTracer{node: "b", stream: client.Stream{Knowledge: func() client.Knowledge { return c.known }}})
		s.Add(client.Update{Node: "b", State: client.Armed, Time: now.Add(-time.Minute)}, now)
		if s.Settle(now.Add(time.Minute)); s.Tally != c.want {
			t.Errorf("%s: got %v, want %v", name, s.Tally, c.want)
		}
	}
}
