package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Addressed is a Pod or an Endpoint as an agent reports it.
type Addressed interface {
	GetAddress() []byte
	GetAddresses() [][]byte
}

// Addresses returns a Pod's addresses, IPv4 first. An older agent tells only that one.
func Addresses(pod Addressed) (addrs []netip.Addr) {
	for _, raw := range append([][]byte{pod.GetAddress()}, pod.GetAddresses()...) {
		if addr, ok := netip.AddrFromSlice(raw); ok && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// podEnd is [PodEnd] at the Pod's address of the selected family, if it has one.
func (s *Selector) podEnd(pod *nodev1.Pod) flow.End {
	end := PodEnd(pod)
	end.Addr = cmp.Or(s.Family.First(Addresses(pod)), end.Addr)
	return end
}

// secondAddress returns the IPv6 address of a dual-stack Pod that is traced in both families.
func (s *Selector) secondAddress(e side) netip.Addr {
	if s.Family != 0 || !e.followsPod() || !e.Addr.Is4() {
		return netip.Addr{}
	}
	return policy.IPv6.First(Addresses(*e.pod))
}

// isAt reports whether an end is traced at an address.
func (s *Selector) isAt(e side, addr netip.Addr) bool {
	return e.Addr == addr || addr.Is6() && s.secondAddress(e) == addr
}

// addresses returns those that an end is known to have.
func (s *Selector) addresses(e side) []netip.Addr {
	switch {
	case *e.byAddress:
		return []netip.Addr{e.Addr}
	case e.End == &s.To && s.ToService != nil:
		return append([]netip.Addr{s.ToService.Addr}, s.ToService.addresses...)
	case *e.group != nil:
		return slices.Collect(maps.Keys((*e.group).at))
	}
	return Addresses(*e.pod)
}

// families returns those in which the ends can talk, the default one first. An end
// of which no address is known rules out none.
func (s *Selector) families() []policy.Family {
	families := policy.Families()
	for _, e := range s.sides() {
		if addrs := s.addresses(e); len(addrs) > 0 {
			families = slices.DeleteFunc(families, func(f policy.Family) bool { return !f.First(addrs).IsValid() })
		}
	}
	return families
}

// OtherFamily returns the family that a resolved selector leaves out although its ends have it, or zero.
func (s Selector) OtherFamily() policy.Family {
	sides, families := s.sides(), s.families()
	if s.Family == 0 || len(families) < 2 || len(s.addresses(sides[0]))+len(s.addresses(sides[1])) == 0 {
		return 0
	}
	return s.Family.Other()
}

// In returns the selector for another family, to be resolved again. A ping stays a ping.
func (s Selector) In(family policy.Family) Selector {
	if s.Protocol == policy.ICMPv6 {
		s.Protocol = family.ICMP()
	}
	s.Family = family
	return s
}

// settleFamily checks the family that was asked for, or else chooses one, and moves
// a Service to its address in that family.
func (c *Cluster) settleFamily(ctx context.Context, s *Selector) (err error) {
	sides, families := s.sides(), s.families()
	known := func(e side) bool { return len(s.addresses(e)) > 0 }
	leftOut := func(e side) bool { return e.open() && *e.pod == nil }
	switch {
	case s.Family != 0:
		for _, e := range sides {
			if known(e) && !s.Family.First(s.addresses(e)).IsValid() {
				return s.lacksFamily(e)
			}
		}
	case len(families) == 0:
		from, to := s.addresses(sides[0])[0], s.addresses(sides[1])[0]
		return fmt.Errorf("%s cannot reach %s: the one has only %s, and the other only %s", s.Source(), s.Destination(), policy.FamilyOf(from), policy.FamilyOf(to))
	case !slices.ContainsFunc(sides[:], known):
	case s.Protocol == policy.ICMPv6:
		s.Family = families[len(families)-1]
	case s.ToService != nil, s.fromAddress, s.toAddress, !slices.ContainsFunc(sides[:], leftOut):
		s.Family = families[0]
	}
	if service := s.ToService; service != nil && policy.FamilyOf(service.Addr) != s.Family {
		s.ToService, err = c.refreshService(ctx, &Service{Name: service.Name, Addr: s.Family.First(service.addresses)})
	}
	return err
}

// lacksFamily says why an end has no address in the selected family.
func (s *Selector) lacksFamily(e side) error {
	name, pods := e.String(), (*e.group).pods()
	if *e.pod != nil {
		name, pods = (*e.pod).GetName(), []*nodev1.Pod{*e.pod}
	} else if e.End == &s.To {
		name = s.Destination()
	}
	switch {
	case *e.byAddress:
		return fmt.Errorf("%s is not an %s address", e.Addr, s.Family)
	case s.Family == policy.IPv4 || len(pods) == 0:
	case policy.VpcID(pods[0].GetVpcId()) != policy.DefaultVpcID:
		return fmt.Errorf("%s has no IPv6 address: it is in Vpc %s, and an overlay carries only IPv4", name, pods[0].GetVpc())
	case len(pods[0].GetAddresses()) == 0:
		return fmt.Errorf("no IPv6 address of %s is known: the agent is too old to judge IPv6, so upgrade it", name)
	}
	return fmt.Errorf("%s has no %s address", name, s.Family)
}
