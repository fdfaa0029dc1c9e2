//go:build linux

// Package probe sends one packet on a Pod's behalf.
package probe

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// Source ports lie above Linux's ephemeral range, so that a probe does not land
// on one of the Pod's own connections.
const firstPort, portCount = 61000, 4536

// Probe is the first packet of a flow: a SYN, an INIT, an echo request, or else
// a datagram with no payload.
type Probe struct {
	From, To netip.Addr
	Protocol policy.Protocol
	// SourcePort is the identifier of an echo request.
	SourcePort, Port uint16
	// ID is the IP header's.
	ID uint16
}

// New returns a probe with a source port and an IP id of its own.
func New(from, to netip.Addr, protocol policy.Protocol, port uint16) Probe {
	p := Probe{From: from, To: to, Protocol: protocol, Port: port, ID: 1 + rand.N[uint16](0xffff)}
	if protocol.HasPorts() || protocol == policy.ICMP {
		p.SourcePort = firstPort + rand.N[uint16](portCount)
	}
	return p
}

// skbContext is struct __sk_buff, up to the field that probe_send reads.
type skbContext struct {
	_  [12]uint32
	CB [5]uint32
}

// Send makes the probe arrive on a Pod's veth. Any answer goes to the Pod's own
// stack, which has no socket for it and ends the connection.
func (p Probe) Send(dp *bpf.Datapath, link veth.Link) error {
	frame, err := p.frame(link)
	if err != nil {
		return fmt.Errorf("build the probe: %w", err)
	}
	ret, err := dp.ProbeSend.Run(&ebpf.RunOptions{Data: frame, Context: skbContext{CB: [5]uint32{uint32(link.Index)}}})
	if err != nil {
		return fmt.Errorf("run probe_send: %w", err)
	}
	if ret != 0 {
		return fmt.Errorf("%s did not take the probe: is it up?", link.Name)
	}
	return nil
}

func (p Probe) frame(link veth.Link) ([]byte, error) {
	gateway := link.MAC
	if link.Bridge != [6]byte{} {
		gateway = link.Bridge
	}
	eth := &layers.Ethernet{SrcMAC: link.PeerMAC[:], DstMAC: gateway[:], EthernetType: layers.EthernetTypeIPv4}
	ip := &layers.IPv4{
		Version: 4, TTL: 64, Id: p.ID, Protocol: layers.IPProtocol(p.Protocol),
		SrcIP: p.From.AsSlice(), DstIP: p.To.AsSlice(),
	}

	var (
		transport gopacket.SerializableLayer = gopacket.Payload(nil)
		err       error
	)
	switch p.Protocol {
	case policy.TCP:
		tcp := &layers.TCP{SrcPort: layers.TCPPort(p.SourcePort), DstPort: layers.TCPPort(p.Port), Seq: rand.Uint32(), SYN: true, Window: 1024}
		transport, err = tcp, tcp.SetNetworkLayerForChecksum(ip)
	case policy.UDP:
		udp := &layers.UDP{SrcPort: layers.UDPPort(p.SourcePort), DstPort: layers.UDPPort(p.Port)}
		transport, err = udp, udp.SetNetworkLayerForChecksum(ip)
	case policy.ICMP:
		transport = &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoRequest, 0), Id: p.SourcePort, Seq: 1}
	case policy.SCTP:
		transport = gopacket.Payload(p.sctpInit())
	default:
	}
	if err != nil {
		return nil, err
	}
	buf := gopacket.NewSerializeBuffer()
	err = gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, eth, ip, transport)
	return buf.Bytes(), err
}

// sctpInit returns a common header and an INIT chunk (RFC 9260, section 3.3.2).
func (p Probe) sctpInit() []byte {
	const chunkInit, chunkLength, window, streams = 1, 20, 65535, 1
	be := binary.BigEndian
	b := make([]byte, 12+chunkLength)
	be.PutUint16(b[0:], p.SourcePort)
	be.PutUint16(b[2:], p.Port)
	b[12] = chunkInit
	be.PutUint16(b[14:], chunkLength)
	be.PutUint32(b[16:], rand.Uint32()|1) // the initiate tag, which must not be zero
	be.PutUint32(b[20:], window)
	be.PutUint16(b[24:], streams)
	be.PutUint16(b[26:], streams)
	binary.LittleEndian.PutUint32(b[8:], crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
	return b
}
