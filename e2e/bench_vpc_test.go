//go:build linux

package e2e

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// BenchmarkTargetOverlay streams from a Pod on one node to a Pod on another.
func BenchmarkTargetOverlay(b *testing.B) {
	kerneltest.Require(b)
	pods := consumingVpc("blue") + object("SecurityGroup", "open", "vpc: blue, ingress: [{from: [{cidr: 10.1.0.0/24}], protocol: tcp}]") +
		vpcPod(tcpClient, "web", "worker-1", "blue", "10.1.0.2") + vpcPod(tcpServer, "api", "worker-2", "blue", "10.1.0.3", "security-groups: open")
	compare := func(b *testing.B, name string, target bench.Target, subject, reference *tcpPath) {
		pinToLastCPU(b)
		load := throughput()
		bench.Row{
			Name: name, Unit: load.unit, Rounds: tcpRounds, Target: target,
			Subject: func() float64 { return load.sample(b, subject) }, Reference: func() float64 { return load.sample(b, reference) },
		}.Run(b)
	}
	b.Run("VXLAN", func(b *testing.B) {
		overlay, plain := startLab(b, pods), kernelVXLAN(b)
		compare(b, "Overlay TCP throughput across nodes, against a kernel VXLAN with no policy", bench.AtLeast(1), openTCPPath(overlay), openTCPPath(plain))
		if overlay.netfilterTracks() || plain.netfilterTracks() {
			b.Error("netfilter tracked connections")
		}
		if got := plain.tunnelled("worker-1"); got < bulkSize*tcpRounds {
			b.Errorf("the reference's tunnel carried only %d bytes", got)
		}
	})
	b.Run("Service", func(b *testing.B) {
		l := startLab(b, pods+annotatedService("n1/api", "api", "10.96.0.1", "ports: [{port: 80}]", "vpc: blue"))
		compare(b, "Overlay TCP throughput through a Service, against direct", bench.AtLeast(0.9),
			openTCPPathVia(l, netip.MustParseAddr("10.96.0.1"), 80), openTCPPath(l))
	})
}

const plainTunnel = "plain"

// kernelVXLAN returns a lab without agents or hooks, whose nodes route between the Pods over a VXLAN device, as Flannel does.
func kernelVXLAN(b *testing.B) *testLab {
	l := startLab(b, appPod("web-0", "web", "worker-1", "10.244.1.2")+appPod("api-0", "api", "worker-2", "10.244.2.2"))
	type side struct {
		node, pod string
		mac       net.HardwareAddr
	}
	sides := []side{{"worker-1", tcpClient, net.HardwareAddr{2, 0, 0, 0, 0, 1}}, {"worker-2", tcpServer, net.HardwareAddr{2, 0, 0, 0, 0, 2}}}
	for i, near := range sides {
		far := sides[1-i]
		l.unhook(near.node)
		local, remote, farPod := l.address("node/"+near.node).AsSlice(), l.address("node/"+far.node).AsSlice(), l.address(far.pod).AsSlice()
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MTU, attrs.HardwareAddr, attrs.Flags = plainTunnel, 1450, near.mac, net.FlagUp
		tunnel := &netlink.Vxlan{LinkAttrs: attrs, VxlanId: 1, Port: 4789, SrcAddr: local, Group: remote}
		check(b, l.in("node/"+near.node, func() error {
			if err := netlink.LinkAdd(tunnel); err != nil {
				return err
			}
			return errors.Join(
				netlink.NeighSet(&netlink.Neigh{LinkIndex: tunnel.Index, IP: farPod, HardwareAddr: far.mac, State: netlink.NUD_PERMANENT}),
				netlink.RouteReplace(&netlink.Route{LinkIndex: tunnel.Index, Dst: netlink.NewIPNet(farPod), Scope: unix.RT_SCOPE_LINK}))
		}))
		eth := l.link(near.pod)
		check(b, l.in(near.pod, func() error { return netlink.LinkSetMTU(&netlink.Device{LinkAttrs: *eth}, attrs.MTU) }))
	}
	return l
}

// tunnelled returns the bytes that a node of kernelVXLAN has sent into its tunnel.
func (l *testLab) tunnelled(node string) (bytes uint64) {
	check(l.t, l.in("node/"+node, func() error {
		tunnel, err := netlink.LinkByName(plainTunnel)
		if err == nil {
			bytes = tunnel.Attrs().Statistics.TxBytes
		}
		return err
	}))
	return bytes
}
