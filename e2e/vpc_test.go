//go:build linux

package e2e

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	bothProtocols = "ports: [{name: t, port: 80, targetPort: 8080}, {name: u, protocol: UDP, port: 80, targetPort: 8080}]"
	// threePackets is the size of a datagram that is sent in fragments.
	threePackets = 4000
)

// greet echoes on TCP and UDP port 8080. A connection first gets a line with the server's name and its client's address.
func (l *testLab) greet(name string) {
	l.t.Helper()
	l.answerUDP(name, ":8080")
	l.serveWith(name, 8080, func(conn *net.TCPConn) {
		fmt.Fprintln(conn, name, conn.RemoteAddr().(*net.TCPAddr).IP)
	})
}

// greeting is what a server of greet says: who it is, and where it sees the connection come from.
type greeting struct{ server, source string }

// call connects to a server of greet.
func (l *testLab) call(from, address string) (net.Conn, greeting) {
	l.t.Helper()
	conn, err := l.dialAt("tcp", from, address, patience)
	if err != nil {
		l.t.Fatalf("connect from %s to %s: %v", from, address, err)
	}
	check(l.t, conn.SetDeadline(time.Now().Add(patience)))
	line, err := bufio.NewReader(conn).ReadString('\n')
	check(l.t, err)
	server, source, _ := strings.Cut(strings.TrimSpace(line), " ")
	return conn, greeting{server, source}
}

// converses checks who answers at an address, and that a long stream, a datagram and one
// in fragments all come back. It returns the TCP connection.
func (l *testLab) converses(from, address string, want greeting) net.Conn {
	l.t.Helper()
	stream, got := l.call(from, address)
	if got != want {
		l.t.Errorf("%s dialled %s and heard %+v, want %+v", from, address, got, want)
	}
	datagrams, err := l.dialAt("udp", from, address, patience)
	check(l.t, err)
	for _, c := range []struct {
		conn net.Conn
		size int
	}{{stream, 30_000}, {datagrams, 10}, {datagrams, threePackets}} {
		message := strings.Repeat("0123456789", c.size/10)
		say(l.t, c.conn, message)
		hear(l.t, c.conn, message)
	}
	return stream
}

// leased returns the address that stands for an overlay Pod in Vpc default.
func (l *testLab) leased(name policy.PodName) string {
	l.t.Helper()
	model, err := l.Model(l.t.Context())
	check(l.t, err)
	return model.Pods[name].Leased().String()
}

// timelineShows checks that the trace of a Pod's probe and its answer has steps of these reasons.
func (l *testLab) timelineShows(reasons []int, pod string, to ...string) {
	l.t.Helper()
	// A probe waits only briefly for its reply, which a busy machine can outlast.
	eventually(l.t, fmt.Sprint("a trace with the steps ", reasons), func() bool {
		r := run(l.t, juneauTop(l.t, append([]string{"--lab", l.Name(), "trace", "pod", pod, "-o", "json", "--expect", "allow"}, to...)...))
		steps := decode[event](l.t, r.stdout)
		l.t.Logf("status %d, %d steps: %s", r.status, len(steps), r.stderr)
		return !slices.ContainsFunc(reasons, func(reason int) bool {
			return !slices.ContainsFunc(steps, func(e event) bool { return e.Reason == reason })
		})
	})
}

func TestVpcServiceLeadsToItsOwnBackends(t *testing.T) {
	t.Parallel()
	own := func(name, app, clusterIP, spec string) string {
		return annotatedService("blue/"+name, app, clusterIP, bothProtocols+spec, "vpc: blue")
	}
	scene := func(group string) string {
		return consumingVpc("blue") + consumingVpc("red") + object("SecurityGroup", "web", "vpc: blue, ingress: [{from: [{cidr: 0.0.0.0/0}], "+group+"}]") +
			vpcPod("blue/client", "client", "worker-1", "blue", "10.1.0.2") + vpcPod("blue/near", "web", "worker-1", "blue", "10.1.0.3") +
			vpcPod("blue/far", "web", "worker-2", "blue", "10.1.0.4", "security-groups: web") + vpcPod("blue/db", "db", "worker-2", "blue", "10.1.0.5") +
			vpcPod("blue/cache", "cache", "worker-1", "blue", "10.1.0.6") +
			vpcPod("red/client", "client", "worker-1", "red", "10.1.0.2") + vpcPod("red/db", "db", "worker-2", "red", "10.1.0.5") +
			own("web", "web", "10.96.0.1", "") + own("sticky", "web", "10.96.0.2", ", sessionAffinity: ClientIP") +
			own("db", "db", "10.96.0.3", "") + own("cache", "cache", "10.96.0.4", "") + own("empty", "none", "10.96.0.5", "") +
			annotatedService("red/db", "db", "10.96.0.6", bothProtocols, "vpc: red")
	}
	l := startLab(t, scene("protocol: tcp, ports: [{port: 8080}]"))
	for _, name := range []string{"blue/near", "blue/far", "blue/db", "blue/cache", "red/db"} {
		l.greet(name)
	}

	l.converses("blue/client", "10.96.0.4:80", greeting{"blue/cache", "10.1.0.2"})
	open := l.converses("blue/client", "10.96.0.3:80", greeting{"blue/db", "10.1.0.2"})
	l.converses("red/client", "10.96.0.6:80", greeting{"red/db", "10.1.0.2"})
	// A Pod that a Service leads to itself is called from the Service's address.
	l.converses("blue/db", "10.96.0.3:80", greeting{"blue/db", "10.96.0.3"})
	if got := l.droppedAt("red/client", "10.96.0.3:80"); got.Reason != 206 {
		t.Errorf("another Vpc's Service is dropped with %+v, want 206", got)
	}

	// spread returns a connection to each backend that 40 calls reach.
	spread := func(address string) map[string]net.Conn {
		reached := map[string]net.Conn{}
		for range 40 {
			conn, got := l.call("blue/client", address)
			reached[got.server] = conn
		}
		return reached
	}
	balanced := spread("10.96.0.1:80")
	if sticky := spread("10.96.0.2:80"); len(balanced) != 2 || len(sticky) != 1 {
		t.Fatalf("calls reached %d backends, and %d with affinity; want 2 and 1", len(balanced), len(sticky))
	}

	if _, err := l.dialAt("tcp", "blue/client", "10.96.0.5:80", patience); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("TCP to a Service without backends ends with %v, want a refusal", err)
	}
	datagrams, err := l.dialAt("udp", "blue/client", "10.96.0.5:80", patience)
	check(t, err)
	say(t, datagrams, "anyone?")
	check(t, datagrams.SetDeadline(time.Now().Add(patience)))
	if _, err := datagrams.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("UDP to a Service without backends ends with %v, want a refusal", err)
	}

	l.apply(scene("protocol: tcp, ports: [{port: 80}]"))
	l.isCut(balanced["blue/far"])
	echoes(t, balanced["blue/near"])

	for _, node := range []string{"worker-1", "worker-2"} {
		check(t, l.KillAgent(t.Context(), node))
	}
	echoes(t, open)
	l.converses("blue/client", "10.96.0.3:80", greeting{"blue/db", "10.1.0.2"})
	check(t, l.StartAgent(t.Context(), "worker-1"))
	echoes(t, open)
}

func TestVpcReachesSharedServicesAsItself(t *testing.T) {
	t.Parallel()
	const shared = "shared-service: true"
	dns := strings.ReplaceAll(appPod("dns", "dns", "worker-2", "10.244.2.53"), "n1", "kube-system") +
		annotatedService("kube-system/kube-dns", "dns", "10.96.0.10", "ports: [{port: 53, protocol: UDP}]")
	l := startLab(t, consumingVpc("blue")+consumingVpc("red")+overlay("closed", "10.1.0.0/24")+dns+
		vpcPod("n1/blue", "trusted", "worker-1", "blue", "10.1.0.2")+vpcPod("n1/red", "other", "worker-1", "red", "10.1.0.2")+
		vpcPod("n1/closed", "trusted", "worker-1", "closed", "10.1.0.2")+
		appPod("near", "near", "worker-1", "10.244.1.1")+appPod("far", "far", "worker-2", "10.244.2.1")+
		netpol("trusted", "far", "ingress: [{from: "+peersOf("trusted")+"}]")+
		annotatedService("n1/near", "near", "10.96.0.1", bothProtocols, shared)+annotatedService("n1/far", "far", "10.96.0.2", bothProtocols, shared)+
		annotatedService("n1/deaf", "near", "10.96.0.5", "ports: [{port: 9, protocol: UDP}]", shared)+
		annotatedService("n1/private", "near", "10.96.0.3", bothProtocols)+
		annotatedService("n1/for-blue", "near", "10.96.0.4", bothProtocols, shared, "shared-service-allowed-consumer-vpcs: blue"))
	l.greet("n1/near")
	l.greet("n1/far")
	l.serveNames("kube-system/dns")

	addrs, err := l.resolver("n1/red").LookupNetIP(t.Context(), "ip4", "host-7.example.")
	if err != nil || fmt.Sprint(addrs) != "[198.51.100.7]" {
		t.Errorf("cluster DNS answers %v, %v", addrs, err)
	}
	l.converses("n1/red", "10.96.0.1:80", greeting{"n1/near", l.leased("n1/red")})
	l.converses("n1/blue", "10.96.0.4:80", greeting{"n1/near", l.leased("n1/blue")})
	l.converses("n1/blue", "10.96.0.2:80", greeting{"n1/far", l.leased("n1/blue")})

	l.timelineShows([]int{400, 401, 402, 403, 405}, "n1/blue", "--to-service", "n1/far", "--proto", "tcp")
	// Nothing listens on this Service's port, so the backend answers with an ICMP error.
	l.timelineShows([]int{402, 406}, "n1/blue", "--to-service", "n1/deaf")

	if _, err := l.dialAt("tcp", "n1/red", "10.96.0.2:80", 200*time.Millisecond); err == nil {
		t.Error("the backend's policy admitted a Pod that it does not select")
	}
	eventually(t, "a drop at the backend that names the caller", func() bool {
		return slices.ContainsFunc(l.events("reason=711"), func(e event) bool { return e.SrcPod == "n1/red" && e.DstPod == "n1/far" && e.Node == "worker-2" })
	})
	for _, c := range []struct {
		from, address string
		reason        int
	}{{"n1/blue", "10.96.0.3:80", 206}, {"n1/red", "10.96.0.4:80", 206}, {"n1/blue", "10.244.1.1:8080", 503}, {"n1/closed", "10.96.0.1:80", 503}} {
		if got := l.droppedAt(c.from, c.address); got.Reason != c.reason {
			t.Errorf("%s to %s is dropped with %+v, want %d", c.from, c.address, got, c.reason)
		}
	}
}

func TestWayOutOpensWithItsRouteAndLeadsOnlyOut(t *testing.T) {
	t.Parallel()
	scene := appPod("chained", "chained", "worker-2", "10.244.2.1")
	for _, vpc := range []string{"blue", "red"} {
		scene += overlay(vpc, "10.1.0.0/24") + object("NATGateway", vpc, "vpc: "+vpc) + vpcPod(vpc+"/client", "client", "worker-1", vpc, "10.1.0.2")
	}
	l := startLab(t, scene)
	for _, name := range []string{lab.Outside, "n1/chained", "node/worker-2", "red/client"} {
		l.greet(name)
	}
	outside, masqueraded := netip.AddrPortFrom(lab.OutsideAddress(), 8080).String(), greeting{lab.Outside, l.address("node/worker-1").String()}
	l.droppedAt("blue/client", outside)

	l.apply(scene + defaultRoute("blue") + defaultRoute("red"))
	blue, red := l.converses("blue/client", outside, masqueraded), l.converses("red/client", outside, masqueraded)
	for _, inside := range []string{"10.244.2.1", l.address("node/worker-2").String(), l.leased("red/client")} {
		l.droppedAt("blue/client", inside+":8080")
	}
	check(t, l.in("node/worker-1", func() error {
		link, err := netlink.LinkByName("lo")
		return cmp.Or(err, netlink.RouteAdd(&netlink.Route{
			LinkIndex: link.Attrs().Index, Dst: netlink.NewIPNet(net.IPv4(192, 0, 2, 255)), Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_BROADCAST, Scope: unix.RT_SCOPE_LINK,
		}))
	}))
	if got := l.droppedAt("blue/client", "192.0.2.255:8080"); got.Reason != 503 {
		t.Errorf("a broadcast address of the node is dropped with %+v, want 503", got)
	}
	if _, err := l.dialAt("tcp", "n1/chained", l.leased("red/client")+":8080", 200*time.Millisecond); err == nil {
		t.Error("a connection came in by the leased address")
	}
	l.ruling("verdict=drop hook=ingress saddr=10.244.2.1")

	l.apply(scene + defaultRoute("red"))
	l.isCutWith(blue, 503)
	echoes(t, red)
}
