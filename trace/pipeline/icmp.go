//go:build linux

package pipeline

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// quote returns what an ICMP error quotes, and nil for any other packet.
func (n *namer) quote(raw *bpf.Visit) *visit.Quote {
	q := &raw.Quote
	if !q.Daddr.Addr().IsValid() {
		return nil
	}
	return &visit.Quote{
		To: n.ends.peer(raw.Endpoint, raw.VpcId, q.Daddr), Daddr: q.Daddr,
		Sport: bpf.SwapPort(q.Sport), Dport: bpf.SwapPort(q.Dport), MTU: q.Mtu, Proto: q.Proto,
	}
}

// refusalCause says why a packet refuses its flow. A TCP reset does not tell.
func refusalCause(raw *bpf.Visit) nodev1.EventCause {
	family := policy.FamilyOf(raw.Dst.Addr())
	if policy.Protocol(raw.Proto) != family.ICMP() {
		return nodev1.EventCause_EVENT_CAUSE_UNSPECIFIED
	}
	return event.ICMPError{
		Family: family, Type: uint32(raw.IcmpType), Code: uint32(raw.IcmpCode), Quoted: policy.Protocol(raw.Quote.Proto), FromTarget: raw.Src == raw.Quote.Daddr,
	}.Cause()
}
