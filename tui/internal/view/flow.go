package view

import (
	"net/netip"
	"strconv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Flow is what one view hands another: the ends of a flow, its initiator first.
// Whatever is left out matches anything.
type Flow struct {
	From, To End
	// Proto is policy.AnyProtocol to match all: zero is a protocol of its own.
	Proto policy.Protocol
	// VpcID is zero when it is not known.
	VpcID uint32
	// At is where the flow was judged, if the view knows.
	At Place
}

// Place is a Pod's hook at one time.
type Place struct {
	Node, Pod string
	Epoch     uint32
}

// End is one end of a flow.
type End struct {
	// Pod is NAMESPACE/NAME.
	Pod     string
	Address netip.Addr
	Port    uint16
}

// String names the end as briefly as it can.
func (e End) String() string {
	switch {
	case e.Pod != "":
		return e.Pod
	case e.Address.IsValid():
		return e.Address.String()
	}
	return "anywhere"
}

// Socket returns the end's address, with its port if it has one.
func (e End) Socket() string {
	switch {
	case !e.Address.IsValid():
		return ""
	case e.Port == 0:
		return e.Address.String()
	}
	return netip.AddrPortFrom(e.Address, e.Port).String()
}

// Service reads like "tcp/5432" or "icmp".
func (f Flow) Service() string {
	if f.To.Port == 0 {
		return f.Proto.String()
	}
	return f.Proto.String() + "/" + strconv.Itoa(int(f.To.Port))
}

// EventFlow returns the flow of an event's packet, be that a request or a reply.
func EventFlow(e *nodev1.Event) Flow {
	f := Flow{From: End{Pod: e.GetSrcPod()}, To: End{Pod: e.GetDstPod()}, Proto: policy.AnyProtocol, VpcID: e.GetVpcId()}
	f.From.Address, _ = netip.AddrFromSlice(e.GetSaddr())
	f.To.Address, _ = netip.AddrFromSlice(e.GetDaddr())
	if f.From.Address.IsValid() {
		f.Proto = policy.Protocol(e.GetProto() & 0xff)
	}
	if f.Proto.HasPorts() {
		f.From.Port, f.To.Port = uint16(e.GetSport()&0xffff), uint16(e.GetDport()&0xffff)
	}
	if e.GetDirection() == nodev1.Direction_DIRECTION_REPLY {
		return f.Reverse()
	}
	return f
}

// Reverse returns the flow as the other end would name it.
func (f Flow) Reverse() Flow {
	f.From, f.To = f.To, f.From
	return f
}
