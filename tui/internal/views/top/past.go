package top

import (
	"cmp"
	"maps"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/chart"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/events"
)

// place is a Pod or, without one, a node.
type place struct{ cluster, node, pod string }

// total is the flows of a place in a period.
type total struct {
	place
	flow.Counts
	workload policy.Workload
	in, out  uint64
	// amongClusters is set if other rows are of another cluster.
	amongClusters bool
}

// past is Top for a period of the past. History counts flows, and not packets.
type past struct {
	// Table is the visible one of pods and nodes.
	*table.Table[*total]
	pods, nodes *table.Table[*total]
	console     view.Console
	timeline    timeline
}

func newPast(console view.Console) *past {
	pod, node := func(t *total) string { return t.pod }, func(t *total) string { return t.node }
	v := &past{
		console: console,
		pods: totalTable(console, "Top Pods", "Pod", []table.Column[*total]{placeColumn("POD", pod), table.Name("NODE", node).Shrunk(12).Spared(4)},
			table.TextField("pod", filter.Pod, pod), table.TextField("workload", filter.Names, func(t *total) string { return string(t.workload) })),
		nodes: totalTable(console, "Top nodes", "node", []table.Column[*total]{placeColumn("NODE", node)}),
	}
	v.Table = v.pods
	return v
}

func placeColumn(title string, name func(*total) string) table.Column[*total] {
	return table.Name(title, name).Shrunk(36).Drawn(func(t *total) screen.Line {
		return screen.Cluster(t.cluster, t.amongClusters).AddName(screen.Plain, name(t))
	})
}

// totalTable adds what Pods and nodes have in common.
func totalTable(console view.Console, title, noun string, columns []table.Column[*total], fields ...table.Field[*total]) *table.Table[*total] {
	for _, c := range []struct {
		title, field string
		drop         int
		read         func(*total) uint64
	}{
		{"FLOWS", "flows", 0, func(t *total) uint64 { return t.Opened }},
		{"DROPPED", "dropped", 0, func(t *total) uint64 { return t.Dropped() }},
		{"FAILED", "failures", 0, func(t *total) uint64 { return failed(&t.Counts) }},
		{"AUDITS", "audits", 2, func(t *total) uint64 { return t.Audited }},
		{"BYTES IN", "in", 1, func(t *total) uint64 { return t.in }},
		{"BYTES OUT", "out", 1, func(t *total) uint64 { return t.out }},
	} {
		columns = append(columns, table.Count(c.title, c.read).Dropped(c.drop))
		fields = append(fields, table.NumberField(c.field, filter.Number, c.read))
	}
	return table.New(console, table.Config[*total]{
		Title: title, Noun: noun, Columns: columns, Sort: "DROPPED", Unmarked: true,
		ID: func(t *total) string { return t.cluster + " " + t.node + " " + t.pod },
		Language: table.Fields(nil, append(fields,
			table.TextField("node", filter.Text, func(t *total) string { return t.node }),
			table.TextField("cluster", filter.Text, func(t *total) string { return t.cluster }))...),
		Empty: screen.Empty{Why: "No flow was recorded in this period", Advice: "Press T to pick another time."},
	})
}

// totalsOf sums the flows of each of the nodes' own Pods that was in the scope, and of each node. The worst come first.
func totalsOf(results client.Results[*nodev1.History], scope *client.Scope) (pods, nodes []*total) {
	clusters, scopes := client.ByCluster(results.Values()), map[string]*client.Scope{}
	for cluster, histories := range clusters {
		scopes[cluster] = scope.AsOf(histories)
	}
	totals := map[place]*total{}
	for _, r := range results.Answers() {
		cluster := r.Value.GetCluster()
		for _, f := range r.Value.GetFlows() {
			counts := flow.CountsOf(f.GetCounts())
			own, in, out := f.GetSrc(), counts.ReceivedBytes, counts.SentBytes
			if f.GetRole() == nodev1.FlowRole_FLOW_ROLE_SERVER {
				own, in, out = f.GetDst(), out, in
			}
			end := flow.End{Pod: policy.PodName(own.GetPod()), Workload: policy.Workload(own.GetWorkload())}
			if !scopes[cluster].HasEnd(end) {
				continue
			}
			for _, p := range slices.Compact([]place{{cluster, r.Node, own.GetPod()}, {cluster, r.Node, ""}}) {
				if totals[p] == nil {
					totals[p] = &total{place: p, workload: end.Workload, amongClusters: len(clusters) > 1}
				}
				totals[p].Add(counts)
				totals[p].in += in
				totals[p].out += out
			}
		}
	}
	for _, t := range slices.SortedFunc(maps.Values(totals), func(a, b *total) int {
		return cmp.Or(cmp.Compare(b.Failed(), a.Failed()), cmp.Compare(b.Opened, a.Opened),
			cmp.Compare(a.cluster, b.cluster), cmp.Compare(a.pod, b.pod), cmp.Compare(a.node, b.node))
	}) {
		if t.pod != "" {
			pods = append(pods, t)
		} else {
			nodes = append(nodes, t)
		}
	}
	return pods, nodes
}

// Poll implements view.Poller.
func (v *past) Poll() view.Task {
	period, scope := v.console.Period(), view.Scope(v.console)
	query := client.PastQuery{Parts: []nodev1.HistoryPart{history.Flows, history.Samples, history.Edits}, SampleMinutes: stepMinutes(period)}
	fail := func(err error) view.Apply { return both(v.pods.Fail(err), v.nodes.Fail(err)) }
	return v.console.Recall(query, fail, func(results client.Results[*nodev1.History]) view.Apply {
		pods, nodes := totalsOf(results, scope)
		t := newTimeline(period, results)
		return both(both(v.pods.Prepare(pods), v.nodes.Prepare(nodes)), func() { v.timeline = t })
	})
}

func both(a, b view.Apply) view.Apply { return func() { a(); b() } }

// Render implements view.View. On a low screen the graphs and the changes give way to the table.
func (v *past) Render(width, height int) []screen.Line {
	var above, below []screen.Line
	if height >= 13 && v.timeline.steps != nil {
		above = v.timeline.render(width, min(max(height/10-1, 1), 4))
	}
	if height >= 17 {
		below = screen.Indent(1, changePanel(v.timeline.changes, v.console.Now(), width-2, height/6))
	}
	room := height - len(above) - len(below)
	return slices.Concat(above, screen.Fill(room, v.Table.Render(width, room)), below)
}

// changePanel lists the latest changes of policy, on at most height lines under its title.
func changePanel(changes []client.Edit, now time.Time, width, height int) []screen.Line {
	if len(changes) == 0 {
		return nil
	}
	several := slices.ContainsFunc(changes, func(e client.Edit) bool { return e.Cluster != changes[0].Cluster })
	lines := []screen.Line{chart.Title(listing("Policy changes", len(changes), height), width)}
	for _, e := range slices.Backward(changes[max(len(changes)-height, 0):]) {
		line := screen.Text(screen.Warn, changeMark+" ").Add(screen.Plain, screen.Stamp(time.Unix(0, e.GetTime()), now)+"  ").
			Join(screen.Cluster(e.Cluster, several), view.ChangeLine(e.GetChange()))
		if manager := e.GetChange().GetManager(); manager != "" {
			line = line.Add(screen.Dim, " by ").AddName(screen.Dim, manager)
		}
		line = line.Cut(width)
		if room := width - line.Width(); room >= 20 {
			line = line.Join(screen.Text(screen.Dim, "  "+text.Line(e.GetChange().GetDetail())).Cut(room))
		}
		lines = append(lines, line)
	}
	return lines
}

// Bindings implements view.View.
func (v *past) Bindings() []keys.Binding {
	t, selected := v.Selected()
	hint, other := "by node", v.nodes
	if v.Table == v.nodes {
		hint, other = "by Pod", v.pods
	}
	return append([]keys.Binding{
		keys.Bind("enter d", "drops", "its drops and failures", func() { v.console.Push(events.Open(v.console, placeTerm(t.node, t.pod))) }).If(selected),
		keys.Bind("b", hint, "list nodes, or Pods again", func() { v.Table = other }).Minor(),
	}, v.Table.Bindings()...)
}

// Flow implements view.Flower.
func (v *past) Flow() (view.Flow, bool) {
	t, selected := v.Selected()
	if !selected {
		return view.Flow{}, false
	}
	f, ok := view.PodFlow(t.pod)
	f.From.Workload, f.Cluster = t.workload, t.cluster
	return f, ok
}
