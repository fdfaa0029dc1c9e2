//go:build linux

package kernel

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// Clock turns the programs' times into wall time. It is safe for concurrent use,
// and needs a Sync before the first.
type Clock struct {
	offset atomic.Int64
}

// Wall returns Unix nanoseconds.
func (c *Clock) Wall(monotonic uint64) int64 {
	return int64(monotonic) + c.offset.Load() //nolint:gosec // 63 bits last for centuries.
}

// Sync follows a step of the wall clock. NTP slews both clocks alike, so nothing
// else moves the offset; and taking up the noise of each measurement would
// reorder steps that are microseconds apart.
func (c *Clock) Sync() {
	offset, noise := int64(0), int64(math.MaxInt64)
	for range 5 {
		before := time.Now()
		now := bpfmap.Now().Nanoseconds()
		if took := time.Since(before).Nanoseconds(); took < noise {
			offset, noise = before.UnixNano()+took/2-now, took
		}
	}
	if moved := offset - c.offset.Load(); max(moved, -moved) > noise+int64(50*time.Microsecond) {
		c.offset.Store(offset)
	}
}
