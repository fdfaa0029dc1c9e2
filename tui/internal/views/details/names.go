package details

import (
	"slices"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/fit"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// EndsWidth is the least width at which both of a flow's ends are readable.
const EndsWidth = 2*fit.Readable + 3

// Arrow joins a flow's ends, and points the way that a packet runs.
func Arrow(reply bool) screen.Line {
	if reply {
		return screen.Text(screen.Accent, " ← ")
	}
	return screen.Text(screen.Accent, " → ")
}

// Ends names a flow's initiator and what it dialled, in a line that shares its width between them.
func Ends(f flow.Flow, reply bool) screen.Line {
	return screen.Name(screen.Plain, f.From.String()).Join(Arrow(reply)).AddName(screen.Plain, f.Dialled())
}

// Divider is the rule under a table. It repeats the selected row's ends, with the whole
// width for them, if they are too long for a narrow table.
func Divider(ends screen.Line, width int) screen.Line {
	if ends.Width() <= EndsWidth {
		return screen.Rule(width)
	}
	line := screen.Rule(1).Join(screen.Pad(1), ends.Cut(width-4), screen.Pad(1))
	return line.Join(screen.Rule(width - line.Width()))
}

// Title names a flow's ends in full, on as many lines as that takes, and then its port.
func Title(f flow.Flow, port string, width int) []screen.Line {
	from, to := f.From.String(), f.Dialled()
	if line := screen.Ends(screen.Strong, from, to).Add(screen.Strong, "  "+port); line.Width() <= width {
		return []screen.Line{line}
	}
	lines := slices.Concat(screen.Wrap(screen.Strong, from, width), hang(screen.Text(screen.Accent, "→ "), screen.Strong, to, width))
	last := &lines[len(lines)-1]
	if line := last.Add(screen.Strong, "  "+port); line.Width() <= width {
		*last = line
		return lines
	}
	return append(lines, screen.Text(screen.Strong, "  "+port))
}

// names lists every name of the flow's ends, unless the title has given them all.
func (p *page) names(width int) []screen.Line {
	f := p.flow
	if f.Via == "" && f.From.Workload == "" && f.To.Workload == "" && f.From.Name == "" && f.To.Name == "" {
		return nil
	}
	const labelWidth = 8
	lines := heading("Names", "", "", width)
	list := func(label string, names ...string) {
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "" }) {
			lines, label = append(lines, hang(screen.Text(screen.Dim, label).Fit(labelWidth), screen.Plain, name, width)...), ""
		}
	}
	end := func(label string, e flow.End) {
		var pod, workload string
		if e.Pod != "" {
			pod = policy.Describe(e.Pod.Ref())
		}
		if e.Workload != "" {
			workload = policy.Describe(e.Workload.Ref())
		}
		list(label, pod, workload, e.Name, flow.End{Addr: e.Addr}.Socket())
	}
	end("from", f.From)
	if f.Via != "" {
		list("dialled", string(policy.KindService)+" "+f.Via)
	}
	end("to", f.To)
	return lines
}
