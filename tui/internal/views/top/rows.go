package top

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/chart"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// row is a Pod or, without one, a node.
type row struct {
	traffic
	node, pod string
	addresses []netip.Addr
	pods      int
	stale     bool
	// open is set on a node in audit mode, and audited lists what is not enforced for a Pod.
	open, observing bool
	audited         []string
	// span is the length of its sparklines.
	span int
}

func sized(rows []row, width int) []row {
	rows = slices.Clone(rows)
	for i := range rows {
		rows[i].span = min(max((width-110)/4, width/16), 40)
	}
	return rows
}

func podName(r row) string  { return r.pod }
func nodeName(r row) string { return r.node }

// marked is a column of names that points out the audited ones.
func marked(title string, name func(row) string) table.Column[row] {
	return table.Text(title, name).Drawn(func(r row) screen.Line {
		if r.open || len(r.audited) > 0 {
			return screen.Name(screen.Plain, name(r)).Add(screen.Warn, " ! audit")
		}
		return screen.Name(screen.Plain, name(r))
	})
}

func podTable(console view.Console) *table.Table[row] {
	first := func(r row) netip.Addr { return policy.Family(0).First(r.addresses) }
	address := table.Address("ADDRESS", screen.Dim, func(r row) string { return flow.End{Addr: first(r)}.Socket() }).Dropped(1)
	address.Compare = func(a, b row) int { return first(a).Compare(first(b)) }
	return newTable(console, table.Config[row]{
		Title: "Top Pods", Noun: "Pod",
		Columns: []table.Column[row]{marked("POD", podName).Shrunk(28), table.Name("NODE", nodeName).Shrunk(12).Dropped(5), address},
		Empty:   view.NoPods(console),
	}, table.TextField("pod", filter.Pod, podName), table.Field[row]{
		Column: filter.Column{Name: "address", Kind: filter.Address},
		Value:  func(r row) filter.Value { return filter.Value{Addr: first(r)} },
	}, table.Field[row]{
		Column: filter.Column{Name: "address6", Kind: filter.Address},
		Value:  func(r row) filter.Value { return filter.Value{Addr: policy.IPv6.First(r.addresses)} },
	})
}

func nodeTable(console view.Console) *table.Table[row] {
	return newTable(console, table.Config[row]{
		Title: "Top nodes", Noun: "node",
		Columns: []table.Column[row]{
			marked("NODE", nodeName).Shrunk(16),
			table.Count("PODS", func(r row) uint64 { return uint64(max(r.pods, 0)) }).Dropped(5),
		},
	})
}

// newTable adds what Pods and nodes have in common.
func newTable(console view.Console, config table.Config[row], fields ...table.Field[row]) *table.Table[row] {
	fields = append(fields, table.TextField("node", filter.Text, nodeName))
	for m := range measureCount {
		config.Columns = append(config.Columns, rateColumn(m))
		fields = append(fields, table.NumberField(measures[m].field, filter.Number, func(r row) uint64 {
			return uint64(math.Ceil(r.rates[m].now()))
		}))
	}
	dropped := func(r row) uint64 { return r.totals[drops] }
	audits := func(r row) uint64 { return r.auditVerdicts() }
	fields = append(fields, table.NumberField("audits", filter.Number, audits))
	config.Columns = append(config.Columns,
		table.Count("DROPPED", dropped).Dropped(4),
		table.Count("AUDITS", audits).Dropped(3),
		bytesColumn("IN/S", func(r row) float64 { return r.in.rate }).Dropped(2),
		bytesColumn("OUT/S", func(r row) float64 { return r.out.rate }).Dropped(2))
	config.Language = table.Fields(nil, append(fields, table.NumberField("dropped", filter.Number, dropped))...)
	config.ID = func(r row) string { return r.node + " " + r.pod }
	config.Sort, config.Faded = measures[packets].column, func(r row) bool { return r.stale }
	return table.New(console, config)
}

func rateColumn(m measure) table.Column[row] {
	return table.Column[row]{
		Title: measures[m].column, Descending: true, Right: true,
		Compare: func(a, b row) int {
			return cmp.Or(cmp.Compare(a.rates[m].now(), b.rates[m].now()), cmp.Compare(a.totals[m], b.totals[m]))
		},
		Cell: func(r row) screen.Line {
			if m == failures {
				// A fourth sparkline would take the names' room.
				return latest(m, r.rates[m])
			}
			return spark(m, r.rates[m], r.span)
		},
	}
}

// spark is a sparkline that ends in its latest rate.
func spark(m measure, rates series, span int) screen.Line {
	return chart.Bars(measures[m].style, rates, span, 1)[0].Join(latest(m, rates).FitRight(6))
}

func latest(m measure, rates series) screen.Line {
	switch {
	case len(rates) == 0:
		return screen.Text(screen.Dim, "–")
	case rates.now() == 0:
		return screen.Text(screen.Dim, "0")
	case m == drops || m == failures:
		return screen.Text(screen.Drop, screen.Short(rates.now()))
	}
	return screen.Text(screen.Strong, screen.Short(rates.now()))
}

func bytesColumn(title string, rate func(row) float64) table.Column[row] {
	return table.Column[row]{
		Title: title, Compare: table.By(rate), Descending: true, Right: true,
		Cell: func(r row) screen.Line {
			if rate(r) == 0 {
				return screen.Text(screen.Dim, "0B").FitRight(6)
			}
			return screen.Text(screen.Plain, screen.Short(rate(r))+"B").FitRight(6)
		},
	}
}
