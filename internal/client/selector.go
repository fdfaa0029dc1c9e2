package client

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// End is one end of a trace. The zero End matches any address.
type End struct {
	Addr netip.Addr
	// Pod owns Addr. It is nil if no Pod does, or if Pods of several Vpcs do.
	Pod *nodev1.Pod
	// Service is set for a destination that is a Service's address.
	Service *Service
}

const defaultVpc = uint32(policy.DefaultVpcID)

// PodEnd returns the End at a Pod. A nil Pod gives the zero End.
func PodEnd(pod *nodev1.Pod) End {
	addr, _ := netip.AddrFromSlice(pod.GetAddress())
	return End{Addr: addr, Pod: pod}
}

// String returns the Pod's or Service's name, else the address, else "any".
func (e End) String() string {
	switch {
	case e.Pod != nil:
		return e.Pod.GetName()
	case e.Service != nil:
		return "Service " + e.Service.Name
	case e.Addr.IsValid():
		return e.Addr.String()
	}
	return "any"
}

// Selector picks the packets from Source to Destination, and their replies.
type Selector struct {
	Source, Destination End
	// Proto is policy.AnyProtocol to match all: zero is a protocol of its own.
	Proto policy.Protocol
	// Port is the destination port. Zero matches all.
	Port uint16
}

// String reads like "shop/batch → shop/db  tcp/5432".
func (s Selector) String() string {
	pair := s.Source.String() + " → " + s.Destination.String()
	switch port := strconv.Itoa(int(s.Port)); {
	case s.Proto == policy.AnyProtocol && s.Port == 0:
		return pair
	case s.Proto == policy.AnyProtocol:
		return pair + "  port " + port
	case s.Port == 0:
		return pair + "  " + s.Proto.String()
	default:
		return pair + "  " + s.Proto.String() + "/" + port
	}
}

// NodeOf returns the node of the named Pod if it is one of the ends, or else "".
func (s Selector) NodeOf(pod string) string {
	for _, end := range []End{s.Source, s.Destination} {
		if end.Pod.GetName() == pod {
			return end.Pod.GetNode()
		}
	}
	return ""
}

// Isolated reports whether the ends are Pods of different Vpcs.
func (s Selector) Isolated() bool {
	from, to := s.Source.Pod, s.Destination.Pod
	return from != nil && to != nil && from.GetVpcId() != to.GetVpcId()
}

// vpc returns the Vpc that the packets travel in, or zero for any.
func (s Selector) vpc() uint32 {
	if s.Source.Pod != nil {
		return s.Source.Pod.GetVpcId()
	}
	if s.Destination.Service != nil {
		return defaultVpc
	}
	return s.Destination.Pod.GetVpcId()
}

func (s Selector) request() *nodev1.TraceRequest {
	request := &nodev1.TraceRequest{Saddr: s.Source.Addr.AsSlice(), Daddr: s.Destination.Addr.AsSlice(), VpcId: s.vpc()}
	if s.Proto != policy.AnyProtocol {
		request.Proto = new(uint32(s.Proto))
	}
	if s.Port != 0 {
		request.Port = new(uint32(s.Port))
	}
	return request
}

// Resolve finds the Pod of each end that has only an address, within the Vpc of
// the other end, or else the destination's Service. It refuses Pods of two Vpcs if
// a trace between their addresses would show some other Pod's packets as theirs.
func (c *Cluster) Resolve(ctx context.Context, s Selector) (Selector, error) {
	// The source comes again because the destination may have settled its Vpc.
	for _, end := range []*End{&s.Source, &s.Destination, &s.Source} {
		if end.Pod != nil || end.Service != nil || !end.Addr.IsValid() {
			continue
		}
		owners, err := c.owners(ctx, end.Addr, s.vpc())
		if err != nil {
			return s, err
		}
		if len(owners) == 1 {
			end.Pod = owners[0]
		}
	}
	chained := s.vpc() == 0 || s.vpc() == defaultVpc
	switch to := s.Destination; {
	case to.Service != nil && !chained:
		return s, fmt.Errorf("%s cannot reach %s: it is in Vpc %s, and Services are in Vpc %s", s.Source, to, s.Source.Pod.GetVpc(), policy.DefaultVpc)
	case to.Service == nil && to.Pod == nil && to.Addr.IsValid() && chained:
		var err error
		s.Destination, err = c.serviceAt(ctx, s)
		return s, err
	case !s.Isolated():
		return s, nil
	}
	from, to := s.Source.Pod, s.Destination.Pod
	owners, err := c.owners(ctx, s.Destination.Addr, s.vpc())
	if err == nil && len(owners) > 0 {
		err = fmt.Errorf("%s cannot reach %s: Vpc %s is isolated from Vpc %s, and in it %s is the address of %s",
			from.GetName(), to.GetName(), from.GetVpc(), to.GetVpc(), s.Destination.Addr, owners[0].GetName())
	}
	return s, err
}

func (c *Cluster) owners(ctx context.Context, addr netip.Addr, vpc uint32) ([]*nodev1.Pod, error) {
	pods, err := c.PodsAt(ctx, addr)
	return slices.DeleteFunc(pods, func(p *nodev1.Pod) bool { return vpc != 0 && p.GetVpcId() != vpc }), err
}
