//go:build linux

package enforce

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	defaultVpcID = uint32(policy.DefaultVpcID)
	// exitScopeBits is the length of the Vpc and the gateway in a bpf.ExitKey.
	exitScopeBits = 64
)

// overlayOf returns the Vpc of an endpoint's Pod if that is an overlay which the node forwards, or nil.
func (s *round) overlayOf(ep *Endpoint) *policy.Vpc {
	if ep.Pod == nil || s.isChained(ep.Pod) || s.cfg.Datapath.Observes() {
		return nil
	}
	return s.model.VpcOf(ep.Pod)
}

// consumers returns the overlay Vpcs that have Services, and Pods on the node.
func (s *round) consumers() map[*policy.Vpc]bool {
	vpcs := map[*policy.Vpc]bool{}
	for _, ep := range s.next.Endpoints {
		if vpc := s.overlayOf(ep); vpc != nil && vpc.Services {
			vpcs[vpc] = true
		}
	}
	return vpcs
}

// vpcServices holds the Services of overlay Vpcs by the namespace whose Pods they select, and under "" those without a selector.
type vpcServices map[string]map[policy.Ref]*policy.Service

// count adds a Service of an overlay Vpc if delta is positive, and otherwise removes it.
func (x vpcServices) count(service *policy.Service, delta int) {
	if service.Vpc() == policy.DefaultVpc {
		return
	}
	namespace := service.Namespace
	if len(service.Scope.Selector) == 0 {
		namespace = ""
	}
	if x[namespace] == nil {
		x[namespace] = map[policy.Ref]*policy.Service{}
	}
	if x[namespace][service.Ref()] = service; delta < 0 {
		delete(x[namespace], service.Ref())
	}
	if len(x[namespace]) == 0 {
		delete(x, namespace)
	}
}

// markBackend has the next Sync look at the overlay Services whose backends may depend on a Pod:
// those that select it or another Pod with its address, and those without a selector.
func (e *Enforcer) markBackend(pod *policy.Pod) {
	if len(e.services.consumers) == 0 {
		return
	}
	for _, claimant := range append([]*policy.Pod{pod}, e.model.PodsAt(pod.IPv4())...) {
		for _, service := range e.vpcServices[claimant.Name.Namespace()] {
			if labels.ValidatedSetSelector(service.Scope.Selector).Matches(labels.Set(claimant.Labels)) {
				e.services.markStale(service)
			}
		}
	}
	if pod.Subnet == "" {
		return
	}
	for _, service := range e.vpcServices[""] {
		e.services.markStale(service)
	}
}

// findExits finds the entries of exit_map for each Subnet that has a way out, and Pods on the node.
func (s *round) findExits() {
	s.exitsOf = map[string]map[bpf.ExitKey]uint8{}
	seen := map[string]bool{}
	for _, ep := range s.next.Endpoints {
		vpc := s.overlayOf(ep)
		if vpc == nil || seen[ep.Pod.Subnet] {
			continue
		}
		seen[ep.Pod.Subnet] = true
		subnet, exits := s.model.SubnetOf(ep.Pod), map[bpf.ExitKey]uint8{}
		key := bpf.ExitKey{VpcId: uint32(vpc.ID), Gateway: bpf.FromAddr(subnet.Gateway())}
		for prefix, out := range s.model.Exits(subnet) {
			if prefix.Addr().Is4() {
				key.Prefixlen, key.Addr = uint32(exitScopeBits+prefix.Bits()), bpf.FromAddr(prefix.Masked().Addr())
				exits[key], s.exitsOf[subnet.Name] = flag(out), exits
			}
		}
	}
}

// writeExits opens and closes the ways out. A Subnet gets all of its entries or none, the smallest
// first. They take at most half of the map, so that the old and the new fit side by side.
func (s *round) writeExits() {
	wanted, gap := map[bpf.ExitKey]uint8{}, s.guardGap()
	bySize := slices.Sorted(maps.Keys(s.exitsOf))
	slices.SortStableFunc(bySize, func(a, b string) int { return len(s.exitsOf[a]) - len(s.exitsOf[b]) })
	var unguarded, unfit []policy.Ref
	for _, name := range bySize {
		switch ref := s.model.Subnets[name].Ref(); {
		case gap != "":
			unguarded = append(unguarded, ref)
		case len(wanted)+len(s.exitsOf[name]) > s.exitLimit():
			unfit = append(unfit, ref)
		default:
			maps.Copy(wanted, s.exitsOf[name])
		}
	}
	if s.retry || len(s.services.stale) > 0 || !s.ranges.current {
		// A write to the maps of guardGap has failed, so nothing more opens until it is made good.
		maps.DeleteFunc(wanted, func(key bpf.ExitKey, out uint8) bool { return out > s.exits.entries[key] })
	}
	_, err := writePrefixes(&s.exits, wanted)
	if s.check(err); err != nil {
		// An exception may be missing.
		_, err = writePrefixes(&s.exits, nil)
		s.check(err)
	}
	s.failAll(unguarded, s.cfg.noRoom(gap, "all of the cluster's addresses, so the Subnet's way out is closed there"))
	s.failAll(unfit, s.cfg.noRoom(s.exits.name, "the Subnet's routes, so its way out is closed there"))
}

func (s *round) exitLimit() int { return s.exits.capacity / 2 }

// guardGap returns the name of a map that lacks some of the cluster's addresses, or "".
// The programs keep a way out from leading to those that they find in these maps.
func (s *round) guardGap() string {
	for _, member := range s.members.v4.waiting {
		if !isExternal(member) {
			return s.members.v4.name
		}
	}
	switch {
	case len(s.nodeAddrs.v4.waiting) > 0:
		return s.nodeAddrs.v4.name
	case len(s.ranges.waiting) > 0:
		return s.ranges.name
	case s.config.entries[0].ServicesMissing != 0:
		return serviceMap
	}
	return ""
}

// writeProbePorts lets the node reach the ports that the kubelet probes. It follows writeEndpoints, which gives out the ids.
func (s *round) writeProbePorts() {
	wanted, pods := map[bpf.ProbeKey]uint8{}, map[uint32]policy.Ref{}
	for _, ep := range s.next.Endpoints {
		if s.overlayOf(ep) == nil || ep.ID == 0 {
			continue
		}
		pods[ep.ID] = ep.Name.Ref()
		for _, port := range ep.Pod.ProbePorts {
			wanted[bpf.ProbeKey{Endpoint: ep.ID, Port: bpf.SwapPort(port)}] = 1
		}
	}
	s.check(s.probePorts.replace(wanted))
	var unfit []policy.Ref
	for key := range s.probePorts.waiting {
		unfit = append(unfit, pods[key.Endpoint])
	}
	s.failAll(unfit, s.cfg.noRoom(s.probePorts.name, "a port, so the kubelet's probes of it fail"))
}

// checkLease says so if a Pod needs its leased address, and has none.
func (s *round) checkLease(ep *Endpoint) {
	if ep.Translates && !ep.Pod.Leased().IsValid() && s.model.Connected(ep.Pod) {
		s.warn(ep.Name.Ref(), "has no leased IPv4 address, so it has no shared Service and no way out")
	}
}
