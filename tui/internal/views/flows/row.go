package flows

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/chart"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
)

// trendLength is how many polls a row's sparkline shows.
const trendLength = 10

// row is the flows between two workloads, or between two of their Pods. It never changes.
type row struct {
	*traffic.Row
	outcome
	// whole is Row before a filter left out any of its pairs.
	whole  *traffic.Row
	period *traffic.Table
	id     string
	// from and to name the ends in full.
	from, to string
	// ofPods is set if the row is a single pair of Pods.
	ofPods bool
	// amongClusters is set if other rows are of another cluster.
	amongClusters bool
	// culprit is a clause of the row's sentence.
	culprit string
	// trend is the rate of new flows at each of the latest polls.
	trend []float64
	// weight orders the rows of one health: see follow.
	weight float64
}

func newRow(period *traffic.Table, r *traffic.Row) *row {
	n := &row{
		Row: r, whole: r, outcome: outcomeOf(&r.Counts, r.Protocol), period: period, from: r.Src.Short(), to: r.Dst.Short(),
	}
	n.id = strings.Join([]string{r.Cluster, string(r.Src.Kind), n.from, string(r.Dst.Kind), n.to, r.PortName(), r.Service}, "\x00")
	if n.health >= degraded {
		n.culprit = culprit(r)
	}
	return n
}

func (r *row) perSecond(n uint64) float64 { return r.period.PerSecond(n) }

// within returns a name without its namespace, if that is the given one.
func within(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return strings.TrimPrefix(name, namespace+"/")
}

// service names the Service that was dialled.
func (r *row) service() string { return within(r.Dst.Namespace, r.Service) }

func amount(rate float64) screen.Line {
	switch {
	case rate == 0:
		return screen.Text(screen.Dim, "0")
	case rate < 0.05:
		return screen.Text(screen.Plain, "<0.1")
	case rate < 9.95:
		return screen.Text(screen.Plain, strconv.FormatFloat(rate, 'f', 1, 64))
	}
	return screen.Text(screen.Plain, screen.Short(rate))
}

func (r *row) rate() screen.Line { return amount(r.perSecond(r.Opened)).Add(screen.Dim, "/s") }

// fullest returns the first line that fits, or else the last.
func fullest(width int, lines ...screen.Line) screen.Line {
	if i := slices.IndexFunc(lines, func(l screen.Line) bool { return l.Width() <= width }); i >= 0 {
		return lines[i]
	}
	return lines[len(lines)-1].Cut(width)
}

// label is an edge's port, rate and health, for a card's border.
func (r *row) label(width int) screen.Line {
	port, space := r.mark().Add(screen.Plain, " "+r.PortName()), screen.Pad(1)
	rated := port.Join(space, r.rate())
	if r.health == healthy {
		return fullest(width, rated, port)
	}
	return fullest(width, rated.Join(r.verdict()[1:]), rated.Join(r.brief()[1:]), port.Join(r.brief()[1:]), rated, port)
}

// dialled is an edge's port and Service, for its wire.
func (r *row) dialled(width int) screen.Line {
	port := screen.Text(screen.Plain, r.PortName())
	if r.Service == "" || r.Dst.Kind == policy.KindService {
		return port
	}
	return fullest(width, port.Add(screen.Dim, " via "+r.service()), port.Add(screen.Dim, " via svc"), port)
}

// gauge is an edge's health and rates, for under its wire.
func (r *row) gauge(width int) screen.Line {
	space := screen.Pad(1)
	if r.health != healthy || r.silent {
		return fullest(width, r.verdict().Join(space, r.rate()), r.brief().Join(space, r.rate()), r.brief())
	}
	rated := r.mark().Join(space, r.rate())
	return fullest(width, rated.Add(screen.Dim, "  "+screen.Short(r.perSecond(r.Bytes()))+"B/s"), rated)
}

// columns lists a table's columns. A destination leaves out the namespace that it shares with its source.
func columns() []table.Column[*row] {
	const names = 24
	rate := func(title string, count func(*row) uint64) table.Column[*row] {
		return table.Count(title, count).Drawn(func(r *row) screen.Line { return amount(r.perSecond(count(r))) })
	}
	return []table.Column[*row]{
		table.Name("FROM", func(r *row) string { return r.from }).Shrunk(names).Drawn(func(r *row) screen.Line {
			return screen.Cluster(r.Cluster, r.amongClusters).AddName(screen.Plain, r.from)
		}),
		table.Name("TO", func(r *row) string { return within(r.Src.Namespace, r.to) }).Shrunk(names),
		table.Name("SERVICE", (*row).service).Shrunk(10).Dropped(3).Drawn(func(r *row) screen.Line {
			if r.Service == "" {
				return screen.Text(screen.Dim, "–")
			}
			return screen.Name(screen.Accent, r.service())
		}),
		{Title: "PORT", Compare: table.By(func(r *row) uint16 { return r.Port }), Cell: func(r *row) screen.Line {
			return screen.Text(screen.Plain, r.PortName())
		}},
		{Title: "TREND", Drop: 1, Cell: func(r *row) screen.Line {
			style := screen.Accent
			if r.health != healthy {
				style = r.health.style()
			}
			return chart.Bars(style, r.trend, trendLength, 1)[0]
		}},
		rate("FLOWS/S", func(r *row) uint64 { return r.Opened }),
		rate("BYTES/S", func(r *row) uint64 { return r.Bytes() }).Dropped(4),
		table.Count("HANDSHAKE", func(r *row) uint64 { return uint64(r.Handshake()) }).Dropped(2).Drawn(func(r *row) screen.Line {
			if r.Handshakes == 0 {
				return screen.Text(screen.Dim, "–")
			}
			return screen.Text(screen.Plain, screen.Latency(r.Handshake()))
		}),
		{
			Title: "HEALTH", Descending: true, Compare: table.By(func(r *row) health { return r.health }),
			Cell: func(r *row) screen.Line { return r.verdict() }, Terse: func(r *row) screen.Line { return r.brief() },
		},
	}
}

// language is the filter of the flows command. A row passes if any of its pairs of Pods does,
// and [snapshot.narrowed] leaves the other pairs out of its counts.
type language struct{}

func (language) Compile(expr string) (func(*row) bool, error) {
	f, err := filter.Parse(traffic.Columns(), expr)
	if err != nil {
		return nil, err
	}
	return func(r *row) bool { return r.whole.Matches(f) }, nil
}

func (language) Complete(expr string, rows iter.Seq[*row]) []prompt.Choice {
	return table.Schema[*row]{Columns: traffic.Columns(), Row: func(r *row) filter.Row { return r.Cells(0) }}.Complete(expr, rows)
}
