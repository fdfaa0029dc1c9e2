package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/charmbracelet/lipgloss"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/journey"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Trace writes journeys as they finish: each as a tree, or as its events in order.
type Trace struct {
	records records
	colors  palette
	// nodeWidth only grows, so that trees line up with those before them.
	nodeWidth int
	started   bool
}

// NewTrace returns a writer for the format Tree, JSON or YAML.
func NewTrace(w io.Writer, format output.Format) *Trace {
	return &Trace{records: records{w: w, format: format}, colors: newPalette(w)}
}

// Explainer says more about how a journey ended, or nothing.
type Explainer func(journey.Outcome) string

// Journeys writes finished journeys.
func (t *Trace) Journeys(journeys []*journey.Journey, locator func(*journey.Journey) journey.Locator, explain Explainer) error {
	for _, j := range journeys {
		if t.records.format == output.Tree {
			t.paragraph(t.tree(j, locator(j), explain))
			continue
		}
		for _, visit := range j.Visits {
			for _, e := range visit.Events {
				t.records.event(visit.Node, e)
			}
		}
	}
	return t.records.flush()
}

// Outcome ends a tree with what became of a probe's connection.
func (t *Trace) Outcome(result journey.Result, sentence string) error {
	if t.records.format != output.Tree {
		return nil
	}
	style := t.colors.bad
	switch result {
	case journey.Connected:
		style = t.colors.good
	case journey.Unknown:
		style = t.colors.warn
	case journey.Refused, journey.Unanswered, journey.Denied:
	}
	t.paragraph(style.Bold(true).Render(sentence) + "\n")
	return t.records.flush()
}

// Losses writes how many events a node lost.
func (t *Trace) Losses(node string, losses []*nodev1.Loss) error {
	for _, loss := range losses {
		if t.records.format == output.Tree {
			t.paragraph(t.colors.warn.Render(lossLine(node, loss)) + "\n")
		} else {
			t.records.loss(node, loss)
		}
	}
	return t.records.flush()
}

func (t *Trace) paragraph(s string) {
	if t.started {
		t.records.buf = append(t.records.buf, '\n')
	}
	t.started = true
	t.records.buf = append(t.records.buf, s...)
}

const (
	hookWidth    = len("vxlan_ingress")
	elapsedWidth = len("+1.23ms")
)

func (t *Trace) tree(j *journey.Journey, locate journey.Locator, explain Explainer) string {
	c := &t.colors
	for _, visit := range j.Visits {
		t.nodeWidth = max(t.nodeWidth, lipgloss.Width(text.Safe(visit.Node)))
	}
	var b strings.Builder
	b.WriteString(t.heading(j) + "\n")
	steps := j.Steps()
	for i, visit := range j.Visits {
		if change := j.Translation(i); change != "" {
			b.WriteString(c.faint.Render("├─ ") + c.moved.Render("kube-proxy: "+change) + "\n")
		}
		branch := c.faint.Render("├─ ") + pad(text.Safe(visit.Node), t.nodeWidth) + "  " + pad(event.HookName(visit.Hook), hookWidth)
		for _, step := range steps[:len(visit.Events)] {
			// The branch already says which hook was entered.
			if event.ReasonOf(step.Event).Kind == event.Enter && len(visit.Events) > 1 {
				continue
			}
			fmt.Fprintf(&b, "%s %s  %s\n", branch, c.faint.Render(fmt.Sprintf("%*s", elapsedWidth, elapsed(step.Elapsed))), t.step(step.Event))
			branch = pad(c.faint.Render("│"), len("|- ")+t.nodeWidth+2+hookWidth)
			for _, detail := range event.Details(step.Event) {
				fmt.Fprintf(&b, "%s %*s    %s\n", branch, elapsedWidth, "", c.moved.Render(detail))
			}
		}
		steps = steps[len(visit.Events):]
	}
	outcome, result := j.Outcome(), c.warn
	switch outcome.Fate {
	case journey.Dropped, journey.Discarded:
		result = c.bad
	case journey.Delivered, journey.Forwarded:
		if j.Audit().Event == nil && !j.Troubled() {
			result = c.good
		}
	}
	outcome = j.Denial()
	b.WriteString(c.faint.Render("└─ ") + result.Bold(true).Render(j.Sentence(locate)) + "\n")
	if rule := outcome.Event.GetRuleText(); outcome.Fate == journey.Dropped && rule != "" {
		b.WriteString("   " + text.Line(rule) + "\n")
	}
	for _, advice := range j.Advice() {
		b.WriteString("   " + advice + "\n")
	}
	if more := explain(outcome); more != "" {
		b.WriteString("   " + text.Line(more) + "\n")
	}
	return b.String()
}

func (t *Trace) heading(j *journey.Journey) string {
	source, destination := ends(j.Packet())
	detail := j.Time().Format("15:04:05.000000")
	if j.ReplyTo != 0 {
		detail += fmt.Sprintf("  reply to #%d", j.ReplyTo)
	}
	if j.Amended && len(j.Visits) == 1 {
		detail += "  continued"
	}
	if service := j.Service(); service != "" {
		detail = "Service " + text.Safe(service) + "  " + detail
	}
	if event.Family(j.Packet()) == policy.IPv6 {
		detail = "IPv6  " + detail
	}
	// The initiator stays on the left, so that a conversation reads down the page.
	pair := source + " → " + destination
	if j.Reply {
		pair = destination + " ← " + source
	}
	return t.colors.strong.Render(fmt.Sprintf("#%d %s  %s", j.Number, pair, journey.Label(j.Packet()))) + "  " + t.colors.faint.Render(fmt.Sprintf("%d B  %s", j.Size(), detail))
}

func (t *Trace) step(e *nodev1.Event) string {
	sign, style := t.colors.verdict(e)
	label := sign + " " + event.ReasonOf(e).Label
	if e.GetHook() == nodev1.Hook_HOOK_KERNEL {
		return style.Render(label) + "  " + event.FaultBrief(e)
	}
	// An install repeats the rule of the step before it, so that ordinary events have it.
	if kind := event.ReasonOf(e).Kind; e.GetPolicy() == "" || kind == event.Admit || kind == event.Translate {
		return style.Render(label)
	}
	line := pad(style.Render(label), len("x acl pass")) + "  " + journey.Decider(e)
	if e.GetCause() == nodev1.EventCause_EVENT_CAUSE_PEER_AWAITED {
		line += "  " + t.colors.faint.Render("peer not known yet")
	} else if e.GetRule() == "" && e.GetVerdict() == nodev1.Verdict_VERDICT_PASS && event.ReasonOf(e).Kind != event.Defer {
		line += "  " + t.colors.faint.Render("by default")
	}
	return line
}
