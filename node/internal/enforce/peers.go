//go:build linux

package enforce

import (
	"errors"
	"iter"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

// markStale has the next Sync look at a Pod's address.
func (e *Enforcer) markStale(pod *policy.Pod) {
	if vpc := e.model.VpcOf(pod); vpc != nil && pod.IPv4().Is4() {
		e.staleAddrs[vpcAddr(vpc, pod.IPv4())] = true
	}
}

// retryOn records a failure, and has the next Sync write everything again.
func (s *round) retryOn(err error) {
	s.check(err)
	s.retry = s.retry || err != nil
}

// writeMembers tells the kernel who has each address that changed.
func (s *round) writeMembers() {
	for _, pod := range s.rules.vocabulary.TakeNews(s.model, s.census) {
		s.markStale(pod)
	}
	if s.allStale {
		for _, pod := range s.model.Pods {
			s.markStale(pod)
		}
		for key := range s.members.entries {
			s.staleAddrs[key] = true
		}
		for key := range s.routes.entries {
			s.staleAddrs[key] = true
		}
	}

	// The old sets are out of use by now, so their peers return to their plain classes.
	for _, key := range s.bridged {
		s.staleAddrs[key] = true
	}
	s.bridged = nil
	var inherited legacy
	if !s.State().Synced {
		var err error
		inherited, err = s.rules.readLegacy()
		s.check(err)
	}
	hosted := map[uint32]bool{}
	for _, ep := range s.next.Endpoints {
		hosted[s.endpointValue(ep).VpcId] = true
	}
	for key, pod := range s.stalePods() {
		changed, err := s.writeMember(key, pod, inherited)
		// Only the Pods of a Vpc ever look up its members.
		s.mustBump = s.mustBump || changed && hosted[key.VpcId]
		s.retryOn(err)
	}
}

// writeRoutes follows writeEndpoints, so that no route leads to a veth without hooks.
func (s *round) writeRoutes() {
	// Their links come and go without an edit.
	for _, pod := range s.local {
		s.markStale(pod)
	}
	for key, pod := range s.stalePods() {
		s.retryOn(s.writeRoute(key, pod))
	}
	s.staleAddrs, s.allStale = map[bpf.VpcAddr]bool{}, s.retry
}

// stalePods yields each stale address with its owner, which is nil if it has none.
func (s *round) stalePods() iter.Seq2[bpf.VpcAddr, *policy.Pod] {
	vpcs := map[uint32]*policy.Vpc{}
	for _, vpc := range s.model.Vpcs {
		vpcs[uint32(vpc.ID)] = vpc
	}
	return func(yield func(bpf.VpcAddr, *policy.Pod) bool) {
		for key := range s.staleAddrs {
			if !yield(key, s.model.PodAt(vpcs[key.VpcId], bpf.ToAddr(key.Addr))) {
				return
			}
		}
	}
}

func (s *round) writeMember(key bpf.VpcAddr, pod *policy.Pod, inherited legacy) (bool, error) {
	s.cfg.Names.SetPod(key, pod, s.now)
	s.countMember(key, -1)
	defer s.countMember(key, +1)
	if pod == nil {
		return s.members.remove(key)
	}

	member := bpf.Member{PodId: compile.PodID(pod)}
	var classErr error
	class := s.rules.vocabulary.ClassOf(s.model, pod)
	if old := s.members.entries[key]; old.PodId == member.PodId {
		plain := class
		if class, classErr = s.rules.bridge(inherited, compile.ClassID(old.ClassId), plain); class != plain {
			s.bridged = append(s.bridged, key)
		}
	}
	if class != nil {
		// Rules that match a class only ever allow, so a missing entry fails closed.
		classErr = errors.Join(classErr, s.rules.addClass(class))
		member.ClassId = uint64(class.ID)
	}
	changed, err := s.members.put(key, member)
	return changed, errors.Join(classErr, err)
}

func (s *round) countMember(key bpf.VpcAddr, delta int) {
	member, ok := s.members.entries[key]
	if !ok {
		return
	}
	class := compile.ClassID(member.ClassId)
	if s.classSizes[class] += delta; s.classSizes[class] == 0 {
		delete(s.classSizes, class)
	}
}

func (s *round) writeRoute(key bpf.VpcAddr, pod *policy.Pod) (err error) {
	var route bpf.Route
	if pod != nil && key.VpcId != uint32(policy.DefaultVpcID) {
		if pod.Node != s.cfg.Node {
			route.NodeAddr = bpf.FromAddr(tunnelAddr(s.model.Nodes[pod.Node]))
		} else if ep := s.next.Endpoint(pod.Name); ep != nil {
			route = bpf.Route{NodeAddr: bpf.FromAddr(tunnelAddr(s.declared)), Ifindex: uint32(ep.Link.Index), Mac: ep.Link.PeerMAC}
		}
	}
	if route == (bpf.Route{}) {
		_, err = s.routes.remove(key)
	} else {
		_, err = s.routes.put(key, route)
	}
	return err
}
