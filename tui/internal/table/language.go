package table

import (
	"iter"

	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
)

// Language compiles filters over rows of type R.
type Language[R any] interface {
	// Compile returns a test that is safe for concurrent use.
	Compile(expr string) (func(R) bool, error)
	// Complete may take values from rows.
	Complete(expr string, rows iter.Seq[R]) []prompt.Choice
}

// Schema is the filter language over rows that the filter package can read.
type Schema[R any] struct {
	Columns []filter.Column
	// Row returns nil for a row that passes every filter.
	Row func(R) filter.Row
}

// Compile implements Language.
func (s Schema[R]) Compile(expr string) (func(R) bool, error) {
	f, err := filter.Parse(s.Columns, expr)
	if err != nil {
		return nil, err
	}
	return func(row R) bool {
		cells := s.Row(row)
		return cells == nil || f.Match(cells)
	}, nil
}

// Complete implements Language.
func (s Schema[R]) Complete(expr string, rows iter.Seq[R]) []prompt.Choice {
	start, words := filter.Complete(s.Columns, expr, func(yield func(filter.Row) bool) {
		for row := range rows {
			if cells := s.Row(row); cells != nil && !yield(cells) {
				return
			}
		}
	})
	choices := make([]prompt.Choice, len(words))
	for i, word := range words {
		choices[i] = prompt.Choice{Label: word, Input: expr[:start] + word}
	}
	return choices
}

// Field is something about a row that a filter can name.
type Field[R any] struct {
	filter.Column
	Value func(R) filter.Value
}

// TextField returns a field of a kind that holds text.
func TextField[R any](name string, kind filter.Kind, value func(R) string) Field[R] {
	return Field[R]{filter.Column{Name: name, Kind: kind}, func(r R) filter.Value { return filter.Value{Text: value(r)} }}
}

// NumberField returns a field of a kind that holds a number. An enum lists its values.
func NumberField[R any](name string, kind filter.Kind, value func(R) uint64, values ...filter.EnumValue) Field[R] {
	column := filter.Column{Name: name, Kind: kind, Values: values}
	return Field[R]{column, func(r R) filter.Value { return filter.Value{Number: value(r)} }}
}

// Fields returns the language of rows that are a view's own. current gives the
// epoch of a row's node, and may be nil if no field is an epoch.
func Fields[R any](current func(R) uint32, fields ...Field[R]) Schema[R] {
	s := Schema[R]{Row: func(row R) filter.Row { return &fieldRow[R]{row, fields, current} }}
	for _, field := range fields {
		s.Columns = append(s.Columns, field.Column)
	}
	return s
}

type fieldRow[R any] struct {
	row     R
	fields  []Field[R]
	current func(R) uint32
}

func (r *fieldRow[R]) Value(column int) filter.Value { return r.fields[column].Value(r.row) }
func (r *fieldRow[R]) CurrentEpoch() uint32          { return r.current(r.row) }
