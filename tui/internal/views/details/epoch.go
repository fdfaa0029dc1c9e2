package details

import (
	"fmt"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// shownChanges is how many changes of a bump are listed. Epochs has the rest.
const shownChanges = 2

func deciders(e *nodev1.Event) []string { return strings.Split(e.GetPolicy(), ",") }

// current returns the epoch that the node is at, or zero.
func (p *page) current() uint32 {
	epoch := view.Epochs(p.console)[p.flow.At.Node]
	if bumps := p.bumps.value; len(bumps) > 0 {
		epoch = max(epoch, bumps[len(bumps)-1].GetEpoch())
	}
	return epoch
}

func (p *page) behind() bool { return p.current() > p.flow.At.Epoch }

// past reports whether the page is of an event that the user has gone back to.
func (p *page) past() bool { return p.event != nil && !p.console.Period().Until.IsZero() }

// changedSince warns that the rules on the page may not be those that judged the event.
func (p *page) changedSince(width int) []screen.Line {
	if !p.behind() || !p.judged() || !p.model.known {
		return nil
	}
	var now string
	if why.Judged(p.event) {
		answer, known := why.Rejudge(p.model.value, p.event)
		switch verdict := p.event.GetVerdict(); {
		case !known:
			now = " The Pod is gone."
		case answer.Outcome == policy.Dropped && verdict != nodev1.Verdict_VERDICT_DROP:
			now = " The rules now deny it."
		case answer.Outcome == policy.Audited && verdict != nodev1.Verdict_VERDICT_AUDIT:
			now = " The rules now audit it."
		case answer.Outcome == policy.Passed && event.Denied(p.event):
			now = " The rules now allow it."
		}
	}
	edits, complete := why.Since(p.flow.At.Epoch, p.bumps.value, why.Involved(p.model.value, p.event))
	var news string
	switch {
	case len(edits) > 0:
		last := edits[len(edits)-1]
		news = fmt.Sprintf("%s has changed since, in epoch %d.", strings.Replace(last.Change.GetObject(), "/", " ", 1), last.Epoch.GetEpoch())
	case now != "":
		news = "The objects have changed since."
	case !complete:
		news = "The objects may have changed since."
	default:
		return nil
	}
	return hang(screen.Text(screen.Warn, "! "), screen.Warn, news+now, width)
}

func (p *page) epoch(width int) []screen.Line {
	at := p.flow.At
	if at.Node == "" || p.elsewhere() {
		return nil
	}
	title := fmt.Sprintf("Epoch %d on %s", at.Epoch, at.Node)
	if p.behind() {
		title += fmt.Sprint(", which is now at ", p.current())
	}
	lines := append(heading(title, "e", "epoch", width), p.bumps.news(width)...)
	i := slices.IndexFunc(p.bumps.value, func(b *nodev1.Epoch) bool { return b.GetEpoch() == at.Epoch })
	switch {
	case !p.bumps.known:
		return lines
	// A node counts its epochs anew after a reboot.
	case i < 0 || p.event != nil && p.bumps.value[i].GetTime() > p.event.GetTime()+int64(time.Second):
		return append(lines, screen.Text(screen.Dim, "The agent no longer remembers what began it."))
	}
	bump := p.bumps.value[i]
	began := "Began at " + screen.Clock(time.Unix(0, bump.GetTime()))
	if bump.GetCause() == nodev1.Cause_CAUSE_START {
		return append(lines, screen.Text(screen.Plain, began+", when the agent started."))
	}
	if bump.GetCause() == nodev1.Cause_CAUSE_MODE {
		return append(lines, screen.Text(screen.Plain, began+", when `juneau-node mode` switched the node."))
	}
	return append(lines, p.changes(began, bump, width)...)
}

// changes tells in full the changes that bear on the page, and names the others.
func (p *page) changes(began string, bump *nodev1.Epoch, width int) []screen.Line {
	involved := why.Involved(p.model.value, p.event)
	var names []string
	var diffs []screen.Line
	for _, change := range bump.GetChanges() {
		bears := p.event == nil || slices.Contains(involved, change.GetObject())
		name := changeName(change)
		if !bears {
			names = append(names, name)
			continue
		}
		names = slices.Insert(names, 0, name)
		// A Service's ports and its backends are changes of two objects.
		kind, _, _ := strings.Cut(change.GetObject(), "/")
		if change.GetDetail() != "" && (diffs == nil || policy.Kind(kind) == policy.KindEndpointSlice) {
			diffs = append(diffs, ruleText(change.GetDetail(), width)...)
		}
	}
	story := strings.Join(names[:min(len(names), shownChanges)], ", ")
	if more := max(len(names)-shownChanges, 0) + int(bump.GetMoreChanges()); more > 0 {
		story += fmt.Sprintf(", and %d more", more)
	}
	if story != "" {
		began += ": " + story
	}
	if bump.GetRevoked() > 0 {
		began += ". It revoked " + text.Count(bump.GetRevoked(), "flow")
	}
	if len(p.story.value.Causes) > 0 {
		diffs = nil // The page has quoted those that matter.
	}
	return append(screen.Wrap(screen.Plain, began+".", width), diffs...)
}

// changeName reads "SecurityGroup db-sg changed".
func changeName(c *nodev1.Change) string {
	return strings.Replace(c.GetObject(), "/", " ", 1) + " " + strings.ToLower(strings.TrimPrefix(c.GetOperation().String(), "OPERATION_"))
}
