//go:build linux

package main

import "testing"

func TestMemoryLimitLeavesALargeHeapRoomBesideTheRuntimesOwn(t *testing.T) {
	const overhead = 53 << 20
	if limit := memoryLimit(40<<20, overhead); limit != leastLimit {
		t.Errorf("a small heap has the limit %d", limit)
	}
	for live := int64(200 << 20); live < 2<<30; live += 7 << 20 {
		if free := memoryLimit(live, overhead) - overhead - live; free < live/24 {
			t.Fatalf("a live heap of %d MiB has %d MiB free", live>>20, free>>20)
		}
	}
}
