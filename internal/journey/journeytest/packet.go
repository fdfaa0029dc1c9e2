// Package journeytest builds the events that an agent would report of a packet.
package journeytest

import (
	"net/netip"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/trace"
)

// Packet holds the fields that all events of one packet share.
type Packet struct{ *nodev1.Event }

// SYN returns the first packet from shop/batch to shop/db:5432.
func SYN(ipID uint32) Packet {
	return Packet{&nodev1.Event{
		VpcId: 7, Epoch: 14, EtherType: 0x0800, Proto: 6, IpId: ipID, TcpSeq: 1000, TcpFlags: event.SYN,
		SrcPod: "shop/batch", Saddr: []byte{10, 0, 1, 5}, Sport: 40000,
		DstPod: "shop/db", Daddr: []byte{10, 0, 2, 7}, Dport: 5432,
		Direction: nodev1.Direction_DIRECTION_REQUEST,
	}}
}

// SYN6 is SYN over IPv6, with long addresses.
func SYN6(digest uint32) Packet {
	p := SYN(0)
	p.EtherType, p.Digest = event.EtherTypeIPv6, digest
	p.Saddr = netip.MustParseAddr("2001:db8:85a3:8d3:1319:8a2e:7e1b:9f31").AsSlice()
	p.Daddr = netip.MustParseAddr("2001:db8:85a3:8d4:aaaa:8a2e:7e1b:1234").AsSlice()
	return p
}

// Reply returns the SYN,ACK that answers p.
func (p Packet) Reply() Packet {
	r := proto.CloneOf(p.Event)
	r.SrcPod, r.Saddr, r.Sport, r.DstPod, r.Daddr, r.Dport = p.DstPod, p.Daddr, p.Dport, p.SrcPod, p.Saddr, p.Sport
	r.IpId, r.TcpSeq, r.TcpFlags, r.Direction = 0, 9000, event.SYN|event.ACK, nodev1.Direction_DIRECTION_REPLY
	return Packet{r}
}

// Step is what differs between the events of a visit.
type Step struct {
	Reason       trace.Reason
	Verdict      nodev1.Verdict
	Policy, Rule string
}

// Pass returns a step that lets the packet go on.
func Pass(reason trace.Reason) Step {
	return Step{Reason: reason, Verdict: nodev1.Verdict_VERDICT_PASS}
}

// Drop returns a step that drops the packet.
func Drop(reason trace.Reason) Step {
	return Step{Reason: reason, Verdict: nodev1.Verdict_VERDICT_DROP}
}

// Redirect returns a step that sends the packet on.
func Redirect(reason trace.Reason) Step {
	return Step{Reason: reason, Verdict: nodev1.Verdict_VERDICT_REDIRECT}
}

// By names the object and rule that decided.
func (s Step) By(policy, rule string) Step {
	s.Policy, s.Rule = policy, rule
	return s
}

// Egress returns a visit to pod_egress that begins at the given Unix time, with
// a step every microsecond. The time also serves as the visit's id.
func (p Packet) Egress(at time.Duration, steps ...Step) []*nodev1.Event {
	return p.visit(nodev1.Hook_HOOK_POD_EGRESS, trace.EnterPodEgress, at, steps)
}

// Tunnel is Egress for vxlan_ingress, which redirects to the Pod.
func (p Packet) Tunnel(at time.Duration) []*nodev1.Event {
	return p.visit(nodev1.Hook_HOOK_VXLAN_INGRESS, trace.EnterVXLANIngress, at, []Step{Redirect(trace.RedirectIfindex)})
}

// Ingress is Egress for pod_ingress.
func (p Packet) Ingress(at time.Duration, steps ...Step) []*nodev1.Event {
	return p.visit(nodev1.Hook_HOOK_POD_INGRESS, trace.EnterPodIngress, at, steps)
}

// KernelDrop returns the visit in which the kernel drops the packet.
func (p Packet) KernelDrop(at time.Duration, where nodev1.Place, passage nodev1.Passage, cause nodev1.EventCause) []*nodev1.Event {
	e := p.visit(nodev1.Hook_HOOK_KERNEL, trace.KernelDrop, at, nil)[0]
	e.Verdict, e.Where, e.Passage, e.Cause = nodev1.Verdict_VERDICT_DROP, where, passage, cause
	return []*nodev1.Event{e}
}

// Unreachable returns the ICMP error of that code with which a router answers p.
func (p Packet) Unreachable(code uint32) Packet {
	r := p.Reply()
	r.SrcPod, r.Saddr, r.Sport, r.Dport, r.TcpSeq, r.TcpFlags = "", []byte{192, 0, 2, 1}, 0, 0, 0, 0
	r.Proto, r.IcmpType, r.IcmpCode = 1, 3, code
	r.QuotedProto, r.QuotedDaddr, r.QuotedSport, r.QuotedDport = p.Proto, p.Daddr, p.Sport, p.Dport
	return r
}

func (p Packet) visit(hook nodev1.Hook, enter trace.Reason, at time.Duration, steps []Step) []*nodev1.Event {
	var events []*nodev1.Event
	for i, step := range append([]Step{Pass(enter)}, steps...) {
		e := proto.CloneOf(p.Event)
		e.Time, e.Visit, e.Hook = int64(at+time.Duration(i)*time.Microsecond), uint64(at), hook
		e.Reason, e.Verdict, e.Policy, e.Rule = uint32(step.Reason), step.Verdict, step.Policy, step.Rule
		events = append(events, e)
	}
	return events
}
