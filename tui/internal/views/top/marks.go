package top

import (
	"context"
	"maps"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// changeMark stands under a graph where policy changed.
const changeMark = "▲"

// changesPolicy tells the causes that graphs mark from those that come with every Pod.
func changesPolicy(cause nodev1.Cause) bool {
	return cause == nodev1.Cause_CAUSE_POLICY || cause == nodev1.Cause_CAUSE_MODE
}

// changeLog holds when policy has lately changed on the picked nodes.
type changeLog struct {
	// times are in Unix nanoseconds, and as of epochs.
	times  []int64
	epochs map[string]uint32
}

// poll returns the task that reads the changes, or nil unless a node has begun another epoch.
func (l *changeLog) poll(console view.Console) view.Task {
	epochs := view.Epochs(console)
	// An answer now would draw the table with some nodes' Pods only.
	awaited := slices.ContainsFunc(console.Nodes(), func(n view.Node) bool { return n.Status == nil && n.Err == nil })
	if awaited || maps.Equal(epochs, l.epochs) {
		return nil
	}
	source := view.Answering(console)
	return func(ctx context.Context) view.Apply {
		results, read := source.Epochs(ctx), changeLog{epochs: epochs}
		if results.Err() != nil {
			return nil // The header tells of it, and the next poll asks again.
		}
		for _, epoch := range slices.Concat(results.Values()...) {
			if changesPolicy(epoch.GetCause()) {
				read.times = append(read.times, epoch.GetTime())
			}
		}
		return func() { *l = read }
	}
}

// marks draws the line under a live graph, whose samples were taken at times.
func marks(changes []int64, times series, width int) screen.Line {
	const word = " policy "
	cells := slices.Repeat([]string{" "}, width)
	for _, change := range changes {
		// A sample counts what has happened since the one before it.
		if i, _ := slices.BinarySearch(times, float64(change)); i > 0 && i < len(times) && len(times)-i <= width {
			cells[width-(len(times)-i)] = changeMark
		}
	}
	first := slices.Index(cells, changeMark)
	if first < 0 {
		return nil
	}
	line := screen.Pad(first)
	if first >= len(word) {
		line = screen.Text(screen.Dim, word).FitRight(first)
	}
	for _, cell := range cells[first:] {
		line = line.Add(screen.Warn, cell)
	}
	return line
}
