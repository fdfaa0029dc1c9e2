package tracing

import (
	"context"
	"slices"
	"strings"

	tea "github.com/charmbracelet/bubbletea"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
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

// picker asks for a source, a destination and a service.
type picker struct {
	console view.Console
	start   func(client.Selector)

	pods []*nodev1.Pod
	// seen holds the services that conntrack shows at the destination.
	seen []service

	asking   question
	selector client.Selector
	// search is nil unless keys go to it.
	search *prompt.Prompt
	list   *table.Table[option]
	// loaded is set once the nodes have listed their Pods.
	loaded bool
}

func newPicker(console view.Console, start func(client.Selector)) *picker {
	p := &picker{console: console, start: start}
	p.restart()
	return p
}

func (p *picker) restart() { p.ask(askSource, false) }

func (p *picker) ask(q question, searching bool) {
	p.asking, p.search = q, nil
	// A port begins with a digit, which would else switch views.
	if searching || q == askService {
		p.search = prompt.New("", nil)
	}
	p.relist()
}

// relist starts the list afresh, with the cursor on the best match.
func (p *picker) relist() {
	config := endList()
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
	var query string
	if p.search != nil {
		query = strings.TrimSpace(p.search.Value())
	}
	switch {
	case p.asking == askService:
		p.list.Prepare(serviceOptions(query, p.seen))()
	case p.loaded && p.asking == askDestination:
		p.list.Prepare(endOptions(query, reachable(p.pods, p.selector.Source.Pod)))()
	case p.loaded:
		p.list.Prepare(endOptions(query, p.pods))()
	}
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

func (p *picker) poll() view.Task {
	source, destination := view.Answering(p.console), p.selector.Destination
	if p.asking == askService {
		return func(ctx context.Context) view.Apply {
			seen := servicesAt(ctx, source, destination)
			return func() {
				p.seen = seen
				p.fill()
			}
		}
	}
	return func(ctx context.Context) view.Apply {
		pods, err := source.Pods(ctx)
		return func() {
			if err != nil {
				p.list.Fail(err)()
				return
			}
			p.pods, p.loaded = pods, true
			p.fill()
		}
	}
}

func (p *picker) choose(o option) {
	switch p.asking {
	case askSource:
		p.selector.Source = o.end
		p.ask(askDestination, p.search != nil)
	case askDestination:
		p.selector.Destination, p.seen = o.end, nil
		p.ask(askService, true)
		p.console.Refresh()
	case askService:
		p.selector.Proto, p.selector.Port = o.service.proto, o.service.port
		p.start(p.selector)
	}
}

func (p *picker) back() {
	if p.search != nil && p.asking != askService {
		p.ask(p.asking, false)
	} else {
		p.ask(p.asking-1, false)
	}
}

func (p *picker) bindings() []keys.Binding {
	o, selected := p.list.Selected()
	hint := [...]string{askSource: "from here", askDestination: "to here", askService: "trace"}[p.asking]
	bindings := []keys.Binding{
		keys.Bind("enter", hint, "pick", func() { p.choose(o) }).If(selected),
		keys.Bind("/", "search", "search by name or address", func() { p.ask(p.asking, true) }).If(p.search == nil),
		keys.Bind("esc", "back", "a step back", p.back).If(p.search != nil || p.asking > askSource),
	}
	// The order is that of the best match, so there is no sorting.
	return append(bindings, slices.DeleteFunc(p.list.Bindings(), func(b keys.Binding) bool { return strings.EqualFold(b.Keys[0], "s") })...)
}

func (p *picker) typeKey(key tea.KeyMsg) bool {
	steers := []tea.KeyType{tea.KeyEnter, tea.KeyEsc, tea.KeyUp, tea.KeyDown, tea.KeyPgUp, tea.KeyPgDown}
	if p.search == nil || slices.Contains(steers, key.Type) {
		return false
	}
	// Out of habit, / may open a search that is open already.
	if (key.String() != "/" || p.search.Value() != "") && p.search.Type(key) {
		p.relist()
	}
	return true
}

func (p *picker) render(width, height int) []screen.Line {
	answers := [...]string{askSource: p.selector.Source.String(), askDestination: p.selector.Destination.String(), askService: ""}
	var lines []screen.Line
	for i, label := range []string{"From", "To", "Service"} {
		line := screen.Text(screen.Dim, "   "+label).Fit(12)
		switch q := question(i); {
		case q < p.asking:
			line = line.Add(screen.Strong, answers[q])
		case q == p.asking:
			line = screen.Text(screen.Key, " › "+label).Fit(12).Join(p.input(width - 12))
		}
		lines = append(lines, line)
	}
	lines = append(lines, screen.Rule(width))
	return append(lines, p.list.Render(width, height-len(lines))...)
}

func (p *picker) input(width int) screen.Line {
	switch {
	case p.search == nil:
		return screen.Text(screen.Dim, "pick a Pod below, or press / to search")
	case p.search.Value() != "":
		return p.search.Render(width)
	case p.asking == askService:
		return p.search.Render(width).Add(screen.Dim, "pick below, or type 5432, udp/53, icmp…")
	}
	return p.search.Render(width).Add(screen.Dim, "part of a Pod's name, or an address")
}
