package matrix

import (
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	// maxShown is how many rows or columns a screen may show.
	maxShown = 64
	// margin is how many more are judged on each side, so that scrolling need not wait.
	margin = 32
)

// The two axes, which index arrays.
const (
	sources = iota
	destinations
)

// question is all that a sheet depends on, besides the cursor.
type question struct {
	world *world
	port  reach.Port
	// family is zero unless the world is dual stack.
	family policy.Family
	filter *axesFilter
	// off is nil without a what-if. Each change makes a new list.
	off *[]policy.Ref
}

func (q question) switchedOff() []policy.Ref {
	if q.off == nil {
		return nil
	}
	return *q.off
}

// sheet answers a question for the cells around the cursor. It never changes.
type sheet struct {
	question
	axes [2][]*workload
	// first and end bound the workloads that were judged.
	first, end [2]int
	// shown is actual, unless there is a what-if.
	actual, shown *judgement
	changes       int
}

type judgement struct {
	model *policy.Model
	cells [][]reach.Cell
}

// newSheet judges the cells around the two named workloads.
func newSheet(q question, around [2]string) *sheet {
	s := &sheet{question: q}
	for axis := range s.axes {
		s.axes[axis] = q.filter.keep(axis, q.world.workloads)
		at := s.find(axis, around[axis])
		s.first[axis], s.end[axis] = max(at-maxShown-margin, 0), min(at+maxShown+margin, len(s.axes[axis]))
	}
	s.actual = s.judge(nil)
	if s.shown = s.actual; q.off != nil {
		s.shown = s.judge(*q.off)
		s.changes = s.changesWithin(s.first, s.end)
	}
	return s
}

// find returns the place of a workload, or of the next by name if it is not listed.
func (s *sheet) find(axis int, name string) int {
	at, _ := slices.BinarySearchFunc(s.axes[axis], name, func(w *workload, name string) int { return strings.Compare(w.name, name) })
	return max(min(at, len(s.axes[axis])-1), 0)
}

func (s *sheet) judge(off []policy.Ref) *judgement {
	judged := func(axis int) []*workload { return s.axes[axis][s.first[axis]:s.end[axis]] }
	j := &judgement{model: s.world.excerpt(off, slices.Concat(judged(sources), judged(destinations)))}
	// The excerpt may lack a workload's namesake, and then names the workload differently.
	matrix, byPod := reach.MatrixOf(j.model, s.port, s.family, func(*policy.Pod) bool { return true }), map[policy.PodName]reach.Workload{}
	for _, w := range matrix.Workloads() {
		for _, i := range w.Pods {
			byPod[matrix.Pods[i].Name] = w
		}
	}
	for _, from := range judged(sources) {
		var row []reach.Cell
		for _, to := range judged(destinations) {
			row = append(row, matrix.Cell(byPod[from.pods[0].Name], byPod[to.pods[0].Name]))
		}
		j.cells = append(j.cells, row)
	}
	return j
}

// cell is a pair of workloads, as shown and as it really is.
type cell struct{ shown, actual reach.Cell }

func (c cell) changed() bool {
	return c.shown.Allowed != c.actual.Allowed || c.shown.Tolerated != c.actual.Tolerated
}

// alone reports whether the cell is a single Pod with itself.
func (c cell) alone() bool { return c.shown.From == c.shown.To }

// at reports false for a cell that was not judged.
func (s *sheet) at(at [2]int) (cell, bool) {
	for axis, i := range at {
		if i < s.first[axis] || i >= s.end[axis] {
			return cell{}, false
		}
	}
	row, column := at[sources]-s.first[sources], at[destinations]-s.first[destinations]
	return cell{s.shown.cells[row][column], s.actual.cells[row][column]}, true
}

// covers reports whether any screen that shows a cell has all of its cells judged.
func (s *sheet) covers(at [2]int) bool {
	for axis, i := range at {
		if s.first[axis] > max(i-maxShown, 0) || s.end[axis] < min(i+maxShown, len(s.axes[axis])) {
			return false
		}
	}
	return true
}

func (s *sheet) whole() bool {
	return s.first == [2]int{} && s.end == [2]int{len(s.axes[sources]), len(s.axes[destinations])}
}

func (s *sheet) changesWithin(first, end [2]int) (n int) {
	for row := first[sources]; row < end[sources]; row++ {
		for column := first[destinations]; column < end[destinations]; column++ {
			if c, _ := s.at([2]int{row, column}); c.changed() {
				n++
			}
		}
	}
	return n
}

// nextChange returns the first judged cell after one that the what-if changes, going round.
func (s *sheet) nextChange(after [2]int) [2]int {
	width := s.end[destinations] - s.first[destinations]
	count := width * (s.end[sources] - s.first[sources])
	start := (after[sources]-s.first[sources])*width + after[destinations] - s.first[destinations]
	for step := 1; step <= count; step++ {
		i := (max(start, 0) + step) % count
		at := [2]int{s.first[sources] + i/width, s.first[destinations] + i%width}
		if c, _ := s.at(at); c.changed() {
			return at
		}
	}
	return after
}
