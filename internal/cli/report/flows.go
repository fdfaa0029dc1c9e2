package report

import (
	"io"
	"math"
	"strconv"
	"time"

	"github.com/charmbracelet/lipgloss"
	"github.com/dustin/go-humanize"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/fit"
)

// flowLine is a row of flows for programs.
type flowLine struct {
	Src         string          `json:"src"`
	Dst         string          `json:"dst"`
	SrcKind     policy.Kind     `json:"src_kind"`
	DstKind     policy.Kind     `json:"dst_kind"`
	SrcWorkload policy.Workload `json:"src_workload,omitempty"`
	DstWorkload policy.Workload `json:"dst_workload,omitempty"`
	Proto       string          `json:"proto"`
	Dport       uint16          `json:"dport,omitempty"`
	Service     string          `json:"service,omitempty"`

	Opened        uint64 `json:"opened"`
	Connected     uint64 `json:"connected"`
	Refused       uint64 `json:"refused"`
	Unanswered    uint64 `json:"unanswered"`
	Dropped       uint64 `json:"dropped"`
	KernelDropped uint64 `json:"kernel_dropped"`
	Revoked       uint64 `json:"revoked"`
	Reset         uint64 `json:"reset"`
	Audited       uint64 `json:"audited"`

	SentBytes      uint64    `json:"sent_bytes"`
	ReceivedBytes  uint64    `json:"received_bytes"`
	HandshakeNs    int64     `json:"handshake_ns,omitempty"`
	FlowsPerSecond float64   `json:"flows_per_second"`
	BytesPerSecond float64   `json:"bytes_per_second"`
	Since          time.Time `json:"since"`
	Until          time.Time `json:"until"`
	Cluster        string    `json:"cluster,omitempty"`
}

// Flows writes a table of who talks to whom: for people, as lines of JSON, or as a YAML list.
func Flows(w io.Writer, t *traffic.Table, format output.Format) error {
	if format == output.Table {
		return flowTable(w, t)
	}
	rate := func(n uint64) float64 { return math.Round(t.PerSecond(n)*1000) / 1000 }
	lines := make([]flowLine, len(t.Rows))
	for i := range t.Rows {
		r := &t.Rows[i]
		lines[i] = flowLine{
			Src: r.Src.String(), Dst: r.Dst.String(), SrcKind: r.Src.Kind, DstKind: r.Dst.Kind,
			SrcWorkload: r.Pairs[0].From.Workload, DstWorkload: r.Pairs[0].To.Workload,
			Proto: r.Protocol.String(), Dport: r.Port, Service: r.Service,
			Opened: r.Opened, Connected: r.Connected, Refused: r.Refused, Unanswered: r.Unanswered,
			Dropped: r.Dropped(), KernelDropped: r.KernelDropped, Revoked: r.Revoked, Reset: r.Reset, Audited: r.Audited,
			SentBytes: r.SentBytes, ReceivedBytes: r.ReceivedBytes, HandshakeNs: r.Handshake().Nanoseconds(),
			FlowsPerSecond: rate(r.Opened), BytesPerSecond: rate(r.Bytes()), Since: t.Since.UTC(), Until: t.Until.UTC(),
			Cluster: r.Cluster,
		}
	}
	return output.WriteList(w, lines, format)
}

func flowTable(w io.Writer, t *traffic.Table) error {
	if len(t.Rows) == 0 {
		return nil
	}
	header := []string{"source", "destination", "port", "flows", "bytes", "failed"}
	rows := make([][]string, len(t.Rows))
	for i := range t.Rows {
		r := &t.Rows[i]
		rows[i] = []string{r.Src.Short(), r.Dst.Short(), r.PortName(), compact(r.Opened), compact(r.Bytes()), worstFailure(r)}
	}
	if t.SpansClusters() {
		header = append(header, "cluster")
		for i := range rows {
			rows[i] = append(rows[i], t.Rows[i].Cluster)
		}
	}
	// The two ends share what the other columns and the gaps leave.
	const width, gap = 80, 2
	widest := func(column int) int {
		cells := len(header[column])
		for _, row := range rows {
			cells = max(cells, lipgloss.Width(text.Safe(row[column])))
		}
		return cells
	}
	room := width - gap*(len(header)-1)
	for column := 2; column < len(header); column++ {
		room -= widest(column)
	}
	room = max(room, width/3) // A long name of a cluster makes the table wider.
	srcWidth := min(widest(0), max(room/2, room-widest(1)))
	for _, row := range rows {
		row[0], row[1] = fit.Name(row[0], srcWidth), fit.Name(row[1], room-srcWidth)
	}
	return output.WriteTable(w, header, rows)
}

// compact writes a number in at most four characters, such as 9500, 34k or 1.2M.
func compact(n uint64) string {
	if n < 10_000 {
		return strconv.FormatUint(n, 10)
	}
	value, prefix := humanize.ComputeSI(float64(n))
	if value < 10 {
		return humanize.FtoaWithDigits(value, 1) + prefix
	}
	return strconv.Itoa(int(value)) + prefix
}

// worstFailure names a row's most common failure, with a plus if it has others too.
func worstFailure(r *traffic.Row) string {
	most, word := uint64(0), ""
	for _, f := range []struct {
		n    uint64
		word string
	}{{r.Dropped(), "dropped"}, {r.Refused, "refused"}, {r.Unanswered, "unanswered"}, {r.Reset, "reset"}} {
		if f.n > most {
			most, word = f.n, f.word
		}
	}
	switch {
	case most < r.Failed():
		return compact(most) + " " + word + "+"
	case most > 0:
		return compact(most) + " " + word
	case r.Audited > 0:
		return compact(r.Audited) + " audited"
	}
	return ""
}
