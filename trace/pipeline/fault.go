//go:build linux

package pipeline

import (
	"net/netip"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
)

// Fault is a packet that the kernel dropped, or a flow that was refused.
type Fault struct {
	// Cause is what the programs can tell.
	Cause nodev1.EventCause
	// Where is unspecified for a refusal.
	Where nodev1.Place
	// Pod is the NAMESPACE/NAME of a dropped packet's destination, if that is a Pod.
	Pod string
	// To is a dropped packet's destination, or what a refused flow had dialled.
	To       netip.AddrPort
	Protocol uint8
}

func (n *namer) diagnose(f Fault) Decision {
	if n.diagnoser == nil {
		return Decision{Cause: f.Cause}
	}
	return n.diagnoser(f)
}

// refusal describes the flow that a reset or an ICMP error refuses.
func refusal(raw *bpf.Visit) Fault {
	addr, port, protocol := raw.Src, raw.Sport, raw.Proto
	if q := &raw.Quote; q.Daddr.Addr().IsValid() {
		addr, port, protocol = q.Daddr, q.Dport, q.Proto
	}
	return Fault{Cause: refusalCause(raw), To: netip.AddrPortFrom(addr.Addr(), bpf.SwapPort(port)), Protocol: protocol}
}
