package client

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Selector picks the packets of a flow, and their replies. What the Flow leaves
// out matches anything, and so does the source port. [Cluster.Resolve] fills in
// the rest, which a trace and a probe need.
type Selector struct {
	flow.Flow
	// FromPod and ToPod own the ends' addresses. Each is nil if no Pod does, or if
	// Pods of several Vpcs do.
	FromPod, ToPod *nodev1.Pod
	// ToService is set if the destination is a Service's address.
	ToService *Service
	// ProbeSize, if set, is the size of a probe's IP packet, which may then not be fragmented.
	ProbeSize uint32
	// Capture asks a trace for the packets' bytes too. A recording has none.
	Capture Capture

	// hairpin marks the leg on which a Service leads a Pod back to itself.
	hairpin bool
}

// PodEnd returns the end of a flow at a Pod. A nil Pod gives the zero End.
func PodEnd(pod *nodev1.Pod) flow.End {
	addr, _ := netip.AddrFromSlice(pod.GetAddress())
	return flow.End{Pod: policy.PodName(pod.GetName()), Addr: addr}
}

// Source names the source by its Pod, else by its address, else as "any".
func (s Selector) Source() string { return endName(s.From) }

// Destination names the destination by its Service, or else as Source does.
func (s Selector) Destination() string {
	if s.ToService != nil {
		return "Service " + s.ToService.Name
	}
	return endName(s.To)
}

func endName(e flow.End) string {
	if e.Pod == "" && !e.Addr.IsValid() {
		return "any"
	}
	return e.String()
}

// String reads like "shop/batch → shop/db  tcp/5432".
func (s Selector) String() string {
	switch pair := s.Source() + " → " + s.Destination(); {
	case s.Protocol != policy.AnyProtocol:
		return pair + "  " + s.Service()
	case s.To.Port != 0:
		return pair + "  port " + strconv.Itoa(int(s.To.Port))
	default:
		return pair
	}
}

// NodeOf returns the node of the named Pod if it is one of the ends, or else "".
func (s Selector) NodeOf(pod string) string {
	if s.FromPod.GetName() == pod {
		return s.FromPod.GetNode()
	}
	if s.ToPod.GetName() == pod {
		return s.ToPod.GetNode()
	}
	return ""
}

// Isolated reports whether the ends are Pods of different Vpcs.
func (s Selector) Isolated() bool {
	return s.FromPod != nil && s.ToPod != nil && s.FromPod.GetVpcId() != s.ToPod.GetVpcId()
}

// Selects reports whether s picks an event's packet. It follows bpf/trace.h, except
// that an event does not hold the packet that an ICMP error quotes.
func (s Selector) Selects(e *nodev1.Event) bool {
	p := flow.OfPacket(e)
	switch {
	case s.Vpc != 0 && s.Vpc != p.Vpc:
		return false
	case !p.From.Addr.IsValid():
		// A frame that is not IP belongs to every trace of its Pod.
		return !s.From.Addr.IsValid() && !s.To.Addr.IsValid() || s.NodeOf(string(cmp.Or(p.From.Pod, p.To.Pod))) != ""
	case s.Protocol != policy.AnyProtocol && s.Protocol != p.Protocol:
		return false
	}
	is := func(want, got flow.End) bool {
		// The name catches what a Pod sends under another address.
		return !want.Addr.IsValid() || want.Addr == got.Addr || got.Pod != "" && got.Pod == want.Pod
	}
	anyPort := s.To.Port == 0 || !p.Protocol.HasPorts() || p.From.Port|p.To.Port == 0
	requests := func(p flow.Flow) bool {
		fromOtherPod := s.hairpin && p.From.Pod != "" && p.From.Addr != s.To.Addr
		return is(s.From, p.From) && !fromOtherPod && is(s.To, p.To) && (anyPort || p.To.Port == s.To.Port)
	}
	// A masqueraded request matches by its real source too.
	return requests(p) || requests(p.Reverse()) || e.GetRealKind() == nodev1.RealKind_REAL_KIND_MASQUERADED && requests(flow.Of(e))
}

func (s Selector) request() *nodev1.TraceRequest {
	request := &nodev1.TraceRequest{Saddr: s.From.Addr.AsSlice(), Daddr: s.To.Addr.AsSlice(), VpcId: uint32(s.Vpc)}
	if s.Protocol != policy.AnyProtocol {
		request.Proto = new(uint32(s.Protocol))
	}
	if s.To.Port != 0 {
		request.Port = new(uint32(s.To.Port))
	}
	return request
}

// Resolve completes a selector. It looks up the Pods that the ends name. For an end
// with only an address, it finds the Pod within the Vpc of the other end, or else
// the destination's Service. It refuses Pods of two Vpcs if a trace between their
// addresses would show some other Pod's packets as theirs.
func (c *Cluster) Resolve(ctx context.Context, s Selector) (Selector, error) {
	var err error
	ends := []struct {
		*flow.End
		owner **nodev1.Pod
	}{{&s.From, &s.FromPod}, {&s.To, &s.ToPod}}
	for _, end := range ends {
		if end.Pod != "" && *end.owner == nil {
			if *end.owner, err = c.Pod(ctx, string(end.Pod)); err != nil {
				return s, err
			}
		}
	}
	// The source comes again because the destination may have settled its Vpc.
	for _, end := range append(ends, ends[0]) {
		s.complete()
		if *end.owner != nil || !end.Addr.IsValid() || end.End == &s.To && s.ToService != nil {
			continue
		}
		owners, err := c.owners(ctx, end.Addr, s.Vpc)
		if err != nil {
			return s, err
		}
		if len(owners) == 1 {
			*end.owner = owners[0]
		}
	}
	s.complete()
	switch reachesServices := s.Vpc == 0 || s.Vpc == policy.DefaultVpcID; {
	case s.ToService != nil && !reachesServices:
		return s, fmt.Errorf("%s cannot reach %s: it is in Vpc %s, and Services are in Vpc %s", s.Source(), s.Destination(), s.FromPod.GetVpc(), policy.DefaultVpc)
	case s.ToService == nil && s.ToPod == nil && s.To.Addr.IsValid() && reachesServices:
		s.ToService, err = c.serviceAt(ctx, s.Flow)
		s.complete()
		return s, err
	case !s.Isolated():
		return s, nil
	}
	owners, err := c.owners(ctx, s.To.Addr, s.Vpc)
	if err == nil && len(owners) > 0 {
		err = fmt.Errorf("%s cannot reach %s: Vpc %s is isolated from Vpc %s, and in it %s is the address of %s",
			s.From, s.To, s.FromPod.GetVpc(), s.ToPod.GetVpc(), s.To.Addr, owners[0].GetName())
	}
	return s, err
}

// complete copies into the Flow what is known of the ends. The packets travel in
// the source's Vpc, or if that is not known in the destination's.
func (s *Selector) complete() {
	port := s.To.Port
	s.Vpc = 0
	if s.ToService != nil {
		s.To, s.Vpc = flow.End{Addr: s.ToService.Addr}, policy.DefaultVpcID
	} else if s.ToPod != nil {
		s.To, s.Vpc = PodEnd(s.ToPod), policy.VpcID(s.ToPod.GetVpcId())
	}
	if s.FromPod != nil {
		s.From, s.Vpc = PodEnd(s.FromPod), policy.VpcID(s.FromPod.GetVpcId())
	}
	s.To.Port = port
}

// owners lists the Pods at an address in a Vpc, or with zero in all of them.
func (c *Cluster) owners(ctx context.Context, addr netip.Addr, vpc policy.VpcID) ([]*nodev1.Pod, error) {
	pods, err := c.listPods(ctx, &nodev1.ListPodsRequest{Addresses: [][]byte{addr.AsSlice()}})
	return slices.DeleteFunc(pods, func(p *nodev1.Pod) bool { return vpc != 0 && p.GetVpcId() != uint32(vpc) }), err
}
