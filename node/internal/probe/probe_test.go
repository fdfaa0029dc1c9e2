//go:build linux

package probe

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

var (
	web = &policy.Pod{Name: "shop/web", Addresses: []netip.Addr{netip.MustParseAddr("fd00:1::5"), netip.MustParseAddr("10.0.1.5")}}

	db, db6 = netip.MustParseAddr("10.0.2.7"), netip.MustParseAddr("fd00:2::7")
)

func TestProbeIsAWholePacketOfItsDestinationsFamily(t *testing.T) {
	for _, c := range []struct {
		to       netip.Addr
		protocol policy.Protocol
		last     gopacket.LayerType
		least    int
	}{
		{db, policy.TCP, layers.LayerTypeTCP, 40},
		{db, policy.ICMP, layers.LayerTypeICMPv4, 28},
		{db6, policy.TCP, layers.LayerTypeTCP, 60},
		{db6, policy.UDP, layers.LayerTypeUDP, 48},
		{db6, policy.SCTP, layers.LayerTypeSCTP, 72},
		{db6, policy.ICMP, layers.LayerTypeICMPv6Echo, 48},
		{db6, policy.ICMPv6, layers.LayerTypeICMPv6Echo, 48},
	} {
		p, err := New(web, c.to, c.protocol, 7)
		if err != nil || policy.FamilyOf(p.From) != policy.FamilyOf(c.to) || p.SourcePort == 0 {
			t.Fatalf("%s to %s: got %+v, %v", c.protocol, c.to, p, err)
		}
		if err := p.Resize(c.least-4, 1500); err == nil {
			t.Errorf("%s to %s fits %d bytes", c.protocol, c.to, c.least-4)
		}
		for _, size := range []int{c.least, 1400} {
			if err := p.Resize(size, 1500); err != nil {
				t.Fatal(err)
			}
			frame, err := p.frame(veth.Link{})
			packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
			if err != nil || len(frame) != ethernetHeader+size || packet.Layer(c.last) == nil || packet.Metadata().Truncated {
				t.Errorf("%s to %s, of %d bytes: got %v, %v", c.protocol, c.to, size, packet, err)
			}
		}
	}
}

func TestProbeThatCannotBeSentSaysWhy(t *testing.T) {
	old := &policy.Pod{Name: "shop/old", Addresses: web.Addresses[1:]}
	if _, err := New(old, db6, policy.TCP, 80); err == nil || !strings.Contains(err.Error(), "shop/old has no IPv6 address") {
		t.Errorf("from a Pod without IPv6: %v", err)
	}
	if _, err := New(web, db6, 44, 0); err == nil || !strings.Contains(err.Error(), "extension header") {
		t.Errorf("with protocol 44: %v", err)
	}
}
