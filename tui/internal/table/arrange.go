package table

import (
	"cmp"
	"slices"
	"time"
)

// markFor is how long a new or vanished row is marked.
const markFor = 2 * time.Second

type entry[R any] struct {
	row R
	id  string
	// marked is when the row came or, if gone is set, vanished. It is zero for
	// the rows that a table starts with.
	marked time.Time
	gone   bool
}

func (e *entry[R]) markedAt(now time.Time) bool {
	return !e.marked.IsZero() && now.Sub(e.marked).Abs() < markFor
}

// set is the rows of one update, and those that vanished lately. It never changes.
type set[R any] struct {
	entries []entry[R]
	index   map[string]int
	// present is how many entries are not gone.
	present int
}

// compare builds the set of rows, with marks for how it differs from before,
// which may be nil.
func compare[R any](before *set[R], rows []R, id func(R) string, now time.Time) *set[R] {
	s := &set[R]{entries: make([]entry[R], len(rows)), index: make(map[string]int, len(rows)), present: len(rows)}
	for i, row := range rows {
		e := entry[R]{row: row, id: id(row)}
		if before != nil {
			e.marked = now
			if j, ok := before.index[e.id]; ok && !before.entries[j].gone {
				e.marked = before.entries[j].marked
			}
		}
		s.entries[i], s.index[e.id] = e, i
	}
	if before == nil {
		return s
	}
	for _, e := range before.entries {
		if _, ok := s.index[e.id]; ok || e.gone && !e.markedAt(now) {
			continue
		}
		if !e.gone {
			e.gone, e.marked = true, now
		}
		s.index[e.id] = len(s.entries)
		s.entries = append(s.entries, e)
	}
	return s
}

// order is a filter and a sort. It never changes, so two are compared by address.
type order[R any] struct {
	expr   string
	match  func(R) bool
	hiding Hiding[R]
	// column is -1 for the order that rows came in.
	column     int
	descending bool
}

// arrangement is a set in an order. It never changes.
type arrangement[R any] struct {
	// set is nil until the first rows come.
	set   *set[R]
	order *order[R]
	// shown lists indexes of entries; position is its inverse, plus one.
	shown, position []int
	// matching is how many of the shown are not gone.
	matching int
	// hidden is how many more pass the filter.
	hidden int
}

func (t *Table[R]) arrange(s *set[R], o *order[R]) *arrangement[R] {
	a := &arrangement[R]{set: s, order: o, position: make([]int, len(s.entries))}
	for i := range s.entries {
		switch e := &s.entries[i]; {
		case o.match != nil && !o.match(e.row):
		case o.hiding.Hides != nil && o.hiding.Hides(e.row):
			if !e.gone {
				a.hidden++
			}
		default:
			a.shown = append(a.shown, i)
			if !e.gone {
				a.matching++
			}
		}
	}
	if o.column >= 0 {
		byColumn := t.config.Columns[o.column].Compare
		slices.SortFunc(a.shown, func(i, j int) int {
			c := byColumn(s.entries[i].row, s.entries[j].row)
			if o.descending {
				c = -c
			}
			return cmp.Or(c, i-j)
		})
	} else if o.descending {
		slices.Reverse(a.shown)
	}
	for at, i := range a.shown {
		a.position[i] = at + 1
	}
	return a
}

func (a *arrangement[R]) at(position int) *entry[R] { return &a.set.entries[a.shown[position]] }

func (a *arrangement[R]) find(id string) (position int, ok bool) {
	i, ok := a.set.index[id]
	if !ok || a.position[i] == 0 {
		return 0, false
	}
	return a.position[i] - 1, true
}
