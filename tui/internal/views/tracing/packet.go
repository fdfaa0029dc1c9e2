package tracing

import (
	"fmt"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/fit"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/details"
)

// flowOf returns a journey's flow as its initiator opened it. It goes by the
// journey's direction, since a step before conntrack has none.
func flowOf(j *journey.Journey) view.Flow {
	flow := view.EventFlow(j.Packet())
	if j.Reply != (j.Packet().GetDirection() == nodev1.Direction_DIRECTION_REPLY) {
		flow.Flow = flow.Reverse()
	}
	return flow
}

// flow returns the packet's flow, with the place and epoch of its verdict.
func (p *packet) flow() view.Flow {
	flow, o := flowOf(&p.Journey), p.Denial()
	flow.At = details.Flow(o.Node, o.Event).At
	return flow
}

func (p *packet) fate() (string, screen.Style) {
	fate := p.Outcome().Fate
	if p.Audit().Event != nil && (fate == journey.Delivered || fate == journey.Forwarded) {
		return "! audited", screen.Warn
	}
	if (fate == journey.Delivered || fate == journey.Forwarded) && p.Troubled() {
		if fault := p.Fault().Event; fault != nil {
			return "! " + event.FaultBrief(fault), screen.Warn
		}
		return "! error", screen.Warn
	}
	switch fate {
	case journey.Discarded:
		return "✗ kernel drop", screen.Drop
	case journey.Dropped:
		return "✗ dropped", screen.Drop
	case journey.Delivered:
		return "✓ delivered", screen.Pass
	case journey.Forwarded:
		return "✓ passed on", screen.Pass
	case journey.Missing:
		if p.missed != "" {
			return "✗ never arrived", screen.Drop
		}
		return "? not seen to arrive", screen.Warn
	case journey.Underway:
	}
	return "… underway", screen.Dim
}

// heading names the packet. The initiator is always on the left, as in the lanes.
func (r row) heading(width int) screen.Line {
	arrow := "→"
	if r.Reply {
		arrow = "←"
	}
	flow := r.flow()
	fate, style := r.fate()
	line := screen.Text(screen.Strong, fmt.Sprintf("#%d ", r.place)).Add(screen.Accent, arrow).
		Add(screen.Strong, " "+journey.Label(r.Packet())).Add(style, "  "+fate)
	if r.count > 1 {
		line = line.Add(screen.Key, " ×"+screen.Short(r.count))
	}
	size := fmt.Sprint(r.smallest)
	if r.largest > r.smallest {
		size += fmt.Sprint("-", r.largest)
	}
	line = line.Add(screen.Plain, "  "+size+" B")
	timed := line.Add(screen.Dim, "  "+screen.Clock(r.last))
	ends := screen.Phrase(screen.Dim, fmt.Sprintf("  %s %s %s", flow.From.Socket(), arrow, flow.To.Socket()))
	if flow.Family() != policy.IPv6 {
		return timed.Add(screen.Dim, ends.String()).Cut(width)
	}
	// Wide addresses take the place of the time before they are shortened beyond telling.
	if width-timed.Width() >= min(ends.Width(), 2*fit.Readable) {
		line = timed
	}
	return line.Join(ends.Cut(width - line.Width()))
}

// verdict is the step that decided: the drop or audit verdict, or else the last that a rule or
// conntrack had a say in.
func (p *packet) verdict() (node string, e *nodev1.Event) {
	o := p.Denial()
	if o.Fate == journey.Dropped {
		return o.Node, o.Event
	}
	if fault := p.Fault(); fault.Event != nil {
		return fault.Node, fault.Event
	}
	for _, step := range slices.Backward(p.steps) {
		if decides(step.Event) || installs(step.Event) && step.Event.GetPolicy() != "" || trace.Reason(step.Event.GetReason()) == trace.ConntrackHit {
			return step.Node, step.Event
		}
	}
	return o.Node, o.Event
}

// result is the sentence, and the rule that decided or came closest.
func (p *packet) result(closest string, width int) []screen.Line {
	_, style := p.fate()
	lines := screen.Wrap(style, p.sentence, width)
	if o := p.Denial(); o.Fate == journey.Dropped && o.Event.GetRuleText() != "" {
		lines = append(lines, screen.Wrap(screen.Plain, "Rule: "+o.Event.GetRuleText(), width)...)
	}
	if closest != "" {
		lines = append(lines, screen.Wrap(screen.Plain, closest, width)...)
	}
	return append(lines, wrapAll(p.advice, width)...)
}

func wrapAll(paragraphs []string, width int) (lines []screen.Line) {
	for _, s := range paragraphs {
		lines = append(lines, screen.Wrap(screen.Plain, s, width)...)
	}
	return lines
}

// story is all that is known of the packet.
func (p *packet) story(closest string, width int) []screen.Line {
	e := p.Packet()
	facts := fmt.Sprintf("%s, %d bytes", p.Time().Local().Format("2006-01-02 15:04:05.000000"), p.Size())
	isIPv6 := event.Family(e) == policy.IPv6
	if !isIPv6 || e.GetIpId() != 0 { // Of IPv6 packets, only fragments have one.
		facts += fmt.Sprint(", IP id ", e.GetIpId())
	}
	if p.ReplyTo > 0 {
		facts += fmt.Sprintf(", in reply to #%d", p.ReplyTo)
	}
	lines := []screen.Line{single(p).heading(width), screen.Text(screen.Dim, facts)}
	if sent := flow.OfPacket(e); isIPv6 { // The heading may have shortened them.
		lines = append(lines, screen.Wrap(screen.Dim, "from "+sent.From.Socket()+" to "+sent.To.Socket(), width)...)
	}
	lines = slices.Concat(lines, []screen.Line{nil}, p.result(closest, width))
	var last journey.Step
	visit := 0
	for _, step := range p.steps {
		if step.Node != last.Node || step.Event.GetHook() != last.Event.GetHook() {
			if change := p.Translation(visit); change != "" {
				lines = slices.Concat(lines, []screen.Line{nil}, screen.Wrap(screen.Accent, "kube-proxy: "+change, width))
			}
			visit++
			lines = append(lines, nil, screen.Text(screen.Heading, trace.HookName(step.Event.GetHook())+" on "+step.Node).
				Add(screen.Dim, fmt.Sprint("  epoch ", step.Event.GetEpoch())))
		}
		last = step
		lines = append(lines, elapsed(step).Add(screen.Dim, fmt.Sprintf("%3d  ", step.Event.GetReason())).Join(stepText(step.Event, step.Event.GetPolicy()+" "+event.Rule(step.Event))))
		for _, more := range append(event.Details(step.Event), step.Event.GetRuleText(), step.Event.GetNote()) {
			if more != "" && !installs(step.Event) {
				lines = append(lines, screen.Indent(gutter+7, screen.Wrap(screen.Dim, more, width-gutter-7))...)
			}
		}
	}
	return lines
}

// gutter is the width of the column of times.
const gutter = 10

func elapsed(step journey.Step) screen.Line {
	var s string
	switch d := step.Elapsed; {
	case d < time.Millisecond:
		s = fmt.Sprintf("+%dµs", d.Microseconds())
	case d < time.Second:
		s = fmt.Sprintf("+%.1fms", d.Seconds()*1000)
	default:
		s = fmt.Sprintf("+%.1fs", d.Seconds())
	}
	return screen.Text(screen.Dim, s).FitRight(gutter-2).Add(screen.Plain, "  ")
}

func enters(e *nodev1.Event) bool { return event.ReasonOf(e).Kind == event.Enter }

// installs reports whether a step tracks a new flow, and so repeats the rule of the step before it.
func installs(e *nodev1.Event) bool { return event.ReasonOf(e).Kind == event.Admit }

// decides reports whether a step names the policy object that decided it.
func decides(e *nodev1.Event) bool {
	return e.GetPolicy() != "" && !installs(e) && event.ReasonOf(e).Kind != event.Translate
}

// stepText is a step with its sign, and who decided it.
func stepText(e *nodev1.Event, decider string) screen.Line {
	reason := event.ReasonOf(e)
	label := reason.Label
	if enters(e) {
		label = "enter"
	}
	var line screen.Line
	switch verdict := e.GetVerdict(); {
	case reason.Kind == event.Kernel:
		line = screen.Text(screen.Drop, "✗ "+label+": "+event.FaultBrief(e))
	case verdict == nodev1.Verdict_VERDICT_DROP:
		line = screen.Text(screen.Drop, "✗ "+label)
	case verdict == nodev1.Verdict_VERDICT_AUDIT:
		line = screen.Text(screen.Warn, "! "+label+" (would drop)")
	case reason.Kind == event.Translate:
		line = screen.Text(screen.Accent, "⇄ ").Add(screen.Plain, label)
	case reason.Kind == event.AdmitUntracked, reason.Kind == event.Fail:
		line = screen.Text(screen.Warn, "! "+label)
	case verdict == nodev1.Verdict_VERDICT_REDIRECT || reason.Kind == event.Forward:
		line = screen.Text(screen.Accent, "› ").Add(screen.Plain, label)
	case decides(e) && reason.Kind != event.Defer || reason.Kind == event.Tracked || reason.Kind == event.Connect:
		line = screen.Text(screen.Pass, "✓ "+label)
	default:
		line = screen.Text(screen.Dim, "○ ").Add(screen.Plain, label)
	}
	if decides(e) {
		line = line.Join(screen.Pad(2), screen.Phrase(screen.Plain, decider))
	}
	return line
}
