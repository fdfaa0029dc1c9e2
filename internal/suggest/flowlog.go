package suggest

import (
	"fmt"
	"io"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/text"
)

// ReadLog adds a flow log, plain or gzipped. Files may come in any order, and
// overlap. Lines that are cut off or damaged are skipped, and noted under name.
func (t *Traffic) ReadLog(name string, r io.Reader) error {
	gaps, err := event.ReadLog(r, t.addEvent)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	t.lost += gaps.Lost
	if gaps.CutOffAt > 0 {
		t.Gap("%s is cut off at line %d", name, gaps.CutOffAt)
	}
	if gaps.Skipped > 0 {
		t.Gap("%s: skipped %s, cut off or damaged, from line %d", name, text.Count(gaps.Skipped, "line"), gaps.FirstSkipped)
	}
	return nil
}
