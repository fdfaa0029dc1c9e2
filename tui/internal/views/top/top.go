// Package top is the view of who sends, connects and is dropped the most, and of what is failing.
package top

import (
	"cmp"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/events"
)

type top struct {
	// Table is the visible one of the two; b swaps it with other.
	*table.Table[row]
	other  *table.Table[row]
	byNode bool

	console   view.Console
	histories map[string]watch
	log       *faultLog
	changes   changeLog
	// due is set when the histories have news that the screen should show.
	due   bool
	shown snapshot
	width int
}

// snapshot is everything on the screen, which a pause holds still.
type snapshot struct {
	cluster     traffic
	pods, nodes []row
	// maps has each map's use on the node where it is fullest.
	maps   []*nodev1.MapUse
	faults []fault
}

// New returns the view.
func New(console view.Console) view.View {
	if view.InPast(console) {
		return newPast(console)
	}
	v := &top{console: console, histories: map[string]watch{}, log: newFaultLog(), Table: podTable(console), other: nodeTable(console)}
	for _, node := range console.Nodes() {
		v.Observe(node, true)
	}
	return v
}

// Observe implements view.Observer.
func (v *top) Observe(node view.Node, showing bool) {
	v.histories[node.Name] = v.histories[node.Name].next(node)
	v.due = v.due || showing
}

// Poll implements view.Poller. The frame has the counters already.
func (v *top) Poll() view.Task {
	v.due = true
	return v.changes.poll(v.console)
}

// Stream implements view.Streamer. It begins afresh, since the history comes again.
func (v *top) Stream() view.Feed {
	v.log = newFaultLog()
	return v.log.feed(v.console.Source())
}

// Rebase implements view.Rebaser.
func (v *top) Rebase() {
	v.Table.Rebase()
	v.other.Rebase()
}

func (v *top) snapshot() snapshot {
	s := snapshot{cluster: newTraffic(), faults: v.log.list(v.console.Now())}
	for _, node := range v.console.Nodes() {
		if node.Status == nil && node.Err == nil {
			continue
		}
		h, stale := v.histories[node.Name], node.Err != nil
		open, observing := node.Status.GetMode() == nodev1.Mode_MODE_AUDIT, node.Status.GetObserving()
		s.nodes = append(s.nodes, row{traffic: h.traffic, node: node.Name, pods: len(h.pods), stale: stale, open: open, observing: observing})
		s.cluster.include(h.traffic)
		if len(h.times) > len(s.cluster.times) || len(h.times) == len(s.cluster.times) && h.times.now() > s.cluster.times.now() {
			s.cluster.times = h.times
		}
		for m := range measureCount {
			s.cluster.rates[m] = s.cluster.rates[m].plus(h.rates[m])
		}
		for _, e := range node.Status.GetEndpoints() {
			s.pods = append(s.pods, row{traffic: h.pods[e.GetPod()], node: node.Name, pod: e.GetPod(), addresses: client.Addresses(e), stale: stale, open: open, observing: observing, audited: e.GetAudited()})
		}
		s.maps = append(s.maps, node.Status.GetMaps()...)
	}
	share := func(m *nodev1.MapUse) float64 { return float64(m.GetEntries()) / float64(max(m.GetMaxEntries(), 1)) }
	slices.SortStableFunc(s.maps, func(a, b *nodev1.MapUse) int { return cmp.Compare(share(b), share(a)) })
	seen := map[string]bool{}
	s.maps = slices.DeleteFunc(s.maps, func(m *nodev1.MapUse) bool {
		repeat := seen[m.GetName()]
		seen[m.GetName()] = true
		return repeat
	})
	return s
}

// update fills the tables, with sparklines as long as the width allows.
func (v *top) update(width int) {
	if !v.due && width == v.width {
		return
	}
	if v.due {
		partial := len(v.shown.nodes) < len(v.console.Nodes())
		// The cursor starts on the first row of all, whichever node answers first.
		v.SetFollow(partial)
		v.other.SetFollow(partial)
		if partial {
			// The Pods of a node that has just answered are not new.
			v.Rebase()
		}
		v.shown = v.snapshot()
	}
	v.due, v.width = false, width
	if len(v.shown.nodes) == 0 {
		return
	}
	pods, nodes := v.Table, v.other
	if v.byNode {
		pods, nodes = nodes, pods
	}
	pods.Prepare(sized(v.shown.pods, width))()
	nodes.Prepare(sized(v.shown.nodes, width))()
}

// Render implements view.View. On a low screen the panels give way to the table, and to the faults.
func (v *top) Render(width, height int) []screen.Line {
	v.update(width)
	var above, below []screen.Line
	if height >= 13 {
		above = graphs(v.shown.cluster, v.changes.times, width, min(max(height/4-3, 1), 10))
	}
	var faults []screen.Line
	if height >= 13 {
		faults = screen.Indent(1, faultPanel(v.shown.faults, width-2, min(height/3, 10)))
	}
	if height >= 30 || height >= 18 && len(faults) == 0 {
		panels := []panel{denials(v.shown.cluster), mapUse(v.shown.maps)}
		if width >= 140 && !v.byNode {
			panels = slices.Insert(panels, 0, nodeList(v.shown.nodes))
		}
		below = across(width, min(height/5, 12), panels...)
	}
	below = append(faults, below...)
	return slices.Concat(above, screen.Fill(height-len(above)-len(below), v.Table.Render(width, height-len(above)-len(below))), below)
}

// Bindings implements view.View.
func (v *top) Bindings() []keys.Binding {
	r, selected := v.Selected()
	hint := "by node"
	if v.byNode {
		hint = "by Pod"
	}
	return append([]keys.Binding{
		keys.Bind("enter", "details", "its graphs and counters", func() { v.console.Push(newDetails(v, r)) }).If(selected),
		dropsKey(v.console, r).If(selected),
		faultsKey(v, func(fault) bool { return true }),
		keys.Bind("b", hint, "list nodes, or Pods again", func() { v.Table, v.other, v.byNode = v.other, v.Table, !v.byNode }).Minor(),
	}, v.Table.Bindings()...)
}

func dropsKey(console view.Console, r row) keys.Binding {
	verdict := "verdict=drop "
	if r.auditVerdicts() > 0 {
		verdict = "verdict=drop|audit "
	}
	return keys.Bind("d", "drops", "the events of its drops", func() { console.Push(events.Open(console, verdict+placeTerm(r.node, r.pod))) })
}

// placeTerm returns the filter of a Pod's events or, without a Pod, of a node's.
func placeTerm(node, pod string) string {
	if pod != "" {
		return "pod=" + pod
	}
	return "node=" + node
}

// Flow implements view.Flower.
func (v *top) Flow() (view.Flow, bool) {
	r, _ := v.Selected()
	return view.PodFlow(r.pod)
}
