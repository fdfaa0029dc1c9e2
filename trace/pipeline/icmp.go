//go:build linux

package pipeline

import (
	"golang.org/x/sys/unix"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// quote returns what an ICMP error quotes, and nil for any other packet.
func (n *namer) quote(raw *bpf.Visit) *visit.Quote {
	q := &raw.Quote
	if q.Daddr == 0 {
		return nil
	}
	to := bpf.ToAddr(q.Daddr)
	return &visit.Quote{
		Pod: n.names.PodAt(raw.VpcId, to), Daddr: to.As4(),
		Sport: bpf.SwapPort(q.Sport), Dport: bpf.SwapPort(q.Dport), MTU: q.Mtu, Proto: q.Proto,
	}
}

// refusalCause says why a packet refuses its flow. A TCP reset does not tell.
func refusalCause(raw *bpf.Visit) nodev1.EventCause {
	const (
		timeExceeded = 11
		// The codes of "destination unreachable".
		noProtocol, noPort                        = 2, 3
		netProhibited, hostProhibited, prohibited = 9, 10, 13
	)
	switch {
	case raw.Proto != unix.IPPROTO_ICMP:
		return nodev1.EventCause_EVENT_CAUSE_UNSPECIFIED
	case raw.IcmpType == timeExceeded:
		return nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED
	// Only UDP has this answer for a closed port. For the others it is a firewall's.
	case raw.IcmpCode == noPort && raw.Saddr == raw.Quote.Daddr && raw.Quote.Proto == unix.IPPROTO_UDP:
		return nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING
	}
	switch raw.IcmpCode {
	case noProtocol, noPort, netProhibited, hostProhibited, prohibited:
		return nodev1.EventCause_EVENT_CAUSE_REJECTED
	}
	return nodev1.EventCause_EVENT_CAUSE_UNREACHABLE
}
