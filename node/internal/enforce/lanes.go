//go:build linux

package enforce

import (
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
)

// writeLanes gives each Pod the lane of its interface, unless another
// Pod has it. A Pod without a lane is judged the same, only slower.
func (s *round) writeLanes() {
	wanted := map[uint32]bpf.Lane{}
	for ifindex, ep := range s.endpoints.entries {
		slot, lane := bpf.LaneOf(ifindex), bpf.Lane{Ifindex: ifindex, Endpoint: ep.Endpoint, VpcId: ep.VpcId, Addr: ep.Addr, Overlay: ep.Overlay}
		if _, taken := wanted[slot]; ep.VpcId != 0 && (!taken || s.lanes.entries[slot] == lane) {
			wanted[slot] = lane
		}
	}
	for slot, old := range s.lanes.entries {
		if lane := wanted[slot]; lane != old {
			s.check(s.handOver(slot, lane))
		}
	}
}

// handOver gives a lane to another Pod, or to none. It empties the lane first: an array's
// element is not replaced atomically, and a packet must not see one Pod's interface with another's identity.
func (s *round) handOver(slot uint32, to bpf.Lane) error {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return err
	}
	if _, err := s.lanes.put(slot, bpf.Lane{}); err != nil {
		return err
	}
	if err := s.cfg.Datapath.LaneCounterMap.Put(slot, make([]bpf.LaneCounters, cpus)); err != nil {
		return fmt.Errorf("write lane_counter_map: %w", err)
	}
	_, err = s.lanes.put(slot, to)
	return err
}
