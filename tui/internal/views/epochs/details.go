package epochs

import (
	"fmt"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
)

func newDetails(console view.Console, b bump) view.View {
	effect := fmt.Sprintf("It revoked %s. Still judged under it: %s.",
		text.Count(b.revoked(), "flow"), text.Count(b.entries(), "conntrack entry"))
	if b.forgotten() {
		effect = "Still judged under it: " + text.Count(b.entries(), "conntrack entry") + "."
	}
	if b.GetEpoch() < b.current && b.entries() > 0 {
		effect += " Each is judged again when its flow next sends a packet."
	}
	return pager.New(func(width int) []screen.Line {
		return slices.Concat([]screen.Line{headline(b)}, screen.Wrap(screen.Plain, effect, width), []screen.Line{nil}, changes(b, width))
	}, showEntries(console, b))
}

func showEntries(console view.Console, b bump) keys.Binding {
	return keys.Bind("C", "conntrack", "entries on this epoch", func() {
		console.Push(conntrack.OfEpoch(console, b.node, b.GetEpoch()))
	})
}

func headline(b bump) screen.Line {
	name := screen.Text(screen.Strong, fmt.Sprintf("Epoch %d on %s", b.number(), b.node))
	if b.forgotten() {
		return name.Add(screen.Plain, " began before the bumps that its agent remembers")
	}
	return name.Add(screen.Plain, fmt.Sprintf(" at %s: %s", screen.Clock(b.time()), b.why()))
}

// why puts the bump's cause into words.
func (b bump) why() string {
	why, known := map[nodev1.Cause]string{
		nodev1.Cause_CAUSE_START:  "the agent started",
		nodev1.Cause_CAUSE_POLICY: "policy changed",
		nodev1.Cause_CAUSE_PODS:   "Pods or Services changed",
		nodev1.Cause_CAUSE_MODE:   "`juneau-node mode` switched the node",
	}[b.GetCause()]
	if !known {
		why = "cause " + b.cause()
	}
	return why
}

func changes(b bump, width int) []screen.Line {
	if b.forgotten() {
		return screen.Wrap(screen.Dim, "Conntrack entries outlive a restart of the agent, and its list of bumps does not. The agent's log has what changed.", width)
	}
	var lines []screen.Line
	for _, change := range b.GetChanges() {
		lines = append(lines, view.ChangeLine(change))
		if change.GetDetail() != "" {
			lines = append(lines, screen.Indent(4, screen.Wrap(screen.Dim, change.GetDetail(), width-4))...)
		}
	}
	if more := b.GetMoreChanges(); more > 0 {
		lines = append(lines, screen.Text(screen.Dim, "and "+text.Count(more, "more change")))
	}
	return lines
}
