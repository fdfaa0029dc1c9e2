//go:build linux

// Package counter reads the exact counters that the programs keep for each Pod.
package counter

import (
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace"
)

// Counts is one hook of one endpoint, summed over the CPUs.
type Counts struct {
	Bytes uint64
	// These go by reason, and leave out what never happened.
	Steps, Drops, Audits map[uint32]uint64
	// NoRoom is when a flow last suffered from a full conntrack table, on the monotonic clock.
	NoRoom time.Duration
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
		counts.NoRoom = max(counts.NoRoom, time.Duration(cpus[i].NoRoomNs))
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

// lookup reads an entry of counter_map, with the packets that took its Pod's lane.
func lookup(dp *bpf.Datapath, key bpf.CounterKey) ([]bpf.Counters, error) {
	var cpus []bpf.Counters
	if err := dp.CounterMap.Lookup(key, &cpus); err != nil {
		return nil, fmt.Errorf("read counter_map: %w", err)
	}
	return cpus, addLane(dp, key, cpus)
}

func addLane(dp *bpf.Datapath, key bpf.CounterKey, cpus []bpf.Counters) error {
	var (
		lane   bpf.Lane
		counts []bpf.LaneCounters
	)
	if err := dp.LaneMap.Lookup(cpus[0].Lane, &lane); err != nil {
		return fmt.Errorf("read lane_map: %w", err)
	}
	if key.Endpoint == 0 || lane.Endpoint != key.Endpoint {
		return nil
	}
	if err := dp.LaneCounterMap.Lookup(cpus[0].Lane, &counts); err != nil {
		return fmt.Errorf("read lane_counter_map: %w", err)
	}
	for cpu, lane := range counts {
		count := func(passed bpf.Volume, enter, onward trace.Reason) {
			cpus[cpu].Bytes += passed.Bytes
			for _, reason := range []trace.Reason{enter, trace.ConntrackHit, onward} {
				cpus[cpu].Steps[bpf.SlotOf(uint32(reason))] += passed.Packets
			}
		}
		connected := &cpus[cpu].Steps[bpf.SlotOf(uint32(trace.Connected))]
		if key.Hook == bpf.HookPodIngress {
			*connected += lane.ConnectedIngress
			count(lane.Ingress, trace.EnterPodIngress, trace.PassToKernel)
			continue
		}
		*connected += lane.ConnectedEgress
		count(lane.Egress, trace.EnterPodEgress, trace.PassToKernel)
		count(lane.ToVeth, trace.EnterPodEgress, trace.RedirectIfindex)
		count(lane.ToTunnel, trace.EnterPodEgress, trace.RedirectVXLAN)
	}
	return nil
}
