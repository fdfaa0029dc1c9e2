package output

import (
	"strconv"
	"time"

	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
)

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
