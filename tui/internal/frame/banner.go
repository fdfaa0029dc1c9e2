package frame

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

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
	var names []string
	for _, n := range open {
		since := time.Unix(0, n.Status.GetBreakGlassSince())
		names = append(names, fmt.Sprintf("%s since %s (%s)", n.Name, screen.Clock(since), screen.Age(f.Now().Sub(since))))
	}
	lead := "no policy enforced on "
	if len(open) > 1 {
		lead += text.Count(len(open), "node") + ": "
	}
	line := screen.Pad(1).Add(screen.Caret, " BREAK GLASS ").Add(screen.Drop, " "+lead+strings.Join(names, ", "))
	if way := screen.Text(screen.Dim, "  `juneau-node mode enforce` ends it"); line.Width()+way.Width() <= f.width {
		line = line.Join(way)
	}
	return []screen.Line{line.Cut(f.width)}
}
