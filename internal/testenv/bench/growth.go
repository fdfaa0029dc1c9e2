package bench

import (
	"fmt"
	"runtime"
	"testing"
	"time"
)

// Growth compares work on ten times an input with work on the input, in time and in bytes
// allocated. prepare makes an input of a size, and returns the work. Growth in step gives 10
// and growth with the square 100. The target of 15 leaves room for sorting and for the caches.
func Growth(b *testing.B, name string, size int, prepare func(size int) (work func())) {
	small, large := prepare(size), prepare(10*size)
	name = fmt.Sprintf("%s: %d against %d", name, 10*size, size)
	for _, meter := range []struct {
		unit   string
		rounds int
		read   func() float64
	}{{"ms", 5, milliseconds}, {"MiB allocated", 1, allocated}} {
		sample := func(work func()) func() float64 {
			return func() float64 {
				runtime.GC()
				before := meter.read()
				work()
				return meter.read() - before
			}
		}
		Row{Name: name, Unit: meter.unit, Rounds: meter.rounds, Subject: sample(large), Reference: sample(small), Target: AtMost(15)}.Run(b)
	}
}

func milliseconds() float64 { return float64(time.Now().UnixMicro()) / 1e3 }

func allocated() float64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.TotalAlloc) / (1 << 20)
}
