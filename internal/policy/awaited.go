package policy

import (
	"iter"
	"net/netip"
)

// PodRanges yields the ranges from which the Pods of Vpc default are known to get their addresses,
// with true, and the addresses within them that are kept for a node, with false.
func (m *Model) PodRanges() iter.Seq2[netip.Prefix, bool] {
	return func(yield func(netip.Prefix, bool) bool) {
		for _, subnet := range m.Subnets {
			if subnet.Vpc == DefaultVpc && !yield(subnet.CIDR, true) {
				return
			}
		}
		for _, node := range m.Nodes {
			for _, cidr := range node.PodCIDRs {
				if !yield(cidr, true) {
					return
				}
				for _, addr := range node.Gateways(FamilyOf(cidr.Addr())) {
					if !yield(netip.PrefixFrom(addr, addr.BitLen()), false) {
						return
					}
				}
			}
		}
	}
}

// AwaitsPod reports whether an address of Vpc default can only be a Pod's, though no known Pod has it.
// A new Pod sends before other nodes hear of its address, and must not get past a Deny meanwhile.
func (m *Model) AwaitsPod(addr netip.Addr) bool {
	return m.PodAt(m.Vpcs[DefaultVpc], addr) == nil && m.places().forPods(addr) && !m.isNodeAddress(addr) &&
		m.ExternalAt(addr) == nil && m.Contenders(addr) == nil
}
