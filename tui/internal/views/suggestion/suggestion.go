// Package suggestion shows the policy that would admit a Pod's observed flows.
package suggestion

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/suggest"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// page does not poll: what is saved must be what was read.
type page struct {
	*pager.Pager
	console view.Console
	request suggest.Request
	// pod is the end of the flow that the suggestion is for, and other its peer.
	pod, other policy.PodName
	// asked counts the requests, so that a late answer to an earlier one is ignored.
	asked int
	yaml  string
	err   error
}

// Open suggests a policy for the Pod at which a flow was judged.
func Open(console view.Console, flow view.Flow) view.View {
	p := &page{console: console, request: suggest.Request{Kind: policy.KindNetworkPolicy}}
	p.pod, p.other = cmp.Or(flow.At.Pod, flow.To.Pod, flow.From.Pod), flow.From.Pod
	if p.other == p.pod {
		p.other = flow.To.Pod
	}
	p.Pager = pager.New(p.content)
	p.ask()
	return p
}

func (p *page) ask() {
	p.asked++
	p.yaml, p.err = "", nil
	if p.pod == "" {
		p.err = errors.New("neither end of this flow is a single Pod")
		return
	}
	p.request.Pods = []policy.PodName{p.pod}
	asked, request, source := p.asked, p.request, p.console.Source()
	objects := view.Answering(p.console)
	p.console.Go(func(ctx context.Context) view.Apply {
		yaml, err := write(ctx, objects, source, request)
		return func() {
			if asked == p.asked {
				p.yaml, p.err = yaml, err
			}
		}
	})
}

// write takes the model from objects, which knows the nodes' own addresses, and the traffic from source.
func write(ctx context.Context, objects, source view.Source, request suggest.Request) (string, error) {
	model, err := objects.Model(ctx)
	if err != nil {
		return "", err
	}
	hosts, err := request.Hosts(model)
	if err != nil {
		return "", err
	}
	if bounded, ok := source.(view.Bounded); ok {
		source = bounded.Covering(hosts...)
	}
	var traffic suggest.Traffic
	if err := traffic.ReadNodes(ctx, source, model); err != nil {
		return "", err
	}
	suggestion, err := suggest.Policy(model, &traffic, request)
	if err != nil {
		return "", err
	}
	return suggestion.YAML, nil
}

func (p *page) content(width int) []screen.Line {
	lines := []screen.Line{screen.Phrase(screen.Heading, "Suggested "+string(p.request.Kind)+" for "+cmp.Or(string(p.pod), "this flow")), nil}
	switch {
	case p.err != nil:
		return append(lines, screen.Wrap(screen.Warn, p.err.Error(), width)...)
	case p.yaml == "":
		return append(lines, screen.Text(screen.Dim, "Reading events and connections…"))
	}
	for line := range strings.SplitSeq(strings.TrimSuffix(p.yaml, "\n"), "\n") {
		switch {
		case strings.HasPrefix(line, "# Warning"):
			lines = append(lines, screen.Wrap(screen.Warn, line, width)...)
		case strings.HasPrefix(line, "#"):
			lines = append(lines, screen.Wrap(screen.Dim, line, width)...)
		default:
			lines = append(lines, wrapYAML(line, width)...)
		}
	}
	return lines
}

// wrapYAML continues a line that is too long on the next ones, further in.
func wrapYAML(line string, width int) []screen.Line {
	if screen.Width(line) <= width {
		return []screen.Line{screen.Text(screen.Plain, line)}
	}
	const further = 4
	indent := len(line) - len(strings.TrimLeft(line, " "))
	wrapped := screen.Wrap(screen.Plain, line, width-indent-further)
	return append(screen.Indent(indent, wrapped[:1]), screen.Indent(indent+further, wrapped[1:])...)
}

// Bindings implements view.View.
func (p *page) Bindings() []keys.Binding {
	kinds := []policy.Kind{policy.KindNetworkPolicy, policy.KindSecurityGroup, policy.KindAccessControlPolicy}
	kind, drops := kinds[(slices.Index(kinds, p.request.Kind)+1)%len(kinds)], "admit drops"
	if p.request.Drops {
		drops = "leave drops out"
	}
	again := func(change func()) func() {
		return func() {
			change()
			p.ask()
		}
	}
	return append(p.Pager.Bindings(),
		keys.Bind("K", string(kind), "suggest the next kind", again(func() { p.request.Kind = kind })),
		keys.Bind("d", drops, "admit dropped flows, or not", again(func() { p.request.Drops = !p.request.Drops })),
		keys.Bind("o", "other end", "suggest for the other end", again(func() { p.pod, p.other = p.other, p.pod })).If(p.other != ""),
		keys.Bind("r", "", "read the flows again", p.ask),
	)
}

// Copy implements view.Copier with the YAML, unwrapped.
func (p *page) Copy() string { return p.yaml }

// Save implements view.Saver with a file that can be applied.
func (p *page) Save() view.File {
	if p.yaml == "" {
		return p.Pager.Save()
	}
	return view.FileOf("yaml", p.yaml)
}
