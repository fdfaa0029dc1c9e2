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
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Events writes events as they come, as a table or as JSON lines.
type Events struct {
	records records
	colors  palette
	// widths is nil until the header is out. Columns then only grow, since lines
	// already written cannot move.
	widths []int
	// dated and clusters say whether the table shows each event's date, and its cluster.
	dated, clusters bool
}

// NewEvents returns a writer for the format Table or JSON.
func NewEvents(w io.Writer, format output.Format) *Events {
	return &Events{records: records{w: w, format: format}, colors: newPalette(w)}
}

type nodeEvent struct {
	cluster, node string
	event         *nodev1.Event
}

// Write writes the events of the batches in order of time, and then their losses.
func (w *Events) Write(batches []client.Update) error {
	var events []nodeEvent
	for _, batch := range batches {
		for _, e := range batch.Events {
			events = append(events, nodeEvent{node: batch.Node, event: e})
		}
	}
	return w.write(events, batches)
}

// WriteHistory is Write for the events of the nodes' histories. A table has dates once a time of day could be taken for another day's.
func (w *Events) WriteHistory(histories client.Results[*nodev1.History], losses client.Results[[]*nodev1.Loss]) error {
	var events []nodeEvent
	dayAgo := time.Now().AddDate(0, 0, -1).UnixNano()
	for _, r := range histories {
		for _, e := range r.Value.GetEvents() {
			events, w.dated = append(events, nodeEvent{r.Value.GetCluster(), r.Node, e}), w.dated || e.GetTime() < dayAgo
		}
	}
	w.clusters = len(client.ByCluster(histories.Values())) > 1
	var batches []client.Update
	for _, r := range losses.Answers() {
		batches = append(batches, client.Update{Node: r.Node, Losses: r.Value})
	}
	return w.write(events, batches)
}

func (w *Events) write(events []nodeEvent, batches []client.Update) error {
	slices.SortStableFunc(events, func(a, b nodeEvent) int { return cmp.Compare(a.event.GetTime(), b.event.GetTime()) })

	table := w.records.format == output.Table
	if table {
		w.table(events)
	} else {
		for _, e := range events {
			w.records.event(e.node, e.event)
			w.records.addCluster(e.cluster)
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
		if w.clusters {
			header = slices.Insert(header, 1, "CLUSTER")
		}
		rows, w.widths = append(rows, header), make([]int, len(header))
	}
	for _, e := range events {
		row := w.row(e.node, e.event)
		if w.clusters {
			row = slices.Insert(row, 1, cmp.Or(text.Safe(e.cluster), "-"))
		}
		rows = append(rows, row)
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
		decider += " " + event.Cited(e)
	}
	if e.GetCause() == nodev1.EventCause_EVENT_CAUSE_PEER_AWAITED {
		decider += " (peer not known yet)"
	}
	if event.PassedOn(e) != "" {
		decider += " (passed on)"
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
	if event.Family(e) == policy.IPv6 { // Ends that have names do not show it.
		decider += " (IPv6)"
	}
	if e.GetLastTime() != 0 {
		decider += " (" + text.Count(e.GetCount(), "time") + ", last at " + time.Unix(0, e.GetLastTime()).Format(time.TimeOnly) + ")"
	} else if e.GetCount() > 1 {
		decider += " (" + text.Count(e.GetCount(), "packet") + ")"
	}
	layout := "15:04:05.000"
	if w.dated {
		layout = time.DateOnly + "T" + layout
	}
	return []string{
		time.Unix(0, e.GetTime()).Format(layout),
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
