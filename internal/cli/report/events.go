package report

import (
	"cmp"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/lipgloss"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Events writes events as they come, as a table or as JSON lines.
type Events struct {
	records records
	colors  palette
	// widths is nil until the header is out. Columns then only grow, since lines
	// already written cannot move.
	widths []int
}

// NewEvents returns a writer for the format Table or JSON.
func NewEvents(w io.Writer, format output.Format) *Events {
	return &Events{records: records{w: w, format: format}, colors: newPalette(w)}
}

type nodeEvent struct {
	node  string
	event *nodev1.Event
}

// Write writes the events of the batches in order of time, and then their losses.
func (w *Events) Write(batches []client.Update) error {
	var events []nodeEvent
	for _, batch := range batches {
		for _, e := range batch.Events {
			events = append(events, nodeEvent{batch.Node, e})
		}
	}
	slices.SortStableFunc(events, func(a, b nodeEvent) int { return cmp.Compare(a.event.GetTime(), b.event.GetTime()) })

	table := w.records.format == output.Table
	if table {
		w.table(events)
	} else {
		for _, e := range events {
			w.records.event(e.node, e.event)
		}
	}
	for _, batch := range batches {
		for _, loss := range batch.Losses {
			if table {
				w.line(w.colors.warn.Render(lossLine(batch.Node, loss)))
			} else {
				w.records.loss(batch.Node, loss)
			}
		}
	}
	return w.records.flush()
}

func (w *Events) line(s string) { w.records.buf = append(append(w.records.buf, s...), '\n') }

func (w *Events) table(events []nodeEvent) {
	var rows [][]string
	if w.widths == nil && len(events) > 0 {
		header := []string{"TIME", "NODE", "HOOK", "VERDICT", "PROTO", "SOURCE", "DESTINATION", "EPOCH", "REASON", "POLICY"}
		rows, w.widths = append(rows, header), make([]int, len(header))
	}
	for _, e := range events {
		rows = append(rows, w.row(e.node, e.event))
	}
	for _, row := range rows {
		for i, cell := range row {
			w.widths[i] = max(w.widths[i], lipgloss.Width(cell))
		}
	}
	for _, row := range rows {
		for i := range len(row) - 1 {
			row[i] = pad(row[i], w.widths[i])
		}
		w.line(strings.Join(row, "  "))
	}
}

func (w *Events) row(node string, e *nodev1.Event) []string {
	source, destination := ends(e)
	_, style := w.colors.verdict(e)
	decider := cmp.Or(e.GetPolicy(), "-")
	if e.GetRule() != "" {
		decider += " rule " + e.GetRule()
	}
	if nat := event.NAT(e); nat != "" && event.Denied(e) {
		decider += " (" + nat + ")"
	}
	if e.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT {
		decider += " (would drop)"
	}
	if event.IsFault(e) {
		decider = "- " + event.FaultSentence(node, e)
	}
	if e.GetCount() > 1 {
		decider += " (" + text.Count(e.GetCount(), "packet") + ")"
	}
	return []string{
		time.Unix(0, e.GetTime()).Format("15:04:05.000"),
		text.Safe(node),
		event.HookName(e.GetHook()),
		style.Render(event.VerdictName(e.GetVerdict())),
		event.ProtoName(e),
		source,
		destination,
		strconv.FormatUint(uint64(e.GetEpoch()), 10),
		event.ReasonOf(e).Label,
		text.Safe(decider),
	}
}
