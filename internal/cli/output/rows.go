package output

import (
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Rows is a result with typed columns.
type Rows struct {
	Columns []filter.Column
	// Order lists the columns to write, by index. Nil means all, as they are.
	Order []int
	All   iter.Seq[filter.Row]
	// MaxCell, if set, is the width at which a Table cuts a list of names.
	MaxCell int
}

// Write writes the rows in any format but Tree. The formats for programs spell
// enums by their label, flags as a number and durations in seconds.
func (r Rows) Write(w io.Writer, format Format) error {
	if r.Order == nil {
		for i := range r.Columns {
			r.Order = append(r.Order, i)
		}
	}
	switch format {
	case Table:
		return r.writeTable(w)
	case CSV:
		return r.writeCSV(w)
	case JSON:
		return r.writeObjects(w, syntax{open: "{", between: ",", field: "%s:", end: "}\n"})
	case YAML:
		return r.writeObjects(w, syntax{open: "- ", between: "\n  ", field: "%s: ", end: "\n", empty: "[]\n", bare: true})
	default:
		return fmt.Errorf("rows cannot be written as %s", format)
	}
}

func (r Rows) names() []string {
	return text.Names(r.Order, func(column int) string { return r.Columns[column].Name })
}

func (r Rows) writeTable(w io.Writer) error {
	var rows [][]string
	for row := range r.All {
		cells := make([]string, len(r.Order))
		for i, column := range r.Order {
			cells[i] = r.Columns[column].Text(row.Value(column))
			if r.MaxCell > 0 && r.Columns[column].Kind == filter.Names {
				cells[i] = runewidth.Truncate(cells[i], r.MaxCell, "…")
			}
		}
		rows = append(rows, cells)
	}
	return WriteTable(w, r.names(), rows)
}

// syntax is what differs between a line of JSON and an item of a YAML list.
type syntax struct {
	open, between, field, end, empty string
	// bare leaves the quotes off names that need none.
	bare bool
}

// flushSize is what a pipe holds by default.
const flushSize = 64 << 10

func (r Rows) writeObjects(w io.Writer, s syntax) error {
	fields := make([]field, len(r.Order))
	for i, name := range r.names() {
		if !s.bare || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
			name = string(text.AppendJSON(nil, name))
		}
		lead := s.between
		if i == 0 {
			lead = s.open
		}
		fields[i] = field{index: r.Order[i], column: &r.Columns[r.Order[i]], lead: lead + fmt.Sprintf(s.field, name)}
	}

	buf, empty := make([]byte, 0, flushSize), true
	for row := range r.All {
		if len(buf) > flushSize-2048 {
			if _, err := w.Write(buf); err != nil {
				return err
			}
			buf = buf[:0]
		}
		buf, empty = append(appendFields(buf, fields, row), s.end...), false
	}
	if empty {
		buf = append(buf, s.empty...)
	}
	_, err := w.Write(buf)
	return err
}

func (r Rows) writeCSV(w io.Writer) error {
	return WriteCSV(w, r.names(), func(yield func([]string) bool) {
		record := make([]string, len(r.Order))
		var buf []byte
		for row := range r.All {
			for i, column := range r.Order {
				c, v := &r.Columns[column], row.Value(column)
				switch {
				case v.Absent:
					record[i] = ""
				case c.Kind.IsText():
					record[i] = v.Text
				default:
					buf = appendScalar(buf[:0], c, v)
					record[i] = strings.Trim(string(buf), `"`)
				}
			}
			if !yield(record) {
				return
			}
		}
	})
}

// field writes one column of an object.
type field struct {
	index  int
	column *filter.Column
	// lead is all that comes between the previous value and this one.
	lead string
	// recent holds what was written for some cells of a dump, lead included. Most
	// columns have few values, and copying is much cheaper than spelling.
	recent [256]struct {
		table *maptable.Table
		cell  uint64
		text  []byte
	}
}

func appendFields(b []byte, fields []field, row filter.Row) []byte {
	dumped, ok := row.(*maptable.Row)
	for i := range fields {
		if ok {
			b = fields[i].appendDumped(b, dumped)
		} else {
			b = fields[i].append(b, row)
		}
	}
	return b
}

func (f *field) append(b []byte, row filter.Row) []byte {
	return appendScalar(append(b, f.lead...), f.column, row.Value(f.index))
}

// appendDumped is append for a row of a dump.
func (f *field) appendDumped(b []byte, row *maptable.Row) []byte {
	cell := row.Cell(f.index)
	if cell >= uint64(len(f.recent)) {
		// Counters, ports and times seldom repeat.
		switch f.column.Kind { //nolint:exhaustive // The other kinds do repeat.
		case filter.Number, filter.Port:
			return strconv.AppendUint(append(b, f.lead...), cell, 10)
		case filter.Duration:
			return appendSeconds(append(b, f.lead...), time.Duration(cell))
		}
	}
	slot := &f.recent[cell%uint64(len(f.recent))]
	if slot.table != row.Table || slot.cell != cell {
		slot.table, slot.cell, slot.text = row.Table, cell, f.append(slot.text[:0], row)
	}
	return append(b, slot.text...)
}
