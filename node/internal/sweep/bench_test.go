//go:build linux

package sweep_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/internal/testenv/bench/fulltable"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
)

// present holds the ids of the node's Pods.
type present map[uint32]bool

func (p present) Gone() func(uint32) bool { return func(id uint32) bool { return !p[id] } }

func BenchmarkTargetSweep(b *testing.B) { benchSweep(b, "table", netip.MustParseAddr("10.0.1.0")) }

func BenchmarkTargetSweepIPv6(b *testing.B) {
	benchSweep(b, "IPv6 table", netip.MustParseAddr("fd00:1::"))
}

// benchSweep sweeps the flows among Pods whose addresses begin at addr.
func benchSweep(b *testing.B, name string, addr netip.Addr) {
	kerneltest.Require(b)
	dp, err := bpf.Load(bpf.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer dp.Close()
	var pods []fulltable.Pod
	ids := present{}
	for i := range byte(110) {
		pods = append(pods, fulltable.Pod{Vpc: 1, Endpoint: uint32(i) + 1, Address: addr})
		ids[uint32(i)+1], addr = true, addr.Next()
	}
	table, sweeper := tableOf(dp, addr), sweep.New(dp, ids)
	read := fulltable.RawRead(b, table)
	sweepLeaving := func(want uint32) float64 {
		start := time.Now()
		census, err := sweeper.Sweep()
		took := fulltable.Since(start)
		if err != nil || census.Entries != want {
			b.Fatalf("the sweep left %d entries, want %d: %v", census.Entries, want, err)
		}
		return took
	}

	fulltable.Fill(b, table, pods, true)
	bench.Row{
		Name: "Sweep of a full " + name + ", nothing expired, against a raw batch read", Unit: "ms", Rounds: 15, Target: bench.AtMost(3),
		Subject: func() float64 { return sweepLeaving(table.MaxEntries()) }, Reference: read,
	}.Run(b)

	fulltable.Fill(b, table, pods, false)
	bench.Row{
		Name: "Sweep of a full " + name + ", everything expired, against a raw batch read", Unit: "ms", Rounds: 9, Target: bench.AtMost(3),
		Subject: func() float64 {
			took := sweepLeaving(0)
			if left, err := sweeper.Census(0); err != nil || left.Entries != 0 {
				b.Fatalf("%d entries are still there: %v", left.Entries, err)
			}
			fulltable.Fill(b, table, pods, false)
			return took
		},
		Reference: read,
	}.Run(b)
}
