//go:build linux

package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// With the binary and the ring buffers, leastLimit keeps the agent under 400 MiB.
const leastLimit, runtimeOverhead = 288 << 20, 20 << 20

// memoryLimit rises with a heap that would not fit. Under a fixed limit, the agent
// of a larger cluster would collect garbage without pause.
func memoryLimit(liveHeap int64) int64 {
	return max(leastLimit, liveHeap+liveHeap/24+runtimeOverhead)
}

// limitMemory keeps Go's soft memory limit up to date until ctx ends, unless the
// operator has set up the collector. Left alone, it lets a large heap double.
func limitMemory(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	live, tick, limit := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, time.Tick(time.Second), int64(0)
	for {
		metrics.Read(live)
		// Setting it stops the world.
		if next := memoryLimit(int64(live[0].Value.Uint64())); next != limit {
			limit = next
			debug.SetMemoryLimit(limit)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}
