package maprows

import (
	"context"
	"fmt"
	"iter"
	"sync/atomic"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// The console holds this many rows of a map, shared out among the nodes.
const maxRows, minRowsPerNode = 262144, 4096

// Request returns the request for as much of a map as the console holds.
func Request(source view.Source, name string, filters ...string) *nodev1.DumpMapRequest {
	limit := max(maxRows/max(len(source.Nodes()), 1), minRowsPerNode)
	return &nodev1.DumpMapRequest{Name: name, Filters: filters, Limit: uint32(limit)}
}

// Table is a view of one map.
//
// While the whole map fits in the console, filters run here and follow each
// keystroke. Once it does not, they also run on the nodes, so they miss no row.
type Table struct {
	*table.Table[*Row]
	console  view.Console
	name     string
	language *language
	// dumps holds each node's latest.
	dumps map[string]*maptable.Table
	// tooBig is set while some node has more rows than it may send.
	tooBig bool
	sent   string
}

// New returns a table of the named map. It sets the config's ID and Language.
func New(console view.Console, name string, config table.Config[*Row]) *Table {
	t := &Table{console: console, name: name, language: &language{}}
	config.ID, config.Language = func(r *Row) string { return r.ID() }, t.language
	faded := config.Faded
	config.Faded = func(r *Row) bool { return r.Stale || faded != nil && faded(r) }
	t.Table = table.New(console, config)
	return t
}

// Poll implements view.Poller.
func (t *Table) Poll() view.Task {
	source, picked, last := view.Answering(t.console), t.console.Source().Nodes(), t.dumps
	request, sent := Request(source, t.name), ""
	if t.tooBig {
		sent = t.Filter()
		request.Filters = []string{sent}
	}
	if sent != t.sent {
		t.Rebase()
	}
	return func(ctx context.Context) view.Apply {
		results := source.Dump(ctx, request)
		if err := results.Err(); err != nil {
			return t.Fail(err)
		}
		dumps := map[string]*maptable.Table{}
		rows := Rows(false, results.Values()...)
		for _, result := range results.Answers() {
			dumps[result.Node] = result.Value
		}
		var columns []filter.Column
		var total, capacity, withheld int
		var tooBig bool
		for _, node := range picked {
			dump := dumps[node]
			if dump == nil {
				if dump = last[node]; dump == nil {
					continue
				}
				dumps[node] = dump
				rows = append(rows, Rows(true, dump)...)
			}
			columns = dump.Columns
			total, capacity = total+dump.Total, capacity+int(dump.Map.GetMaxEntries())
			tooBig = tooBig || dump.Total > int(request.GetLimit())
			if dump.Cut {
				withheld += dump.Matched - len(dump.Rows)
			}
		}
		show := t.Prepare(rows)
		return func() {
			t.dumps, t.tooBig, t.sent, t.language.columns = dumps, tooBig, sent, columns
			t.Note = use(total, capacity, withheld)
			for _, failure := range results.Failures() {
				t.Note = screen.Text(screen.Warn, "stale: "+failure.Error())
			}
			show()
		}
	}
}

func use(total, capacity, withheld int) screen.Line {
	if withheld > 0 {
		return screen.Text(screen.Warn, text.Number(withheld)+" more on the nodes: filter to reach them")
	}
	style := screen.Dim
	if total*4 >= capacity*3 {
		style = screen.Warn
	}
	return screen.Text(style, fmt.Sprintf("%d%% full", total*100/max(capacity, 1)))
}

// Flow implements view.Flower.
func (t *Table) Flow() (view.Flow, bool) {
	row, ok := t.Selected()
	if !ok {
		return view.Flow{}, false
	}
	return row.Flow, row.Flow.From.Addr.IsValid()
}

// language filters rows by the columns of their own dump: a filter may be set
// before any dump has come, and nodes may run different versions.
type language struct {
	// columns are the latest dump's, for errors and completion.
	columns []filter.Column
}

func (l *language) Compile(expr string) (func(*Row) bool, error) {
	if l.columns != nil {
		if _, err := filter.Parse(l.columns, expr); err != nil {
			return nil, err
		}
	}
	type parsed struct {
		dump   *maptable.Table
		filter *filter.Filter
		err    error
	}
	var latest atomic.Pointer[parsed]
	return func(r *Row) bool {
		p := latest.Load()
		if p == nil || p.dump != r.Table {
			p = &parsed{dump: r.Table}
			p.filter, p.err = filter.Parse(r.Table.Columns, expr)
			latest.Store(p)
		}
		return p.err == nil && p.filter.Match(r.Row)
	}, nil
}

func (l *language) Complete(expr string, rows iter.Seq[*Row]) []prompt.Choice {
	return table.Schema[*Row]{Columns: l.columns, Row: func(r *Row) filter.Row { return r.Row }}.Complete(expr, rows)
}
