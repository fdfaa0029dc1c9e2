package details

import (
	"cmp"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// judged is false for an event whose packet was dropped whatever the rules say.
func (p *page) judged() bool {
	reason := event.ReasonOf(p.event)
	return reason.ByRules() || !reason.Kind.Drops()
}

// questions are for the ends that are Pods: the one that reported an event
// first, and else in the order that a request meets them. It needs the model.
func (p *page) questions() []why.Question {
	f := p.flow
	if f.Proto == policy.AnyProtocol || f.Proto.HasPorts() && f.To.Port == 0 && p.event == nil {
		return nil
	}
	var questions []why.Question
	reported, asked := why.Asked(p.event)
	ask := func(own, peer view.End, dir policy.Direction) {
		if pod := p.model.value.Pods[policy.PodName(peer.Pod)]; pod != nil && !peer.Address.IsValid() {
			peer.Address = pod.IPv4()
		}
		if own.Pod != "" && peer.Address.IsValid() {
			questions = append(questions, why.Question{
				Pod: policy.PodName(own.Pod), Direction: dir,
				Flow: policy.Query{Peer: peer.Address, Protocol: f.Proto, Port: f.To.Port, Open: reported.Flow.Open},
			})
		}
	}
	ask(f.From, f.To, policy.Egress)
	ask(f.To, f.From, policy.Ingress)
	if asked && reported.Direction == policy.Ingress {
		slices.Reverse(questions)
	}
	return questions
}

// ends returns a section for the policy of each end.
func (p *page) ends(width int) [][]screen.Line {
	if !p.judged() {
		if trace.Reason(p.event.GetReason()) == trace.ServicePortDrop {
			return p.service(width)
		}
		return p.policedBy(width)
	}
	if !p.model.known {
		return [][]screen.Line{append(heading("Policy", "R", "rules", width), p.model.news(width)...)}
	}
	var sections [][]screen.Line
	for _, q := range p.questions() {
		title, key := "Ingress of ", ""
		if q.Direction == policy.Egress {
			title = "Egress of "
		}
		title += string(q.Pod)
		if p.event != nil && p.behind() {
			title += ", as it is now"
		}
		if string(q.Pod) == p.flow.At.Pod || p.flow.At.Pod == "" && (q.Direction == policy.Ingress || p.flow.To.Pod == "") {
			key = "R"
		}
		sections = append(sections, slices.Concat(heading(title, key, "all its rules", width), p.model.news(width), p.rulings(q, width)))
	}
	return sections
}

// service lists the ports of the Service whose ClusterIP the packet was for.
func (p *page) service(width int) [][]screen.Line {
	lines := append(heading("Service at "+p.flow.To.Address.String(), "", "", width), p.model.news(width)...)
	if !p.model.known {
		return [][]screen.Line{lines}
	}
	services := p.model.value.ServicesAt(p.flow.To.Address)
	if len(services) == 0 {
		lines = append(lines, screen.Text(screen.Warn, "The Service is gone."))
	}
	for _, service := range services {
		var ports []string
		for _, port := range service.Ports {
			ports = append(ports, why.Port(policy.Port{Protocol: port.Protocol, From: port.Port, To: port.Port}))
		}
		lead := screen.Text(screen.Strong, why.Objects([]policy.Ref{service.Ref()})+"  ")
		lines = append(lines, hang(lead, screen.Plain, "declares "+cmp.Or(strings.Join(ports, ", "), "no port"), width)...)
	}
	return [][]screen.Line{lines}
}

// policedBy names the objects that made a hook drop what it could not judge.
func (p *page) policedBy(width int) [][]screen.Line {
	if p.event.GetPolicy() == "" {
		return nil
	}
	lines := heading("Policy of "+p.flow.At.Pod, "R", "all its rules", width)
	for _, object := range deciders(p.event) {
		lines = append(lines, screen.Text(screen.Strong, strings.Replace(object, "/", " ", 1)).Add(screen.Plain, "  polices this direction"))
	}
	return [][]screen.Line{lines}
}

func (p *page) rulings(q why.Question, width int) []screen.Line {
	rulings, known := q.Answer(p.model.value)
	switch {
	case !known:
		return screen.Wrap(screen.Warn, "The Pod is gone.", width)
	case len(rulings) == 0:
		return []screen.Line{mark(true).Add(screen.Plain, "Nothing polices the Pod")}
	}
	var lines []screen.Line
	for _, r := range rulings {
		lines = append(lines, Ruling(r, q.Direction, r.Rule != nil && p.quotes(r), event.Notes(p.event), width)...)
	}
	return lines
}

// Ruling draws what one layer makes of a flow, with its rule if quote is set. It
// leaves out the remarks that have been said.
func Ruling(r why.Ruling, dir policy.Direction, quote bool, said []string, width int) []screen.Line {
	sign := mark(r.Allowed)
	if r.Tolerates() {
		sign = screen.Text(screen.Warn, "! ")
	}
	lead := sign.Add(screen.Strong, why.Objects(r.By)).Add(screen.Plain, "  ")
	lines := hang(lead, screen.Plain, r.Finding(dir), width)
	switch {
	case r.Closest != nil:
		lines = slices.Concat(lines, ruleText(r.Closest.Rule.Text, width), comparison(r.Closest, width))
	case quote:
		lines = append(lines, ruleText(r.Rule.Text, width)...)
	}
	for _, remark := range r.Remarks(dir) {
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
	return !r.Allowed || !event.Denied(p.event) || slices.Contains(deciders(p.event), r.By[0].String())
}

func mark(ok bool) screen.Line {
	if ok {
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
		lead := screen.Pad(2).Join(mark(!a.Differs), screen.Text(screen.Dim, a.Name).Fit(nameWidth))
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
