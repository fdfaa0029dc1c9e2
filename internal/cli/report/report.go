// Package report writes traces, events and node status for the commands. Text
// from the cluster never reaches the writer unescaped.
package report

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/lipgloss"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/text"
)

// palette colours text only if the writer is a terminal that wants it. It keeps
// to the 16 colours, which the user's theme has made readable.
type palette struct{ plain, faint, strong, good, bad, warn, moved lipgloss.Style }

func newPalette(w io.Writer) palette {
	plain := lipgloss.NewRenderer(w).NewStyle()
	color := func(c string) lipgloss.Style { return plain.Foreground(lipgloss.Color(c)) }
	return palette{
		plain: plain, faint: plain.Faint(true), strong: plain.Bold(true),
		good: color("2"), bad: color("1"), warn: color("3"), moved: color("6"),
	}
}

// verdict returns the sign and the colour of a step.
func (p *palette) verdict(e *nodev1.Event) (string, lipgloss.Style) {
	switch kind := event.ReasonOf(e).Kind; {
	case e.GetVerdict() == nodev1.Verdict_VERDICT_DROP:
		return "✗", p.bad
	case e.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT, kind == event.AdmitUntracked, kind == event.Fail:
		return "!", p.warn
	case e.GetVerdict() == nodev1.Verdict_VERDICT_REDIRECT, kind == event.Forward:
		return "›", p.moved
	case kind == event.Allow, kind == event.Tracked, kind == event.Admit, kind == event.Connect:
		return "✓", p.good
	}
	return "○", p.plain
}

// pad fills s with spaces up to width cells.
func pad(s string, width int) string { return s + strings.Repeat(" ", max(0, width-lipgloss.Width(s))) }

// elapsed writes a duration in at most three significant digits.
func elapsed(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("+%dµs", d.Microseconds())
	case d < 999*time.Millisecond:
		return fmt.Sprintf("+%.3gms", float64(d)/float64(time.Millisecond))
	}
	return fmt.Sprintf("+%.3gs", d.Seconds())
}

// ends names the source and the destination of an event's packet. An end is its
// Pod, else the Service that was dialled, its other name, or its address before any
// masquerade, with the port if the packet has one.
func ends(e *nodev1.Event) (source, destination string) {
	packet := flow.Unmasqueraded(e)
	// An ICMP error may come from any host on the way.
	if packet.Via != "" && !flow.IsICMPError(e) {
		if e.GetDirection() == nodev1.Direction_DIRECTION_REPLY {
			packet.From.Name = packet.Reverse().Dialled()
		} else {
			packet.To.Name = packet.Dialled()
		}
	}
	name := func(end flow.End) string {
		if end.Pod == "" && !end.Addr.IsValid() {
			return "-"
		}
		if end.Port == 0 || !packet.Protocol.HasPorts() {
			return text.Safe(end.String())
		}
		return net.JoinHostPort(text.Safe(end.String()), strconv.Itoa(int(end.Port)))
	}
	return name(packet.From), name(packet.To)
}

func lossLine(node string, loss *nodev1.Loss) string {
	return fmt.Sprintf("! %s lost on %s (%s)", text.Count(loss.GetCount(), "event"), text.Safe(node), event.StageName(loss.GetStage()))
}

// records writes events and losses in a format for programs.
type records struct {
	w      io.Writer
	format output.Format
	json   event.Encoder
	buf    []byte
}

func (r *records) event(node string, e *nodev1.Event) {
	if r.format == output.YAML {
		r.buf = event.AppendEventYAML(r.buf, node, e)
		return
	}
	r.buf = append(r.json.AppendEvent(r.buf, node, e), '\n')
}

// addCluster gives the latest line of JSON a field for its cluster, if that has a name.
func (r *records) addCluster(name string) {
	if line, ok := bytes.CutSuffix(r.buf, []byte("}\n")); ok && name != "" {
		r.buf = append(text.AppendJSON(append(line, `,"cluster":`...), name), "}\n"...)
	}
}

func (r *records) loss(node string, loss *nodev1.Loss) {
	if r.format == output.YAML {
		r.buf = event.AppendLossYAML(r.buf, node, loss)
		return
	}
	r.buf = append(event.AppendLoss(r.buf, node, loss), '\n')
}

func (r *records) flush() error {
	if len(r.buf) == 0 {
		return nil
	}
	_, err := r.w.Write(r.buf)
	r.buf = r.buf[:0]
	return err
}
