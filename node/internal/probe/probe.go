//go:build linux

// Package probe sends one packet on a Pod's behalf.
package probe

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

const (
	portCount = 1<<16 - flow.FirstProbePort
	// maxSize is what probe_send can grow a frame to: one linear buffer of 16 KiB, less the kernel's overhead.
	maxSize = 15000
	// handedOver is the most of a frame that is given to probe_send. BPF_PROG_RUN takes
	// less than a page, so the program itself appends the rest, which is all zeros.
	handedOver = 256

	ethernetHeader = 14
	hopLimit       = 64
)

// Probe is the first packet of a flow: a SYN, an INIT, an echo request, or else
// a datagram with no payload.
type Probe struct {
	From, To netip.Addr
	Protocol policy.Protocol
	// SourcePort is the identifier of an echo request.
	SourcePort, Port uint16
	// ID is the IPv4 header's. IPv6 has none.
	ID uint16

	// sized says that the packet has been given a size, by padding zeros, and may not be fragmented.
	sized   bool
	padding int
}

// New returns a probe from the Pod's address in the family of to, with a source port and an IP id
// of its own. Over IPv6, ICMP stands for ICMPv6.
func New(pod *policy.Pod, to netip.Addr, protocol policy.Protocol, port uint16) (Probe, error) {
	family := policy.FamilyOf(to)
	if protocol == policy.ICMP {
		protocol = family.ICMP()
	}
	p := Probe{From: family.First(pod.Addresses), To: to, Protocol: protocol, Port: port}
	switch {
	case !p.From.IsValid():
		return Probe{}, fmt.Errorf("%s has no %s address, so it cannot send to %s", pod.Name, family, to)
	case family == policy.IPv4:
		p.ID = 1 + rand.N[uint16](0xffff)
	case slices.Contains(extensionHeaders, protocol):
		return Probe{}, fmt.Errorf("protocol %s is an extension header of IPv6: probe the protocol that follows it", protocol)
	}
	if protocol.HasPorts() || p.isEcho() {
		p.SourcePort = flow.FirstProbePort + rand.N[uint16](portCount)
	}
	return p, nil
}

// extensionHeaders are the numbers that rules never see as an IPv6 packet's protocol.
var extensionHeaders = []policy.Protocol{unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING, unix.IPPROTO_FRAGMENT, unix.IPPROTO_DSTOPTS}

func (p Probe) isEcho() bool { return p.Protocol == policy.FamilyOf(p.To).ICMP() }

// headers returns the size of the IP packet without padding.
func (p Probe) headers() int {
	family := policy.FamilyOf(p.To)
	return map[policy.Family]int{policy.IPv4: 20, policy.IPv6: 40}[family] +
		map[policy.Protocol]int{policy.TCP: 20, policy.UDP: 8, family.ICMP(): 8, policy.SCTP: sctpHeader + sctpInitLength}[p.Protocol]
}

// Resize makes the probe an IP packet of that size, which the Pod's MTU must allow.
func (p *Probe) Resize(size, mtu int) error {
	least := p.headers()
	switch {
	case size < least:
		return fmt.Errorf("size %d is too small: the headers of a probe over %s take %d bytes", size, p.Protocol, least)
	case size > mtu:
		return fmt.Errorf("size %d is above the Pod's own MTU of %d, so the Pod could not send it", size, mtu)
	case size > maxSize:
		return fmt.Errorf("size %d is too large: a probe has at most %d bytes", size, maxSize)
	case p.Protocol == policy.SCTP && size%4 != 0:
		return fmt.Errorf("size %d is no multiple of 4, as that of an sctp packet is", size)
	}
	p.sized, p.padding = true, size-least
	return nil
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
	ret, err := dp.ProbeSend.Run(&ebpf.RunOptions{
		Data: frame[:min(len(frame), handedOver)], Context: skbContext{CB: [5]uint32{uint32(link.Index), uint32(len(frame))}},
	})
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
	ip, etherType := p.ipHeader()
	eth := &layers.Ethernet{SrcMAC: link.PeerMAC[:], DstMAC: gateway[:], EthernetType: etherType}

	var (
		payload                              = gopacket.Payload(make([]byte, p.padding))
		transport gopacket.SerializableLayer = gopacket.Payload(nil)
		err       error
	)
	switch {
	case p.Protocol == policy.TCP:
		tcp := &layers.TCP{SrcPort: layers.TCPPort(p.SourcePort), DstPort: layers.TCPPort(p.Port), Seq: rand.Uint32(), SYN: true, Window: 1024}
		transport, err = tcp, tcp.SetNetworkLayerForChecksum(ip)
	case p.Protocol == policy.UDP:
		udp := &layers.UDP{SrcPort: layers.UDPPort(p.SourcePort), DstPort: layers.UDPPort(p.Port)}
		transport, err = udp, udp.SetNetworkLayerForChecksum(ip)
	case p.Protocol == policy.SCTP:
		payload = p.sctpInit()
	case p.isEcho() && p.To.Is4():
		transport = &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoRequest, 0), Id: p.SourcePort, Seq: 1}
	case p.isEcho():
		echo := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeEchoRequest, 0)}
		transport, err = echo, echo.SetNetworkLayerForChecksum(ip)
		// This layer ends before the identifier and the sequence number.
		payload = slices.Concat(binary.BigEndian.AppendUint16(nil, p.SourcePort), []byte{0, 1}, payload)
	}
	if err != nil {
		return nil, err
	}
	buf := gopacket.NewSerializeBuffer()
	err = gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, eth, ip, transport, payload)
	if err != nil {
		return nil, err
	}
	// A veth needs no padding to Ethernet's smallest frame, which the hooks would count as part of the packet.
	return buf.Bytes()[:ethernetHeader+p.headers()+p.padding], nil
}

// networkLayer is the header of either family.
type networkLayer interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func (p Probe) ipHeader() (networkLayer, layers.EthernetType) {
	from, to, protocol := p.From.AsSlice(), p.To.AsSlice(), layers.IPProtocol(p.Protocol)
	if p.To.Is6() {
		return &layers.IPv6{Version: 6, HopLimit: hopLimit, NextHeader: protocol, SrcIP: from, DstIP: to}, layers.EthernetTypeIPv6
	}
	ip := &layers.IPv4{Version: 4, TTL: hopLimit, Id: p.ID, Protocol: protocol, SrcIP: from, DstIP: to}
	if p.sized {
		ip.Flags = layers.IPv4DontFragment
	}
	return ip, layers.EthernetTypeIPv4
}

const sctpHeader, sctpInitLength = 12, 20

// sctpInit returns a common header and an INIT chunk (RFC 9260, section 3.3.2). Any padding
// is a parameter of that chunk (RFC 4820).
func (p Probe) sctpInit() []byte {
	const chunkInit, window, streams, padParameter = 1, 65535, 1, 0x8005
	chunkLength := sctpInitLength + p.padding
	be := binary.BigEndian
	b := make([]byte, sctpHeader+chunkLength)
	be.PutUint16(b[0:], p.SourcePort)
	be.PutUint16(b[2:], p.Port)
	b[12] = chunkInit
	be.PutUint16(b[14:], uint16(chunkLength))
	be.PutUint32(b[16:], rand.Uint32()|1) // the initiate tag, which must not be zero
	be.PutUint32(b[20:], window)
	be.PutUint16(b[24:], streams)
	be.PutUint16(b[26:], streams)
	if p.padding > 0 {
		be.PutUint16(b[32:], padParameter)
		be.PutUint16(b[34:], uint16(p.padding))
	}
	binary.LittleEndian.PutUint32(b[8:], crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
	return b
}
