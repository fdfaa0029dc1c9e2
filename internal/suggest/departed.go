package suggest

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// withDepartedPeers returns a model that also has the departed Pods behind the traffic's peers,
// where their workload has no Pod left. A Job's rule is for its next run, and needs its labels.
func withDepartedPeers(m *policy.Model, traffic *Traffic) *policy.Model {
	if len(m.Departed) == 0 {
		return m
	}
	live, departed := newWorkloads(m, false), policy.NewModel()
	for _, pod := range m.Departed {
		departed.Put(pod.Pod)
	}
	gone := newWorkloads(departed, false)
	live.owners, gone.owners = traffic.owners, traffic.owners
	peers, needed := map[policy.PodName]bool{}, map[*policy.Pod]bool{}
	for f := range traffic.flows {
		peers[f.peerPod] = true
	}
	for name := range peers {
		if pod := gone.find(name); pod != nil && live.find(name) == nil && m.Pods[pod.Name] == nil {
			needed[pod] = true
		}
	}
	if len(needed) == 0 {
		return m
	}

	with := policy.NewModel(m.Objects()...)
	revive(with, slices.Collect(maps.Keys(needed)))
	return with
}

// revive puts Pods that are gone into a model. Their own addresses may be another's
// by now, or turn up in other flows, so they get reserved ones.
func revive(m *policy.Model, pods []*policy.Pod) {
	addr := netip.MustParseAddr("240.0.0.0")
	slices.SortFunc(pods, func(a, b *policy.Pod) int { return cmp.Compare(a.Name, b.Name) })
	for _, pod := range pods {
		for addr = addr.Next(); m.VpcOf(pod) != nil && m.PodAt(m.VpcOf(pod), addr) != nil; {
			addr = addr.Next()
		}
		revived := *pod
		revived.Addresses = []netip.Addr{addr}
		if pod.HasIPv6() {
			// 100::/64 is reserved for discarding.
			wide := [16]byte{0: 1}
			copy(wide[12:], addr.AsSlice())
			revived.Addresses = append(revived.Addresses, netip.AddrFrom16(wide))
		}
		m.Put(&revived)
	}
}
