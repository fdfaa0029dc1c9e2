// Package flow names a flow by its two ends, as its initiator opened it. Events and
// conntrack rows become flows here, so that no other package turns a reply around.
package flow

import (
	"cmp"
	"net/netip"
	"strconv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// FirstProbePort is the lowest source port of a probe. It lies above Linux's ephemeral
// range, so that a probe does not land on one of the Pod's own connections.
const FirstProbePort = 61000

// End is one end of a flow. What is not known of it is zero.
type End struct {
	Pod      policy.PodName
	Workload policy.Workload
	// Name stands for an end that is no Pod: node/NAME, a [policy.External], or a DNS name.
	Name string
	Addr netip.Addr
	// Port is the identifier of an ICMP query, and zero for other protocols without ports.
	Port uint16
}

// String returns the Pod's name, else the workload's, else the end's other name, else the address, else "anywhere".
func (e End) String() string {
	switch {
	case e.Pod != "":
		return string(e.Pod)
	case e.Workload != "" && !e.Addr.IsValid():
		return e.Workload.Name()
	case e.Name != "":
		return e.Name
	case e.Addr.IsValid():
		return e.Addr.String()
	}
	return "anywhere"
}

// External returns the reference of the ExternalWorkload or remote Pod that the end is, if it is one.
func (e End) External() (policy.Ref, bool) { return policy.ExternalRef(e.Name) }

// ExternalName returns the end's Name if that is an External's, and else nothing.
func (e End) ExternalName() string {
	if _, ok := e.External(); ok {
		return e.Name
	}
	return ""
}

// PodOnly drops every name but the Pod's.
func (e End) PodOnly() End { return End{Pod: e.Pod, Addr: e.Addr, Port: e.Port} }

// AddrPort returns the end's address and port.
func (e End) AddrPort() netip.AddrPort { return netip.AddrPortFrom(e.Addr, e.Port) }

// Compare orders ends by Pod, address and port.
func (e End) Compare(o End) int {
	return cmp.Or(cmp.Compare(e.Pod, o.Pod), e.AddrPort().Compare(o.AddrPort()))
}

// Socket returns the end's address, with its port if it has one.
func (e End) Socket() string {
	switch {
	case !e.Addr.IsValid():
		return ""
	case e.Port == 0:
		return e.Addr.String()
	}
	return e.AddrPort().String()
}

// Flow is the packets between two ends. From is the initiator, as it was before any
// masquerade that the node knows of, and To is what it dialled.
type Flow struct {
	From, To End
	// Via is NAMESPACE/NAME of the Service that the initiator dialled, if that is known.
	Via string
	// Protocol is policy.AnyProtocol if it is not known: zero is a protocol of its own.
	Protocol policy.Protocol
	// Vpc is zero if it is not known.
	Vpc policy.VpcID
	// Sender and Backend are as in a [policy.Query], where a node has recorded them.
	Sender  policy.Sender
	Backend netip.AddrPort
}

// Family returns the family of the flow's addresses, or zero if it has none.
func (f Flow) Family() policy.Family { return policy.FamilyOf(cmp.Or(f.From.Addr, f.To.Addr)) }

// Dialled names the responder: its Pod, else svc/NAMESPACE/NAME of the Service that the
// initiator dialled, else as [End.String] does.
func (f Flow) Dialled() string {
	if f.Via != "" && f.To.Pod == "" {
		return "svc/" + f.Via
	}
	return f.To.String()
}

// OfPacket returns the ends of an event's packet, its sender first.
func OfPacket(e *nodev1.Event) Flow {
	end := func(pod, workload, name string, addr []byte, port uint32) End {
		a, _ := netip.AddrFromSlice(addr)
		return End{Pod: policy.PodName(pod), Workload: policy.Workload(workload), Name: name, Addr: a, Port: uint16(port)}
	}
	f := Flow{
		From:     end(e.GetSrcPod(), e.GetSrcWorkload(), e.GetSrcName(), e.GetSaddr(), e.GetSport()),
		To:       end(e.GetDstPod(), e.GetDstWorkload(), e.GetDstName(), e.GetDaddr(), e.GetDport()),
		Via:      e.GetService(),
		Protocol: policy.AnyProtocol, Vpc: policy.VpcID(e.GetVpcId()),
	}
	if f.From.Addr.IsValid() {
		f.Protocol = policy.Protocol(uint8(e.GetProto()))
	}
	return f
}

// Of returns the flow that an event's packet belongs to, be that a request or a reply.
func Of(e *nodev1.Event) Flow { return AsSeen(e).withRealEnds(e.GetRealKind(), realPeerOf(e)) }

// AsSeen is Of with the addresses that the hook saw in the packet.
func AsSeen(e *nodev1.Event) Flow {
	f := OfPacket(e)
	if quoted, ok := Quoted(e); ok {
		f = quoted.Reverse()
	}
	if e.GetDirection() == nodev1.Direction_DIRECTION_REPLY {
		return f.Reverse()
	}
	return f
}

// Quoted returns the ends of the packet that an ICMP error quotes, its sender first.
func Quoted(e *nodev1.Event) (Flow, bool) {
	to, ok := netip.AddrFromSlice(e.GetQuotedDaddr())
	if !ok {
		return Flow{}, false
	}
	f := OfPacket(e).Reverse()
	if f.To.Addr != to {
		f.To = End{Addr: to, Pod: policy.PodName(e.GetQuotedPod()), Workload: policy.Workload(e.GetQuotedWorkload()), Name: e.GetQuotedName()}
	}
	f.Protocol, f.From.Port, f.To.Port = policy.Protocol(uint8(e.GetQuotedProto())), uint16(e.GetQuotedSport()), uint16(e.GetQuotedDport())
	return f, true
}

// Unmasqueraded is OfPacket with the initiator's address and port from before a masquerade.
func Unmasqueraded(e *nodev1.Event) Flow {
	switch {
	case e.GetRealKind() != nodev1.RealKind_REAL_KIND_MASQUERADED:
		return OfPacket(e)
	case e.GetDirection() == nodev1.Direction_DIRECTION_REPLY:
		return AsSeen(e).from(realPeerOf(e)).Reverse()
	}
	return OfPacket(e).from(realPeerOf(e))
}

func realPeerOf(e *nodev1.Event) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(e.GetRealAddr())
	return netip.AddrPortFrom(addr, uint16(e.GetRealPort()))
}

func (f Flow) from(source netip.AddrPort) Flow {
	f.From.Addr, f.From.Port = source.Addr(), source.Port()
	return f
}

// withRealEnds applies what a node recorded of the flow's real peer.
func (f Flow) withRealEnds(kind nodev1.RealKind, peer netip.AddrPort) Flow {
	switch kind {
	case nodev1.RealKind_REAL_KIND_OWN_NODE:
		f.Sender, f.From.Pod, f.From.Workload = policy.SenderOwnNode, "", ""
	case nodev1.RealKind_REAL_KIND_MASQUERADED:
		f = f.from(peer)
		fallthrough
	case nodev1.RealKind_REAL_KIND_DIRECT:
		// A Pod's address says as much, and the flow then reads the same at both of its hooks.
		if f.From.Pod == "" {
			f.Sender = policy.SenderOther
		}
	case nodev1.RealKind_REAL_KIND_BACKEND, nodev1.RealKind_REAL_KIND_VPC_BACKEND:
		f.Backend = peer
	case nodev1.RealKind_REAL_KIND_UNTRANSLATED:
		f.Backend = f.To.AddrPort()
	case nodev1.RealKind_REAL_KIND_UNSPECIFIED, nodev1.RealKind_REAL_KIND_OUTSIDE:
	}
	return f
}

// Side returns whose rules an event's hook asks: the initiator's egress rules, or
// the responder's ingress rules. It reports false at a hook that is no Pod's.
func Side(e *nodev1.Event) (policy.Direction, bool) {
	leaving, reply := e.GetHook() == nodev1.Hook_HOOK_POD_EGRESS, e.GetDirection() == nodev1.Direction_DIRECTION_REPLY
	atPod := leaving || e.GetHook() == nodev1.Hook_HOOK_POD_INGRESS
	if leaving != reply {
		return policy.Egress, atPod
	}
	return policy.Ingress, atPod
}

// JudgedBy returns the Pod at whose hook an event happened, or nothing.
func JudgedBy(e *nodev1.Event) policy.PodName {
	if dir, atPod := Side(e); atPod {
		own, _ := Of(e).Ends(dir)
		return own.Pod
	}
	return ""
}

// WithoutIdentifier clears the ports of a protocol that has none, so that all
// pings between two ends are one flow.
func (f Flow) WithoutIdentifier() Flow {
	if !f.Protocol.HasPorts() {
		f.From.Port, f.To.Port = 0, 0
	}
	return f
}

// Unnamed keeps only what is in the packets, since not every node knows every name.
func (f Flow) Unnamed() Flow {
	f.From, f.To, f.Via = End{Addr: f.From.Addr, Port: f.From.Port}, End{Addr: f.To.Addr, Port: f.To.Port}, ""
	return f
}

// PodsOnly drops every name but the Pods'. Both hooks of a flow know those alike, and may differ on the rest.
func (f Flow) PodsOnly() Flow {
	f.From, f.To, f.Via = f.From.PodOnly(), f.To.PodOnly(), ""
	return f
}

// Reverse swaps the ends.
func (f Flow) Reverse() Flow {
	f.From, f.To = f.To, f.From
	return f
}

// Ends returns the end whose rules of a direction judge the flow, and then its peer.
func (f Flow) Ends(dir policy.Direction) (own, peer End) {
	if dir == policy.Egress {
		return f.From, f.To
	}
	return f.To, f.From
}

// Query returns what the rules of a direction are asked about the flow.
func (f Flow) Query(dir policy.Direction) policy.Query {
	_, peer := f.Ends(dir)
	q := policy.Query{Peer: peer.Addr, Protocol: f.Protocol}
	if dir == policy.Egress {
		q.Backend = f.Backend
	} else {
		q.Sender = f.Sender
		// A Pod's own address reaches its hook only when a Service has led the Pod to itself.
		if f.From.Pod != "" && f.From.Pod == f.To.Pod && f.From.Addr == f.To.Addr {
			q.Sender = policy.SenderOwnNode
		}
	}
	if f.Protocol.HasPorts() {
		q.Port = f.To.Port
	}
	return q
}

// Service reads like "tcp/5432" or "icmp".
func (f Flow) Service() string {
	if !f.Protocol.HasPorts() || f.To.Port == 0 {
		return f.Protocol.String()
	}
	return f.Protocol.String() + "/" + strconv.Itoa(int(f.To.Port))
}

// IsICMPError reports whether an event's packet is an ICMP error of either family. Such a packet
// belongs to the flow of the packet that it quotes, which only some events hold: see [Quoted].
func IsICMPError(e *nodev1.Event) bool {
	from, _ := netip.AddrFromSlice(e.GetSaddr())
	family, t := policy.FamilyOf(from), e.GetIcmpType()
	switch {
	case e.GetProto() != uint32(family.ICMP()) || e.GetFragmentOffset() != 0:
		return false
	case family == policy.IPv6:
		const unreachable, tooBig, timeExceeded, badParameter = 1, 2, 3, 4
		return t == unreachable || t == tooBig || t == timeExceeded || t == badParameter
	}
	const unreachable, timeExceeded, badParameter = 3, 11, 12
	return t == unreachable || t == timeExceeded || t == badParameter
}
