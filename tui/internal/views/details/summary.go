package details

import (
	"fmt"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// Verdict is an event's verdict with its sign.
func Verdict(e *nodev1.Event) screen.Line {
	sign, style := look(e)
	if e.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT {
		return screen.Text(style, sign+" would drop")
	}
	if event.ReasonOf(e).Kind == event.Fail {
		return screen.Text(style, sign+" failed")
	}
	return screen.Text(style, sign+" "+event.VerdictName(e.GetVerdict()))
}

func look(e *nodev1.Event) (sign string, style screen.Style) {
	switch {
	case e.GetVerdict() == nodev1.Verdict_VERDICT_DROP:
		return "✗", screen.Drop
	case event.Failed(e) || event.ReasonOf(e).Kind == event.AdmitUntracked:
		return "!", screen.Warn
	}
	return "✓", screen.Pass
}

// Service names what an event's flow is for, or else the kind of its frame.
func Service(e *nodev1.Event) string {
	if len(e.GetSaddr()) == 0 {
		return event.ProtoName(e)
	}
	return view.EventFlow(e).Service()
}

// Sentence says what became of an event's packet, where, and why.
func Sentence(node string, e *nodev1.Event, width int) []screen.Line {
	_, style := look(e)
	if event.IsFault(e) {
		return screen.Wrap(style, event.FaultSentence(node, e), width)
	}
	fate, cause := "Passed", event.ReasonOf(e).Label
	switch {
	case e.GetVerdict() == nodev1.Verdict_VERDICT_DROP:
		fate, cause = "Dropped", event.Clause(e)
	case event.Denied(e):
		fate, cause = "Would be dropped", event.Clause(e)
	case event.PassedOn(e) != "":
		cause = event.PassedOn(e)
		if event.ReasonOf(e).Kind.Admits() {
			cause += ", and no later layer drops it"
		}
	case e.GetRule() != "":
		cause = fmt.Sprintf("%s of %s allows it", event.Cited(e), strings.Replace(e.GetPolicy(), "/", " ", 1))
	case e.GetNote() != "":
		cause = e.GetNote()
	case e.GetPolicy() != "":
		cause = strings.Replace(e.GetPolicy(), "/", " ", 1) + " does not restrict this direction"
	case event.ReasonOf(e).Kind.Admits():
		cause = "no rule restricts this direction"
	}
	if nat := event.NAT(e); nat != "" && !event.Denied(e) {
		cause += "; " + nat
	}
	return screen.Wrap(style, fmt.Sprintf("%s at %s on %s, epoch %d: %s.", fate, event.HookName(e.GetHook()), node, e.GetEpoch(), cause), width)
}

func (p *page) summary(width int) []screen.Line {
	e := p.event
	if e == nil {
		return append(Title(p.flow.Flow, p.flow.Service(), width), p.outlook(width)...)
	}
	at := time.Unix(0, e.GetTime())
	when := screen.Age(p.console.Now().Sub(at)) + " ago"
	if p.repeats.Count > 1 {
		when = fmt.Sprintf("%s× since %s, last %s", text.Number(p.repeats.Count), screen.Clock(p.repeats.Since), when)
	}
	lines, right := Title(p.flow.Flow, Service(e), width), screen.Text(screen.Dim, when)
	if i := slices.IndexFunc(lines, func(l screen.Line) bool { return l.Width()+right.Width() < width }); i >= 0 {
		lines[i] = screen.Spread(width, lines[i], right)
	} else {
		lines = append(lines, right)
	}
	lines = append(lines, Sentence(p.flow.At.Node, e, width)...)
	if e.GetRuleText() != "" {
		lines = append(lines, ruleText(e.GetRuleText(), width)...)
	}
	for _, note := range event.Notes(e) {
		lines = append(lines, screen.Wrap(screen.Plain, note, width)...)
	}
	return append(lines, p.changedSince(width)...)
}

// outlook says what the objects in force make of a flow.
func (p *page) outlook(width int) []screen.Line {
	if !p.model.known {
		return nil
	}
	sides := p.sides()
	if len(sides) == 0 {
		return screen.Wrap(screen.Dim, "The rules can be asked only about a Pod, a peer and a service.", width)
	}
	outlook := screen.Wrap(screen.Pass, "The rules in force allow it.", width)
	for _, s := range sides {
		switch {
		case !s.known:
			return screen.Wrap(screen.Warn, string(s.pod)+" is gone.", width)
		case s.Outcome == policy.Dropped:
			return screen.Wrap(screen.Drop, fmt.Sprintf("Denied by %s, at the %s of %s.", policy.Describe(s.Denial().By...), s.dir, s.pod), width)
		case s.Outcome == policy.Audited:
			outlook = screen.Wrap(screen.Warn, fmt.Sprintf("Audited: delivered, but would be dropped by %s, at the %s of %s.", policy.Describe(s.Denial().By...), s.dir, s.pod), width)
		}
	}
	return outlook
}

func (p *page) packet(width int) []screen.Line {
	e := p.event
	if e == nil {
		return nil
	}
	facts := journey.Label(e)
	if e.GetDirection() == nodev1.Direction_DIRECTION_REPLY {
		facts += " reply"
	}
	if seen := flow.OfPacket(e).WithoutIdentifier(); seen.From.Addr.IsValid() {
		facts += fmt.Sprintf(" %s → %s", seen.From.Socket(), seen.To.Socket())
	}
	facts += fmt.Sprintf(", %d bytes, reason %d (%s)", e.GetLength(), e.GetReason(), event.ReasonOf(e).Name)
	if changes := event.Changes(e); len(changes) > 0 {
		facts += ". NAT: " + strings.Join(changes, ", ")
	}
	if e.GetKernelReason() != "" {
		facts += ". " + event.KernelFacts(e)
	}
	title := "Packet at " + p.moment(e.GetTime()) + time.Unix(0, e.GetTime()).Format(".000")
	return append(heading(title, "t", "trace the next", width), screen.Wrap(screen.Plain, facts, width)...)
}
