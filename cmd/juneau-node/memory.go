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
const leastLimit = 288 << 20

// limitStep keeps the limit from changing with every reading.
const limitStep = 4 << 20

// memoryLimit rises with a heap that would not fit. Under a fixed limit, the agent of a larger cluster
// would collect garbage without pause. overhead is what else counts against the limit.
func memoryLimit(liveHeap, overhead int64) int64 {
	return max(leastLimit, (liveHeap+liveHeap/16+overhead)/limitStep*limitStep)
}

// readMemory returns the live heap, and what the runtime takes beyond the heap's objects and
// free pages. The gaps between objects make that some tens of MiB in a large cluster.
func readMemory() (liveHeap, overhead int64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	size := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return size(0), size(1) - size(2) - size(3) - size(4)
}

// limitMemory keeps Go's soft memory limit up to date until ctx ends, unless the
// operator has set up the collector. Left alone, it lets a large heap double.
func limitMemory(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	tick, limit := time.Tick(time.Second), int64(0)
	for {
		// Setting it stops the world.
		if next := memoryLimit(readMemory()); next != limit {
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

// collectSooner lets the heap grow by half between collections, unless the operator has set GOGC. The controller takes
// this in place of a limit: each round of a mirror copies all its Pods, and would then collect without pause.
func collectSooner() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}
