package table

import (
	"cmp"

	"github.com/juneau-top/juneau-top/internal/text/fit"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// Column is one column of rows of type R.
type Column[R any] struct {
	Title string
	// Cell must be a function of the row alone: it also runs off the UI goroutine.
	Cell func(R) screen.Line
	// Terse, if set, stands in for Cell on a narrow screen.
	Terse func(R) screen.Line
	// Compare orders rows by this column. Without it the column is not sortable.
	Compare func(a, b R) int
	// Descending is the order that a sort by this column starts with.
	Descending bool
	// Drop is the order in which columns leave a narrow screen: 1 goes first, 0 never.
	Drop int
	// Spare makes the column leave, in that order, before any other is shrunk.
	Spare bool
	// Min, if set, lets the column shrink to this width before any column is dropped.
	// It grows in proportion on a wide screen.
	Min int
	// Firm keeps Min from growing, so that long cells push no other column out.
	Firm bool
	// Signed is set if each cell begins with a sign. The column shrinks to that in place of leaving.
	Signed bool
	Right  bool
}

// Text returns a sortable column of text.
func Text[R any](title string, text func(R) string) Column[R] {
	return Column[R]{
		Title:   title,
		Cell:    func(r R) screen.Line { return screen.Text(screen.Plain, text(r)) },
		Compare: By(text),
	}
}

// Name returns a sortable column of names. On a narrow screen such columns share the
// width, and their cells are shortened as [fit.Name] does.
func Name[R any](title string, name func(R) string) Column[R] {
	return Text(title, name).Shrunk(fit.Readable).Drawn(func(r R) screen.Line { return screen.Name(screen.Plain, name(r)) })
}

// Address returns a column of addresses, with or without ports. On a narrow screen IPv6
// ones are shortened as [fit.Name] does, and IPv4 ones stay whole.
func Address[R any](title string, style screen.Style, address func(R) string) Column[R] {
	c := Text(title, address).Drawn(func(r R) screen.Line { return screen.Name(style, address(r)) })
	c.Min, c.Firm = fit.Socket, true
	return c
}

// Count returns a sortable column of amounts, with its zeros dimmed.
func Count[R any](title string, count func(R) uint64) Column[R] {
	return Column[R]{
		Title: title, Compare: By(count), Descending: true, Right: true,
		Cell: func(r R) screen.Line {
			if n := count(r); n > 0 {
				return screen.Text(screen.Plain, screen.Short(n))
			}
			return screen.Text(screen.Dim, "0")
		},
	}
}

// By returns the order of a key.
func By[R any, K cmp.Ordered](key func(R) K) func(a, b R) int {
	return func(a, b R) int { return cmp.Compare(key(a), key(b)) }
}

// Dropped returns the column, which a narrow screen leaves out in this order.
func (c Column[R]) Dropped(order int) Column[R] {
	c.Drop = order
	return c
}

// Spared is Dropped for a column that leaves before any other is shrunk.
func (c Column[R]) Spared(order int) Column[R] {
	c.Drop, c.Spare = order, true
	return c
}

// Shrunk returns the column, which a narrow screen may cut to this width.
func (c Column[R]) Shrunk(least int) Column[R] {
	c.Min = least
	return c
}

// Abridged returns the column with a shorter cell for a narrow screen.
func (c Column[R]) Abridged(text func(R) string) Column[R] {
	c.Terse = func(r R) screen.Line { return screen.Text(screen.Plain, text(r)) }
	return c
}

// Drawn returns the column with another Cell.
func (c Column[R]) Drawn(cell func(R) screen.Line) Column[R] {
	c.Cell = cell
	return c
}
