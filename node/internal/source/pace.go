package source

import (
	"runtime/metrics"
	"time"
)

// heapSlack is how far a list may take the heap past the collector's goal.
const heapSlack = 24 << 20

// awaitCollector holds up one object of a list while the heap is well past its goal, for at most a second. Near the
// memory limit Go stops slowing those who allocate, so a long list would outrun the collector by a hundred MiB.
func awaitCollector() {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/goal:bytes"}}
	for range 200 {
		if metrics.Read(samples); samples[0].Value.Uint64() <= samples[1].Value.Uint64()+heapSlack {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}
