//go:build linux

package e2e

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"
)

// pair is a client and a server, in a namespace that says where they are.
type pair struct{ a, b string }

// pairs has every placement: chained and overlay, on one node and across two.
func pairs() []pair {
	var all []pair
	for _, namespace := range []string{"chained-near", "chained-far", "overlay-near", "overlay-far"} {
		all = append(all, pair{namespace + "/a", namespace + "/b"})
	}
	return all
}

// pairsUnder returns the Pods of pairs. The clients admit nothing, and the
// servers have these ingress rules.
func pairsUnder(ingress string) string {
	manifests := overlay("overlay", "10.1.0.0/24")
	for kind, vpc := range map[string]string{"chained": "default", "overlay": "overlay"} {
		manifests += object("SecurityGroup", kind+"-a", "vpc: "+vpc) + object("SecurityGroup", kind+"-b", "vpc: "+vpc+", ingress: ["+ingress+"]")
		for where, node := range map[string]string{"near": "worker-1", "far": "worker-2"} {
			var subnet []string
			if kind == "overlay" {
				subnet = []string{"subnet: overlay"}
			}
			manifests += pod(kind+"-"+where+"/a", "worker-1", append(subnet, "security-groups: "+kind+"-a")...) +
				pod(kind+"-"+where+"/b", node, append(subnet, "security-groups: "+kind+"-b")...)
		}
	}
	return manifests
}

const allowTCP80 = "{protocol: tcp, ports: [{port: 80}]}"

// ends connects to a listener of p.b, and returns both ends.
func (l *testLab) ends(p pair, listener *net.TCPListener) (client, server *net.TCPConn) {
	l.t.Helper()
	client = l.connect(p.a, p.b, 80)
	server, err := listener.AcceptTCP()
	check(l.t, err)
	l.t.Cleanup(func() { server.Close() })
	return client, server
}

// socket opens a datagram or raw socket until the test ends.
func (l *testLab) socket(name, network, address string) (conn net.PacketConn) {
	l.t.Helper()
	check(l.t, l.in(name, func() (err error) {
		conn, err = net.ListenPacket(network, address)
		return err
	}))
	l.t.Cleanup(func() { conn.Close() })
	check(l.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func (l *testLab) sendUDP(from, to string, port uint16, payload []byte) {
	l.t.Helper()
	conn, err := l.dial("udp", from, to, port, patience)
	check(l.t, err)
	_, err = conn.Write(payload)
	check(l.t, err)
}

func say(t testing.TB, conn net.Conn, message string) {
	t.Helper()
	_, err := io.WriteString(conn, message)
	check(t, err)
}

func hear(t testing.TB, conn net.Conn, want string) {
	t.Helper()
	check(t, conn.SetReadDeadline(time.Now().Add(patience)))
	got := make([]byte, len(want))
	_, err := io.ReadFull(conn, got)
	check(t, err)
	if string(got) != want {
		t.Fatalf("read %.40q, want %.40q", got, want)
	}
}

// awaitDrop waits for a drop event of that reason at a hook, between two Pods.
func (l *testLab) awaitDrop(reason int, hook, from, to string) {
	l.t.Helper()
	saddr, daddr := l.address(from).String(), l.address(to).String()
	eventually(l.t, fmt.Sprintf("a %d at %s from %s to %s", reason, hook, from, to), func() bool {
		return slices.ContainsFunc(l.events("verdict=drop"), func(e event) bool {
			return e.Reason == reason && e.Hook == hook && e.Saddr == saddr && e.Daddr == daddr
		})
	})
}

// droppedNothing checks that no node of pairs has reported a drop. A node's
// events keep their order, so one last drop on each shows that all have come.
func (l *testLab) droppedNothing() {
	l.t.Helper()
	const discard = 9
	for _, p := range pairs()[:2] {
		l.sendUDP(p.a, p.b, discard, nil)
		l.awaitDrop(303, "pod_ingress", p.a, p.b)
	}
	if drops := slices.DeleteFunc(l.events("verdict=drop"), func(e event) bool { return e.Dport == discard }); len(drops) > 0 {
		l.t.Errorf("%d drops, the first being %+v", len(drops), drops[0])
	}
}

// checksum is the Internet checksum of an even number of bytes.
func checksum(b []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(b, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
