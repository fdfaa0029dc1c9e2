package mapreport

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
)

// maxCell is where a table that is not wide cuts a long list.
const maxCell = 60

// restated pairs a column with the one that says the same more readably.
var restated = map[string]string{
	"scope": "vpc", "vpc_id": "vpc", "endpoint": "pod", "pod_id": "pod", "pod": "src_pod",
	"created_ns": "age", "last_seen_ns": "age",
}

// Dump prints one map's rows from one or more nodes. The formats for people sort
// them by key, and a table that is not wide leaves out what it says twice.
func Dump(w io.Writer, format output.Format, wide bool, tables []*maptable.Table) error {
	// During an upgrade the newer agents have more columns. Those that all have are printed.
	first := slices.MinFunc(tables, func(a, b *maptable.Table) int { return cmp.Compare(len(a.Columns), len(b.Columns)) })
	positions := map[*maptable.Table][]int{}
	for _, t := range tables {
		for _, c := range first.Columns {
			i := t.Index(c.Name)
			if i < 0 || t.Columns[i].Kind != c.Kind {
				return fmt.Errorf("%s has different columns on %s and %s, whose agents differ in version: choose one with --node",
					first.Map.GetName(), first.Node, t.Node)
			}
			positions[t] = append(positions[t], i)
		}
	}
	if format == output.Tree {
		return dumpTree(w, tables)
	}

	out := output.Rows{Columns: first.Columns, Order: []int{first.Index(maptable.NodeColumn)}}
	brief := format == output.Table && !wide
	for i, c := range first.Columns[:len(first.Columns)-1] {
		if better, ok := restated[c.Name]; !brief || !ok || first.Index(better) < 0 {
			out.Order = append(out.Order, i)
		}
	}
	if brief {
		out.MaxCell = maxCell
	}
	out.All = func(yield func(filter.Row) bool) {
		for _, t := range tables {
			rows := t.Rows
			if format == output.Table {
				rows = sorted(t)
			}
			alike := len(t.Columns) == len(first.Columns) && slices.IsSorted(positions[t])
			for i := range rows {
				var row filter.Row = &rows[i]
				if !alike {
					row = rearranged{row, positions[t]}
				}
				if !yield(row) {
					return
				}
			}
		}
	}
	return out.Write(w, format)
}

// rearranged is a row whose column i lies at positions[i].
type rearranged struct {
	filter.Row

	positions []int
}

func (r rearranged) Value(column int) filter.Value { return r.Row.Value(r.positions[column]) }

func sorted(t *maptable.Table) []maptable.Row {
	var keys []int
	for i, c := range t.Columns {
		// A trie's prefixlen comes first, and would scatter the entries of a set.
		if t.Role(i) == nodev1.ColumnRole_COLUMN_ROLE_KEY && c.Name != "prefixlen" {
			keys = append(keys, i)
		}
	}
	rows := slices.Clone(t.Rows)
	slices.SortStableFunc(rows, func(a, b maptable.Row) int {
		for _, i := range keys {
			if order := t.Columns[i].Compare(a.Value(i), b.Value(i)); order != 0 {
				return order
			}
		}
		return 0
	})
	return rows
}

func dumpTree(w io.Writer, tables []*maptable.Table) error {
	var roots []output.Branch
	for _, t := range tables {
		root := output.Branch{Text: fmt.Sprintf("%s  %s, epoch %d", t.Node, t.Map.GetName(), t.Epoch)}
		for _, row := range sorted(t) {
			lines := byRole(t.Map, func(column int) string { return t.Columns[column].Name + "=" + cmp.Or(row.Text(column), "-") })
			root.Children = append(root.Children, output.Branch{Text: lines[0].Text, Children: lines[1:]})
		}
		roots = append(roots, root)
	}
	return output.WriteTree(w, roots...)
}

// Notes says where the limit cut a dump and, to people, why it is empty.
func Notes(format output.Format, tables []*maptable.Table) []string {
	var notes []string
	total, matched := 0, 0
	for _, t := range tables {
		total, matched = total+t.Total, matched+t.Matched
		if t.Cut {
			notes = append(notes, fmt.Sprintf("%s: the limit cut the dump to %d of %d matching rows: pass --limit 0 for all, or narrow it with --filter",
				t.Node, len(t.Rows), t.Matched))
		}
	}
	switch m := tables[0].Map; {
	case matched > 0 || format != output.Table && format != output.Tree:
		return notes
	case m.GetKind() == "ringbuf":
		return []string{m.GetName() + " is a ring buffer, which keeps no entries: 'juneau-top events' shows what passes through it"}
	case total == 0:
		return []string{m.GetName() + " is empty"}
	default:
		return []string{fmt.Sprintf("the filter matches no row of %s, which has %d", m.GetName(), total)}
	}
}
