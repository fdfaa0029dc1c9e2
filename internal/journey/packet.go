package journey

import (
	"cmp"
	"net/netip"
	"strconv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

const echo = "echo"

// icmpLabels names the types of ICMP and of ICMPv6.
var icmpLabels = map[policy.Family]map[uint32]string{
	policy.IPv4: {8: echo, 0: "echo reply", 3: "unreachable", 11: "time exceeded"},
	policy.IPv6: {128: echo, 129: "echo reply", 1: "unreachable", 2: "too big", 3: "time exceeded", 134: "router advert", 137: "redirect"},
}

// headersOf returns an event's packet as a flow from its sender. It leaves out the
// Pods' names, which not every hook knows.
func headersOf(e *nodev1.Event) flow.Flow { return flow.OfPacket(e).Unnamed() }

// hosts keeps only the addresses, which is all that an ICMP error shares with the
// packet that caused it.
func hosts(f flow.Flow) flow.Flow {
	f.Protocol, f.From.Port, f.To.Port = policy.AnyProtocol, 0, 0
	return f
}

// packetID is what every hook sees alike of one packet. Packets that share it are joined in their order.
type packetID struct {
	flow                  flow.Flow
	etherType, id, offset uint32
	seq, flags            uint32
}

func packetOf(e *nodev1.Event, f flow.Flow) packetID {
	p := packetID{flow: f, etherType: e.GetEtherType(), id: event.PacketID(e), offset: e.GetFragmentOffset()}
	if p.offset == 0 && protocol(e).HasPorts() {
		p.seq, p.flags = e.GetTcpSeq(), e.GetTcpFlags()
	} else {
		// These ports are not in the packet, and only some hooks look them up.
		p.flow.From.Port, p.flow.To.Port = 0, 0
	}
	return p
}

func protocol(e *nodev1.Event) policy.Protocol { return policy.Protocol(e.GetProto() & 0xff) }

// icmpLabel names the type of an ICMP packet, and is empty for any other.
func icmpLabel(e *nodev1.Event) string {
	if family := event.Family(e); protocol(e) == family.ICMP() && e.GetFragmentOffset() == 0 {
		return icmpLabels[family][e.GetIcmpType()]
	}
	return ""
}

// opens reports whether the packet can only be a request.
func opens(e *nodev1.Event) bool {
	return protocol(e) == policy.TCP && event.IsSYN(e.GetTcpFlags()) || icmpLabel(e) == echo
}

// Label names the kind of packet in a word or two, such as "SYN", "echo reply",
// "udp" or "frag +1480".
func Label(e *nodev1.Event) string {
	switch {
	case e.GetFragmentOffset() > 0:
		return "frag +" + strconv.FormatUint(uint64(e.GetFragmentOffset()), 10)
	case protocol(e) == policy.TCP && e.GetTcpFlags() != 0:
		return string(trace.AppendTCPFlags(nil, e.GetTcpFlags()))
	}
	return cmp.Or(icmpLabel(e), trace.ProtoName(e))
}

// Is reports whether the journey is that of the given probe.
func (j *Journey) Is(probe *nodev1.ProbeResponse) bool {
	saddr, _ := netip.AddrFromSlice(probe.GetSaddr())
	from := cmp.Or(j.sent, j.flow).From
	return from.Addr == saddr && j.packet.resembles(probe) && uint32(from.Port) == probe.GetSport()
}

// Resembles reports whether an event's packet may be the given probe, whatever its addresses and ports.
func Resembles(e *nodev1.Event, probe *nodev1.ProbeResponse) bool {
	return packetOf(e, headersOf(e)).resembles(probe)
}

func (p packetID) resembles(probe *nodev1.ProbeResponse) bool {
	if p.flow.Family() == policy.IPv6 {
		// There is no id, and the probe shares its port with the reset by which its Pod ends the connection.
		return p.flow.Protocol != policy.TCP || event.IsSYN(p.flags)
	}
	return p.id == probe.GetIpId()
}
