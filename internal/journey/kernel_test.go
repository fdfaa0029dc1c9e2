package journey

import (
	"slices"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
)

func firewalled(p jt.Packet, at time.Duration) []*nodev1.Event {
	return p.KernelDrop(at, nodev1.Place_PLACE_NODE, nodev1.Passage_PASSAGE_FORWARDING, nodev1.EventCause_EVENT_CAUSE_FIREWALL)
}

func unheard(p jt.Packet, at time.Duration) []*nodev1.Event {
	return p.KernelDrop(at, nodev1.Place_PLACE_POD, nodev1.Passage_PASSAGE_RECEIVING, nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING)
}

// batch is what a node reports at once.
type batch struct {
	node   string
	events []*nodev1.Event
}

// armed returns a session that watches the nodes a and b since before any packet.
func armed(t *testing.T) *Session {
	s := NewSession(64)
	if _, err := s.Open(t.Context(), &cannedTracer{node: "b"}, client.Selector{}); err != nil {
		t.Fatal(err)
	}
	for _, node := range []string{"a", "b"} {
		s.Add(client.Update{Node: node, State: client.Armed, Time: time.Unix(0, 0)}, now)
	}
	return s
}

func (s *Session) take(batches ...batch) (finished []*Journey) {
	for _, b := range batches {
		finished = append(finished, s.Add(client.Update{Node: b.node, Events: b.events}, now)...)
	}
	return finished
}

func TestKernelDropEndsItsJourneyAtOnceWhereverItFalls(t *testing.T) {
	p, outside, translated := jt.SYN(1), jt.SYN(1), jt.SYN(1)
	outside.DstPod, translated.Daddr = "", []byte{10, 0, 9, 9}
	left := batch{"a", p.Egress(µs, toKernel)}
	inside := batch{"b", slices.Concat(p.Ingress(9*µs, hit), unheard(p, 20*µs))}
	for name, c := range map[string]struct {
		batches        []batch
		route, words   string
		policyAdmitted int
	}{
		"in the sender": {
			[]batch{{"a", p.KernelDrop(µs, nodev1.Place_PLACE_POD, nodev1.Passage_PASSAGE_SENDING, nodev1.EventCause_EVENT_CAUSE_FIREWALL)}},
			"a:kernel", "netfilter in shop/batch", 0,
		},
		"on its node":               {[]batch{left, {"a", firewalled(p, 9*µs)}}, "a:pod_egress a:kernel", "netfilter on a", 0},
		"on the far node, at first": {[]batch{{"b", firewalled(p, 9*µs)}, left}, "a:pod_egress b:kernel", "netfilter on b", 0},
		"in the receiver":           {[]batch{left, inside}, "a:pod_egress b:pod_ingress b:kernel", "nothing listens", 1},
		"in the receiver, at first": {[]batch{inside, left}, "a:pod_egress b:pod_ingress b:kernel", "nothing listens", 1},
		"after a NAT that is not traced": {
			[]batch{{"a", slices.Concat(outside.Egress(µs, toKernel), firewalled(translated, 9*µs))}}, "a:pod_egress a:kernel", "netfilter on a", 1,
		},
	} {
		s := armed(t)
		j := only(t, s.take(c.batches...))
		if route(j) != c.route || !strings.Contains(j.Sentence(nil), c.words) || len(j.Advice()) == 0 || s.Tally != (Tally{Discarded: 1, Admitted: c.policyAdmitted}) {
			t.Errorf("%s: took %s, counts as %#v, and reads %q", name, route(j), s.Tally, j.Sentence(nil))
		}
	}
}

func TestLateKernelDropAmendsADeliveredPacketAndCountsItOnce(t *testing.T) {
	p, s := jt.SYN(1), armed(t)
	delivered := s.take(batch{"a", p.Egress(µs, toKernel)}, batch{"b", p.Ingress(9*µs, hit)})
	Release(delivered)
	j := only(t, s.take(batch{"b", unheard(p, 20*µs)}))
	if j != only(t, delivered) || !j.Amended || s.Tally != (Tally{Discarded: 1, Admitted: 1}) {
		t.Errorf("got #%d, amended %t, and %#v", j.Number, j.Amended, s.Tally)
	}
}

func TestICMPErrorSaysWhatItTurnsBack(t *testing.T) {
	for code, want := range map[uint32]string{13: "Rejected by 192.0.2.1", 4: "Too big for 192.0.2.1", 0: "192.0.2.1 cannot reach"} {
		p, other, s := jt.SYN(1), jt.SYN(2), armed(t)
		other.Sport++
		j := only(t, s.take(batch{"a", slices.Concat(p.Egress(µs, toKernel), other.Egress(5*µs, toKernel), p.Unreachable(code).Ingress(9*µs, hit))}))
		if got := j.Sentence(nil); !strings.Contains(got, want) || !strings.Contains(got, "tcp/5432") || strings.Contains(got, "Delivered") || j.ReplyTo != 1 {
			t.Errorf("code %d answers #%d, and reads %q", code, j.ReplyTo, got)
		}
	}
}

func TestRequestIsNotCalledLostIfItsFlowIsAnsweredFromOutOfSight(t *testing.T) {
	p, s := jt.SYN(1), armed(t)
	s.take(batch{"a", slices.Concat(p.Egress(µs, toKernel), p.Reply().Ingress(90*µs, hit))})
	j := s.Settle(now.Add(Patience))[0]
	if got := j.Sentence(s.Locator(j)); !strings.Contains(got, "its flow is answered") || s.Tally.Missing > 0 {
		t.Errorf("got %q and %v", got, s.Tally)
	}
}

func TestOnlyLossThatFollowsSizeIsBlamedOnTheMTU(t *testing.T) {
	// A negative size is that of a packet which is lost.
	for want, runs := range map[string][][]int{
		"above 1,200 bytes are lost and smaller ones arrive: a link on the way seems to have an MTU below 1,400": {{60, -1500, 1200, -1400}},
		"too small an MTU": {{60, -7000, -7000}},
		"":                 {{60, -1500}, {-1500, -1500}, {60, -1500, 1500}, {60, -1500, -60, 60}, {60, -100, 60}, {1500, -7000, -7000, 1500}},
	} {
		for _, sizes := range runs {
			s := armed(t)
			for i, size := range sizes {
				p, at := jt.SYN(uint32(i)), time.Duration(i+1)*time.Millisecond
				p.Length = uint32(max(size, -size)) + 14
				s.take(batch{"a", p.Egress(at, toKernel)})
				if size > 0 {
					s.take(batch{"b", p.Ingress(at+9*µs, hit)})
				}
			}
			s.Settle(now.Add(Patience))
			if got := s.LatestSizeFinding(); !strings.Contains(got, want) || want == "" && got != "" {
				t.Errorf("%v: got %q, want %q", sizes, got, want)
			}
		}
	}
}

func TestAttemptIsConnectedOnlyIfItsAnswerComesBack(t *testing.T) {
	p := jt.SYN(1)
	p.Sport = 62000
	reply, reset := p.Reply(), p.Reply()
	reset.TcpFlags = event.RST | event.ACK
	arrives := []batch{{"a", p.Egress(µs, toKernel)}, {"b", p.Ingress(9*µs, hit)}}
	answer := func(p jt.Packet, end ...[]*nodev1.Event) []batch {
		return []batch{{"b", p.Egress(50*µs, toKernel)}, {"a", slices.Concat(end...)}}
	}
	noSocket := unheard(reply, 120*µs)
	noSocket[0].KernelReason = "no_socket"
	for want, c := range map[string]struct {
		then   []batch
		result Result
	}{
		"Connected: shop/db tcp/5432 accepted, and the handshake took 100µs.": {answer(reply, reply.Ingress(101*µs, hit), noSocket), Connected},
		"answered with a reset":                            {answer(reset, reset.Ingress(99*µs, hit)), Refused},
		"Refused: nothing listens":                         {append([]batch{{"b", unheard(p, 20*µs)}}, answer(reset, reset.Ingress(99*µs, hit))...), Refused},
		"did not come back. Dropped by netfilter on a":     {answer(reply, firewalled(reply, 99*µs)), Unanswered},
		"did not come back. Dropped at pod_ingress":        {answer(reply, reply.Ingress(99*µs, sgDrop)), Unanswered},
		"reached shop/db tcp/5432, and no answer was seen": {nil, Unanswered},
	} {
		s, probe := armed(t), &nodev1.ProbeResponse{Saddr: p.Saddr, Sport: p.Sport, IpId: p.IpId}
		if s.take(arrives...); s.Attempt(probe, now).Done {
			t.Fatal("no answer is awaited")
		}
		s.take(c.then...)
		if want == "answered with a reset" && s.Attempt(probe, now.Add(refusalWait)).Done {
			t.Error("the drop behind the Pod's reset is not awaited")
		}
		if a := s.Attempt(probe, now.Add(Patience)); !a.Done || a.Result != c.result || !strings.Contains(a.Sentence, want) {
			t.Errorf("got %+v, want %d and %q", a, c.result, want)
		}
	}
}
