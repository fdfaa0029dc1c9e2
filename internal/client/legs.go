package client

import (
	"context"
	"net/netip"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Legs returns the selected packets as the hooks see them: as they were sent, as they
// leave their Vpc, and if they are for a Service, as they reach each backend that is a Pod.
func (s Selector) Legs() []Selector {
	legs, onward := []Selector{s}, s
	if s.leavesVpc() {
		onward.Vpc = policy.DefaultVpcID
		if leased := s.leased(); leased.IsValid() {
			onward.From.Addr, onward.Vpc = leased, 0
		}
	}
	if s.outward {
		return append(legs, onward)
	}
	if s.ToService == nil {
		return legs
	}
	for _, port := range s.ToService.Select(s.Protocol, s.To.Port) {
		for _, backend := range port.All() {
			leg := onward
			leg.To, leg.ToPod, leg.ToService, leg.toAddress = s.podEnd(backend.Pod), backend.Pod, nil, false
			leg.Protocol, leg.To.Port = port.Protocol, backend.Port()
			if leg.hairpin = backend.Addr() == leg.From.Addr; leg.hairpin {
				leg.From, leg.FromPod = flow.End{}, nil // It is masqueraded, as whichever address the node picks.
			}
			if backend.Pod != nil {
				legs = append(legs, leg)
			}
		}
	}
	return legs
}

func (s Selector) inOverlay() bool { return s.Vpc != 0 && s.Vpc != policy.DefaultVpcID }

// leavesVpc reports whether the packets, if they have a way, go on in Vpc default under their Pod's leased address.
func (s Selector) leavesVpc() bool {
	return s.inOverlay() && (s.outward || s.ToService != nil && s.ToService.overlay == nil)
}

// leased returns that address of the source, if it is one Pod and has one.
func (s Selector) leased() netip.Addr {
	addr, _ := netip.AddrFromSlice(s.FromPod.GetLeasedAddress())
	return addr
}

// placeDestination finds what a destination is whose address is no Pod's: a Service, or a host beyond the source's Vpc.
func (c *Cluster) placeDestination(ctx context.Context, s *Selector) error {
	model, err := c.withoutPods(ctx)
	if err != nil {
		return err
	}
	for _, subnet := range model.Subnets {
		vpc := model.Vpcs[subnet.Vpc]
		if s.inOverlay() && vpc != nil && vpc.ID == s.Vpc && subnet.CIDR.Contains(s.To.Addr) && model.UsableService(vpc, s.To.Addr) == nil {
			return nil
		}
	}
	s.ToService, err = c.serviceAt(ctx, model, s.Flow)
	s.outward = s.ToService == nil && s.inOverlay() && s.leased().IsValid()
	s.complete()
	return err
}
