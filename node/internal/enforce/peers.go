//go:build linux

package enforce

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

// markStale has the next Sync look at a Pod's addresses. An overlay carries only IPv4,
// and Vpc default knows its Pods by their leased addresses.
func (e *Enforcer) markStale(pod *policy.Pod) {
	if leased := pod.Leased(); leased.IsValid() {
		e.staleAddrs[inDefaultVpc(leased)] = 0
	}
	vpc := e.model.VpcOf(pod)
	for _, addr := range pod.Addresses {
		if vpc != nil && (addr.Is4() || vpc.Name == policy.DefaultVpc) {
			e.staleAddrs[bpf.VpcAddress{VpcId: uint32(vpc.ID), Addr: bpf.AddressOf(addr)}] = 0
		}
	}
}

// retryOn records a failure, and has the next Sync write everything again.
func (s *round) retryOn(err error) {
	s.check(err)
	s.retry = s.retry || err != nil
}

// markAffected has the round look at the peers that its new rules can tell apart, or at all if everything is stale.
func (s *round) markAffected() {
	affected := s.rules.classifier.TakeAffected(s.model, s.labels)
	s.markExternals()
	if !s.allStale {
		for object := range affected {
			switch peer := object.(type) {
			case *policy.Pod:
				s.markStale(peer)
			case *policy.External:
				s.markExternal(peer)
			}
		}
		return
	}
	for _, pod := range s.model.Pods {
		s.markStale(pod)
	}
	for key := range s.members.keys() {
		s.staleAddrs[key] = 0
	}
	for key := range s.routes.keys() {
		s.staleAddrs[widenVpcAddr(key)] = 0
	}
}

// classify finds the class of each address that changed, ahead of writeMembers.
func (s *round) classify() {
	s.markAffected()
	// The old sets are out of use by now, so their peers return to their plain classes.
	for _, key := range s.transitional {
		s.staleAddrs[key] = 0
	}
	s.transitional = nil
	var inherited inheritedMatches
	if !s.State().Synced {
		var err error
		inherited, err = s.rules.readInherited()
		s.check(err)
	}
	leaving := s.leavingSets()
	s.classGrowth = map[compile.ClassID]int{}
	for key, pod := range s.stalePods() {
		old, known := s.members.wanted(key)
		s.classGrowth[compile.ClassID(old.ClassId)]--
		class, isMember := s.classAt(key, pod)
		if !isMember {
			continue
		}
		if inherited != nil {
			was := compile.ClassID(old.ClassId)
			if !known && key.VpcId == defaultVpcID && s.ranges.covers(key.Addr.Addr()) {
				was = compile.AwaitedClass
			}
			next, err := s.rules.transitionalClass(inherited, was, class)
			if s.retryOn(err); next != class {
				class, s.transitional = next, append(s.transitional, key)
			}
		} else if len(leaving) > 0 && known && old.PodId == memberID(pod) {
			if next := class.Bridging(s.rules.class(compile.ClassID(old.ClassId)), leaving); next != class {
				class, s.transitional = next, append(s.transitional, key)
			}
		}
		if class != nil {
			s.rules.learnClass(class)
			s.staleAddrs[key] = class.ID
			s.classGrowth[class.ID]++
		}
	}
}

// classAt returns the class of an address's Pod, or if pod is nil of the Externals that claim it.
func (s *round) classAt(key bpf.VpcAddress, pod *policy.Pod) (class *compile.Class, isMember bool) {
	classifier := s.rules.classifier
	if pod != nil {
		peer := pod.Identity()
		if key.VpcId == defaultVpcID && !s.isChained(pod) {
			// A group has members only in its own Vpc.
			peer.Groups = nil
		}
		return classifier.ClassOf(s.model, peer), true
	}
	if x := s.externalAt(key); x != nil {
		return classifier.ClassOf(s.model, x.Identity()), true
	}
	if contenders := s.contendersAt(key); contenders != nil {
		return classifier.ClassOfDisputed(s.model, contenders), true
	}
	return nil, false
}

// memberID returns the pod_id of a member, which is zero if it is no Pod.
func memberID(pod *policy.Pod) uint32 {
	if pod == nil {
		return 0
	}
	return compile.PodID(pod)
}

// leavingSets returns the tiers' sets that the round takes out of use. One label of a Namespace can
// change both the rules of a Pod and the class of its peer, and the old rules must not meet the new class.
func (s *round) leavingSets() (leaving []*compile.Set) {
	for layer := range s.State().Layers() {
		for _, set := range layer.Sets {
			if layer.Kind.IsTier() && !s.asked[set.ID] && !slices.Contains(leaving, set) {
				leaving = append(leaving, set)
			}
		}
	}
	return leaving
}

// hasMembers reports whether a class is in use, and willHaveMembers whether it is
// after writeMembers.
func (s *round) hasMembers(id compile.ClassID) bool { return s.classSizes[id] > 0 }

func (s *round) willHaveMembers(id compile.ClassID) bool {
	return s.classSizes[id]+s.classGrowth[id] > 0
}

// writeMembers tells the kernel who has each address that changed.
func (s *round) writeMembers() {
	hosted := map[uint32]bool{defaultVpcID: len(s.consumers()) > 0}
	for _, ep := range s.next.Endpoints {
		hosted[s.endpointValue(ep).VpcId] = true
	}
	for key, pod := range s.stalePods() {
		old, had := s.members.get(key)
		oldName := s.cfg.Names.PodAt(key.VpcId, key.Addr.Addr())
		s.retryOn(s.writeMember(key, pod))
		// Only the Pods of a Vpc look up its members, and those that call its shared Services.
		if hosted[key.VpcId] {
			// The ids of two Pods may be equal, so the names are compared too.
			s.noteMember(key, old, had, pod != nil && oldName != "" && oldName != string(pod.Name))
		}
	}
	// The cluster's own Pods come first, and then the Externals that a rule selects.
	for _, lesser := range []func(bpf.Member) bool{isUnselected, isExternal} {
		promoted, err := s.members.promote(lesser)
		s.mustBump = s.mustBump || promoted
		s.retryOn(err)
	}
	s.reportConflicts()
}

// noteMember decides what a rewritten member means for open flows. Those of a Pod
// that has left the address are deleted. The others need a new epoch only if the
// class has changed, and a rule matches the old one or the new.
func (s *round) noteMember(key bpf.VpcAddress, old bpf.Member, had, renamed bool) {
	member, owned := s.members.get(key)
	if old.PodId != 0 && (old.PodId != member.PodId || renamed) {
		s.departures.Add(key)
	}
	if owned {
		s.departures.Reuse(key)
	}
	// The first Sync starts an epoch anyway.
	was, is := compile.ClassID(old.ClassId), compile.ClassID(member.ClassId)
	reclassed := was != is && !s.rules.class(was).StandsFor(is) && (s.rules.selects(was) || s.rules.selects(is))
	// In a Pod range, the address that an External has left is that of an awaited Pod.
	awaited := had && !owned && isExternal(old) && s.ranges.covers(key.Addr.Addr())
	if s.State().Synced && (reclassed || awaited) {
		s.mustBump, s.reclassed[key.Addr.Addr()] = true, true
	}
}

// writeRoutes follows writeEndpoints, so that no route leads to a veth without hooks.
func (s *round) writeRoutes() {
	// Their links come and go without an edit.
	for _, pod := range s.local {
		s.markStale(pod)
	}
	for key, pod := range s.stalePods() {
		if key, ok := narrowVpcAddr(key); ok {
			s.retryOn(s.writeRoute(key, pod))
		}
	}
	s.staleAddrs, s.allStale = map[bpf.VpcAddress]compile.ClassID{}, s.retry
}

// stalePods yields each stale address with its Pod, which is nil if it has none.
func (s *round) stalePods() iter.Seq2[bpf.VpcAddress, *policy.Pod] {
	vpcs := map[uint32]*policy.Vpc{}
	for _, vpc := range s.model.Vpcs {
		vpcs[uint32(vpc.ID)] = vpc
	}
	return func(yield func(bpf.VpcAddress, *policy.Pod) bool) {
		for key := range s.staleAddrs {
			if !yield(key, s.model.PodAt(vpcs[key.VpcId], key.Addr.Addr())) {
				return
			}
		}
	}
}

func (s *round) writeMember(key bpf.VpcAddress, pod *policy.Pod) error {
	s.cfg.Names.SetPod(key.VpcId, key.Addr.Addr(), pod, time.Now())
	external := s.externalAt(key)
	if key.VpcId == defaultVpcID {
		s.noteExternal(key.Addr.Addr(), external)
	}
	s.countMember(key, -1)
	defer s.countMember(key, +1)
	if pod == nil && external == nil && s.contendersAt(key) == nil {
		return s.members.remove(key)
	}
	return s.members.offer(key, bpf.Member{PodId: memberID(pod), ClassId: uint64(s.staleAddrs[key])})
}

func (s *round) countMember(key bpf.VpcAddress, delta int) {
	member, ok := s.members.wanted(key)
	if !ok {
		return
	}
	class := compile.ClassID(member.ClassId)
	if s.classSizes[class] += delta; s.classSizes[class] == 0 {
		delete(s.classSizes, class)
	}
}

func (s *round) writeRoute(key bpf.VpcAddr, pod *policy.Pod) error {
	var route bpf.Route
	if pod != nil && key.VpcId != defaultVpcID {
		if pod.Node != s.cfg.Node {
			route.NodeAddr = bpf.FromAddr(tunnelAddr(s.model.Nodes[pod.Node]))
		} else if ep := s.next.Endpoint(pod.Name); ep != nil {
			route = bpf.Route{NodeAddr: bpf.FromAddr(tunnelAddr(s.declared)), Ifindex: uint32(ep.Link.Index), Mac: ep.Link.PeerMAC}
			if old := s.routes.entries[key]; ep.Link.Err != nil && old.Ifindex == route.Ifindex {
				route.Mac = old.Mac
			}
		}
	}
	if route == (bpf.Route{}) {
		return s.routes.remove(key)
	}
	return s.routes.offer(key, route)
}

// inheritedMatches holds, by class, the entries of policy_class_map that the previous
// agent wrote for sets that this one does not have.
//
// Peers get their new classes just before the Pods switch to their new sets. If
// the rules changed while no agent ran, the old sets would not know the new
// classes, and in between deny what both allow, or admit what both deny.
type inheritedMatches map[compile.ClassID]map[bpf.ClassKey]bpf.RuleBitmap

// readInherited reads those entries. Call it once the first sets are known.
func (r *ruleStore) readInherited() (inheritedMatches, error) {
	found := inheritedMatches{}
	err := bpfmap.Each(r.dp.PolicyClassMap, func(key *bpf.ClassKey, rules *bpf.RuleBitmap) {
		if id := compile.ClassID(key.ClassId); r.sets[compile.SetID(key.Set)] == nil {
			if found[id] == nil {
				found[id] = map[bpf.ClassKey]bpf.RuleBitmap{}
			}
			found[id][*key] = *rules
		}
	})
	if err != nil {
		return nil, fmt.Errorf("read policy_class_map: %w", err)
	}
	return found, nil
}

// transitionalClass returns a class that the new sets match as they match class, and
// the previous agent's sets as they match old.
func (r *ruleStore) transitionalClass(inherited inheritedMatches, old compile.ClassID, class *compile.Class) (*compile.Class, error) {
	if inherited[old] == nil || class != nil && class.ID == old {
		return class, nil
	}
	class = class.Succeeding(old)
	if r.classes[class.ID] != nil {
		return class, nil
	}
	for key, rules := range inherited[old] {
		key.ClassId = uint64(class.ID)
		if err := r.dp.PolicyClassMap.Put(&key, &rules); err != nil {
			return class, fmt.Errorf("policy_class_map: %w", err)
		}
	}
	return class, nil
}
