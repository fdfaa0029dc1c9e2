// Package table is the console's one table. Large sets of rows are compared,
// filtered and sorted off the UI goroutine, and a frame touches only the visible
// ones, so its cost does not grow with the table.
//
// A view that embeds a *Table gets moving, sorting, filtering, copying and saving.
package table

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// Config describes a table. Rows must not change once the table has them.
type Config[R any] struct {
	// Title heads the table. Noun is what one row is called.
	Title, Noun string
	Columns     []Column[R]
	// ID is a row's identity from one update to the next.
	ID       func(R) string
	Language Language[R]
	// Sort is the title of the column to sort by at first. Without it, and
	// among equals, rows keep the order they came in.
	Sort string
	// Faded, if set, reports whether to dim a row.
	Faded func(R) bool
	// Follow keeps a cursor that is on the first row there, as rows come in above it.
	Follow bool
	// Unmarked leaves out the marks of new and vanished rows.
	Unmarked bool
	// Empty is shown when there are no rows at all.
	Empty screen.Empty
}

// Host is what a table needs of the console.
type Host interface {
	Go(view.Task)
	Now() time.Time
}

// Table shows rows of type R. Only Prepare may be called off the UI goroutine.
type Table[R any] struct {
	// Note follows the row count above the table.
	Note screen.Line

	config Config[R]
	host   Host

	order   atomic.Pointer[order[R]]
	current atomic.Pointer[arrangement[R]]
	// rebased is set when the next rows cannot be compared with the last.
	rebased   atomic.Bool
	arranging bool
	failure   error

	cursor, top, page, width int
	// widths only grow, so that columns hold still as rows come and go.
	widths  []int
	dropped []bool
}

// New returns a table that waits for its first rows.
func New[R any](host Host, config Config[R]) *Table[R] {
	n := len(config.Columns)
	t := &Table[R]{config: config, host: host, widths: make([]int, n), dropped: make([]bool, n)}
	o := &order[R]{column: -1}
	for i, column := range config.Columns {
		if config.Sort != "" && column.Title == config.Sort {
			o.column, o.descending = i, column.Descending
		}
	}
	t.order.Store(o)
	t.current.Store(&arrangement[R]{order: o})
	return t
}

// Prepare does the work of replacing the table's rows, in the caller's
// goroutine, and returns the cheap step that shows them.
func (t *Table[R]) Prepare(rows []R) view.Apply {
	before := t.current.Load().set
	if t.rebased.Load() || t.config.Unmarked {
		before = nil
	}
	next := t.arrange(compare(before, rows, t.config.ID, t.host.Now()), t.order.Load())
	return func() {
		t.rebased.Store(false)
		t.failure = nil
		t.show(next)
	}
}

// Fail returns the step that says why there are no new rows. The old ones stay.
func (t *Table[R]) Fail(err error) view.Apply {
	return func() { t.failure = err }
}

// SetEmpty changes what is shown when there are no rows at all.
func (t *Table[R]) SetEmpty(empty screen.Empty) { t.config.Empty = empty }

// SetFollow changes whether a cursor on the first row stays there, as rows come in above it.
func (t *Table[R]) SetFollow(follow bool) { t.config.Follow = follow }

// Rebase says that the next rows answer another question than the last, so
// that the difference is not marked as rows coming and going.
func (t *Table[R]) Rebase() { t.rebased.Store(true) }

// show switches to an arrangement and keeps the cursor on its row.
func (t *Table[R]) show(next *arrangement[R]) {
	last := t.current.Swap(next)
	following := t.cursor == 0 && (t.config.Follow || last.order != next.order)
	if t.cursor < len(last.shown) && !following {
		if at, ok := next.find(last.at(t.cursor).id); ok {
			if t.top > 0 {
				t.top += at - t.cursor
			}
			t.cursor = at
		} else if last.order != next.order {
			t.cursor = 0
		}
	}
	t.move(0)
	t.rearrange()
}

// instantRows is how many rows take less than a frame to arrange. Up to there, a
// key that follows a filter closely finds the filter in force.
const instantRows = 2048

// rearrange applies a new filter or sort. One such task runs at a time,
// however fast the user types.
func (t *Table[R]) rearrange() {
	current, o := t.current.Load(), t.order.Load()
	if t.arranging || current.order == o || current.set == nil {
		return
	}
	if len(current.set.entries) <= instantRows {
		t.show(t.arrange(current.set, o))
		return
	}
	t.arranging = true
	t.host.Go(func(context.Context) view.Apply {
		next := t.arrange(current.set, o)
		return func() {
			t.arranging = false
			if t.current.Load().set != next.set {
				t.rearrange()
				return
			}
			t.show(next)
		}
	})
}

func (t *Table[R]) reorder(change func(*order[R])) {
	o := *t.order.Load()
	change(&o)
	t.order.Store(&o)
	t.rearrange()
}

// Selected returns the row under the cursor.
func (t *Table[R]) Selected() (row R, ok bool) {
	current := t.current.Load()
	if t.cursor >= len(current.shown) {
		return row, false
	}
	return current.at(t.cursor).row, true
}

func (t *Table[R]) move(step int) {
	t.cursor = max(min(t.cursor+step, len(t.current.Load().shown)-1), 0)
}

// Bindings implements view.View.
func (t *Table[R]) Bindings() []keys.Binding {
	return append(keys.Moves(t.page, t.move),
		keys.Bind("s", "sort", "sort by the next column", t.sortByNext).Minor(),
		keys.Bind("S", "", "reverse the order", func() {
			t.reorder(func(o *order[R]) { o.descending = !o.descending })
		}))
}

// sortByNext skips the columns that the screen has no room for.
func (t *Table[R]) sortByNext() {
	columns := t.config.Columns
	from := t.order.Load().column
	for step := 1; step <= len(columns); step++ {
		if i := (from + step) % len(columns); columns[i].Compare != nil && !t.dropped[i] {
			t.reorder(func(o *order[R]) { o.column, o.descending = i, columns[i].Descending })
			return
		}
	}
}

// Filter implements view.Filterer.
func (t *Table[R]) Filter() string { return t.order.Load().expr }

// SetFilter implements view.Filterer.
func (t *Table[R]) SetFilter(expr string) error {
	var match func(R) bool
	if expr != "" {
		var err error
		if match, err = t.config.Language.Compile(expr); err != nil {
			return err
		}
	}
	t.reorder(func(o *order[R]) { o.expr, o.match = expr, match })
	return nil
}

// Hiding leaves rows out of a table, whose caption then counts them. The zero value hides none.
type Hiding[R any] struct {
	// Hides also runs off the UI goroutine.
	Hides func(R) bool
	// What describes the rows, as in "12 closed hidden".
	What string
	// Empty is shown when no other row is left.
	Empty screen.Empty
}

// Hide sets which rows are left out even if they pass the filter.
func (t *Table[R]) Hide(hiding Hiding[R]) { t.reorder(func(o *order[R]) { o.hiding = hiding }) }

// Passes returns the filter in force as a test that is safe for concurrent use.
func (t *Table[R]) Passes() func(R) bool {
	match := t.order.Load().match
	return func(row R) bool { return match == nil || match(row) }
}

// Complete implements view.Filterer.
func (t *Table[R]) Complete(expr string) []prompt.Choice {
	rows := t.current.Load().set
	return t.config.Language.Complete(expr, func(yield func(R) bool) {
		for i := 0; rows != nil && i < rows.present && yield(rows.entries[i].row); i++ {
		}
	})
}

// Seek moves the cursor to the next row that matches, downwards for a step of 1
// and upwards for -1, round the ends. It reports whether there is one.
func (t *Table[R]) Seek(step int, matches func(R) bool) bool {
	current := t.current.Load()
	n := len(current.shown)
	for i := 1; i <= n; i++ {
		if at := (t.cursor + n + i*step) % n; matches(current.at(at).row) {
			t.cursor = at
			return true
		}
	}
	return false
}
