// Package report writes traces, events and node status for the commands. Text
// from the cluster never reaches the writer unescaped.
package report

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/lipgloss"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/trace"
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
	switch reason := trace.Reason(e.GetReason()); {
	case e.GetVerdict() == nodev1.Verdict_VERDICT_DROP:
		return "✗", p.bad
	case e.GetVerdict() == nodev1.Verdict_VERDICT_AUDIT, reason == trace.ConntrackFull:
		return "!", p.warn
	case e.GetVerdict() == nodev1.Verdict_VERDICT_REDIRECT, reason == trace.PassToKernel:
		return "›", p.moved
	case reason == trace.ACLPass, reason == trace.SGPass, reason == trace.NetpolPass, reason == trace.ConntrackHit,
		reason == trace.ConntrackRelated, reason == trace.ConntrackInstall:
		return "✓", p.good
	}
	return "○", p.plain
}

// pad fills s with spaces up to width cells.
func pad(s string, width int) string { return s + strings.Repeat(" ", max(0, width-lipgloss.Width(s))) }

// count writes n with thousands separators.
func count[N uint32 | uint64 | int](n N) string {
	digits := strconv.FormatUint(uint64(n), 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// plural writes "1 Pod" or "2 Pods".
func plural[N uint32 | uint64 | int](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}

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
// Pod, else its address, with the port if the packet has one.
func ends(e *nodev1.Event) (source, destination string) {
	end := func(pod string, address []byte, port uint32) string {
		name := text.Safe(pod)
		if addr, ok := netip.AddrFromSlice(address); ok {
			name = cmp.Or(name, addr.String())
		}
		if port == 0 || !policy.Protocol(e.GetProto()&0xff).HasPorts() {
			return cmp.Or(name, "-")
		}
		return name + ":" + strconv.FormatUint(uint64(port), 10)
	}
	return end(e.GetSrcPod(), e.GetSaddr(), e.GetSport()), end(e.GetDstPod(), e.GetDaddr(), e.GetDport())
}

func lossLine(node string, loss *nodev1.Loss) string {
	return fmt.Sprintf("! %s lost on %s (%s)", plural(loss.GetCount(), "event"), text.Safe(node), trace.StageName(loss.GetStage()))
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
