package report

import (
	"time"

	"github.com/dustin/go-humanize"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text"
)

// historyStatus is the state of a node's history on disk.
type historyStatus struct {
	Since    time.Time `json:"since,omitzero"`
	Bytes    uint64    `json:"bytes"`
	MaxBytes uint64    `json:"max_bytes"`
	Failing  bool      `json:"failing"`
	Lost     uint64    `json:"lost"`
	Damaged  uint64    `json:"damaged"`
}

func newHistoryStatus(h *nodev1.HistoryUse) *historyStatus {
	if h == nil {
		return nil
	}
	s := &historyStatus{Bytes: h.GetSize(), MaxBytes: h.GetMaxSize(), Failing: h.GetFailing(), Lost: h.GetLost(), Damaged: h.GetDamaged()}
	if h.GetSince() != 0 {
		s.Since = time.Unix(0, h.GetSince()).UTC()
	}
	return s
}

func (s *historyStatus) line(c *palette) string {
	line := "empty"
	if !s.Since.IsZero() {
		line = "since " + s.Since.Local().Format(time.DateTime)
	}
	line += ", " + humanize.IBytes(s.Bytes) + " of " + humanize.IBytes(s.MaxBytes)
	if s.Failing {
		line += ", " + c.warn.Render("not being written")
	}
	if s.Lost > 0 {
		line += ", " + c.warn.Render(text.Count(s.Lost, "record")+" lost")
	}
	return line
}
