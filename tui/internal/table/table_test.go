package table_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muesli/termenv"

	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// host runs tasks when the test says so.
type host struct {
	now   time.Time
	tasks []view.Task
	// cells counts the cells drawn.
	cells int
}

func (h *host) Now() time.Time    { return h.now }
func (h *host) Go(task view.Task) { h.tasks = append(h.tasks, task) }

func (h *host) finish() {
	for len(h.tasks) > 0 {
		task := h.tasks[0]
		h.tasks = h.tasks[1:]
		task(context.Background())()
	}
}

func newTable(rows ...uint64) (*host, *table.Table[uint64]) {
	h := &host{now: time.Unix(1000, 0)}
	self := func(n uint64) uint64 { return n }
	id := func(n uint64) string { return strconv.FormatUint(n, 10) }
	t := table.New(h, table.Config[uint64]{
		Title: "Numbers", Noun: "number", ID: id, Sort: "N",
		Language: table.Fields(nil, table.NumberField("n", filter.Number, self)),
		Columns: []table.Column[uint64]{
			{Title: "N", Compare: table.By(self), Cell: func(n uint64) screen.Line {
				h.cells++
				return screen.Text(screen.Plain, id(n))
			}},
			table.Text("GOES-SECOND", id).Dropped(2),
			table.Text("GOES-FIRST", id).Dropped(1),
			table.Text("STAYS", id),
		},
	})
	t.Prepare(rows)()
	return h, t
}

func upTo(n uint64) []uint64 {
	rows := make([]uint64, n)
	for i := range rows {
		rows[i] = uint64(i)
	}
	return rows
}

// wantRows checks the cursor, the mark and the first cell of each row.
func wantRows(t *testing.T, numbers *table.Table[uint64], want ...string) {
	t.Helper()
	var got []string
	for _, line := range numbers.Render(80, 10)[2:] {
		if line != nil {
			cells := []rune(line.String())
			got = append(got, strings.ReplaceAll(string(cells[:2]), " ", "")+strings.Fields(string(cells[2:]))[0])
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("rows are %q, want %q", got, want)
	}
}

func TestCursorStaysOnItsRowAndMarksFade(t *testing.T) {
	h, numbers := newTable(2, 4, 6)
	keys.Press(numbers.Bindings(), "j")
	wantRows(t, numbers, "2", "▸4", "6")
	numbers.Prepare([]uint64{4, 3, 2, 1})()
	wantRows(t, numbers, "+1", "2", "+3", "▸4", "-6")
	h.now = h.now.Add(3 * time.Second)
	numbers.Prepare([]uint64{4, 3, 2, 1})()
	wantRows(t, numbers, "1", "2", "3", "▸4")
	keys.Press(numbers.Bindings(), "S")
	wantRows(t, numbers, "▸4", "3", "2", "1")
}

func TestRebasedRowsAreNotMarked(t *testing.T) {
	_, numbers := newTable(1)
	numbers.Rebase()
	numbers.Prepare([]uint64{2})()
	wantRows(t, numbers, "▸2")
}

func TestLatestFilterAndLatestRowsWinWhateverFinishesFirst(t *testing.T) {
	h, numbers := newTable(upTo(9000)...)
	late := numbers.Prepare(upTo(9001))
	for _, expr := range []string{"n=1", "n=2", "n=3|9000"} {
		if err := numbers.SetFilter(expr); err != nil {
			t.Fatal(err)
		}
	}
	if len(h.tasks) != 1 {
		t.Errorf("%d tasks for three keystrokes, want 1", len(h.tasks))
	}
	late()
	h.finish()
	wantRows(t, numbers, "▸3", "+9000")
}

func TestColumnsDropInTheirOrder(t *testing.T) {
	_, numbers := newTable(1)
	for width, want := range map[int]string{40: "N↑ GOES-SECOND GOES-FIRST STAYS", 30: "N↑ GOES-SECOND STAYS", 20: "N↑ STAYS"} {
		if got := strings.Join(strings.Fields(numbers.Render(width, 5)[1].String()), " "); got != want {
			t.Errorf("at width %d the columns are %q, want %q", width, got, want)
		}
	}
}

func TestFrameDrawsOnlyTheVisibleRows(t *testing.T) {
	h, numbers := newTable(upTo(10000)...)
	keys.Press(numbers.Bindings(), "G")
	lines := numbers.Render(80, 22)
	if h.cells != 20 || !strings.HasPrefix(lines[21].String(), "▸ 9999") {
		t.Errorf("drew %d rows, the last being %q", h.cells, lines[21])
	}
}

func BenchmarkFrame(b *testing.B) {
	theme := screen.NewTheme(termenv.ANSI256, true)
	for _, n := range []uint64{100, 262144} {
		b.Run(fmt.Sprint(n, "rows"), func(b *testing.B) {
			_, numbers := newTable(upTo(n)...)
			b.ReportAllocs()
			for b.Loop() {
				keys.Press(numbers.Bindings(), "j")
				theme.Paint(numbers.Render(200, 60), 200)
			}
		})
	}
}

func TestSavedFileHoldsNoFormula(t *testing.T) {
	self := func(s string) string { return s }
	notes := table.New(&host{}, table.Config[string]{
		ID: self, Language: table.Fields[string](nil), Columns: []table.Column[string]{table.Text("NOTE", self)},
	})
	notes.Prepare([]string{"=1+1"})()
	var saved strings.Builder
	if err := notes.Save().Write(&saved); err != nil || saved.String() != "NOTE\n'=1+1\n" {
		t.Errorf("saved %q, %v", saved.String(), err)
	}
}
