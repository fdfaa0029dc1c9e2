package policies

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// page is the rules of a Pod, of a flow or of an object, in the order of evaluation.
type page struct {
	*table.Table[step]
	console view.Console
	flow    *view.Flow
	pods    []string
	// build runs off the UI goroutine.
	build   func(*state) content
	state   *state
	content content
}

type content struct {
	steps    []step
	problems []*nodev1.Problem
	// verdict is what the rules make of the page's flow, if it names a whole one.
	verdict screen.Line
	// harm grades the verdict.
	harm harm
	// via says how a Service's address, or a workload, was judged.
	via  string
	mode string
	// advice says what can change a denial by a tier.
	advice string
}

type harm uint8

const (
	harmless harm = iota
	wouldDrop
	drops
)

// Open returns the rules that a flow meets: its source's egress and then its
// destination's ingress. A Pod on its own gets both of its directions.
func Open(console view.Console, f view.Flow) view.View {
	title := f.From.String() + " → " + f.Dialled() + "  " + f.Service()
	pods := slices.DeleteFunc([]string{string(f.From.Pod), string(f.To.Pod)}, func(pod string) bool { return pod == "" })
	build := func(s *state) content {
		return byFamily(f.Flow, func(family policy.Family) content { return s.flowContent(f.Flow, family, flow.End{}) })
	}
	alone := len(pods) == 1 && (f.From == flow.End{} || f.To == flow.End{})
	if ofReplicas(f.Flow) {
		alone, build = false, func(s *state) content {
			return byFamily(f.Flow, func(family policy.Family) content { return s.replicasContent(f.Flow, family) })
		}
	} else if alone {
		title, build = pods[0], func(s *state) content { return s.podContent(policy.PodName(pods[0])) }
	}
	p := newPage(console, title, !alone, build, screen.Empty{
		Why: "No known Pod is at either end", Advice: "Rules apply at Pods, and this one may have been deleted. Press 7 for those in force.",
	})
	p.flow = &f
	// An address may be a Service's, whose backends can be any Pods.
	if alone || len(pods) == 2 {
		p.pods = pods
	}
	return p
}

func openObject(console view.Console, name string, ref policy.Ref) view.View {
	return newPage(console, name, false, func(s *state) content {
		return content{steps: s.objectSteps(ref), problems: s.problems[name]}
	}, screen.Empty{Why: "It has no rules in force", Advice: "Press esc to go back."})
}

func (s *state) podContent(name policy.PodName) content {
	pod := s.model.Pods[name]
	if pod == nil {
		return content{}
	}
	return content{steps: subject{pod: pod}.steps(s), problems: s.problems[pod.Ref().String()], mode: s.podMode(pod)}
}

// byFamily judges a flow in its own family, or if it has no address, in the first that its ends share.
// It adds the verdict of the other family, if that is another.
func byFamily(f flow.Flow, judge func(policy.Family) content) content {
	own, other := policy.IPv4, policy.IPv6
	if f.Family() == other || f.Protocol == policy.ICMPv6 {
		own, other = other, own
	}
	c, o := judge(own), judge(other)
	switch {
	case c.verdict == nil && o.verdict != nil && f.Family() == 0:
		return o
	case c.verdict != nil && o.verdict != nil && c.harm != o.harm:
		words := [...]string{harmless: "allowed", wouldDrop: "audited", drops: "denied"}
		c.via = strings.TrimSpace(fmt.Sprintf("That is %s: over %s it is %s. %s", own, other, words[o.harm], c.via))
	}
	return c
}

// flowContent judges a flow in a family, if its ends have that. backend, if set, is the end that receives it behind a Service.
func (s *state) flowContent(f flow.Flow, family policy.Family, backend flow.End) (c content) {
	judged := f.Protocol != policy.AnyProtocol && (f.To.Port != 0 || !f.Protocol.HasPorts())
	for _, end := range []*flow.End{&f.From, &f.To} {
		if pod := s.model.Pods[end.Pod]; pod != nil {
			end.Addr = pod.Address(family)
			judged = judged && (end.Addr.IsValid() || len(pod.Addresses) == 0)
		}
	}
	if policy.FamilyOf(f.Backend.Addr()) != family {
		f.Backend = netip.AddrPort{}
	}
	if f.Protocol.IsICMP() {
		f.Protocol = family.ICMP()
	}
	var modes []string
	var denial, audit screen.Line
	for _, dir := range []policy.Direction{policy.Egress, policy.Ingress} {
		if dir == policy.Ingress && backend.Addr.IsValid() {
			f.To = backend
		}
		own, peer := f.Ends(dir)
		pod := s.model.Pods[own.Pod]
		if pod == nil {
			continue
		}
		// Vpc default knows a Pod of another Vpc by its leased address.
		if caller := s.model.Pods[f.From.Pod]; dir == policy.Ingress && caller != nil && s.model.PodAt(s.model.VpcOf(pod), caller.Leased()) == caller {
			f.From.Addr = caller.Leased()
		}
		steps := s.podSteps(pod, dir)
		if judged = judged && policy.FamilyOf(peer.Addr) == family; judged && denial == nil {
			answer, _ := why.Ask(s.model, f, dir, false)
			mark(steps, answer.Decisions)
			if where := " at the " + dir.String() + " of " + own.String(); answer.Outcome == policy.Audited {
				c.harm, audit = wouldDrop, screen.Phrase(screen.Warn, "! Delivered, but would be dropped"+where).Add(screen.Warn, ".")
			} else if answer.Outcome == policy.Dropped {
				c.harm, denial = drops, screen.Phrase(screen.Drop, "✗ The rules now in force deny it"+where).Add(screen.Drop, ".")
			}
			for _, r := range answer.Rulings {
				if r.Via != "" || r.Service != nil && !r.Backend.IsValid() {
					c.via = cmp.Or(r.Via, policy.Describe(r.Service.Ref())+" has no ready backend for this port.")
				}
				if r.Outcome() == policy.Dropped {
					c.advice = cmp.Or(c.advice, r.Advice())
				}
			}
		}
		c.steps, modes = append(c.steps, steps...), append(modes, s.podMode(pod))
		c.problems = append(c.problems, s.problems[pod.Ref().String()]...)
	}
	if c.mode, c.verdict = common(modes), denial; judged && denial == nil && len(c.steps) > 0 {
		c.verdict = screen.Text(screen.Pass, "✓ The rules now in force allow it.")
		if audit != nil {
			c.verdict = audit
		}
	}
	return c
}

func newPage(console view.Console, title string, ofFlow bool, build func(*state) content, empty screen.Empty) *page {
	direction, hits := func(s step) string { return s.direction.String() }, func(s step) uint64 { return s.hits }
	act := func(s step) string { return string(s.action) }
	columns := []table.Column[step]{
		table.Text("DIRECTION", direction).Drawn(func(s step) screen.Line {
			if s.decides {
				return screen.Text(screen.Key, "● "+direction(s))
			}
			return screen.Text(screen.Accent, "  "+direction(s))
		}),
		{
			Title: "OBJECT", Min: 16, Compare: table.By(step.object),
			Cell:  func(s step) screen.Line { return screen.Names(screen.Plain, s.object()) },
			Terse: func(s step) screen.Line { return screen.Names(screen.Plain, s.briefObject()) },
		},
		{Title: "RULE", Right: true, Cell: func(s step) screen.Line { return screen.Text(screen.Plain, s.number()) }},
		table.Text("ACTION", act).Drawn(step.drawAction),
		table.Count("HITS", hits).Drawn(step.drawHits),
		{Title: "MATCHES", Min: 24, Cell: step.drawMatch},
	}
	if ofFlow {
		columns = slices.Insert(columns, 1, table.Name("OF", func(s step) string { return s.pod }).Dropped(1))
	}
	return &page{console: console, build: build, Table: table.New(console, table.Config[step]{
		Title: title, Noun: "step", ID: step.id, Columns: columns, Empty: empty,
		Language: table.Fields(nil,
			table.TextField("direction", filter.Text, direction), table.TextField("policy", filter.Names, step.object),
			table.TextField("action", filter.Text, act), table.NumberField("hits", filter.Number, hits), table.TextField("matches", filter.Text, step.match)),
	})}
}

// Poll implements view.Poller.
func (p *page) Poll() view.Task {
	return poll(p.console, p.state, p.pods, p.Fail, func(s *state) view.Apply {
		c := p.build(s)
		show := p.Prepare(c.steps)
		return func() {
			first := p.state == nil
			p.state, p.content, p.Note = s, c, drawMode(c.mode).Join(screen.Pad(2), s.note())
			show()
			if first {
				p.Seek(1, func(s step) bool { return s.decides && s.action != allow && s.action != pass })
			}
		}
	})
}

// Render implements view.View.
func (p *page) Render(width, height int) []screen.Line {
	var notes []screen.Line
	if verdict := p.content.verdict; verdict != nil {
		if legend := verdict.Add(screen.Key, "  ●").Add(screen.Dim, " decides"); legend.Width() <= width-2 {
			verdict = legend
		}
		notes = append(notes, verdict.Cut(width-2))
	}
	if prose := strings.TrimSpace(p.content.via + " " + p.content.advice); prose != "" {
		notes = append(notes, screen.Wrap(screen.Plain, prose, width-2)...)
	}
	notes = append(notes, audits(p.content.steps, width-2)...)
	notes = append(notes, drawProblems(p.content.problems, width-2)...)
	if s, ok := p.Selected(); ok {
		notes = append(notes, s.source(width-2)...)
	}
	room := min(max(height/4, 1), 8)
	below := append([]screen.Line{screen.Rule(width)}, screen.Indent(1, screen.Fill(room, notes))...)
	return append(screen.Fill(height-len(below), p.Table.Render(width, height-len(below))), below...)
}

// source shows a step as its author wrote it.
func (s step) source(width int) []screen.Line {
	where := strings.TrimSpace(cmp.Or(s.object(), s.pod) + " " + s.direction.String())
	if s.layer.IsTier() {
		where = s.layer.String() + ", " + where
	}
	switch {
	case s.rule != nil:
		return append([]screen.Line{screen.Phrase(screen.Strong, where+" "+why.Cite(s.owners[0], s.rule))}, screen.Wrap(screen.Plain, s.rule.Text, width)...)
	case s.audit != "" && s.action == fail:
		return screen.Wrap(screen.Warn, where+" would fail closed once enforced: "+s.remark+".", width)
	case s.audit != "" && s.action == deny:
		return screen.Wrap(screen.Plain, where+" would deny whatever no rule matches. For now that passes, with an audit verdict.", width)
	case s.action == fail:
		return screen.Wrap(screen.Drop, where+" fails closed and denies everything: "+s.remark+".", width)
	case s.note == policy.NoteOwnNode:
		return screen.Wrap(screen.Plain, where+": "+string(s.note)+", so that the kubelet's probes pass.", width)
	case s.action == deny && s.layer == policy.LayerNetworkPolicy:
		return screen.Wrap(screen.Plain, where+" denies the rest. "+event.Isolation(s.owners[0].Kind, s.direction), width)
	case s.action == deny:
		return screen.Wrap(screen.Plain, where+" denies whatever none of its rules matches.", width)
	}
	return screen.Wrap(screen.Plain, where+": "+strings.TrimSpace(string(s.action)+" "+s.remark)+".", width)
}

// Bindings implements view.View.
func (p *page) Bindings() []keys.Binding {
	s, selected := p.Selected()
	open := keys.Bind("enter", "details", "the whole rule, as written", func() {
		p.console.Push(pager.New(func(width int) []screen.Line {
			lines := s.source(width)
			if s.rule != nil {
				hits := "It has decided " + text.Count(s.hits, "time") + " on the picked nodes, for all the Pods that it polices."
				lines = slices.Concat(lines, []screen.Line{nil}, screen.Wrap(screen.Dim, hits, width))
			}
			return append(append(lines, nil), drawProblems(p.state.problems[s.object()], width)...)
		}))
	})
	return append([]keys.Binding{open.If(selected)}, p.Table.Bindings()...)
}

// Flow implements view.Flower.
func (p *page) Flow() (view.Flow, bool) {
	if p.flow == nil {
		return view.Flow{}, false
	}
	return *p.flow, true
}
