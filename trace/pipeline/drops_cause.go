//go:build linux

package pipeline

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// reasonsOf lists the kernel's reasons under the cause that they stand for.
var reasonsOf = map[nodev1.EventCause][]string{
	nodev1.EventCause_EVENT_CAUSE_FIREWALL:          {"netfilter_drop"},
	nodev1.EventCause_EVENT_CAUSE_NO_ROUTE:          {"ip_innoroutes", "ip_outnoroutes", "ip_inaddrerrors"},
	nodev1.EventCause_EVENT_CAUSE_TOO_BIG:           {"pkt_too_big"},
	nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING:     {"no_socket"},
	nodev1.EventCause_EVENT_CAUSE_ACCEPT_QUEUE_FULL: {"tcp_listen_overflow"},
	nodev1.EventCause_EVENT_CAUSE_NO_NEIGHBOUR:      {"neigh_failed", "neigh_queuefull"},
	nodev1.EventCause_EVENT_CAUSE_REVERSE_PATH:      {"ip_rpfilter"},
	nodev1.EventCause_EVENT_CAUSE_BUFFER_FULL:       {"socket_rcvbuff", "socket_backlog", "tcp_ofo_drop"},
	nodev1.EventCause_EVENT_CAUSE_OTHER_PROGRAM:     {"tc_ingress", "tc_egress"},
	nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED:      nil,
	nodev1.EventCause_EVENT_CAUSE_KERNEL:            nil,
	nodev1.EventCause_EVENT_CAUSE_QUEUE_FULL: {
		"cpu_backlog", "full_ring", "qdisc_drop", "qdisc_burst_drop", "qdisc_overlimit", "qdisc_congested", "cake_flood", "fq_band_limit", "fq_flow_limit",
		"qdisc_drop_generic", "qdisc_drop_overlimit", "qdisc_drop_congested", "qdisc_drop_maxflows", "qdisc_drop_flood_protection",
		"qdisc_drop_band_limit", "qdisc_drop_flow_limit",
	},
	nodev1.EventCause_EVENT_CAUSE_MALFORMED: {"ip_csum", "tcp_csum", "udp_csum", "icmp_csum", "skb_csum", "ip_inhdr", "pkt_too_small", "hdr_trunc", "ipv6_bad_exthdr"},
}

// DropCauses lists, in no order, the causes that a DropCount can have.
func DropCauses() []nodev1.EventCause { return slices.Collect(maps.Keys(reasonsOf)) }

// dropCause returns what the kernel's reason and the packet say of a drop's cause.
func dropCause(kind bpf.DropKind, reason string) nodev1.EventCause {
	switch {
	case kind.Finding == bpf.FoundNoRoute:
		return nodev1.EventCause_EVENT_CAUSE_NO_ROUTE
	case kind.Finding == bpf.FoundTTL:
		return nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED
	case kind.Finding == bpf.FoundPeerMTU, kind.Finding == bpf.FoundRouteMTU:
		return nodev1.EventCause_EVENT_CAUSE_TOO_BIG
	case kind.Tunnelled != 0 && reason == "no_socket":
		// The missing socket is the tunnel's, and not that of the port in the event.
		return nodev1.EventCause_EVENT_CAUSE_KERNEL
	}
	for cause, reasons := range reasonsOf {
		if slices.Contains(reasons, reason) {
			return cause
		}
	}
	return nodev1.EventCause_EVENT_CAUSE_KERNEL
}

// dropNote says what an event's other fields do not, after the diagnosis if there is one.
func dropNote(raw *bpf.KernelDrop, reason, diagnosis string) string {
	var notes []string
	if diagnosis != "" {
		notes = append(notes, diagnosis)
	}
	if raw.Kind.Finding == bpf.FoundPeerMTU {
		notes = append(notes, "That is the MTU at the other end of this veth")
	}
	switch {
	case reason == "ipv6disabled":
		notes = append(notes, "IPv6 is turned off on that interface: see its sysctl disable_ipv6")
	case reason == "ip_inaddrerrors" && raw.Flow.Daddr.Addr().Is4():
		notes = append(notes, "Forwarding may be turned off: see the sysctl net.ipv4.ip_forward")
	case reason == "ip_inaddrerrors":
		notes = append(notes, "Forwarding may be turned off: see the sysctl net.ipv6.conf.all.forwarding")
	}
	if raw.Kind.Tunnelled != 0 {
		notes = append(notes, fmt.Sprintf("It was inside the tunnel's UDP packet from %s to %s", bpf.ToAddr(raw.OuterSaddr), bpf.ToAddr(raw.OuterDaddr)))
	}
	if addr := raw.Dialled.Addr.Addr(); addr.IsValid() {
		dialled := addr.String()
		if policy.Protocol(raw.Flow.Proto).HasPorts() {
			dialled = netip.AddrPortFrom(addr, bpf.SwapPort(raw.Dialled.Port)).String()
		}
		notes = append(notes, "Before NAT, the flow went to "+dialled)
	}
	return strings.Join(notes, ". ")
}
