package maps

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/chart"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const statsAdvice = "run time needs sysctl kernel.bpf_stats_enabled=1"

type program struct {
	name, node                string
	id, verified, attachments uint32
	runs, nanoseconds         uint64
	stale                     bool
}

func programsOf(nodes []view.Node) (programs []program) {
	for _, node := range nodes {
		for _, p := range node.Status.GetPrograms() {
			programs = append(programs, program{
				name: p.GetName(), node: node.Name, id: p.GetId(), verified: p.GetVerifiedInstructions(), attachments: p.GetAttachments(),
				runs: p.GetRunCount(), nanoseconds: p.GetRunTimeNs(), stale: node.Err != nil,
			})
		}
	}
	return programs
}

// merge adds up each program over the nodes. Verifiers differ, so it keeps the highest count.
func merge(programs []program) (merged []program) {
	for _, p := range programs {
		i := slices.IndexFunc(merged, func(m program) bool { return m.name == p.name })
		if i < 0 {
			merged = append(merged, p)
			continue
		}
		m := &merged[i]
		m.verified, m.attachments = max(m.verified, p.verified), m.attachments+p.attachments
		m.runs, m.nanoseconds = m.runs+p.runs, m.nanoseconds+p.nanoseconds
	}
	return merged
}

func timed(p program) bool { return p.runs > 0 }

func (p program) mean() uint64 { return p.nanoseconds / max(p.runs, 1) }

func (p program) cost() screen.Line {
	if !timed(p) {
		return screen.Text(screen.Dim, "–")
	}
	return screen.Text(screen.Plain, text.Number(p.mean())+" ns")
}

func programPanel(programs []program, width int) []screen.Line {
	if len(programs) == 0 {
		return nil
	}
	title := screen.Text(screen.Heading, "Programs")
	if !slices.ContainsFunc(programs, timed) {
		title = title.Add(screen.Dim, "  "+statsAdvice)
	}
	lines := []screen.Line{chart.Title(title, width-2)}
	for _, p := range programs {
		line := screen.Text(screen.Plain, p.name).Fit(16).
			Join(screen.Text(screen.Strong, text.Number(p.verified)).FitRight(8)).Add(screen.Dim, " verified insns").
			Join(screen.Text(screen.Plain, text.Number(p.attachments)).FitRight(6)).Add(screen.Dim, " attached")
		if timed(p) {
			line = line.Join(p.cost().FitRight(11)).Add(screen.Dim, " a run")
		}
		lines = append(lines, line)
	}
	return screen.Indent(1, lines)
}

type programs struct {
	*table.Table[program]
	console view.Console
}

func newPrograms(console view.Console) *programs {
	name, node := func(p program) string { return p.name }, func(p program) string { return p.node }
	verified := func(p program) uint64 { return uint64(p.verified) }
	return &programs{console: console, Table: table.New(console, table.Config[program]{
		Title: "Programs", Noun: "program", Sort: "PROGRAM",
		ID: func(p program) string { return p.node + " " + p.name }, Faded: func(p program) bool { return p.stale },
		Language: table.Fields(nil, table.TextField("program", filter.Text, name), table.TextField("node", filter.Text, node),
			table.NumberField("verified", filter.Number, verified)),
		Columns: []table.Column[program]{
			table.Text("PROGRAM", name).Shrunk(14),
			table.Text("NODE", node).Shrunk(12),
			table.Text("ID", func(p program) string { return fmt.Sprintf("%6d", p.id) }).Dropped(1),
			table.Count("VERIFIED", verified).Drawn(func(p program) screen.Line { return screen.Text(screen.Plain, text.Number(p.verified)) }),
			table.Count("ATTACHED", func(p program) uint64 { return uint64(p.attachments) }).Dropped(3),
			table.Count("RUNS", func(p program) uint64 { return p.runs }).Dropped(4),
			table.Count("PER RUN", program.mean).Drawn(program.cost),
			table.Count("IN ALL", func(p program) uint64 { return p.nanoseconds }).Dropped(2).Drawn(func(p program) screen.Line {
				return screen.Text(screen.Plain, time.Duration(min(p.nanoseconds, 1<<62)).Round(time.Millisecond).String())
			}),
		},
		Empty: screen.Empty{Why: "No node has reported its programs", Advice: "Press n to see which nodes answer."},
	})}
}

// Poll implements view.Poller.
func (v *programs) Poll() view.Task {
	rows := programsOf(v.console.Nodes())
	return func(context.Context) view.Apply {
		show := v.Prepare(rows)
		return func() {
			if v.Note = nil; !slices.ContainsFunc(rows, timed) {
				v.Note = screen.Text(screen.Dim, statsAdvice)
			}
			show()
		}
	}
}
