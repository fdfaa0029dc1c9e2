//go:build linux

package enforce

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/attach"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/epoch"
)

// writeEndpoints switches each Pod to its rules, and releases the links that
// are no Pod's any more.
func (s *round) writeEndpoints() {
	wanted := map[uint32]bool{}
	// An upgrade that could not carry the endpoints over leaves no telling which Pods are new.
	allHooked := len(s.endpoints.entries) == 0 && s.cfg.Hooks.Count()[bpf.HookPodEgress] > 0
	for _, ep := range s.next.Endpoints {
		wanted[uint32(ep.Link.Index)] = true
		for _, p := range attach.PodPoints(ep.Link.Index) {
			s.points[p] = true
		}
		s.fail(ep.Name.Ref(), s.writeEndpoint(ep, allHooked))
		s.checkLease(ep)
	}
	s.check(s.cfg.Hooks.Keep(s.points))

	for ifindex, old := range s.endpoints.entries {
		if !wanted[ifindex] {
			s.check(errors.Join(s.endpoints.remove(ifindex), s.removeCounters(old.Endpoint)))
		}
	}
	if !s.State().Synced {
		s.check(s.removeStrayCounters())
	}
	s.writeLanes()
	if s.cfg.Watcher != nil {
		s.check(s.cfg.Watcher.SetPods(s.endpoints.entries))
	}
}

// writeEndpoint hooks a new Pod at once, and leaves an earlier agent's Pod to swapHooks.
func (s *round) writeEndpoint(ep *Endpoint, hooked bool) error {
	ifindex := uint32(ep.Link.Index)
	if !s.endpoints.fits(ifindex) {
		return errors.New("not enforced: " + s.cfg.noRoom(s.endpoints.name, "the Pod"))
	}
	value := s.endpointValue(ep)
	old, existed := s.endpoints.entries[ifindex]
	if existed && old.PodId == value.PodId && old.VpcId == value.VpcId && sameAddress(old, value) {
		value.Endpoint = old.Endpoint
	} else {
		var err error
		if value.Endpoint, err = s.newEndpointID(ifindex); err != nil {
			return err
		}
	}
	s.cfg.Names.NoteEndpoint(value.Endpoint, ep.Name, ep.Pod, s.now)

	changed, err := s.endpoints.put(ifindex, value)
	if err != nil {
		return err
	}
	s.mustBump = s.mustBump || changed
	if value.Endpoint != old.Endpoint {
		s.edits = append(s.edits, epoch.Edit{Ref: ep.Name.Ref(), Attached: ep.Link.Name})
		if existed {
			s.check(s.removeCounters(old.Endpoint))
		}
	}

	ep.ID = value.Endpoint
	if s.State().Synced || !hooked && value.Endpoint != old.Endpoint {
		return s.attachPod(ep)
	}
	s.swaps = append(s.swaps, func() { s.fail(ep.Name.Ref(), s.attachPod(ep)) })
	// The maps of a new layout have the id, and no counters for it.
	return s.addPodCounters(ifindex, ep.ID)
}

// sameAddress compares two endpoints by IPv4 if they have it. A Pod's IPv6 address may become
// known later, as after an upgrade, and that must not cost the Pod its open flows.
func sameAddress(a, b bpf.Endpoint) bool {
	return a.Addr == b.Addr && (a.Addr != 0 || a.Addr6 == b.Addr6)
}

// addressed returns an endpoint that has only a Pod's addresses.
func addressed(pod *policy.Pod) (v bpf.Endpoint) {
	v.Addr, v.Addr6 = splitAddrs(pod.Addresses...)
	return v
}

func (s *round) attachPod(ep *Endpoint) error {
	for _, p := range attach.PodPoints(ep.Link.Index) {
		if err := s.cfg.Hooks.Attach(p); err != nil {
			ep.ID = 0
			return fmt.Errorf("not enforced: %w", err)
		}
		if s.cfg.Hooks.Overtaken(p) {
			s.warn(ep.Name.Ref(), "another program runs before %s, and can take packets past it", p.Hook)
		}
	}
	return nil
}

// endpointValue returns the endpoint's entry of ifindex_subnet, without its id.
func (s *round) endpointValue(ep *Endpoint) bpf.Endpoint {
	v := bpf.Endpoint{
		Ingress: ep.Stances[policy.Ingress].Value(), IngressAudit: ep.Audits[policy.Ingress].Value(),
		Egress: ep.Stances[policy.Egress].Value(), EgressAudit: ep.Audits[policy.Egress].Value(),
	}
	if ep.Pod == nil {
		return v
	}

	v.PodId = compile.PodID(ep.Pod)
	v.Addr, v.Addr6 = splitAddrs(ep.Pod.Addresses...)
	v.Bypassed = flag(ep.Bypassed)
	if ep.Link.Bridge != [6]byte{} {
		v.Mac = ep.Link.PeerMAC
	}
	v.NetfilterNext = flag(ep.netfilterNext)
	v.Router = flag(slices.Contains(s.cfg.RouterNamespaces, ep.Name.Namespace()))
	if vpc := s.model.VpcOf(ep.Pod); vpc != nil {
		v.VpcId = uint32(vpc.ID)
		if vpc.Name != policy.DefaultVpc {
			v.Overlay, v.Addr6, v.Leased = 1, bpf.Address{}, bpf.FromAddr(ep.Pod.Leased())
		}
	}
	if ep.Translates {
		v.Translates, v.NodeMac, v.PodMac = 1, ep.Link.MAC, ep.Link.PeerMAC
		if ep.Link.Err != nil {
			v.PodMac = s.endpoints.entries[uint32(ep.Link.Index)].PodMac
		}
	}
	if subnet := s.model.SubnetOf(ep.Pod); subnet != nil {
		v.Gateway = bpf.FromAddr(subnet.Gateway())
	}
	return v
}

// newEndpointID records an id as taken before anything uses it, so that no
// crash leads to its reuse, and adds its counters.
func (s *round) newEndpointID(ifindex uint32) (uint32, error) {
	config := s.config.entries[0]
	config.LastEndpoint++
	if _, err := s.config.put(0, config); err != nil {
		return 0, err
	}
	return config.LastEndpoint, s.addPodCounters(ifindex, config.LastEndpoint)
}

func (s *round) addPodCounters(ifindex, id uint32) error {
	return s.addLaneCounters(bpf.LaneOf(ifindex), bpf.CounterKey{Endpoint: id, Hook: bpf.HookPodEgress}, bpf.CounterKey{Endpoint: id, Hook: bpf.HookPodIngress})
}

// addCounters adds the counters of a hook that is no Pod's.
func (s *round) addCounters(keys ...bpf.CounterKey) error { return s.addLaneCounters(0, keys...) }

func (s *round) addLaneCounters(lane uint32, keys ...bpf.CounterKey) error {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return err
	}
	zero := slices.Repeat([]bpf.Counters{{Lane: lane}}, cpus)
	for _, key := range keys {
		if err := create(s.cfg.Datapath.CounterMap, key, zero); err != nil {
			return fmt.Errorf("write counter_map: %w", err)
		}
	}
	return nil
}

// removeStrayCounters deletes those that a killed agent left without their endpoint.
func (s *round) removeStrayCounters() error {
	// The tunnel's counters have the id 0.
	live := map[uint32]bool{0: true}
	for _, ep := range s.endpoints.entries {
		live[ep.Endpoint] = true
	}
	var strays []uint32
	err := prune(s.cfg.Datapath.CounterMap, func(key bpf.CounterKey) bool {
		if !live[key.Endpoint] {
			strays = append(strays, key.Endpoint)
		}
		return true
	})
	// Not by prune, since the totals must not fall.
	for _, id := range strays {
		err = errors.Join(err, s.removeCounters(id))
	}
	return err
}

func (s *round) removeCounters(id uint32) error {
	return errors.Join(
		s.Totals.Remove(bpf.CounterKey{Endpoint: id, Hook: bpf.HookPodEgress}),
		s.Totals.Remove(bpf.CounterKey{Endpoint: id, Hook: bpf.HookPodIngress}),
	)
}

// writeLanes gives each Pod the lane of its interface, unless another
// Pod has it. A Pod without a lane is judged the same, only slower.
func (s *round) writeLanes() {
	wanted := map[uint32]bpf.Lane{}
	for ifindex, ep := range s.endpoints.entries {
		slot, lane := bpf.LaneOf(ifindex), bpf.Lane{Ifindex: ifindex, Endpoint: ep.Endpoint, VpcId: ep.VpcId, Addr: ep.Addr, Addr6: ep.Addr6, Overlay: ep.Overlay}
		if _, taken := wanted[slot]; ep.VpcId != 0 && (!taken || s.lanes.entries[slot] == lane) {
			wanted[slot] = lane
		}
	}
	for slot, old := range s.lanes.entries {
		lane := wanted[slot]
		old.Addr, old.Addr6 = lane.Addr, lane.Addr6
		if lane != old {
			s.check(s.handOver(slot, lane))
			continue
		}
		// A Pod whose addresses change keeps what its lane has counted.
		_, err := s.lanes.put(slot, lane)
		s.check(err)
	}
}

// handOver gives a lane to another Pod, or to none. It empties the lane first: an array's
// element is not replaced atomically, and a packet must not see one Pod's interface with another's identity.
func (s *round) handOver(slot uint32, to bpf.Lane) error {
	if _, err := s.lanes.put(slot, bpf.Lane{}); err != nil {
		return err
	}
	// The library writes zeros for each CPU that the slice leaves out.
	if err := s.cfg.Datapath.LaneCounterMap.Put(slot, []bpf.LaneCounters{}); err != nil {
		return fmt.Errorf("write lane_counter_map: %w", err)
	}
	_, err := s.lanes.put(slot, to)
	return err
}
