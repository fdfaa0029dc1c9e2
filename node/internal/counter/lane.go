//go:build linux

package counter

import (
	"fmt"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace"
)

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
		if key.Hook == bpf.HookPodIngress {
			count(lane.Ingress, trace.EnterPodIngress, trace.PassToKernel)
			continue
		}
		count(lane.Egress, trace.EnterPodEgress, trace.PassToKernel)
		count(lane.ToVeth, trace.EnterPodEgress, trace.RedirectIfindex)
		count(lane.ToTunnel, trace.EnterPodEgress, trace.RedirectVXLAN)
	}
	return nil
}
