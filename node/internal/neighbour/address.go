//go:build linux

package neighbour

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// RoutedByPodIP reports whether the veth of that name is Calico's. Calico routes a Pod's
// status.podIP to its veth, even if that is an overlay address which it never gave out.
// Other primaries route only their own addresses, so Subnets may overlap those.
func RoutedByPodIP(veth string) bool { return strings.HasPrefix(veth, "cali") }

// CheckAddress returns an error if a Pod's address is used both in an overlay and in the
// cluster's own network. It is for Pods of either kind, since either may start second.
// Overlays may share addresses: the hooks forward their packets without the node's routes.
func CheckAddress(m *policy.Model, pod policy.PodName, addr netip.Addr, overlay bool) error {
	inUse := func(owner policy.Ref) error {
		return fmt.Errorf("overlay address %s is also that of %s, and Calico routes it to only one of them: "+
			"use a Subnet outside the cluster's own networks", addr, owner)
	}
	for _, other := range m.PodsAt(addr) {
		switch {
		case other.Name == pod || inOverlay(m, other) == overlay:
		case overlay:
			return inUse(other.Ref())
		default:
			return fmt.Errorf("address %s is also that of overlay Pod %s, and Calico routes it to only one of them: "+
				"the kubelet tries again for another; move Subnet %s outside the cluster's own networks", addr, other.Name, other.Subnet)
		}
	}
	for _, node := range m.Nodes {
		if overlay && slices.Contains(node.Addresses, addr) {
			return inUse(node.Ref())
		}
	}
	return nil
}

// inOverlay reports whether a Pod has its address from a Subnet, and not from the primary CNI.
func inOverlay(m *policy.Model, pod *policy.Pod) bool {
	vpc := m.VpcOf(pod)
	return vpc == nil || vpc.Name != policy.DefaultVpc
}
