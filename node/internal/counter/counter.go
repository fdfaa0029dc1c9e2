//go:build linux

// Package counter reads the exact counters that the programs keep for each Pod.
package counter

import (
	"errors"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
)

// Counts is one hook of one endpoint, summed over the CPUs.
type Counts struct {
	Bytes uint64
	// These go by reason, and leave out what never happened.
	Steps, Drops, Audits map[uint32]uint64
}

// Read returns nothing counted for an endpoint that is gone.
func Read(dp *bpf.Datapath, endpoint uint32, hook bpf.Hook) (Counts, error) {
	counts := Counts{Steps: map[uint32]uint64{}, Drops: map[uint32]uint64{}, Audits: map[uint32]uint64{}}
	cpus, err := lookup(dp, bpf.CounterKey{Endpoint: endpoint, Hook: hook})
	if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return counts, err
	}
	for i := range cpus {
		counts.Bytes += cpus[i].Bytes
		add(counts.Steps, cpus[i].Steps[:])
		add(counts.Drops, cpus[i].Drops[:])
		add(counts.Audits, cpus[i].Audits[:])
	}
	return counts, nil
}

func add(byReason map[uint32]uint64, slots []uint64) {
	for slot, n := range slots {
		if n != 0 {
			byReason[bpf.ReasonAt(slot)] += n
		}
	}
}
