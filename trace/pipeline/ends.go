//go:build linux

package pipeline

import (
	"net/netip"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// Ends is what a [Names] implements besides, on the same terms, to name workloads, Services,
// nodes and hosts. Without it, events name only Pods.
type Ends interface {
	// Own names the Pod that an endpoint id was given to.
	Own(endpoint uint32) trace.End
	// Peer names an address as that Pod knows it. The endpoint is zero at a hook that is no Pod's.
	Peer(endpoint, vpcID uint32, addr netip.Addr) trace.End
	// Service returns NAMESPACE/NAME of the Service that a flow dials.
	Service(vpcID uint32, proto uint8, dialled netip.AddrPort) string

	// Awaits reports whether an address may be that of a Pod that the node has yet to learn of.
	Awaits(vpcID uint32, addr netip.Addr) bool
	// LastArrival returns when the node last learned of a Pod.
	LastArrival() time.Time
	// Arrived returns the Pod that had an address at a recent time, unknown to the node then,
	// or nil. spoke says that the address is known to have sent a packet. The result never changes.
	Arrived(vpcID uint32, addr netip.Addr, at time.Time, spoke bool) *trace.End
}

// podsOnly is the Ends of a Names that has none.
type podsOnly struct{ Names }

func (p podsOnly) Own(endpoint uint32) trace.End { return trace.End{Pod: p.PodOf(endpoint)} }

func (p podsOnly) Peer(_, vpcID uint32, addr netip.Addr) trace.End {
	return trace.End{Pod: p.PodAt(vpcID, addr)}
}

func (podsOnly) Service(uint32, uint8, netip.AddrPort) string           { return "" }
func (podsOnly) Awaits(uint32, netip.Addr) bool                         { return false }
func (podsOnly) LastArrival() time.Time                                 { return time.Unix(0, 0) }
func (podsOnly) Arrived(uint32, netip.Addr, time.Time, bool) *trace.End { return nil }

func endsOf(names Names) Ends {
	if ends, ok := names.(Ends); ok {
		return ends
	}
	return podsOnly{names}
}

// maxEnds is how many ends an endNamer remembers before it starts over.
const maxEnds = 1 << 14

// endNamer gives all visits of an end the same immutable value. It belongs to one goroutine.
type endNamer struct {
	Ends
	shared map[endKey]*trace.End
}

// endKey only spreads the ends out: share compares the names.
type endKey struct {
	addr  bpf.Address
	scope uint32
}

func newEndNamer(names Names) *endNamer {
	return &endNamer{Ends: endsOf(names), shared: map[endKey]*trace.End{}}
}

func (n *endNamer) own(endpoint uint32) *trace.End {
	return n.share(endKey{scope: endpoint}, n.Own(endpoint))
}

// peer takes the address as the maps hold it.
func (n *endNamer) peer(endpoint, vpcID uint32, addr bpf.Address) *trace.End {
	end := n.Peer(endpoint, vpcID, addr.Addr())
	if end.Name != "" {
		// Each Pod may have looked the address up by another name.
		return n.share(endKey{addr, endpoint}, end)
	}
	return n.share(endKey{addr, vpcID}, end)
}

// share returns nil for an end without a name.
func (n *endNamer) share(key endKey, end trace.End) *trace.End {
	if end == (trace.End{}) {
		return nil
	}
	if known := n.shared[key]; known != nil && *known == end {
		return known
	}
	if len(n.shared) >= maxEnds {
		clear(n.shared)
	}
	n.shared[key] = new(end)
	return n.shared[key]
}

// service names the Service of a visit's flow. The address and port are what the initiator
// dialled, as the maps hold them, or zero if the node's NAT has not replaced that.
func (n *endNamer) service(v *visit.Visit, dialledAddr bpf.Address, dialledPort uint16) string {
	proto, addr, port := v.Proto, v.Daddr, v.Dport
	switch q := v.Quote; {
	case !v.IsIP:
		return ""
	case q != nil:
		proto, addr, port = q.Proto, q.Daddr, q.Dport
	case nodev1.Direction(v.Direction) == nodev1.Direction_DIRECTION_REPLY:
		addr, port = v.Saddr, v.Sport
	}
	if dialledAddr.Addr().IsValid() {
		addr, port = dialledAddr, bpf.SwapPort(dialledPort)
	}
	return n.Service(v.VpcID, proto, netip.AddrPortFrom(addr.Addr(), port))
}
