package details

import (
	"fmt"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/explain/blame"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

const (
	// connectedWithin is how far the time of a flow's last connection may be off.
	connectedWithin = 15 * time.Second
	// shownDiffs is how many parts of an edit's diff are quoted. The changes command has the rest.
	shownDiffs = 6
)

// change is the section on the edit that made the verdict.
func (p *page) change(width int) []screen.Line {
	if p.event == nil || !blame.Applies(p.event) {
		return nil
	}
	lines := append(heading("Which change", "", "", width), p.story.news(width)...)
	if !p.story.known {
		return lines
	}
	s := &p.story.value
	say := func(style screen.Style, format string, args ...any) {
		lines = append(lines, screen.Wrap(style, fmt.Sprintf(format, args...), width)...)
	}
	for _, edit := range s.Causes {
		lines = append(lines, p.edit(screen.Text(screen.Drop, "✗ "), edit, width)...)
	}
	since := s.coverage.GetSince()
	covered := since != 0 && since <= p.event.GetTime()
	switch {
	case s.Suspect != nil:
		say(screen.Warn, "Not checked, since %s. The last edit of what denied it:", s.Unchecked)
		lines = append(lines, p.edit(screen.Text(screen.Warn, "? "), s.Suspect, width)...)
	case !covered && len(s.Causes) > 0:
		say(screen.Warn, "History does not cover the time of the event, so it may lack an edit.")
	case !covered:
		say(screen.Dim, "Unknown: history does not cover the time of the event.")
	case s.Unchecked != "":
		say(screen.Dim, "Unknown: %s.", s.Unchecked)
	case len(s.Causes) == 0:
		say(screen.Plain, "None of the edits in history, which begins at %s.", p.moment(since))
	case !s.Allowed:
		say(screen.Plain, "Another layer denied it before that.")
	}
	if s.Assumed != "" {
		say(screen.Warn, "This takes %s as they are now.", s.Assumed)
	}
	if gap := s.gap(); gap != nil {
		say(screen.Warn, "History may lack edits from %s to %s.", p.moment(gap.GetSince()), p.moment(gap.GetUntil()))
	}
	if !covered && !s.connected && s.connectedAgain == 0 {
		return lines // History cannot tell whether the flow ever worked.
	}
	style, sentence := p.worked(s)
	return append(lines, screen.Wrap(style, sentence, width)...)
}

// gap returns a time after the oldest cause whose edits may be lost, or nil. Those of an agent's absence are found at its start.
func (s *story) gap() *nodev1.Gap {
	for _, gap := range s.coverage.GetGaps() {
		lost := gap.GetCause() == nodev1.GapCause_GAP_CAUSE_DISK || gap.GetCause() == nodev1.GapCause_GAP_CAUSE_LIMIT
		if lost && (!s.Allowed || gap.GetUntil() > s.Causes[len(s.Causes)-1].GetTime()) {
			return gap
		}
	}
	return nil
}

// worked says when the flow last connected.
func (p *page) worked(s *story) (style screen.Style, sentence string) {
	sentence = "Last worked at " + p.moment(s.connectedAt) + "."
	switch {
	case !s.connected && s.connectedAgain > 0:
		sentence = "Worked again at " + p.moment(s.connectedAgain) + "."
	case !s.connected:
		sentence = "History has no earlier connection of this flow."
	case s.connectedAt == 0:
		sentence = "It has worked, but the node does not say when."
	case s.connectedAgain > 0:
		sentence = fmt.Sprintf("Worked at %s, and again at %s.", p.moment(s.connectedAt), p.moment(s.connectedAgain))
	case s.Then != nil && s.connectedAt > s.deniedSince()+int64(connectedWithin) && p.event.GetVerdict() == nodev1.Verdict_VERDICT_DROP:
		return screen.Warn, sentence + " These rules were in force by then, so it was between other Pods of the workloads: compare their labels and groups."
	}
	if s.flowsErr != nil {
		return screen.Warn, fmt.Sprintf("%s Not every node answered: %v.", sentence, s.flowsErr)
	}
	return screen.Plain, sentence
}

// deniedSince returns the time from which the rules are known to have denied the event's Pods.
func (s *story) deniedSince() int64 {
	if len(s.Causes) == 0 {
		return s.coverage.GetSince()
	}
	return s.Causes[0].GetTime()
}

// edit tells what was changed, when and by whom, and quotes the diff.
func (p *page) edit(mark screen.Line, edit *nodev1.Edit, width int) []screen.Line {
	change, when := edit.GetChange(), "at "+p.moment(edit.GetTime())
	if edit.GetMissed() {
		when = "before " + p.moment(edit.GetTime()) + ", while no agent ran"
	}
	if change.GetManager() != "" {
		when += ", by " + change.GetManager()
	}
	lines := hang(mark, screen.Strong, changeName(change)+" "+when, width)
	parts := diffParts(change.GetDetail())
	for _, part := range parts[:min(len(parts), shownDiffs)] {
		lines = append(lines, ruleText(part, width)...)
	}
	if more := len(parts) - shownDiffs; more > 0 {
		lines = append(lines, screen.Text(screen.Dim, fmt.Sprintf("  and %d more: juneau-top changes has them all", more)))
	}
	return lines
}

// diffParts cuts a diff between its fields, and between the rules of a direction. Each rule gets the direction's name.
func diffParts(diff string) (parts []string) {
	var depth, start int
	var field string
	for i, c := range diff {
		switch rest := diff[i:]; {
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case depth != 0:
		case strings.HasPrefix(rest, "; "):
			parts, field, start = append(parts, field+diff[start:i]), "", i+2
		case (strings.HasPrefix(rest, " +{") || strings.HasPrefix(rest, " -{")) && strings.HasSuffix(diff[:i], "}"):
			parts, start = append(parts, field+diff[start:i]), i+1
			name, _, _ := strings.Cut(parts[len(parts)-1], " ")
			field = name + " "
		}
	}
	return slices.DeleteFunc(append(parts, field+diff[start:]), func(part string) bool { return part == "" })
}

// moment writes a time in Unix nanoseconds, with its date unless that is today's.
func (p *page) moment(nanos int64) string {
	return history.Moment(time.Unix(0, nanos), p.console.Now().Local())
}
