package journey

import (
	"net/netip"
	"slices"
	"strconv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

const (
	tcpSYN = 0x02
	tcpACK = 0x10

	icmpEchoReply    = 0
	icmpUnreachable  = 3
	icmpEchoRequest  = 8
	icmpTimeExceeded = 11
	icmpBadParameter = 12
)

// flowID is one direction of a flow.
type flowID struct {
	vpc, proto   uint32
	saddr, daddr netip.Addr
	sport, dport uint32
}

func flowOf(e *nodev1.Event) flowID {
	saddr, _ := netip.AddrFromSlice(e.GetSaddr())
	daddr, _ := netip.AddrFromSlice(e.GetDaddr())
	return flowID{e.GetVpcId(), e.GetProto(), saddr, daddr, e.GetSport(), e.GetDport()}
}

func (f flowID) reversed() flowID {
	return flowID{f.vpc, f.proto, f.daddr, f.saddr, f.dport, f.sport}
}

// hosts keeps only the addresses, which is all that an ICMP error shares with the
// packet that caused it.
func (f flowID) hosts() flowID { return flowID{vpc: f.vpc, saddr: f.saddr, daddr: f.daddr} }

// packetID is what every hook sees alike of one packet.
type packetID struct {
	flow                  flowID
	etherType, id, offset uint32
	seq, flags            uint32
}

func packetOf(e *nodev1.Event, flow flowID) packetID {
	p := packetID{flow: flow, etherType: e.GetEtherType(), id: e.GetIpId(), offset: e.GetFragmentOffset()}
	if p.offset == 0 && protocol(e).HasPorts() {
		p.seq, p.flags = e.GetTcpSeq(), e.GetTcpFlags()
	} else {
		// These ports are not in the packet, and only some hooks look them up.
		p.flow.sport, p.flow.dport = 0, 0
	}
	return p
}

func protocol(e *nodev1.Event) policy.Protocol { return policy.Protocol(e.GetProto() & 0xff) }

func isICMP(e *nodev1.Event, types ...uint32) bool {
	return protocol(e) == policy.ICMP && e.GetFragmentOffset() == 0 && slices.Contains(types, e.GetIcmpType())
}

// IsICMPError reports whether the event's packet is about another packet.
func IsICMPError(e *nodev1.Event) bool {
	return isICMP(e, icmpUnreachable, icmpTimeExceeded, icmpBadParameter)
}

// opens reports whether the packet can only be a request.
func opens(e *nodev1.Event) bool {
	return protocol(e) == policy.TCP && e.GetTcpFlags()&(tcpSYN|tcpACK) == tcpSYN || isICMP(e, icmpEchoRequest)
}

// Label names the kind of packet in a word or two, such as "SYN", "echo reply",
// "udp" or "frag +1480".
func Label(e *nodev1.Event) string {
	switch {
	case e.GetFragmentOffset() > 0:
		return "frag +" + strconv.FormatUint(uint64(e.GetFragmentOffset()), 10)
	case protocol(e) == policy.TCP && e.GetTcpFlags() != 0:
		return string(trace.AppendTCPFlags(nil, e.GetTcpFlags()))
	case isICMP(e, icmpEchoRequest):
		return "echo"
	case isICMP(e, icmpEchoReply):
		return "echo reply"
	case isICMP(e, icmpUnreachable):
		return "unreachable"
	case isICMP(e, icmpTimeExceeded):
		return "time exceeded"
	}
	return trace.ProtoName(e)
}

// Is reports whether the journey is that of the given probe.
func (j *Journey) Is(probe *nodev1.ProbeResponse) bool {
	e := j.Packet()
	saddr, _ := netip.AddrFromSlice(probe.GetSaddr())
	return j.packet.flow.saddr == saddr && j.packet.id == probe.GetIpId() && e.GetSport() == probe.GetSport()
}
