package matrix

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/chart"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/details"
)

// listedPairs is how many pairs of Pods the page of a partly allowed cell lists.
const listedPairs = 24

func (s *sheet) explain(from, to *policy.Pod) reach.Explanation {
	m := s.shown.model
	return reach.ExplainPods(m, m.Pods[from.Name], m.Pods[to.Name], s.port, s.family)
}

// verdict returns a cell's sign, and what it means.
func verdict(c reach.Cell) (sign screen.Span, words string) {
	switch {
	case c.Apart > 0 && c.Apart == c.Pairs:
		return screen.Span{Text: "-", Style: screen.Dim}, "no address"
	case c.All() && c.Tolerated > 0:
		return screen.Span{Text: "!", Style: screen.Warn}, "audited: delivered, but would be dropped"
	case c.All():
		return screen.Span{Text: "✓", Style: screen.Pass}, "allowed"
	case c.None():
		return screen.Span{Text: "✗", Style: screen.Drop}, "denied"
	}
	return screen.Span{Text: "◐", Style: screen.Warn}, fmt.Sprintf("%s of %s pairs allowed", text.Number(c.Allowed), text.Number(c.Pairs))
}

// headline names the selected cell and its verdict.
func (v *matrix) headline(c cell, width int) []screen.Line {
	names := v.names()
	mark, words := verdict(c.shown)
	pair := screen.Ends(screen.Strong, names[sources], names[destinations]).Add(screen.Strong, "  "+strings.TrimSpace(v.sheet.port.String()+" "+v.sheet.family.String())+"  ")
	outcome := screen.Text(mark.Style, mark.Text+" "+words)
	if c.changed() {
		_, words = verdict(c.actual)
		outcome = outcome.Add(screen.Warn, " in the what-if; now "+words)
	}
	if c.shown.Split > 0 {
		outcome = outcome.Add(screen.Warn, "  ≠ "+v.sheet.family.Other().String()+" differs")
	}
	if pair.Width()+outcome.Width() > width && outcome.Width() > width/4 {
		return []screen.Line{pair.Cut(width), outcome}
	}
	return []screen.Line{pair.Join(outcome).Cut(width)}
}

// story explains a cell in brief: every step that denies, or else the rules that allow.
func (v *matrix) story(c cell, width int) []screen.Line {
	lines := v.headline(c, width)
	if c.alone() {
		return append(lines, screen.Wrap(screen.Dim, "A Pod reaches itself without crossing a hook.", width)...)
	}
	if !c.shown.All() && !c.shown.None() {
		lines = append(lines, screen.Phrase(screen.Plain, fmt.Sprintf("Denied, for one: %s → %s", c.shown.From.Name, c.shown.To.Name)))
	}
	e := v.sheet.explain(c.shown.From, c.shown.To)
	steps := e.Denials()
	if e.Tolerated() {
		steps = e.Audits()
	} else if e.Allowed {
		steps = slices.DeleteFunc(e.Steps, func(s reach.Step) bool { return s.Rule == nil && s.Verdict != reach.Warn })
	}
	if len(steps) == 0 {
		return append(lines, screen.Wrap(screen.Plain, "Nothing restricts the source's egress or the destination's ingress.", width)...)
	}
	for _, step := range steps {
		lines = append(lines, drawStep(step, width)...)
	}
	if advice := e.Advice(); advice != "" {
		return append(lines, screen.Wrap(screen.Plain, advice, width)...)
	}
	if i := slices.IndexFunc(steps, func(s reach.Step) bool { return s.Closest != nil }); i >= 0 {
		closest := steps[i].Closest
		lines = append(lines, screen.Wrap(screen.Plain, "Closest: "+closest.Owner.Name+" "+closest.String()+".", width)...)
	}
	return lines
}

func drawStep(s reach.Step, width int) []screen.Line {
	mark := details.Mark(s.Verdict != reach.Deny, s.Verdict == reach.Audit || s.Verdict == reach.Warn)
	prose := strings.TrimSpace(policy.Describe(s.By...) + " " + s.Reason)
	if s.Pod != nil {
		prose = fmt.Sprintf("%s, %s: %s", policy.Describe(s.By...), s.Direction, s.Reason)
	}
	if s.Layer.IsTier() {
		prose = s.Title() + ", " + prose
	}
	if s.Verdict == reach.Pass {
		mark = screen.Text(screen.Plain, "↓ ")
	}
	if s.Audit != nil {
		prose += " (not enforced: " + s.Audit.String() + ")"
	}
	wrapped := screen.Wrap(screen.Plain, prose, width-2)
	return append([]screen.Line{mark.Join(wrapped[0])}, screen.Indent(2, wrapped[1:])...)
}

// layers is the page of one cell. It follows the objects as the matrix does.
type layers struct {
	*pager.Pager
	matrix *matrix
	names  [2]string
}

func (v *matrix) newLayers() *layers {
	p := &layers{matrix: v, names: v.names()}
	p.Pager = pager.New(p.content)
	return p
}

// Poll implements view.Poller.
func (p *layers) Poll() view.Task { return p.matrix.Poll() }

// Flow implements view.Flower.
func (p *layers) Flow() (view.Flow, bool) {
	flow, ok := p.matrix.Flow()
	return flow, ok && p.matrix.names() == p.names
}

func (p *layers) content(width int) []screen.Line {
	const readable = 120
	width = min(width, readable)
	v, s := p.matrix, p.matrix.sheet
	c, ok := v.selected()
	if !ok || v.names() != p.names {
		return screen.Wrap(screen.Warn, p.names[sources]+" or "+p.names[destinations]+" is gone.", width)
	}
	if c.alone() {
		return v.story(c, width)
	}
	lines := slices.Concat(v.headline(c, width), v.staleness())
	if s.off != nil {
		lines = append(lines, screen.Wrap(screen.Warn, s.disclaimer("", math.MaxInt).String()+".", width)...)
	}
	heading := func(title string) {
		lines = append(lines, nil, chart.Title(screen.Phrase(screen.Heading, title), width))
	}
	steps := s.explain(c.shown.From, c.shown.To).Steps
	for i, step := range steps {
		if step.Pod == nil {
			if i == 0 || steps[i-1].Pod != nil {
				heading("Between them")
			}
			lines = append(lines, drawStep(step, width)...)
			continue
		}
		if i == 0 || steps[i-1].Pod != step.Pod {
			heading([...]string{policy.Ingress: "Ingress of ", policy.Egress: "Egress of "}[step.Direction] + string(step.Pod.Name))
		}
		if step.Kind == policy.KindNode {
			lines = append(lines, drawStep(step, width)...)
		} else if step.Verdict != reach.Skip {
			lines = append(lines, details.Ruling(step.Ruling, step.Rule != nil, nil, width)...)
		} else {
			lines = append(lines, screen.Text(screen.Dim, fmt.Sprintf("· %s  %s", step.Title(), step.Reason)))
		}
	}
	if !c.shown.All() && !c.shown.None() {
		heading("Pairs")
		lines = append(lines, v.pairs(c)...)
	}
	return lines
}

func (v *matrix) pairs(c cell) (lines []screen.Line) {
	s := v.sheet
	for _, from := range s.axes[sources][v.cursor[sources]].pods {
		for _, to := range s.axes[destinations][v.cursor[destinations]].pods {
			if from == to {
				continue
			}
			if len(lines) == listedPairs {
				return append(lines, screen.Text(screen.Dim, text.Number(c.shown.Pairs-listedPairs)+" more"))
			}
			e := s.explain(from, to)
			lines = append(lines, details.Mark(e.Allowed, e.Tolerated()).Join(screen.Ends(screen.Plain, string(from.Name), string(to.Name))))
		}
	}
	return lines
}
