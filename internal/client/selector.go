package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Selector picks the packets of a flow, and their replies. What the Flow leaves
// out matches anything, and so does the source port. [Cluster.Resolve] fills in
// the rest, which a trace and a probe need.
type Selector struct {
	flow.Flow
	// Family is the one to select. If it is zero, Resolve takes IPv4 where both ends have it, and else
	// IPv6. It stays zero, for both, in a trace of Pods with the other end left out.
	Family policy.Family
	// FromPod and ToPod own the ends' addresses. Each is nil if no Pod does, or if
	// Pods of several Vpcs do.
	FromPod, ToPod *nodev1.Pod
	// FromGroup and ToGroup are set for an end that has no single address.
	FromGroup, ToGroup *Group
	// ToService is set if the destination is a Service's address.
	ToService *Service
	// ProbeSize, if set, is the size of a probe's IP packet, which may then not be fragmented.
	ProbeSize uint32
	// Capture asks a trace for the packets' bytes too. A recording has none.
	Capture Capture

	// hairpin marks the leg on which a Service leads a Pod back to itself.
	hairpin bool
	// outward says that the source is a Pod with a leased address, and the destination an address beyond its Vpc.
	outward bool
	// fromAddress and toAddress mark an end that was named by its address, and so is whichever Pod has that.
	fromAddress, toAddress bool
	// gone holds the followed Pods that have ended, with when that was last seen.
	gone map[string]time.Time
}

// side points to the fields of one end of a Selector.
type side struct {
	*flow.End
	pod       **nodev1.Pod
	group     **Group
	byAddress *bool
}

func (s *Selector) sides() [2]side {
	return [2]side{{&s.From, &s.FromPod, &s.FromGroup, &s.fromAddress}, {&s.To, &s.ToPod, &s.ToGroup, &s.toAddress}}
}

// followsPod reports whether the end is one Pod, whatever its address.
func (e side) followsPod() bool { return *e.pod != nil && !*e.byAddress }

// open reports whether the end is left out.
func (e side) open() bool { return *e.group == nil && !e.Addr.IsValid() && e.Name == "" }

// wide reports whether the kernel's filter lets through packets that s does not select.
func (s Selector) wide() bool {
	sides := s.sides()
	return s.ToService != nil || s.outward || slices.ContainsFunc(sides[:], func(e side) bool { return !e.open() && !e.Addr.IsValid() })
}

// PodEnd returns the end of a flow at a Pod, by its IPv4 address if it has one. A nil Pod gives the zero End.
func PodEnd(pod *nodev1.Pod) flow.End {
	addr, _ := netip.AddrFromSlice(pod.GetAddress())
	return flow.End{Pod: policy.PodName(pod.GetName()), Addr: addr}
}

// Source names the source by its group or Pod, else by its address, else as "any".
func (s Selector) Source() string { return s.sides()[0].String() }

// Destination names the destination by its Service, or else as Source does.
func (s Selector) Destination() string {
	if s.ToService != nil {
		return "Service " + s.ToService.Name
	}
	return s.sides()[1].String()
}

func (e side) String() string {
	switch {
	case *e.group != nil:
		return (*e.group).Name.String()
	case e.Pod == "" && e.open() && e.Workload != "":
		return reach.Spell(e.Workload.Ref())
	case e.Pod == "" && e.open():
		return "any"
	}
	return e.End.String()
}

// String reads like "shop/batch → shop/db  tcp/5432". It ends with the family if that is IPv6.
func (s Selector) String() string {
	words := strings.TrimSpace(s.Source() + " → " + s.Destination() + "  " + s.Port())
	if s.Family == policy.IPv6 {
		words += "  IPv6"
	}
	return words
}

// Port reads like "tcp/5432", "icmp" or "port 53". It is empty if s selects all of them.
func (s Selector) Port() string {
	switch {
	case s.Protocol != policy.AnyProtocol:
		return s.Service()
	case s.To.Port != 0:
		return "port " + strconv.Itoa(int(s.To.Port))
	}
	return ""
}

// NodeOf returns the node of the named Pod if it is one of the ends, or else "".
func (s Selector) NodeOf(pod string) string {
	for _, e := range s.sides() {
		if member := (*e.group).pod(pod); member != nil {
			return member.GetNode()
		}
		if *e.pod != nil && (*e.pod).GetName() == pod {
			return (*e.pod).GetNode()
		}
	}
	return ""
}

// Namespaces returns those of the Pods, groups and Service at the ends of a resolved selector.
func (s Selector) Namespaces() (namespaces []string) {
	for _, e := range s.sides() {
		if *e.group != nil {
			namespaces = append(namespaces, (*e.group).Name.OwnNamespace())
		} else if *e.pod != nil {
			namespaces = append(namespaces, PodEnd(*e.pod).Pod.Namespace())
		}
	}
	if s.ToService != nil {
		namespace, _, _ := strings.Cut(s.ToService.Name, "/")
		namespaces = append(namespaces, namespace)
	}
	return namespaces
}

// Isolated reports whether the ends are Pods of different Vpcs.
func (s Selector) Isolated() bool {
	return s.FromPod != nil && s.ToPod != nil && s.FromPod.GetVpcId() != s.ToPod.GetVpcId()
}

// Selects reports whether s picks an event's packet. It follows bpf/trace.h, and knows
// Pods by their names too.
func (s Selector) Selects(e *nodev1.Event) bool {
	return s.selectsAs(e, flow.OfPacket(e)) || flow.Translated(e) && s.selectsAs(e, flow.BeyondHook(e))
}

// selectsAs is Selects for the packet's addresses on one side of its hook.
func (s Selector) selectsAs(e *nodev1.Event, p flow.Flow) bool {
	sides := s.sides()
	if s.Vpc != 0 && s.Vpc != p.Vpc || s.Family != 0 && p.From.Addr.IsValid() && s.Family != p.Family() {
		return false
	}
	if !p.From.Addr.IsValid() {
		// A frame that is not IP belongs to every trace of its Pod.
		return sides[0].open() && sides[1].open() || s.NodeOf(string(cmp.Or(p.From.Pod, p.To.Pod))) != ""
	}
	requests := func(p flow.Flow) bool {
		anyPort := s.To.Port == 0 || !p.Protocol.HasPorts() || p.From.Port|p.To.Port == 0
		fromOtherPod := s.hairpin && p.From.Pod != "" && p.From.Addr != s.To.Addr
		protocol := s.Protocol == policy.AnyProtocol || s.Protocol == p.Protocol || s.Protocol == policy.ICMP && p.Protocol == p.Family().ICMP()
		return protocol && (anyPort || p.To.Port == s.To.Port) &&
			!fromOtherPod && s.is(sides[1], p.To, p.Vpc) && s.is(sides[0], p.From, p.Vpc)
	}
	if quoted, ok := flow.Quoted(e); ok && (requests(quoted) || requests(quoted.Reverse())) {
		return true
	} else if !ok && flow.IsICMPError(e) && s.is(sides[0], p.To, p.Vpc) {
		return true // An older agent does not report the quote, but the kernel has matched it.
	}
	// A masqueraded request matches by its real source too.
	return requests(p) || requests(p.Reverse()) || e.GetRealKind() == nodev1.RealKind_REAL_KIND_MASQUERADED && requests(flow.Of(e))
}

// is reports whether an end of a packet is the wanted one.
func (s *Selector) is(want side, got flow.End, vpc policy.VpcID) bool {
	switch {
	case *want.group != nil:
		return (*want.group).has(got, vpc)
	case !want.Addr.IsValid():
		return want.Name == "" || want.Name == got.Name
	}
	// The name catches what a Pod sends under another address.
	return got.Pod != "" && got.Pod == want.Pod || s.isAt(want, got.Addr) && !s.inherited(want, got)
}

// inherited reports whether an end of a packet has a followed Pod's address, and is not that Pod.
func (s *Selector) inherited(want side, got flow.End) bool {
	return want.followsPod() && got.Pod != want.Pod && s.isAt(want, got.Addr) && (got.Pod != "" || s.Gone(string(want.Pod)))
}

// isOfHeir reports whether a packet that the kernel chose by a followed Pod's address is another Pod's.
func (s Selector) isOfHeir(e *nodev1.Event) bool {
	p := flow.OfPacket(e)
	for _, want := range s.sides() {
		if p.From.Pod != want.Pod && p.To.Pod != want.Pod && (s.inherited(want, p.From) || s.inherited(want, p.To)) {
			return true
		}
	}
	return false
}

// request returns the one filter that a node needs for all of s, since it has few. The filter
// is open where Pods may join, so that it has their first packets.
func (s Selector) request() *nodev1.TraceRequest {
	to, proto := s.To, s.Protocol
	if s.ToService != nil {
		to.Addr = netip.Addr{}
		for _, leg := range s.Legs() {
			// Only a hairpin has another source, and the trace's source is an end of it too.
			if leg.To.Port != to.Port || leg.hairpin {
				to.Port = 0
			}
		}
	}
	request := &nodev1.TraceRequest{Saddr: s.From.Addr.AsSlice(), Daddr: to.Addr.AsSlice(), VpcId: uint32(s.Vpc), Outcomes: true}
	if s.leavesVpc() {
		// The leased address matches the Pod's packets in its own Vpc too.
		request.Saddr, request.VpcId = s.leased().AsSlice(), 0
	}
	sides := s.sides()
	request.Family, request.SecondSaddr, request.SecondDaddr = uint32(s.Family), s.secondAddress(sides[0]).AsSlice(), s.secondAddress(sides[1]).AsSlice()
	if proto != policy.AnyProtocol {
		request.Proto = new(uint32(proto))
	}
	if to.Port != 0 {
		request.Port = new(uint32(to.Port))
	}
	return request
}

// Resolve completes a selector. It looks up what the ends name. For an end
// with only an address, it finds the Pod within the Vpc of the other end, or else
// the destination's Service. It refuses Pods of two Vpcs if a trace between their
// addresses would show some other Pod's packets as theirs.
func (c *Cluster) Resolve(ctx context.Context, s Selector) (Selector, error) {
	var err error
	ends := s.sides()
	s.outward = false
	for _, end := range ends {
		if err := c.lookUp(ctx, &s, end); err != nil {
			return s, err
		}
		*end.byAddress = *end.byAddress || *end.pod == nil && end.Addr.IsValid() && (end.End == &s.From || s.ToService == nil)
	}
	if s.Via != "" && s.ToService == nil && s.ToPod == nil && !s.To.Addr.IsValid() {
		// The source's hooks see only the Service that it dials, not the workload behind that.
		if s.ToService, err = c.Service(ctx, s.Via); err != nil {
			return s, err
		}
		if s.ToGroup = nil; len(s.ToService.Select(s.Protocol, s.To.Port)) == 0 {
			s.To.Port = 0
		}
	}
	if s.FromGroup.hookless() && s.ToGroup.hookless() {
		why := "both are nodes"
		if s.FromGroup.External() || s.ToGroup.External() {
			why = "neither is a Pod of this cluster"
		}
		unseen := fmt.Sprintf("no hook lies between %s and %s, since %s", s.Source(), s.Destination(), why)
		return s, errors.New(strings.Join(append(s.Notes(), unseen), "; "))
	}
	if err := c.settleFamily(ctx, &s); err != nil {
		return s, err
	}
	// The source comes again because the destination may have settled its Vpc.
	for _, end := range append(ends[:], ends[0]) {
		s.complete()
		if *end.pod != nil || !end.Addr.IsValid() || end.End == &s.To && s.ToService != nil {
			continue
		}
		owners, err := c.owners(ctx, end.Addr, s.Vpc)
		if err != nil {
			return s, err
		}
		if len(owners) == 1 {
			*end.pod = owners[0]
		}
	}
	s.complete()
	switch service := s.ToService; {
	case service != nil && service.overlay != nil && s.Vpc != 0 && s.Vpc != service.vpc():
		return s, fmt.Errorf("%s cannot reach %s, which belongs to Vpc %s", s.Source(), s.Destination(), service.overlay.Name)
	case service == nil && s.ToPod == nil && s.To.Addr.IsValid():
		err = c.placeDestination(ctx, &s)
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
	s.Vpc = s.ToGroup.vpc()
	if s.ToService != nil {
		s.To, s.Vpc = flow.End{Addr: s.ToService.Addr}, s.ToService.vpc()
	} else if s.ToPod != nil {
		s.To, s.Vpc = s.podEnd(s.ToPod), policy.VpcID(s.ToPod.GetVpcId())
	}
	if s.FromPod != nil {
		s.From, s.Vpc = s.podEnd(s.FromPod), policy.VpcID(s.FromPod.GetVpcId())
	} else if s.FromGroup != nil && (s.ToService == nil || s.FromGroup.vpc() != 0) {
		s.Vpc = s.FromGroup.vpc()
	}
	if s.To.Port = port; s.Protocol == policy.ICMP {
		s.Protocol = s.Family.ICMP()
	}
}

// sources returns the Pods that the source stands for.
func (s Selector) sources() []*nodev1.Pod {
	if s.FromPod != nil {
		return []*nodev1.Pod{s.FromPod}
	}
	return s.FromGroup.pods()
}

// owners lists the Pods at an address in a Vpc, or with zero in all of them.
func (c *Cluster) owners(ctx context.Context, addr netip.Addr, vpc policy.VpcID) ([]*nodev1.Pod, error) {
	pods, err := c.listPods(ctx, &nodev1.ListPodsRequest{Addresses: [][]byte{addr.AsSlice()}})
	return slices.DeleteFunc(pods, func(p *nodev1.Pod) bool { return vpc != 0 && p.GetVpcId() != uint32(vpc) }), err
}
