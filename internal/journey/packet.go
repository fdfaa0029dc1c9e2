package journey

import (
	"net/netip"
	"strconv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

const (
	icmpEchoReply    = 0
	icmpUnreachable  = 3
	icmpEchoRequest  = 8
	icmpTimeExceeded = 11
)

// headersOf returns an event's packet as a flow from its sender. It leaves out the
// Pods' names, which not every hook knows.
func headersOf(e *nodev1.Event) flow.Flow { return flow.OfPacket(e).Unnamed() }

// hosts keeps only the addresses, which is all that an ICMP error shares with the
// packet that caused it.
func hosts(f flow.Flow) flow.Flow {
	f.Protocol, f.From.Port, f.To.Port = policy.AnyProtocol, 0, 0
	return f
}

// packetID is what every hook sees alike of one packet.
type packetID struct {
	flow                  flow.Flow
	etherType, id, offset uint32
	seq, flags            uint32
}

func packetOf(e *nodev1.Event, f flow.Flow) packetID {
	p := packetID{flow: f, etherType: e.GetEtherType(), id: e.GetIpId(), offset: e.GetFragmentOffset()}
	if p.offset == 0 && protocol(e).HasPorts() {
		p.seq, p.flags = e.GetTcpSeq(), e.GetTcpFlags()
	} else {
		// These ports are not in the packet, and only some hooks look them up.
		p.flow.From.Port, p.flow.To.Port = 0, 0
	}
	return p
}

func protocol(e *nodev1.Event) policy.Protocol { return policy.Protocol(e.GetProto() & 0xff) }

func isICMP(e *nodev1.Event, icmpType uint32) bool {
	return protocol(e) == policy.ICMP && e.GetFragmentOffset() == 0 && e.GetIcmpType() == icmpType
}

// opens reports whether the packet can only be a request.
func opens(e *nodev1.Event) bool {
	return protocol(e) == policy.TCP && event.IsSYN(e.GetTcpFlags()) || isICMP(e, icmpEchoRequest)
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
	saddr, _ := netip.AddrFromSlice(probe.GetSaddr())
	return j.packet.flow.From.Addr == saddr && j.packet.id == probe.GetIpId() && uint32(j.flow.From.Port) == probe.GetSport()
}
