//go:build linux

package e2e

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

// D1, D2
func TestReceiverDecidesWhereverThePodsAre(t *testing.T) {
	t.Parallel()
	l := startLab(t, pairsUnder(allowTCP80))
	for _, p := range pairs() {
		l.serve(p.b, 80)
		l.serve(p.b, 81)
		echoes(t, l.connect(p.a, p.b, 80))
		l.blocked(p.a, p.b, 81)
		l.awaitDrop(303, "pod_ingress", p.a, p.b)
	}
}

// D4
func TestRemovingAnAllowCutsAConnectionUntilItReturns(t *testing.T) {
	t.Parallel()
	l := startLab(t, pairsUnder(allowTCP80))
	clients, servers := map[pair]net.Conn{}, map[pair]net.Conn{}
	for _, p := range pairs() {
		clients[p], servers[p] = l.ends(p, l.listen(p.b, 80))
	}

	l.apply(pairsUnder(""))
	for _, p := range pairs() {
		say(t, servers[p], "from b")
		l.awaitDrop(703, "pod_egress", p.b, p.a)
		say(t, clients[p], "from a")
		l.awaitDrop(703, "pod_ingress", p.a, p.b)
		for _, conn := range []net.Conn{clients[p], servers[p]} {
			check(t, conn.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
			if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("%s: read %d bytes and %v from a revoked connection", p.a, n, err)
			}
		}
	}

	l.apply(pairsUnder(allowTCP80))
	for _, p := range pairs() {
		hear(t, clients[p], "from b")
		hear(t, servers[p], "from a")
	}
}

// D3, D6
func TestAlternatingRuleSetsDropNoPacket(t *testing.T) {
	t.Parallel()
	sets := []string{allowTCP80, "{protocol: icmp}, {from: [{cidr: 10.0.0.0/8}], protocol: tcp}"}
	l := startLab(t, pairsUnder(sets[0]))
	var load sync.WaitGroup
	stop := make(chan struct{})
	finish := sync.OnceFunc(func() { close(stop); load.Wait() })
	defer finish()
	for _, p := range pairs() {
		l.serve(p.b, 80)
		open := l.connect(p.a, p.b, 80)
		ns, err := l.Namespace(t.Context(), p.a)
		check(t, err)
		load.Go(func() {
			defer ns.Close()
			if err := ns.Do(func() error { return chatter(open, stop) }); err != nil {
				t.Errorf("%s: %v", p.a, err)
			}
		})
	}
	for i := range 10 {
		l.apply(pairsUnder(sets[(i+1)%2]))
	}
	finish()
	l.droppedNothing()
}

// chatter uses an open connection to an echo server, and opens others, until stop closes.
func chatter(open net.Conn, stop <-chan struct{}) error {
	if err := open.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	message := make([]byte, 1000)
	for {
		for range 100 {
			if _, err := open.Write(message); err != nil {
				return err
			}
			if _, err := io.ReadFull(open, message); err != nil {
				return err
			}
		}
		conn, err := net.DialTimeout("tcp", open.RemoteAddr().String(), patience)
		if err != nil {
			return err
		}
		conn.Close()
		select {
		case <-stop:
			return nil
		default:
		}
	}
}

// D10
func TestLargeDatagramsPassOnlyOnAnAllowedFlow(t *testing.T) {
	t.Parallel()
	l := startLab(t, pairsUnder("{protocol: udp, ports: [{port: 53}]}"))
	large := strings.Repeat("x", 4000)
	for _, p := range pairs() {
		server := l.socket(p.b, "udp4", ":53")
		client, err := l.dial("udp", p.a, p.b, 53, patience)
		check(t, err)
		for _, message := range []string{"small", large} {
			say(t, client, message)
			buffer := make([]byte, len(large))
			n, from, err := server.ReadFrom(buffer)
			check(t, err)
			_, err = server.WriteTo(buffer[:n], from)
			check(t, err)
			hear(t, client, message)
		}
	}
	l.droppedNothing()

	for _, p := range pairs() {
		l.sendUDP(p.a, p.b, 54, []byte(large))
	}
	eventually(t, "all three fragments of each denied datagram to drop", func() bool {
		return len(l.events("verdict=drop dport=54")) == 3*len(pairs())
	})
}

// D13
func TestEveryOrderOfClosingDropsNothing(t *testing.T) {
	t.Parallel()
	l := startLab(t, pairsUnder(allowTCP80))
	awaitEnd := func(conn net.Conn) {
		check(t, conn.SetReadDeadline(time.Now().Add(patience)))
		_, err := io.Copy(io.Discard, conn)
		check(t, err)
	}
	for _, p := range pairs() {
		listener := l.listen(p.b, 80)
		for _, serverFirst := range []bool{false, true} {
			for _, half := range []bool{false, true} {
				first, second := l.ends(p, listener)
				if serverFirst {
					first, second = second, first
				}
				if half {
					check(t, first.CloseWrite())
					awaitEnd(second)
					say(t, second, "still here")
					hear(t, first, "still here")
				} else {
					check(t, first.Close())
					awaitEnd(second)
				}
				check(t, second.Close())
			}
		}
	}
	eventually(t, "the four entries of all 16 connections to close", func() bool {
		return len(l.conntrack("proto=tcp state=closed")) == 4*16
	})
	l.droppedNothing()
}

// D17
func TestLargePingIsAnsweredThoughThePodAdmitsNothing(t *testing.T) {
	t.Parallel()
	l := startLab(t, pairsUnder("{protocol: icmp}"))
	ping := append([]byte{8, 0, 0, 0, 0, 7, 0, 1}, bytes.Repeat([]byte("ping"), 1000)...)
	binary.BigEndian.PutUint16(ping[2:], checksum(ping))
	for _, p := range pairs() {
		conn := l.socket(p.a, "ip4:icmp", "")
		_, err := conn.WriteTo(ping, &net.IPAddr{IP: l.address(p.b).AsSlice()})
		check(t, err)
		reply := make([]byte, 2*len(ping))
		n, _, err := conn.ReadFrom(reply)
		check(t, err)
		if reply[0] != 0 || !bytes.Equal(reply[4:n], ping[4:]) {
			t.Errorf("%s got %d bytes of type %d, want the echo of %d", p.a, n, reply[0], len(ping))
		}
	}
	l.droppedNothing()
}

func TestInvalidManifestsKeepTheRulesInForce(t *testing.T) {
	t.Parallel()
	l := startLab(t, pairsUnder("{protocol: udp, ports: [{port: 53}]}"))
	// The sockets come first: the harness finds a Pod in the file that is about to break.
	p := pairs()[3]
	server, client, addr := l.socket(p.b, "udp4", ":53"), l.socket(p.a, "udp4", ":0"), l.address(p.b)

	// Agents skip hidden files.
	hidden := filepath.Join(l.folder(), "manifests", ".next")
	denied := 0
	for cause, text := range map[string]string{
		// Apart from its last rule, this would open every port.
		"unknown protocol":  pairsUnder("{}, {protocol: tpc}"),
		"the file is empty": "",
		"invalid YAML":      pairsUnder("{}") + "---\nspec: {ingress: [",
	} {
		check(t, os.WriteFile(hidden, []byte(text), 0o600))
		check(t, os.Rename(hidden, filepath.Join(l.folder(), "manifests", "lab.yaml")))
		refusal := regexp.MustCompile("the rules in force stay.*" + cause)
		for _, node := range []string{"worker-1", "worker-2"} {
			eventually(t, node+" to log "+cause, func() bool {
				log, err := l.AgentLog(t.Context(), node)
				check(t, err)
				return refusal.Match(log)
			})
		}

		for _, port := range []uint16{53, 54} {
			_, err := client.WriteTo([]byte("hello"), net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
			check(t, err)
		}
		receives(t, server, "hello")
		denied++
		eventually(t, "port 54 to be denied", func() bool { return len(l.events("verdict=drop dport=54")) == denied })
	}
}
