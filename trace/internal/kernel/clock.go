//go:build linux

package kernel

import (
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Monotonic returns the time on the programs' clock, in nanoseconds.
func Monotonic() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every kernel has this clock
	return uint64(now.Nano())                         //nolint:gosec // It counts up from boot.
}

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
		now := int64(Monotonic()) //nolint:gosec // As in Wall.
		if took := time.Since(before).Nanoseconds(); took < noise {
			offset, noise = before.UnixNano()+took/2-now, took
		}
	}
	if moved := offset - c.offset.Load(); max(moved, -moved) > noise+int64(50*time.Microsecond) {
		c.offset.Store(offset)
	}
}
