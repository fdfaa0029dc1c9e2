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
// while there is an overlay Vpc.
func (s *round) writeNode() {
	s.points = map[attach.Point]bool{}
	config := s.config.entries[0]
	config.TunnelAddr = bpf.FromAddr(s.tunnelAddr(s.cfg.Node))
	config.TunnelPort = bpf.SwapPort(s.cfg.TunnelPort)
	config.EventRate = s.cfg.EventRate
	config.TrackAll = flag(s.cfg.TrackAll)

	var err error
	if len(s.model.Vpcs) > 1 {
		err = s.openTunnel(&config)
	} else if config.TunnelIfindex != 0 {
		config.TunnelIfindex = 0
		err = attach.RemoveTunnel()
	}
	s.check(err)
	// Also after a failure: a tunnel without its hook would hand packets to the kernel.
	s.points[attach.Point{Ifindex: int(config.TunnelIfindex), Hook: bpf.HookVxlanIngress}] = true
	_, err = s.config.put(0, config)
	s.check(err)

	if s.allStale {
		s.cfg.Names.SetVpcs(s.model.Vpcs)
		s.retryOn(errors.Join(s.subnets.replace(s.subnetValues()), s.nodeAddrs.replace(s.nodeAddrValues())))
	}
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
	if config.TunnelAddr == 0 && len(s.model.Nodes) > 0 {
		return errors.New("overlay Pods reach no other node: this Node has no IPv4 address among the objects")
	}
	return nil
}

// tunnelAddr returns the address that a node's tunnels end at, if it is known.
func (e *Enforcer) tunnelAddr(name string) netip.Addr {
	if node := e.model.Nodes[name]; node != nil {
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

func (s *round) nodeAddrValues() map[uint32]uint8 {
	values := map[uint32]uint8{}
	for _, node := range s.model.Nodes {
		for _, addr := range node.Addresses {
			if addr.Is4() {
				values[bpf.FromAddr(addr)] = 1
			}
		}
	}
	return values
}

func vpcAddr(vpc *policy.Vpc, addr netip.Addr) bpf.VpcAddr {
	return bpf.VpcAddr{VpcId: uint32(vpc.ID), Addr: bpf.FromAddr(addr)}
}
