//go:build linux

package enforce

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/attach"
)

// writeNode writes what holds for the node as a whole, and sets up its tunnel
// while there is an overlay Vpc to forward.
func (s *round) writeNode() {
	s.points = map[attach.Point]bool{}
	config := s.config.entries[0]
	config.TunnelAddr = bpf.FromAddr(tunnelAddr(s.declared))
	config.TunnelPort = bpf.SwapPort(s.cfg.TunnelPort)
	config.EventRate = s.cfg.EventRate
	config.GuardClusterIps = flag(s.cfg.GuardClusterIPs)
	capacity := s.cfg.Datapath.PolicyCtMap.MaxEntries()
	s.next.Share = Share{Crowded: capacity - capacity/8, Entries: max(2, capacity/uint32(max(1, len(s.next.Endpoints))))}
	config.CtCrowded, config.CtShare = s.next.Share.Crowded, s.next.Share.Entries
	config.TrackAll = flag(!s.cfg.TrackPolicedOnly)
	s.next.Audit, s.next.Observing = s.model.Nodes[s.cfg.Node].Audit, s.cfg.Datapath.Observes()
	s.next.ClusterPolicies = len(s.model.ClusterPolicies)
	config.Observe = flag(s.next.Observing)
	s.next.Addresses = s.model.Nodes[s.cfg.Node].Addresses

	var err error
	switch overlay := len(s.model.Vpcs) > 1 && !s.next.Observing; {
	case overlay && config.TunnelIfindex != 0 && !s.State().Synced:
		s.swaps = append(s.swaps, s.swapTunnel)
		err = s.addCounters(bpf.CounterKey{Hook: bpf.HookVxlanIngress})
	case overlay:
		err = s.openTunnel(&config)
	case config.TunnelIfindex != 0:
		config.TunnelIfindex = 0
		err = attach.RemoveTunnel()
	}
	s.check(err)
	// Also after a failure: a tunnel without its hook would hand packets to the kernel.
	s.points[attach.Point{Ifindex: int(config.TunnelIfindex), Hook: bpf.HookVxlanIngress}] = true
	_, err = s.config.put(0, config)
	s.check(err)

	if s.allStale {
		s.cfg.Names.SetVpcs(s.model.Vpcs, s.model.Subnets)
		s.retryOn(s.subnets.replace(s.subnetValues()))
	}
	s.writeNodeAddrs()
}

// enterAudit puts the node into audit mode if it is to be. It precedes the switch
// to new rules, so that they never drop a packet of a node that audits.
func (s *round) enterAudit() {
	if s.next.Audit {
		s.writeAudit()
	}
}

// leaveAudit has the node enforce if it is to. It follows the switch to new rules,
// so that the old ones, which were only audited, never drop a packet.
func (s *round) leaveAudit() {
	if !s.next.Audit {
		s.writeAudit()
	}
}

func (s *round) writeAudit() {
	config := s.config.entries[0]
	config.Audit = flag(s.next.Audit)
	changed, err := s.config.put(0, config)
	s.mustBump = s.mustBump || changed
	s.check(err)
}

func (s *round) openTunnel(config *bpf.Config) error {
	p, err := s.cfg.Hooks.Tunnel(s.cfg.TunnelPort)
	if err != nil {
		return err
	}
	if config.TunnelIfindex != uint32(p.Ifindex) {
		if err := s.addCounters(bpf.CounterKey{Hook: bpf.HookVxlanIngress}); err != nil {
			return err
		}
		config.TunnelIfindex = uint32(p.Ifindex)
	}
	if config.TunnelAddr == 0 && len(s.model.Nodes) > 1 {
		return errors.New("overlay Pods reach no other node: this Node has no IPv4 address among the objects, and a tunnel needs one")
	}
	return nil
}

// setLocalAddresses tells the next Sync the addresses of the node's interfaces,
// from which Kubernetes's layers admit everything.
func (e *Enforcer) setLocalAddresses(addrs []netip.Addr) {
	if !slices.Equal(addrs, e.localAddrs) {
		e.localAddrs = addrs
		e.declareNode(e.declared)
	}
}

// declareNode puts this node into the model: its Node object, which may be nil, with
// the agent's flags and the addresses of its interfaces.
func (e *Enforcer) declareNode(declared *policy.Node) {
	e.allStale = e.allStale || tunnelAddr(declared) != tunnelAddr(e.declared)
	e.declared = declared
	node := &policy.Node{Name: e.cfg.Node, Audit: e.cfg.Audit || e.cfg.Datapath.Observes(), AuditPodLabels: e.cfg.AuditPodLabels}
	if declared != nil {
		node.Addresses, node.PodCIDRs, node.Audit = declared.Addresses, declared.PodCIDRs, node.Audit || declared.Audit
		node.Labels, node.StatusAddresses = declared.Labels, declared.StatusAddresses
	}
	extra := slices.DeleteFunc(slices.Clone(e.localAddrs), func(a netip.Addr) bool { return slices.Contains(node.Addresses, a) })
	node.Addresses = slices.Concat(node.Addresses, extra)
	e.edit(node.Ref(), func() { e.model.Put(node) })
}

// tunnelAddr returns the address that a Node's tunnels end at, if there is one.
func tunnelAddr(object policy.Object) netip.Addr {
	if node, _ := object.(*policy.Node); node != nil {
		if i := slices.IndexFunc(node.Addresses, netip.Addr.Is4); i >= 0 {
			return node.Addresses[i]
		}
	}
	return netip.Addr{}
}

func (s *round) subnetValues() map[bpf.VpcAddr]bpf.Subnet {
	values := map[bpf.VpcAddr]bpf.Subnet{}
	for _, subnet := range s.model.Subnets {
		if vpc := s.model.Vpcs[subnet.Vpc]; vpc != nil && subnet.CIDR.Addr().Is4() {
			mask, _ := netip.AddrFromSlice(net.CIDRMask(subnet.CIDR.Bits(), 32))
			values[vpcAddr(vpc, subnet.Gateway())] = bpf.Subnet{Network: bpf.FromAddr(subnet.CIDR.Addr()), Netmask: bpf.FromAddr(mask)}
		}
	}
	return values
}

func vpcAddr(vpc *policy.Vpc, addr netip.Addr) bpf.VpcAddr {
	return bpf.VpcAddr{VpcId: uint32(vpc.ID), Addr: bpf.FromAddr(addr)}
}
