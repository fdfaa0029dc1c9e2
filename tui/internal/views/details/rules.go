package details

import (
	"cmp"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// judged is false for an event whose packet our programs dropped whatever the rules say, or for want of a conntrack entry.
func (p *page) judged() bool {
	reason := event.ReasonOf(p.event)
	return event.MissingEntry(p.event) == "" && (reason.ByRules() || !reason.Kind.Drops() || event.IsFault(p.event))
}

// then returns the objects of the event's time, if they are known and the page shows those:
// in the past, and once one of the Pods is gone.
func (p *page) then() *policy.Model {
	gone := func(pod policy.PodName) bool { return pod != "" && p.model.known && p.model.value.Pods[pod] == nil }
	if p.past() || gone(p.flow.From.Pod) || gone(p.flow.To.Pod) {
		return p.story.value.Then
	}
	return nil
}

// side is what the rules at one end of the page's flow say.
type side struct {
	why.Answer
	pod policy.PodName
	dir policy.Direction
	// known is false if the Pod is gone.
	known bool
}

// sides judges the flow at the ends that are Pods: the one that reported an event
// first, and else in the order that a request meets them. It needs the model.
func (p *page) sides() (sides []side) {
	f, m := p.flow.Flow, cmp.Or(p.then(), p.model.value)
	if f.Protocol == policy.AnyProtocol || f.Protocol.HasPorts() && f.To.Port == 0 && p.event == nil {
		return nil
	}
	family := f.Family()
	if from, to := m.Pods[f.From.Pod], m.Pods[f.To.Pod]; family == 0 && from != nil && to != nil {
		family = max(policy.FamilyOf(from.Address(0)), policy.FamilyOf(to.Address(0))) // IPv4, unless one lacks it.
	}
	for _, end := range []*flow.End{&f.From, &f.To} {
		if pod := m.Pods[end.Pod]; pod != nil && !end.Addr.IsValid() {
			end.Addr = pod.Address(family)
		}
	}
	for _, dir := range []policy.Direction{policy.Egress, policy.Ingress} {
		if own, peer := f.Ends(dir); own.Pod != "" && peer.Addr.IsValid() {
			answer, known := why.Ask(m, f, dir, event.ReasonOf(p.event).Kind == event.Revoke)
			sides = append(sides, side{answer, own.Pod, dir, known})
		}
	}
	if dir, _ := flow.Side(p.event); why.Judged(p.event) && dir == policy.Ingress {
		slices.Reverse(sides)
	}
	return sides
}

// ends returns a section for the policy of each end.
func (p *page) ends(width int) [][]screen.Line {
	if !p.judged() {
		if trace.Reason(p.event.GetReason()) == trace.ServicePortDrop && !p.elsewhere() {
			return p.service(width)
		}
		return p.policedBy(width)
	}
	if p.elsewhere() {
		return nil
	}
	if !p.model.known {
		return [][]screen.Line{append(heading("Policy", "R", "rules", width), p.model.news(width)...)}
	}
	var sections [][]screen.Line
	for _, s := range p.sides() {
		title, key := "Ingress of ", ""
		if s.dir == policy.Egress {
			title = "Egress of "
		}
		title += string(s.pod)
		if p.then() != nil {
			title += ", as it was then"
		} else if p.past() || p.event != nil && p.behind() {
			title += ", as it is now"
		}
		if s.pod == p.flow.At.Pod || p.flow.At.Pod == "" && (s.dir == policy.Ingress || p.flow.To.Pod == "") {
			key = "R"
		}
		sections = append(sections, slices.Concat(heading(title, key, "all its rules", width), p.model.news(width), p.rulings(s, width)))
	}
	return sections
}

// service lists the ports of the Service whose ClusterIP the packet was for.
func (p *page) service(width int) [][]screen.Line {
	title := "Service at " + p.flow.To.Addr.String()
	if p.past() {
		title += ", as it is now"
	}
	lines := append(heading(title, "", "", width), p.model.news(width)...)
	if !p.model.known {
		return [][]screen.Line{lines}
	}
	services := p.model.value.ServicesAt(p.flow.To.Addr)
	if len(services) == 0 {
		lines = append(lines, screen.Text(screen.Warn, "The Service is gone."))
	}
	for _, service := range services {
		var ports []string
		for _, port := range service.Ports {
			ports = append(ports, why.Port(policy.Port{Protocol: port.Protocol, From: port.Port, To: port.Port}))
		}
		lead := screen.Text(screen.Strong, policy.Describe(service.Ref())+"  ")
		lines = append(lines, hang(lead, screen.Plain, "declares "+cmp.Or(strings.Join(ports, ", "), "no port"), width)...)
	}
	return [][]screen.Line{lines}
}

// policedBy names the objects that made a hook drop what it could not judge.
func (p *page) policedBy(width int) [][]screen.Line {
	if p.event.GetPolicy() == "" || event.MissingEntry(p.event) != "" {
		return nil
	}
	lines := heading("Policy of "+string(p.flow.At.Pod), "R", "all its rules", width)
	for _, object := range deciders(p.event) {
		lines = append(lines, screen.Text(screen.Strong, strings.Replace(object, "/", " ", 1)).Add(screen.Plain, "  polices this direction"))
	}
	return [][]screen.Line{lines}
}

func (p *page) rulings(s side, width int) []screen.Line {
	switch {
	case !s.known:
		return screen.Wrap(screen.Warn, "The Pod is gone.", width)
	case len(s.Rulings) == 0:
		return []screen.Line{Mark(true, false).Add(screen.Plain, "Nothing polices the Pod")}
	}
	var lines []screen.Line
	for _, r := range s.Rulings {
		lines = append(lines, Ruling(r, r.Rule != nil && p.quotes(r), event.Notes(p.event), width)...)
	}
	return lines
}

// Ruling draws what one layer makes of a flow, with its rule if quote is set. It
// leaves out the remarks that have been said.
func Ruling(r why.Ruling, quote bool, said []string, width int) []screen.Line {
	mark := Mark(r.Allowed(), r.Outcome() == policy.Audited)
	by := policy.Describe(r.By...)
	if r.Layer.IsTier() {
		by = r.Layer.String() + ": " + by
	}
	if r.Action == policy.Pass {
		mark = screen.Text(screen.Dim, "○ ")
	}
	lead := mark.Add(screen.Strong, by).Add(screen.Plain, "  ")
	lines := hang(lead, screen.Plain, r.Finding(), width)
	if lead.Width() > width {
		lines = slices.Concat(hang(lead[:1], screen.Strong, by, width), lines[1:])
	}
	switch {
	case r.Closest != nil:
		lines = slices.Concat(lines, ruleText(r.Closest.Rule.Text, width), comparison(r.Closest, width))
	case quote:
		lines = append(lines, ruleText(r.Rule.Text, width)...)
	}
	for _, remark := range r.Remarks() {
		if !slices.Contains(said, remark) {
			lines = append(lines, hang(screen.Pad(2), screen.Plain, remark, width)...)
		}
	}
	return lines
}

// quotes is false for the rule that the summary has shown, and for one that
// allows a packet which something else denied.
func (p *page) quotes(r why.Ruling) bool {
	if r.Rule.Text == p.event.GetRuleText() && policy.JoinRefs(r.By) == p.event.GetPolicy() {
		return false
	}
	return !r.Allowed() || !event.Denied(p.event) || slices.Contains(deciders(p.event), r.By[0].String())
}

// Mark is the sign of a flow that passes, is dropped, or passes only thanks to audit.
func Mark(passes, audited bool) screen.Line {
	switch {
	case audited:
		return screen.Text(screen.Warn, "! ")
	case passes:
		return screen.Text(screen.Pass, "✓ ")
	}
	return screen.Text(screen.Drop, "✗ ")
}

// ruleText quotes a rule as its author wrote it, breaking lines between its fields.
func ruleText(text string, width int) []screen.Line {
	bar := screen.Text(screen.Border, "  │ ")
	width -= bar.Width()
	var packed []string
	for _, field := range fields(text) {
		if last := len(packed) - 1; last >= 0 && screen.Width(packed[last]+field) <= width {
			packed[last] += field
		} else {
			packed = append(packed, field)
		}
	}
	var lines []screen.Line
	for _, part := range packed {
		for _, line := range screen.Wrap(screen.Accent, part, width) {
			lines = append(lines, bar.Join(line))
		}
	}
	return lines
}

// fields cuts a line of YAML after each comma of its outermost mapping.
func fields(yaml string) []string {
	var parts []string
	var depth, start int
	for i, c := range yaml {
		switch {
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case c == ' ' && depth == 1 && yaml[i-1] == ',':
			parts, start = append(parts, yaml[start:i]), i
		}
	}
	return append(parts, yaml[start:])
}

// comparison lines up what the rule allows with what the flow is.
func comparison(c *why.Comparison, width int) []screen.Line {
	const nameWidth = 9
	allowedWidth := max(screen.Width(c.Peer.Allowed), screen.Width(c.Service.Allowed)) + 2
	var lines []screen.Line
	for _, a := range []why.Aspect{c.Peer, c.Service} {
		lead := screen.Pad(2).Join(Mark(!a.Differs, false), screen.Text(screen.Dim, a.Name).Fit(nameWidth))
		actual, style := a.Actual, screen.Dim
		if a == c.Service {
			actual = "this is " + actual
		}
		if a.Differs {
			actual, style = "but "+actual, screen.Warn
		}
		if lead.Width()+allowedWidth > width/2 {
			lines = slices.Concat(lines, hang(lead, screen.Plain, a.Allowed, width), hang(screen.Pad(lead.Width()), style, actual, width))
		} else {
			lines = append(lines, hang(lead.Join(screen.Text(screen.Plain, a.Allowed).Fit(allowedWidth)), style, actual, width)...)
		}
	}
	return lines
}
