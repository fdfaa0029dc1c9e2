package journey

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/trace"
)

// refusalWait is how long a probe that has failed waits for the rest of the story: the
// kernel's drop behind a refusal, or the refusal that follows a drop.
const refusalWait = 250 * time.Millisecond

// Result is what became of a probe's connection.
type Result int

// The results of a probe.
const (
	// Unknown: the trace does not see enough, or the protocol owes no answer and none came.
	Unknown Result = iota
	// Connected: the destination accepted the connection or answered the packet, and that came back.
	Connected
	// Refused: the destination, or something on the way, turned it down.
	Refused
	// Unanswered: the request or its answer ended on the way, or no answer was sent.
	Unanswered
	// Denied: a hook dropped the request.
	Denied
)

// Attempt is a probe and what answered it.
type Attempt struct {
	Request *Journey
	Answers []*Journey
	// Done says that nothing more is awaited.
	Done   bool
	Result Result
	// Sentence gives the Result and its cause, in text that is safe for a terminal.
	Sentence string
	// Advice is the next step, if there is one.
	Advice []string
	// TrySmall says that the request was large and vanished, so that a small one would tell more.
	TrySmall bool
}

// Attempt returns what is known at now of a probe. Its Request is nil if no hook has reported
// the probe. The probe's journeys must not have been released.
func (s *Session) Attempt(probe *nodev1.ProbeResponse, now time.Time) Attempt {
	var a Attempt
	for _, j := range s.Journeys() {
		switch {
		case a.Request == nil && j.Is(probe):
			a.Request = j
		case a.Request != nil && j.answers(a.Request):
			a.Answers = append(a.Answers, j)
		}
	}
	if a.Request == nil {
		return a
	}
	s.judge(&a)
	a.Sentence = text.Line(a.Sentence)

	wait, dropped := Patience, a.Request.Outcome().Fate == Discarded
	switch {
	case a.Result == Connected, a.Result == Denied, dropped && len(a.Answers) > 0:
		wait = 0
	case a.Result == Refused && a.Request.Outcome().Fate == Delivered:
		// A Pod that refuses has dropped the request, and only that drop says why. A busy node may report it late.
	case dropped, len(a.Answers) > 0:
		wait = refusalWait
	}
	underway := func(j *Journey) bool { return !j.Finished }
	a.Done = a.Request.Finished && !slices.ContainsFunc(a.Answers, underway) && now.Sub(a.Request.heard) >= wait
	return a
}

// Compare says what a small probe adds to a large one that vanished. It is empty until the small one is done.
func (s *Session) Compare(large, small Attempt) string {
	switch {
	case !small.Done:
		return ""
	case s.Fate(small.Request) == Missing:
		return fmt.Sprintf("A probe of %d bytes was not seen either. %s", small.Request.Size(), small.Request.Sentence(s.Locator(small.Request)))
	case s.SizeFinding(large.Request.Outcome()) == "":
		return "Of a small probe: " + small.Sentence
	}
	return s.SizeFinding(large.Request.Outcome())
}

func (j *Journey) answers(request *Journey) bool {
	if e := j.Packet(); flow.IsICMPError(e) && len(e.GetQuotedDaddr()) == 0 {
		// An older agent does not report the quote, but the kernel has matched it against the trace.
		return j.flow.To.Addr == request.flow.From.Addr
	}
	return j.ReplyTo == request.Number
}

// answer returns the answer that got furthest, or nil.
func (a *Attempt) answer() *Journey {
	if i := slices.IndexFunc(a.Answers, func(j *Journey) bool { return j.Outcome().Fate == Delivered }); i >= 0 {
		return a.Answers[i]
	}
	if len(a.Answers) == 0 {
		return nil
	}
	return a.Answers[0]
}

// judge sets an attempt's result and its words.
func (s *Session) judge(a *Attempt) {
	request, answer := a.Request, a.answer()
	o, fate := request.Outcome(), s.Fate(request)
	arrived := answer != nil && answer.Outcome().Fate == Delivered
	tell := func(result Result, lead string, j *Journey) {
		a.Result, a.Sentence, a.Advice = result, lead+j.Sentence(s.Locator(j)), j.Advice()
	}
	switch {
	case o.Fate == Dropped && event.Refuses(o.Event):
		a.Result, a.Sentence = Refused, "Refused: "+event.Clause(o.Event)+"."
	case o.Fate == Dropped && event.ReasonOf(o.Event).Kind == event.Invalid:
		a.Result, a.Sentence = Denied, "Dropped, and not by a rule: "+event.Clause(o.Event)+"."
	case o.Fate == Dropped:
		a.Result, a.Sentence = Denied, fmt.Sprintf("Dropped by policy: the request ended at %s on %s.", trace.HookName(o.Event.GetHook()), o.Node)
	case fate == Dropped:
		a.Result, a.Sentence = Denied, "Dropped by policy: no packet crosses between Vpcs."
	case arrived && !refuses(answer.Packet()):
		a.Result, a.Sentence = Connected, connected(request, answer)
	case s.Selector.Gone(request.Packet().GetDstPod()):
		a.Result, a.Sentence = Unanswered, client.GoneSentence(request.Packet().GetDstPod())+"."
	case o.Fate == Discarded && event.Refuses(o.Event):
		tell(Refused, "", request)
	case arrived:
		a.Result = Refused
		a.Sentence, a.Advice = refused(request, answer)
	case fate == Discarded:
		tell(Unanswered, "Unanswered: the request was lost. ", request)
	case answer != nil && s.Fate(answer) == Underway:
		tell(Unknown, "An answer was sent, and was not seen to come back. ", answer)
	case answer != nil:
		tell(Unanswered, "Unanswered: an answer was sent, and did not come back. ", answer)
	case fate == Missing && request.Size() > request.path().small():
		a.Result, a.TrySmall = Unanswered, true
		a.Sentence = fmt.Sprintf("Unanswered: a request of %s bytes left %s, and was not seen to arrive.", text.Number(request.Size()), o.Node)
	case fate == Missing:
		tell(Unanswered, "Unanswered: the request was not seen to arrive. ", request)
	case fate == Underway:
		tell(Unknown, "No answer was seen. ", request)
	default:
		s.judgeSilence(a)
	}
}

// judgeSilence is judge for a request that passed every hook, when no hook has seen an answer.
func (s *Session) judgeSilence(a *Attempt) {
	request := a.Request
	o, got := request.Outcome(), "left for "+request.target()
	if o.Fate == Delivered {
		got = "reached " + request.target()
	}
	_, watched := s.Locator(request)(request.Packet().GetSrcPod())
	switch p := request.flow.Protocol; {
	case !watched:
		a.Sentence = fmt.Sprintf("No answer was seen: the request %s, but the trace may have missed what came back.", got)
	case p != policy.TCP && p != policy.SCTP && p != request.flow.Family().ICMP():
		a.Sentence = fmt.Sprintf("No answer, which %s does not require: the packet %s, and no refusal came back.", p, got)
	default:
		a.Result, a.Sentence = Unanswered, fmt.Sprintf("Unanswered: the request %s, and no answer was seen.", got)
		if p == policy.TCP && o.Fate == Delivered {
			a.Sentence += " A server ignores a SYN while its accept queue is full: see 'ss -lnt' in the Pod."
		}
	}
}

// target names where a request went, as in "shop/db tcp/5432".
func (j *Journey) target() string {
	f := flow.OfPacket(j.Visits[len(j.Visits)-1].last())
	if service := j.Service(); service != "" && f.To.Pod == "" {
		return "Service " + service + " " + f.Service()
	}
	return f.To.String() + " " + f.Service()
}

func refuses(e *nodev1.Event) bool {
	return flow.IsICMPError(e) || protocol(e) == policy.TCP && e.GetTcpFlags()&event.RST != 0
}

func connected(request, answer *Journey) string {
	// Both times are from the clock of the source's node.
	last := answer.Visits[len(answer.Visits)-1]
	took := time.Unix(0, last.Events[0].GetTime()).Sub(request.Time())
	for _, e := range last.Events {
		took = cmp.Or(time.Duration(e.GetHandshakeNs()), took) //nolint:gosec // No handshake takes centuries.
	}
	took = took.Round(time.Microsecond)
	if request.flow.Protocol != policy.TCP {
		return fmt.Sprintf("Answered: %s replied after %v.", request.target(), took)
	}
	return fmt.Sprintf("Connected: %s accepted, and the handshake took %v.", request.target(), took)
}

// refused says who refused a request, and what the kernel did with it there.
func refused(request, answer *Journey) (sentence string, advice []string) {
	fault, o := answer.Fault(), request.Outcome()
	last := answer.Visits[len(answer.Visits)-1]
	switch backends, declared := request.nat.backends(headersOf(request.Packet())); {
	case declared && len(backends) == 0:
		fault = Step{Node: last.Node, Event: refusal(last.last(), nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS)}
	case o.Fate == Discarded && o.Event.GetCause() == nodev1.EventCause_EVENT_CAUSE_TOO_BIG:
		return event.FaultSentence(o.Node, o.Event), request.Advice()
	case fault.Event == nil && flow.IsICMPError(last.last()):
		return "Refused. " + answer.Sentence(nil), nil
	case fault.Event == nil:
		fault = Step{Node: last.Node, Event: refusal(last.last(), 0)}
	}
	sentence = event.FaultSentence(fault.Node, fault.Event)
	if o.Fate == Discarded && fault.Event.GetCause() != nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS {
		return sentence + " " + event.FaultSentence(o.Node, o.Event), request.Advice()
	}
	return sentence, event.NotesOn(fault.Node, fault.Event)
}
