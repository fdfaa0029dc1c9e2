//go:build linux

package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// faultScene is trouble that no policy causes, between a client and a server of its own.
// The client is on worker-1.
type faultScene struct {
	// name is also that of the Service, if there is one.
	name string
	// overlay puts both Pods in an overlay Vpc.
	overlay bool
	// ipv6 gives both Pods an IPv6 address too, and has the client dial that.
	ipv6 bool
	// node is the server's, if that is not worker-2.
	node string
	// service is the selected app and the targetPort of a Service that the client dials.
	service *faultService
	// size is that of the IP packets that suffer, if small ones pass.
	size  int
	setup func(*testLab, faultScene)
	// traffic replaces the usual one of [faultScene.provoke].
	traffic func(*testLab, faultScene)
	// words are in the sentence about the kernel's drop, in order. There are none if no node can know of it.
	words []string

	index int
}

type faultService struct {
	empty      bool
	targetPort int
}

const (
	faultPort = 80
	// narrowNode is behind a link of narrowMTU, which no node knows of.
	narrowNode, narrowMTU = "worker-3", 1300
)

func (f faultScene) client() string { return "n1/" + f.name + "-client" }
func (f faultScene) server() string { return "n1/" + f.name + "-server" }

// target returns what the client dials.
func (f faultScene) target(l *testLab) netip.AddrPort {
	if f.service != nil {
		return netip.AddrPortFrom(f.clusterIP(), faultPort)
	}
	return netip.AddrPortFrom(l.addressIn(f.family(), f.server()), faultPort)
}

func (f faultScene) family() policy.Family {
	if f.ipv6 {
		return policy.IPv6
	}
	return policy.IPv4
}

func (f faultScene) clusterIP() netip.Addr {
	if f.ipv6 {
		return netip.MustParseAddr(fmt.Sprint("fd00:96::", f.index))
	}
	return netip.AddrFrom4([4]byte{10, 96, 0, byte(f.index)})
}

// addresses returns those of the scene's Pod in the range with a number.
func (f faultScene) addresses(podRange int) []string {
	all := []string{fmt.Sprintf("10.244.%d.%d", podRange, f.index)}
	if f.ipv6 {
		all = append(all, fmt.Sprintf("fd00:244:0:%d::%d", podRange, f.index))
	}
	return all
}

// provoke sends traffic that meets the fault. It needs no trace, and may be repeated.
func (f faultScene) provoke(l *testLab) {
	l.t.Helper()
	switch {
	case f.traffic != nil:
		f.traffic(l, f)
	case f.size > 0:
		const headers = 28
		conn, err := l.dialAt("udp", f.client(), f.target(l).String(), patience)
		check(l.t, err)
		// The datagrams may not be fragmented, whatever the Pod has learnt of the path.
		raw, err := conn.(*net.UDPConn).SyscallConn()
		check(l.t, err)
		check(l.t, raw.Control(func(fd uintptr) {
			check(l.t, unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE))
		}))
		for _, size := range []int{100, f.size, f.size, 100} {
			_, _ = conn.Write(make([]byte, size-headers)) // A write may return the ICMP error about the one before.
		}
	default:
		if _, err := l.dialAt("tcp", f.client(), f.target(l).String(), 200*time.Millisecond); err == nil {
			l.t.Fatalf("%s: the client connected", f.name)
		}
	}
}

// faultScenes lists every fault. They do not disturb each other, so one lab holds them all.
func faultScenes() []faultScene {
	const request, reply = "ip daddr {server}", "ip saddr {server}"
	all := []faultScene{
		{name: "firewall-near", setup: firewall("node/worker-1", "forward", request+" drop"), words: []string{"Dropped by netfilter on worker-1"}},
		{name: "firewall-far", setup: firewall("node/worker-2", "forward", request+" drop"), words: []string{"Dropped by netfilter on worker-2"}},
		{name: "firewall-reply", setup: firewall("node/worker-1", "forward", reply+" drop"), words: []string{"Dropped by netfilter on worker-1"}},
		{name: "firewall-pod", setup: firewall("{server}", "input", "tcp dport 80 drop"), words: []string{"Dropped by netfilter in n1/firewall-pod-server"}},
		{
			name: "firewall-service", service: &faultService{targetPort: faultPort},
			setup: firewall("node/worker-1", "forward", request+" drop"), words: []string{"Dropped by netfilter on worker-1"},
		},
		{
			// The rule reads the destination of the packet inside the tunnel.
			name: "firewall-tunnel", overlay: true,
			setup: firewall("node/worker-2", "input", fmt.Sprintf("udp dport %d @th,368,32 {server as a number} drop", tunnelPort)),
			words: []string{"Dropped by netfilter on worker-2"},
		},
		{name: "reject", setup: firewall("node/worker-2", "forward", request+" reject with icmp type admin-prohibited"), words: []string{"by netfilter on worker-2"}},
		{name: "no-route", setup: reroute("worker-2", faultScene.server, nil), words: []string{"No route to", "on worker-2"}},
		{name: "blackhole", setup: reroute("worker-1", faultScene.server, blackhole), words: []string{"No route to", "on worker-1"}},
		{name: "no-way-back", setup: reroute("worker-2", faultScene.client, blackhole), words: []string{"No route to", "on worker-2"}},
		{
			name: "mtu-node", size: 1400, setup: reroute("worker-1", faultScene.server, func(r *netlink.Route) { r.MTU = narrowMTU }),
			words: []string{"Too big on worker-1: 1400 bytes", "1300"},
		},
		{name: "mtu-between", node: narrowNode, size: 1400, setup: serveBoth},
		{name: "mtu-tunnel", node: narrowNode, overlay: true, size: 1400, setup: serveBoth},
		{name: "closed", words: []string{"Refused: nothing listens on tcp/80 in n1/closed-server"}},
		{name: "closed-overlay", overlay: true, words: []string{"Refused: nothing listens on tcp/80 in n1/closed-overlay-server"}},
		{name: "loopback", setup: listenOn("tcp4", "127.0.0.1"), words: []string{"Refused", "127.0.0.1 only"}},
		{name: "target-port", service: &faultService{targetPort: 8080}, setup: serveBoth, words: []string{"Refused: nothing listens on tcp/8080", "targetPort"}},
		{name: "no-backend", service: &faultService{empty: true, targetPort: faultPort}, words: []string{"Refused: no ready backend"}},
		{name: "accept-queue", traffic: overflowAcceptQueue, words: []string{"the accept queue of tcp/80 is full"}},
	}
	for i := range all {
		all[i].index = i + 1
	}
	return all
}

// ipv6FaultScenes lists faults that a probe meets over IPv6. They fit into one lab with the others.
func ipv6FaultScenes() []faultScene {
	const request, reply = "ip6 daddr {server}", "ip6 saddr {server}"
	all := []faultScene{
		{name: "firewall-reply6", setup: firewall("node/worker-1", "forward", reply+" drop"), words: []string{"Dropped by netfilter on worker-1"}},
		{
			name: "firewall-service6", service: &faultService{targetPort: faultPort},
			setup: firewall("node/worker-1", "forward", request+" drop"), words: []string{"Dropped by netfilter on worker-1"},
		},
		{name: "reject6", setup: firewall("node/worker-2", "forward", request+" reject with icmpv6 type admin-prohibited"), words: []string{"by netfilter on worker-2"}},
		{name: "no-route6", setup: reroute("worker-2", faultScene.server, nil), words: []string{"No route to fd00:", "on worker-2"}},
		{name: "blackhole6", setup: reroute("worker-1", faultScene.server, blackhole), words: []string{"No route to fd00:", "on worker-1"}},
		{
			name: "mtu-node6", size: 1400, setup: reroute("worker-1", faultScene.server, func(r *netlink.Route) { r.MTU = narrowMTU }),
			words: []string{"Too big on worker-1: 1400 bytes", "1300"},
		},
		{name: "mtu-between6", node: narrowNode, size: 1400, setup: serveBoth},
		{name: "closed6", words: []string{"Refused: nothing listens on tcp/80 in n1/closed6-server"}},
		{name: "loopback6", setup: listenOn("tcp6", "::1"), words: []string{"Refused", "::1 or 127.0.0.1 only"}},
		{name: "other-family6", setup: listenOn("tcp4", "0.0.0.0"), words: []string{"Refused", "listens on tcp/80 over IPv4 only"}},
		{name: "target-port6", service: &faultService{targetPort: 8080}, setup: serveBoth, words: []string{"Refused: nothing listens on tcp/8080", "targetPort"}},
		{name: "no-backend6", service: &faultService{empty: true, targetPort: faultPort}, words: []string{"Refused: no ready backend"}},
		{name: "accept-queue6", setup: fillAcceptQueue, words: []string{"accept queue"}},
	}
	for i := range all {
		all[i].ipv6, all[i].index = true, 50+i
	}
	return all
}

// startFaults builds a lab in which these faults are in place.
func startFaults(t testing.TB, faults ...faultScene) *testLab {
	t.Helper()
	manifests := overlay("overlay", "10.1.0.0/24")
	for _, f := range faults {
		manifests += f.manifests()
	}
	l := startNATLab(t, manifests+pod("n1/bystander", narrowNode))
	check(t, l.SetFabricMTU(t.Context(), narrowNode, narrowMTU))
	for _, f := range faults {
		if f.setup != nil {
			f.setup(l, f)
		}
	}
	return l
}

func (f faultScene) manifests() string {
	node := "worker-2"
	if f.node != "" {
		node = f.node
	}
	if f.overlay {
		return pod(f.client(), "worker-1", "subnet: overlay") + pod(f.server(), node, "subnet: overlay")
	}
	manifests := appPod(f.name+"-client", "client", "worker-1", f.addresses(1)...) +
		appPod(f.name+"-server", f.name, node, f.addresses(2)...)
	if f.service == nil {
		return manifests
	}
	app := f.name
	if f.service.empty {
		app = "none"
	}
	return manifests + service(f.name, app, strconv.Quote(f.clusterIP().String()), fmt.Sprintf("ports: [{port: %d, targetPort: %d}]", faultPort, f.service.targetPort))
}

// serveBoth has the server take TCP connections and UDP datagrams.
func serveBoth(l *testLab, f faultScene) {
	l.serve(f.server(), faultPort)
	l.socket(f.server(), "udp4", fmt.Sprint(":", faultPort))
}

// firewall adds a rule at a netfilter hook of node/NAME, or of the {server}.
func firewall(place, hook, rule string) func(*testLab, faultScene) {
	return func(l *testLab, f faultScene) {
		serveBoth(l, f)
		addr := l.addressIn(f.family(), f.server())
		rule := strings.NewReplacer("{server}", addr.String(), "{server as a number}", fmt.Sprint(binary.BigEndian.Uint32(addr.AsSlice()))).Replace(rule)
		l.nftIn(strings.ReplaceAll(place, "{server}", f.server()),
			fmt.Sprintf("table inet fault%d {\nchain c {\ntype filter hook %s priority 0; %s\n}\n}", f.index, hook, rule))
	}
}

// reroute changes a node's route to one of the two Pods, or without a change deletes it.
func reroute(node string, pod func(faultScene) string, change func(*netlink.Route)) func(*testLab, faultScene) {
	return func(l *testLab, f faultScene) {
		serveBoth(l, f)
		filter := &netlink.Route{Dst: netlink.NewIPNet(l.addressIn(f.family(), pod(f)).AsSlice())}
		check(l.t, l.in("node/"+node, func() error {
			routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, filter, netlink.RT_FILTER_DST)
			if err != nil || len(routes) != 1 {
				return errors.Join(err, fmt.Errorf("%s has %d routes to %s", node, len(routes), filter.Dst))
			}
			if change == nil {
				return netlink.RouteDel(&routes[0])
			}
			change(&routes[0])
			return netlink.RouteReplace(&routes[0])
		}))
	}
}

func blackhole(r *netlink.Route) { *r = netlink.Route{Dst: r.Dst, Type: unix.RTN_BLACKHOLE} }

// listenOn has the server listen on one address of one family.
func listenOn(network, host string) func(*testLab, faultScene) {
	return func(l *testLab, f faultScene) {
		check(l.t, l.in(f.server(), func() error {
			listener, err := net.Listen(network, net.JoinHostPort(host, strconv.Itoa(faultPort)))
			if err == nil {
				l.t.Cleanup(func() { listener.Close() })
			}
			return err
		}))
	}
}

// overflowAcceptQueue completes a handshake while the server's accept queue is full.
// With TCP_DEFER_ACCEPT, a connection enters that queue only once it has sent data.
func overflowAcceptQueue(l *testLab, f faultScene) {
	const backlog = 2
	listener := l.listen(f.server(), faultPort)
	defer listener.Close()
	raw, err := listener.SyscallConn()
	check(l.t, err)
	control := func(do func(fd int) error) {
		check(l.t, raw.Control(func(fd uintptr) { check(l.t, do(int(fd))) }))
	}
	control(func(fd int) error {
		return errors.Join(unix.Listen(fd, backlog), unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 60))
	})
	late := l.connect(f.client(), f.server(), faultPort)
	for queued := range uint32(backlog + 1) {
		say(l.t, l.connect(f.client(), f.server(), faultPort), "hello")
		eventually(l.t, "the connection to be queued", func() (grown bool) {
			control(func(fd int) error {
				// For a listener, this field is the length of the accept queue.
				info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
				grown = err == nil && info.Unacked > queued
				return err
			})
			return grown
		})
	}
	say(l.t, late, "hello")
}
