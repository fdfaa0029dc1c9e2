//go:build linux

package e2e

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
)

const tunnelPort = 8479

func TestVpcsWithTheSameCIDRReachOnlyTheirOwnPods(t *testing.T) {
	t.Parallel()
	var manifests string
	for _, vpc := range []string{"blue", "red"} {
		manifests += overlay(vpc, "10.1.0.0/24") +
			pod(vpc+"/a", "worker-1", "subnet: "+vpc, "address: 10.1.0.2") + pod(vpc+"/b", "worker-2", "subnet: "+vpc, "address: 10.1.0.3")
	}
	l := startLab(t, manifests+pod("red/only", "worker-1", "subnet: red", "address: 10.1.0.4"))

	servers := map[string]net.PacketConn{"blue": l.socket("blue/b", "udp4", ":53"), "red": l.socket("red/b", "udp4", ":53")}
	for vpc := range servers {
		l.sendUDP(vpc+"/a", vpc+"/b", 53, []byte(vpc))
	}
	for vpc, server := range servers {
		receives(t, server, vpc)
	}

	l.sendUDP("blue/a", "red/only", 53, nil)
	l.awaitDrop(503, "pod_egress", "blue/a", "red/only")

	// Not even a route leads from the node into a Vpc.
	check(t, l.in("node/worker-1", func() error {
		link, err := netlink.LinkByAlias("juneau:red/only")
		if err != nil {
			return err
		}
		addr := l.address("red/only").AsSlice()
		return errors.Join(
			netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: netlink.NewIPNet(addr), Scope: netlink.SCOPE_LINK}),
			netlink.NeighSet(&netlink.Neigh{LinkIndex: link.Attrs().Index, IP: addr, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1}, State: netlink.NUD_PERMANENT}),
		)
	}))
	l.sendUDP("node/worker-1", "red/only", 53, nil)
	l.awaitDrop(503, "pod_ingress", "node/worker-1", "red/only")
}

func TestTunnelAcceptsAPacketOnlyFromTheNodeOfItsSource(t *testing.T) {
	t.Parallel()
	l := startLab(t, overlay("blue", "10.1.0.0/24")+pod("blue/a", "worker-1", "subnet: blue")+pod("blue/b", "worker-2", "subnet: blue")+
		pod("chained/near", "worker-1")+pod("chained/far", "worker-3"))
	server := l.socket("blue/b", "udp4", ":53")
	model, err := l.Model(t.Context())
	check(t, err)
	send := func(from string) {
		l.sendUDP(from, "node/worker-2", tunnelPort, vxlan(uint32(model.Vpcs["blue"].ID), l.address("blue/a"), l.address("blue/b"), from))
	}

	send("node/worker-3")
	l.awaitDrop(712, "vxlan_ingress", "blue/a", "blue/b")
	send("chained/near")
	l.awaitDrop(503, "pod_egress", "chained/near", "node/worker-2")
	send("node/worker-1")
	receives(t, server, "node/worker-1")
}

// receives checks the next datagram.
func receives(t *testing.T, conn net.PacketConn, want string) {
	t.Helper()
	buffer := make([]byte, 100)
	n, _, err := conn.ReadFrom(buffer)
	check(t, err)
	if got := string(buffer[:n]); got != want {
		t.Errorf("received %q, want %q", got, want)
	}
}

// vxlan wraps a short datagram to port 53 as the tunnel would.
func vxlan(vpc uint32, from, to netip.Addr, message string) []byte {
	header := binary.BigEndian.AppendUint32([]byte{8, 0, 0, 0}, vpc<<8)
	ethernet := []byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0}
	udp := append([]byte{0, 53, 0, 53, 0, byte(8 + len(message)), 0, 0}, message...)
	ip := slices.Concat([]byte{0x45, 0, 0, byte(20 + len(udp)), 0, 0, 0, 0, 64, 17, 0, 0}, from.AsSlice(), to.AsSlice())
	binary.BigEndian.PutUint16(ip[10:], checksum(ip))
	return slices.Concat(header, ethernet, ip, udp)
}
