package render

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// explanation writes the steps under a heading for each place, then the verdict.
func (p *page) explanation(e reach.Explanation) {
	p.line(p.strong(fmt.Sprintf("%s → %s  %s", e.From, e.To, e.Port)), p.faint(fmt.Sprintf("  (%s → %s)", e.From.Addr, e.To.Addr)))
	for _, place := range places(e.Steps) {
		p.line()
		if first := place.steps[0]; first.Pod != nil {
			heading := p.strong(fmt.Sprintf("%s %s", place.name(), first.Direction))
			if e.To.Service != nil && first.Direction == policy.Ingress {
				heading += p.faint("  backend, on " + first.Port.String())
			}
			p.line(heading)
		}
		for _, step := range place.steps {
			p.step(step)
		}
		if place.steps[0].Pod == nil && e.BackendsDiffer() {
			p.backends(e.Backends)
		}
	}
	p.line()
	p.verdict(e)
}

// place is the steps at one hook, or at several backends where they read the same.
type place struct {
	pods  []*policy.Pod
	steps []reach.Step
}

func (p place) name() string {
	return few(p.pods, func(pod *policy.Pod) string { return string(podName(pod)) })
}

// few lists items by name. If it would leave out two or more, it names only the first three.
func few[T any](items []T, name func(T) string) string {
	const limit = 3
	if more := len(items) - limit; more > 1 {
		return fmt.Sprintf("%s and %d more", text.Join(items[:limit], ", ", name), more)
	}
	return text.Join(items, ", ", name)
}

func places(steps []reach.Step) []place {
	var all []place
	for len(steps) > 0 {
		n := 1
		for n < len(steps) && steps[n].Pod == steps[0].Pod && steps[n].Direction == steps[0].Direction && steps[n].Port == steps[0].Port {
			n++
		}
		here := place{[]*policy.Pod{steps[0].Pod}, steps[:n]}
		if i := slices.IndexFunc(all, func(p place) bool { return slices.EqualFunc(p.steps, here.steps, alike) }); i >= 0 {
			all[i].pods = append(all[i].pods, here.pods...)
		} else {
			all = append(all, here)
		}
		steps = steps[n:]
	}
	return all
}

func alike(a, b reach.Step) bool {
	return a.Title() == b.Title() && a.Direction == b.Direction && a.Port == b.Port && a.Verdict == b.Verdict &&
		a.Reason == b.Reason && slices.Equal(a.Audit, b.Audit) && slices.Equal(a.By, b.By) && closest(a) == closest(b)
}

func closest(s reach.Step) string {
	switch {
	case s.Closest == nil:
		return ""
	case s.ClosestNeedsOwner():
		return s.Closest.Owner.Name + " " + s.Closest.String()
	}
	return s.Closest.String()
}

const layerWidth = len(policy.KindNetworkPolicy) + 2

func (p *page) step(s reach.Step) {
	sign, color, body := "✓", p.good, p.plain
	switch s.Verdict {
	case reach.Allow:
	case reach.Deny:
		sign, color = "✗", p.bad
	case reach.Warn, reach.Audit:
		sign, color = "!", p.warn
	case reach.Pass:
		sign, color = "↓", p.plain
	case reach.Skip:
		sign, color, body = "·", p.faint, p.faint
	}
	if s.Overridden && s.Allowed() {
		sign, color = "·", p.faint
	}
	objects := strings.TrimPrefix(s.Objects(), s.Title()+" ")
	if s.DeadEnd != 0 {
		objects, s.Reason = "", strings.TrimPrefix(s.Reason, s.Title()+" ")
	} else if objects != "" && s.Pod != nil {
		objects += ":"
	}
	p.line("  ", color(sign+" "+pad(s.Title(), layerWidth)), body(strings.TrimSpace(objects+" "+s.Reason)))
	indent := pad("", 4+layerWidth)
	if s.Rule != nil {
		p.line(indent, p.faint(s.Rule.Text))
	}
	if s.Closest != nil {
		p.line(indent, p.plain("closest: "+closest(s)))
		p.line(indent, p.faint(s.Closest.Rule.Text))
	}
	if s.Audit != nil {
		p.line(indent, p.warn("audited, not enforced: "+s.Audit.String()))
	}
}

func (p *page) backends(backends []reach.Backend) {
	var rows [][]string
	for _, b := range backends {
		verdict := p.good("allowed")
		if !b.Sent {
			verdict = p.bad("denied by the source's " + b.DeniedBy.String())
		} else if !b.Admitted {
			verdict = p.bad("denied at its ingress")
		}
		rows = append(rows, []string{pad("", layerWidth), p.plain(b.String()), b.Port.String(), verdict})
	}
	p.columns(rows)
}

func (p *page) verdict(e reach.Explanation) {
	denials := e.Denials()
	warning := slices.IndexFunc(e.Steps, func(s reach.Step) bool { return s.Verdict == reach.Warn })
	switch {
	case e.Tolerated() && len(e.OtherEngines) > 0:
		p.line(p.warn("AUDITED"), p.plain(": let through here, but would be dropped by "+few(e.Audits(), culprit)))
		p.line(p.warn(strings.Join(e.OtherEngines, " or ") + " may drop it all the same: audit does not lift another policy engine"))
		return
	case e.Tolerated():
		p.line(p.warn("AUDITED"), p.plain(": delivered, but would be dropped by "+few(e.Audits(), culprit)))
		return
	case e.Allowed && warning >= 0:
		p.line(p.warn("ALLOWED"), p.plain(" by policy, but "+sentence(e.Steps[warning])))
		return
	case e.Allowed:
		p.line(p.good("ALLOWED"))
		return
	}
	if e.Partly {
		allowed := slices.DeleteFunc(slices.Clone(e.Backends), func(b reach.Backend) bool { return !b.Allowed() })
		denied := slices.DeleteFunc(slices.Clone(e.Backends), reach.Backend.Allowed)
		p.line(p.warn("ALLOWED"), p.plain(" to "+few(allowed, reach.Backend.String)))
		p.line(p.bad("DROPPED"), p.plain(" when "+e.Balancer()+" picks "+few(denied, reach.Backend.String)+", by "+culprit(denials[0])))
	} else {
		p.line(p.bad("DROPPED"), p.plain(" by "+culprit(denials[0])))
	}
	if e.NATLimit != "" {
		p.line(p.plain("Every connection fails, since this Pod needs all backends allowed: " + e.NATLimit))
	}
	if len(denials) > 1 {
		p.line(p.plain("Also denied by " + few(denials[1:], culprit)))
	}
	if advice := e.Advice(); advice != "" {
		p.line(p.plain(advice))
	}
}

type explanationJSON struct {
	Allowed     bool          `json:"allowed"`
	Audited     bool          `json:"audited,omitempty"`
	Source      string        `json:"source"`
	Destination string        `json:"destination"`
	Saddr       netip.Addr    `json:"saddr"`
	Daddr       netip.Addr    `json:"daddr"`
	Proto       string        `json:"proto"`
	Port        uint16        `json:"port"`
	Steps       []stepJSON    `json:"steps"`
	Backends    []backendJSON `json:"backends,omitempty"`
	Differ      bool          `json:"backends_differ,omitempty"`
	Partly      bool          `json:"partly_allowed,omitempty"`
	NATLimit    string        `json:"nat_limit,omitempty"`
	Engines     []string      `json:"policy_engines,omitempty"`
	SentAs      netip.Addr    `json:"sent_as,omitzero"`
	Advice      string        `json:"advice,omitempty"`
}

type stepJSON struct {
	Pod         policy.PodName `json:"pod,omitempty"`
	Direction   string         `json:"direction,omitempty"`
	Layer       policy.Kind    `json:"layer"`
	Verdict     reach.Verdict  `json:"verdict"`
	Allowed     bool           `json:"allowed"`
	Policy      string         `json:"policy,omitempty"`
	Rule        string         `json:"rule,omitempty"`
	Reason      string         `json:"reason"`
	Audit       string         `json:"audit,omitempty"`
	Closest     string         `json:"closest,omitempty"`
	ClosestRule string         `json:"closest_rule,omitempty"`
	Tier        string         `json:"tier,omitempty"`
	RuleName    string         `json:"rule_name,omitempty"`
	Overridden  bool           `json:"overridden,omitempty"`
	Advice      string         `json:"advice,omitempty"`
}

type backendJSON struct {
	Pod     policy.PodName `json:"pod,omitempty"`
	Addr    netip.Addr     `json:"addr"`
	Port    uint16         `json:"port"`
	Allowed bool           `json:"allowed"`
	// Name is that of a backend that is an External.
	Name string `json:"name,omitempty"`
}

func newExplanationJSON(e reach.Explanation) explanationJSON {
	out := explanationJSON{
		Allowed: e.Allowed, Audited: e.Tolerated(), Source: e.From.String(), Destination: e.To.String(), Saddr: e.From.Addr, Daddr: e.To.Addr,
		Proto: e.Port.Protocol.String(), Port: e.Port.Number, Differ: e.BackendsDiffer(), Partly: e.Partly, NATLimit: e.NATLimit,
		Engines: e.OtherEngines, SentAs: e.SentAs(), Advice: e.Advice(),
	}
	for _, s := range e.Steps {
		step := stepJSON{
			Layer: s.Kind, Verdict: s.Verdict, Allowed: s.Verdict != reach.Deny,
			Policy: policy.JoinRefs(s.By), Reason: s.Reason, Audit: s.Audit.String(), Closest: closest(s),
			Tier: s.Layer.Tier(), Overridden: s.Overridden, Advice: s.Advice(),
		}
		if s.Pod != nil {
			step.Pod, step.Direction = s.Pod.Name, s.Direction.String()
		}
		if s.Rule != nil {
			step.Rule, step.RuleName = s.Rule.Text, s.Rule.Name
		}
		if s.Closest != nil {
			step.ClosestRule = s.Closest.Rule.Text
		}
		out.Steps = append(out.Steps, step)
	}
	for _, b := range e.Backends {
		backend := backendJSON{Pod: podName(b.Pod), Addr: b.Addr, Port: b.Port.Number, Allowed: b.Allowed()}
		if b.External != nil {
			backend.Name = b.String()
		}
		out.Backends = append(out.Backends, backend)
	}
	return out
}
