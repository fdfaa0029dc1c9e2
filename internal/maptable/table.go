// Package maptable is a dump of one BPF map of one node, in Go and on the wire.
// It needs no kernel.
package maptable

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/filter"
)

// Table is a dump. Once read it never changes, so goroutines may share it.
type Table struct {
	Node string
	// Map has the name, the capacity and each column's role.
	Map *nodev1.Map
	// Columns are the map's, followed by "node".
	Columns []filter.Column
	Rows    []Row

	// Epoch, Time and Monotonic are the node's, as the dump began.
	Epoch     uint32
	Time      time.Time
	Monotonic time.Duration

	// Total counts the map's rows, and Matched those that passed the filters.
	Total, Matched int
	// Cut says that the limit left out rows that matched.
	Cut bool

	texts []string
	addrs []netip.Addr
}

// NodeColumn is the name of every table's last column.
const NodeColumn = "node"

// Index returns the position of a column, or -1.
func (t *Table) Index(name string) int {
	return slices.IndexFunc(t.Columns, func(c filter.Column) bool { return c.Name == name })
}

// Role tells whether a column is in the key, in the value or in neither.
func (t *Table) Role(column int) nodev1.ColumnRole {
	if columns := t.Map.GetColumns(); column < len(columns) {
		return columns[column].GetRole()
	}
	return nodev1.ColumnRole_COLUMN_ROLE_DERIVED
}

// Row is one entry of a map. A *Row is a filter.Row for its table's Columns.
type Row struct {
	Table *Table
	cells []uint64
}

// Value returns a cell. Column -1, which Index gives for an unknown name, is absent.
func (r *Row) Value(column int) filter.Value {
	t := r.Table
	switch column {
	case -1:
		return filter.Value{Absent: true}
	case len(r.cells):
		return filter.Value{Text: t.Node}
	}
	switch kind, cell := t.Columns[column].Kind, r.cells[column]; {
	case kind.IsText():
		return filter.Value{Text: t.texts[cell]}
	case kind == filter.Address:
		return filter.Value{Addr: t.addrs[cell]}
	case kind == filter.Prefix:
		return filter.Value{Addr: t.addrs[cell>>prefixBits], Number: cell & (1<<prefixBits - 1)}
	default:
		return filter.Value{Number: cell}
	}
}

// Cell returns a cell as it was sent: Value.Number, or for a text or an address
// a code that stands for it throughout the table.
func (r *Row) Cell(column int) uint64 {
	if column == len(r.cells) {
		return 0
	}
	return r.cells[column]
}

// Get returns the cell of the named column.
func (r *Row) Get(name string) filter.Value { return r.Value(r.Table.Index(name)) }

// Text returns a cell as people read it. Names in it come from the cluster, and
// may hold control characters.
func (r *Row) Text(column int) string {
	if column < 0 {
		return ""
	}
	return r.Table.Columns[column].Text(r.Value(column))
}

// CurrentEpoch returns the epoch of the row's node.
func (r *Row) CurrentEpoch() uint32 { return r.Table.Epoch }

// ID identifies the entry among the dumps of one map, on any node and at any
// time. It is not for display.
func (r *Row) ID() string {
	var buf [128]byte
	id := append(buf[:0], r.Table.Node...)
	for i := range r.cells {
		if r.Table.Role(i) == nodev1.ColumnRole_COLUMN_ROLE_KEY {
			v := r.Value(i)
			id = binary.AppendUvarint(append(id, 0), v.Number)
			id = v.Addr.AppendTo(append(id, v.Text...))
		}
	}
	return string(id)
}

var wireKinds = map[filter.Kind]nodev1.ColumnKind{
	filter.Number:   nodev1.ColumnKind_COLUMN_KIND_NUMBER,
	filter.Text:     nodev1.ColumnKind_COLUMN_KIND_TEXT,
	filter.Bool:     nodev1.ColumnKind_COLUMN_KIND_BOOL,
	filter.Enum:     nodev1.ColumnKind_COLUMN_KIND_ENUM,
	filter.Address:  nodev1.ColumnKind_COLUMN_KIND_ADDRESS,
	filter.Port:     nodev1.ColumnKind_COLUMN_KIND_PORT,
	filter.Protocol: nodev1.ColumnKind_COLUMN_KIND_PROTOCOL,
	filter.Epoch:    nodev1.ColumnKind_COLUMN_KIND_EPOCH,
	filter.Duration: nodev1.ColumnKind_COLUMN_KIND_DURATION,
	filter.Pod:      nodev1.ColumnKind_COLUMN_KIND_POD,
	filter.Names:    nodev1.ColumnKind_COLUMN_KIND_NAMES,
	filter.Flags:    nodev1.ColumnKind_COLUMN_KIND_FLAGS,
	filter.Prefix:   nodev1.ColumnKind_COLUMN_KIND_PREFIX,
}

// EncodeColumn returns the column as the API describes it.
func EncodeColumn(c filter.Column, role nodev1.ColumnRole) *nodev1.Column {
	out := &nodev1.Column{Name: c.Name, Kind: wireKinds[c.Kind], Role: role}
	for _, v := range c.Values {
		out.Values = append(out.Values, &nodev1.EnumValue{Number: v.Number, Label: v.Label, Short: v.Short, Aliases: v.Aliases})
	}
	return out
}

// Columns returns a map's columns. A kind from a newer agent reads as a number.
func Columns(m *nodev1.Map) []filter.Column {
	columns := make([]filter.Column, len(m.GetColumns()))
	for i, c := range m.GetColumns() {
		out := &columns[i]
		out.Name = c.GetName()
		for kind, wire := range wireKinds {
			if wire == c.GetKind() {
				out.Kind = kind
			}
		}
		for _, v := range c.GetValues() {
			out.Values = append(out.Values, filter.EnumValue{Number: v.GetNumber(), Label: v.GetLabel(), Short: v.GetShort(), Aliases: v.GetAliases()})
		}
	}
	return columns
}
