// Package render writes the answers of package reach, for people and as JSON. Text
// from the cluster never reaches the writer unescaped.
package render

import (
	"fmt"
	"io"
	"strings"

	"github.com/charmbracelet/lipgloss"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// page collects lines, in colour only if the writer is a terminal that wants it.
type page struct {
	strings.Builder
	plain, faint, strong, good, bad, warn paint
}

// paint escapes text and styles it.
type paint func(string) string

func newPage(w io.Writer) *page {
	base := lipgloss.NewRenderer(w).NewStyle()
	with := func(style lipgloss.Style) paint { return func(s string) string { return style.Render(text.Safe(s)) } }
	color := func(c string) paint { return with(base.Foreground(lipgloss.Color(c))) }
	return &page{
		plain: text.Safe, faint: with(base.Faint(true)), strong: with(base.Bold(true)),
		good: color("2"), bad: color("1"), warn: color("3"),
	}
}

// line takes painted parts.
func (p *page) line(parts ...string) {
	p.WriteString(strings.TrimRight(strings.Join(parts, ""), " ") + "\n")
}

// columns writes painted cells, aligned and indented.
func (p *page) columns(rows [][]string) {
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row[:len(row)-1] {
			widths[i] = max(widths[i], lipgloss.Width(cell))
		}
	}
	for _, row := range rows {
		var parts []string
		for i, cell := range row {
			parts = append(parts, "  ", pad(cell, widths[i]))
		}
		p.line(parts...)
	}
}

func (p *page) flush(w io.Writer) error {
	_, err := io.WriteString(w, p.String())
	return err
}

func pad(s string, width int) string { return s + strings.Repeat(" ", max(0, width-lipgloss.Width(s))) }

// culprit reads "SecurityGroup db-sg at shop/db ingress".
func culprit(s reach.Step) string {
	objects := policy.Describe(s.By...)
	if objects == "" {
		objects = string(s.Kind)
	}
	if s.Pod == nil {
		return objects
	}
	return fmt.Sprintf("%s at %s %s", objects, s.Pod.Name, s.Direction)
}

// sentence is a step's reason with its subject.
func sentence(s reach.Step) string {
	switch {
	case s.Pod != nil:
		return culprit(s) + ": " + s.Reason
	case len(s.By) == 0 || s.DeadEnd != 0:
		return s.Reason
	}
	return policy.Describe(s.By...) + " " + s.Reason
}

func podName(pod *policy.Pod) policy.PodName {
	if pod == nil {
		return ""
	}
	return pod.Name
}

// familyName spells a family as flags and JSON do. It is empty for none.
func familyName(family policy.Family) string { return strings.ToLower(family.String()) }

// Caveats writes, to follow an answer in text, why it is incomplete. Without caveats it writes nothing.
func Caveats(w io.Writer, caveats []policy.Caveat) error {
	const maxListed = 10
	p := newPage(w)
	if len(caveats) > 0 {
		p.line()
	}
	for _, caveat := range caveats[:min(len(caveats), maxListed)] {
		p.line(p.warn("INCOMPLETE"), p.plain(": "+caveat.Message))
	}
	if more := len(caveats) - maxListed; more > 0 {
		p.line(p.warn("INCOMPLETE"), p.plain(": and "+text.Number(more)+" more, which -o json lists"))
	}
	return p.flush(w)
}
