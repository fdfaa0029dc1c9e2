package bpfmap

import (
	"time"

	"golang.org/x/sys/unix"
)

// Now reads the monotonic clock, by which the programs date entries and events.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Every kernel has this clock.
	return time.Duration(now.Nano())
}
