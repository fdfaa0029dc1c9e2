package tracing

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// question is what the picker asks.
type question int

const (
	askSource question = iota
	askDestination
	askService
)

// ends is what can be picked, each list by name.
type ends struct {
	pods []*nodev1.Pod
	// services are those that have an address.
	services  []*policy.Service
	externals []*policy.External
}

// externalsPeriod is how long the picker keeps its list of Externals, which may have tens of thousands.
const externalsPeriod = 30 * time.Second

// picker asks for a source, a destination and a service.
type picker struct {
	console view.Console
	start   func(client.Selector)

	ends
	// externalsDue is when the Externals are to be listed again.
	externalsDue time.Time
	// width is that of the latest render.
	width int
	// seen holds the services that conntrack shows at the destination.
	seen []service

	asking   question
	selector client.Selector
	// sourceFamily is set if the source was picked by its address.
	sourceFamily policy.Family
	// search is nil unless keys go to it.
	search *prompt.Prompt
	// committed is set once the user has pressed / or typed. Until then a digit switches views.
	committed bool
	list      *table.Table[option]
	// loaded is set once the nodes have listed their Pods.
	loaded bool
}

func newPicker(console view.Console, start func(client.Selector)) *picker {
	p := &picker{console: console, start: start}
	p.restart()
	return p
}

func (p *picker) restart() {
	p.externalsDue = time.Time{}
	p.ask(askSource, true)
}

func (p *picker) ask(q question, searching bool) {
	p.asking, p.search, p.committed = q, nil, false
	if searching {
		p.search = prompt.New("", nil)
	}
	p.relist()
}

// relist starts the list afresh, with the cursor on the best match.
func (p *picker) relist() {
	config := endList(&p.width)
	switch p.asking {
	case askSource:
		config.Title = "Pick the source"
	case askDestination:
		config.Title = "Pick the destination"
	case askService:
		config = serviceList()
	}
	p.list = table.New(p.console, config)
	p.fill()
}

// fill runs on the UI goroutine, so that enter right behind a search picks its match.
func (p *picker) fill() {
	query := strings.TrimSpace(p.query())
	switch {
	case p.asking == askService:
		p.list.Prepare(serviceOptions(query, p.declared(), p.seen))()
	case p.loaded && p.asking == askDestination:
		offered := p.offered(query)
		offered.pods = reachable(offered.pods, p.selector.FromPod)
		p.list.Prepare(endOptions(query, offered))()
	case p.loaded:
		offered := p.offered(query)
		offered.services = nil
		p.list.Prepare(endOptions(query, offered))()
	}
}

// offered returns what is in the console's scope. A search goes beyond it, since a flow's other end may be anywhere.
func (p *picker) offered(query string) ends {
	scope := view.Scope(p.console)
	if scope == nil || query != "" {
		return p.ends
	}
	return ends{
		slices.DeleteFunc(slices.Clone(p.pods), func(pod *nodev1.Pod) bool { return !scope.HasPod(policy.PodName(pod.GetName())) }),
		slices.DeleteFunc(slices.Clone(p.services), func(s *policy.Service) bool { return !scope.HasNamespace(s.Ref().Namespace) }),
		slices.DeleteFunc(slices.Clone(p.externals), func(x *policy.External) bool { return !scope.HasEnd(flow.End{Name: x.String()}) }),
	}
}

// declared returns the ports of the destination, if that is a Service.
func (p *picker) declared() []policy.NamedPort {
	for _, service := range p.services {
		if to := p.selector.ToGroup; to != nil && to.Name.Ref == service.Ref() {
			return service.Ports
		}
	}
	return nil
}

// servicesOf lists the Services that can be traced.
func servicesOf(m *policy.Model) []*policy.Service {
	services := slices.SortedFunc(maps.Values(m.Services), func(a, b *policy.Service) int { return a.Ref().Compare(b.Ref()) })
	return slices.DeleteFunc(services, func(s *policy.Service) bool { return len(s.Addresses()) == 0 })
}

// reachable leaves out a source itself, and puts the Pods of its Vpc first.
func reachable(pods []*nodev1.Pod, source *nodev1.Pod) []*nodev1.Pod {
	var near, far []*nodev1.Pod
	for _, pod := range pods {
		switch {
		case pod.GetName() == source.GetName():
		case pod.GetVpcId() == source.GetVpcId():
			near = append(near, pod)
		default:
			far = append(far, pod)
		}
	}
	return append(near, far...)
}

// destination returns the addresses of the end that was picked. One of its Pods stands for a workload.
func (p *picker) destination() []netip.Addr {
	for _, pod := range p.pods {
		if to, w := p.selector.ToGroup, policy.Workload(pod.GetWorkload()); to != nil && w != "" && to.Name.Ref == w.Ref() {
			return client.Addresses(pod)
		}
	}
	for _, x := range p.externals {
		if to := p.selector.ToGroup; to.External() && to.Name.Ref == x.Ref() {
			return x.Addresses
		}
	}
	if to := p.selector.To.Addr; p.selector.ToPod == nil && to.IsValid() {
		return []netip.Addr{to}
	}
	return client.Addresses(p.selector.ToPod)
}

func (p *picker) poll() view.Task {
	source, destination := view.Answering(p.console), p.destination()
	if p.asking == askService {
		return func(ctx context.Context) view.Apply {
			seen := servicesAt(ctx, source, destination)
			return func() {
				p.seen = seen
				p.fill()
			}
		}
	}
	found, due, wanted := p.ends, p.externalsDue, "" // No Pod or External has the empty name.
	if time.Now().After(due) {
		wanted = policy.EveryExternal
	}
	return func(ctx context.Context) view.Apply {
		// Pods can be picked without the other ends, so a failure here keeps those as they are.
		if model, err := source.Model(ctx, wanted); err == nil {
			if found.services = servicesOf(model); wanted != "" {
				found.externals, due = model.SortedExternals(), time.Now().Add(externalsPeriod)
			}
		}
		var err error
		found.pods, err = source.Pods(ctx)
		return func() {
			if err != nil {
				p.list.Fail(err)()
				return
			}
			p.ends, p.externalsDue, p.loaded = found, due, true
			p.fill()
		}
	}
}

func (p *picker) choose(o option) {
	if o.group != nil {
		o.end, o.pod = flow.End{}, nil
	}
	switch p.asking {
	case askSource:
		p.selector.From, p.selector.FromPod, p.selector.FromGroup, p.sourceFamily = o.end, o.pod, o.group, o.family
		p.ask(askDestination, true)
	case askDestination:
		p.selector.To, p.selector.ToPod, p.selector.ToGroup, p.seen = o.end, o.pod, o.group, nil
		p.selector.Family = cmp.Or(o.family, p.sourceFamily)
		p.ask(askService, true)
		p.console.Refresh()
	case askService:
		p.selector.Protocol, p.selector.To.Port = o.service.proto, o.service.port
		p.start(p.selector)
	}
}

func (p *picker) query() string {
	if p.search == nil {
		return ""
	}
	return p.search.Value()
}

// idle reports whether nothing has been asked for yet, so that the user may only
// be passing through on the way to another view.
func (p *picker) idle() bool { return p.asking == askSource && p.query() == "" && !p.committed }

func (p *picker) commit() {
	if p.search == nil {
		p.ask(p.asking, true)
	}
	p.committed = true
}

func (p *picker) back() {
	switch {
	case p.query() != "":
		p.ask(p.asking, true)
	case p.asking == askSource:
		p.ask(askSource, false)
	default:
		p.ask(p.asking-1, true)
	}
}

func (p *picker) bindings() []keys.Binding {
	o, selected := p.list.Selected()
	hint := [...]string{askSource: "from here", askDestination: "to here", askService: "trace"}[p.asking]
	back := "back"
	if p.query() != "" {
		back = "clear"
	} else if p.asking == askSource {
		back = "stop typing"
	}
	bindings := []keys.Binding{
		keys.Bind("enter", hint, "pick", func() { p.choose(o) }).If(selected),
		keys.Bind("/", "search", "search by name or address", p.commit).If(p.search == nil),
		keys.Bind("esc", back, "clear the search, go a step back", p.back).If(p.search != nil),
		keys.Bind("ctrl-n tab", "", "the next match", func() { keys.Press(p.list.Bindings(), "↓") }),
		keys.Bind("ctrl-p shift-tab", "", "the match before", func() { keys.Press(p.list.Bindings(), "↑") }),
	}
	// The order is that of the best match, so there is no sorting.
	return append(bindings, slices.DeleteFunc(p.list.Bindings(), func(b keys.Binding) bool { return strings.EqualFold(b.Keys[0], "s") })...)
}

func (p *picker) typeKey(key tea.KeyMsg) bool {
	steers := []tea.KeyType{
		tea.KeyEnter, tea.KeyEsc, tea.KeyUp, tea.KeyDown, tea.KeyPgUp, tea.KeyPgDown,
		tea.KeyCtrlN, tea.KeyCtrlP, tea.KeyTab, tea.KeyShiftTab,
	}
	switch name := key.String(); {
	case p.search == nil, slices.Contains(steers, key.Type):
		return false
	case p.idle() && len(name) == 1 && strings.Contains("0123456789):?F", name):
		return false
	case name == "/" && p.query() == "":
		p.commit()
	case p.search.Type(key):
		p.committed = true
		p.relist()
	}
	return true
}

func (p *picker) render(width, height int) []screen.Line {
	p.width = width
	answers := [...]string{askSource: p.selector.Source(), askDestination: p.selector.Destination(), askService: ""}
	var lines []screen.Line
	for i, label := range []string{"From", "To", "Service"} {
		line := screen.Text(screen.Dim, "   "+label).Fit(12)
		switch q := question(i); {
		case q < p.asking:
			line = line.AddName(screen.Strong, answers[q]).Cut(width)
		case q == p.asking:
			line = screen.Text(screen.Key, " › "+label).Fit(12).Join(p.input(width - 12))
		}
		lines = append(lines, line)
	}
	lines = append(lines, screen.Rule(width))
	return append(lines, p.list.Render(width, height-len(lines))...)
}

func (p *picker) input(width int) screen.Line {
	address := "an address"
	if p.idle() {
		address = "/ and an address"
	}
	switch {
	case p.search == nil:
		return screen.Text(screen.Dim, "pick below, or press / to search")
	case p.search.Value() != "":
		return p.search.Render(width)
	case p.asking == askService:
		return p.search.Render(width).Add(screen.Dim, "pick below, or type 5432, udp/53, icmp…")
	}
	return p.search.Render(width).Add(screen.Dim, "type part of a name, app=db, or "+address)
}
