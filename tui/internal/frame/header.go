package frame

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// totals is the header's figures for the picked nodes.
type totals struct {
	picked, up, auditing int
	auditedPods          int
	epochs               []uint32
	observing            int
	rated                bool
	packets, drops       float64
	lost                 uint64
	away                 []view.Node
}

func sum(nodes []view.Node) totals {
	t := totals{picked: len(nodes)}
	for _, n := range nodes {
		if n.Err != nil {
			t.away = append(t.away, n)
			continue
		}
		if n.Status == nil {
			continue
		}
		t.up++
		if n.Status.GetObserving() {
			t.observing++
		} else if n.Status.GetMode() == nodev1.Mode_MODE_AUDIT && !enforcementOff(n) {
			t.auditing++
		}
		for _, e := range n.Status.GetEndpoints() {
			if len(e.GetAudited()) > 0 {
				t.auditedPods++
			}
		}
		t.epochs = append(t.epochs, n.Status.GetEpoch())
		t.rated = t.rated || n.Previous != nil
		t.packets += n.Rate(view.Packets)
		t.drops += n.Rate(view.Drops)
		for _, loss := range n.Status.GetLosses() {
			t.lost += loss.GetCount()
		}
	}
	return t
}

const epochLabel = "epoch "

func (f *Frame) header(t totals) screen.Line {
	const maxTarget = 32
	state := f.state(t).Add(screen.Plain, " ")
	line := screen.Text(screen.Key, " juneau-top").Join(screen.Pad(2).AddName(screen.Strong, f.config.Source.Name()).Cut(min(maxTarget, f.width/4)))
	figures := t.figures(len(f.cluster.nodes))
	if f.inPast() {
		figures = f.pastFigures()
	}
	if scope := view.Scope(f); scope != nil {
		line = line.Join(screen.Text(screen.Accent, " ["+scope.String()).Cut(f.width/4)).Add(screen.Accent, "]")
		// The rates follow the scope and the epoch does not, so that gives way first.
		if i := slices.IndexFunc(figures, func(l screen.Line) bool { return l[0].Text == epochLabel }); i >= 0 {
			figures = slices.Concat(figures[:i], figures[i+1:], figures[i:i+1])
		}
	}
	for _, figure := range figures {
		if line.Width()+2+figure.Width()+1+state.Width() > f.width {
			break
		}
		line = line.Join(screen.Pad(2), figure)
	}
	return screen.Spread(f.width, line, state)
}

// figures lists what the header shows, the most needed first.
func (t totals) figures(known int) []screen.Line {
	figure := func(value, unit string, alarm screen.Style, alarming bool) screen.Line {
		if !alarming {
			alarm = screen.Plain
		}
		return screen.Text(alarm, value).Add(screen.Dim, " "+unit)
	}
	nodes := fmt.Sprintf("%d/%d", t.up, t.picked)
	if t.picked < known {
		if t.up == t.picked {
			nodes = text.Number(t.up)
		}
		nodes += " of " + text.Number(known)
	}
	figures := []screen.Line{figure(nodes, "nodes", screen.Warn, len(t.away) > 0)}
	if t.up == 0 {
		return figures
	}
	if t.observing > 0 {
		figures = append(figures, figure(fmt.Sprint(t.observing), "observing", screen.Warn, true))
	}
	if t.auditing > 0 {
		figures = append(figures, figure(fmt.Sprint(t.auditing), "in audit mode", screen.Warn, true))
	}
	epoch := fmt.Sprint(slices.Min(t.epochs))
	if newest := slices.Max(t.epochs); newest != slices.Min(t.epochs) {
		epoch += fmt.Sprint("–", newest)
	}
	packets, drops := "–", "–"
	if t.rated {
		packets, drops = screen.Short(t.packets), screen.Short(t.drops)
	}
	rates := []screen.Line{
		screen.Text(screen.Dim, epochLabel).Add(screen.Plain, epoch),
		figure(packets, "pkt/s", screen.Plain, false),
		figure(drops, screen.PerSecond(t.drops, "drop"), screen.Drop, t.drops > 0),
	}
	if t.auditedPods > 0 {
		rates = append(rates, figure(text.Count(t.auditedPods, "Pod"), "audited", screen.Warn, true))
	}
	lost := []screen.Line{figure(screen.Short(t.lost), "lost", screen.Warn, t.lost > 0)}
	if t.lost > 0 {
		// Lost events are shown even on a narrow screen.
		return slices.Concat(figures, lost, rates)
	}
	return slices.Concat(figures, rates, lost)
}

func (f *Frame) state(t totals) screen.Line {
	switch {
	case f.inPast():
		return f.pastState()
	case len(f.cluster.nodes) == 0:
		return screen.Text(screen.Warn, "○ no agent")
	case f.player() != nil:
		return playState(f.player())
	case f.top().paused:
		return screen.Text(screen.Warn, "‖ paused")
	case len(t.away) > 0:
		return screen.Text(screen.Warn, "○ stale")
	case t.up == 0:
		return screen.Text(screen.Dim, "○ connecting")
	}
	return screen.Text(screen.Pass, "● live")
}

// divider is the rule under the tabs. It also names the nodes that are away.
func (f *Frame) divider(away []view.Node) screen.Line {
	if len(away) == 0 {
		if p := f.player(); p != nil {
			return timeline(p, f.width)
		}
		return screen.Rule(f.width)
	}
	news := fmt.Sprintf("%d nodes are stale: %s", len(away), text.Join(away, ", ", func(n view.Node) string { return n.Name }))
	if len(away) == 1 {
		news = away[0].Name + " is " + f.absence(away[0])
	}
	return labelled(screen.Text(screen.Warn, news), f.width)
}

func (f *Frame) absence(n view.Node) string {
	if n.Seen.IsZero() {
		return "stale, never seen: " + text.Line(n.Err.Error())
	}
	return fmt.Sprintf("stale, last seen %s ago: %s", screen.Age(f.Now().Sub(n.Seen)), text.Line(n.Err.Error()))
}

// enforcementOff reports whether `juneau-node mode audit` has switched off a node's enforcement.
func enforcementOff(n view.Node) bool { return n.Status.GetBreakGlassSince() != 0 }

// banner names the nodes whose enforcement is switched off, the earliest first. A
// node that is away stays on it, since the mode outlasts the agent.
func (f *Frame) banner() []screen.Line {
	open := slices.DeleteFunc(slices.Clone(f.cluster.nodes), func(n view.Node) bool { return !enforcementOff(n) })
	if len(open) == 0 {
		return nil
	}
	slices.SortStableFunc(open, func(a, b view.Node) int {
		return cmp.Compare(a.Status.GetBreakGlassSince(), b.Status.GetBreakGlassSince())
	})
	names := text.Join(open, ", ", func(n view.Node) string {
		since := time.Unix(0, n.Status.GetBreakGlassSince())
		return fmt.Sprintf("%s since %s (%s)", n.Name, screen.Clock(since), screen.Age(f.Now().Sub(since)))
	})
	lead := "no policy enforced on "
	if len(open) > 1 {
		lead += text.Count(len(open), "node") + ": "
	}
	line := screen.Pad(1).Add(screen.Caret, " BREAK GLASS ").Add(screen.Drop, " "+lead+names)
	if way := screen.Text(screen.Dim, "  `juneau-node mode enforce` ends it"); line.Width()+way.Width() <= f.width {
		line = line.Join(way)
	}
	return []screen.Line{line.Cut(f.width)}
}
