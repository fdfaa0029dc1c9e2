//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

const bothClosed = "policyTypes: [Ingress, Egress]"

// nft adds rules to a node, beside those of the lab.
func (l *testLab) nft(node, rules string) {
	l.t.Helper()
	l.nftIn("node/"+node, rules)
}

// nftIn is nft for NS/NAME or node/NAME.
func (l *testLab) nftIn(name, rules string) {
	l.t.Helper()
	check(l.t, l.in(name, func() error {
		cmd := exec.Command("nft", "-f", "-")
		cmd.Stdin = strings.NewReader(rules)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("nft: %w: %s", err, out)
		}
		return nil
	}))
}

// startNATLab is startLab for a test that writes rules with nft.
func startNATLab(t testing.TB, manifests string) *testLab {
	t.Helper()
	if _, err := exec.LookPath("nft"); err != nil && os.Getenv("CI") == "" {
		t.Skip("needs nft")
	}
	return startLab(t, manifests)
}

// masqueradeAll does what kube-proxy's --masquerade-all does, and opens a NodePort.
const masqueradeAll = `table ip proxy {
	chain in { type nat hook prerouting priority -110; meta l4proto {tcp, udp} th dport 30080 dnat to 10.244.1.9:8080; }
	chain out { type nat hook postrouting priority 90; ct status dnat masquerade %s; }
}`

// answerUDP echoes datagrams until the test ends.
func (l *testLab) answerUDP(name, address string) {
	socket := l.socket(name, "udp4", address)
	check(l.t, socket.SetDeadline(time.Time{}))
	go func() {
		for buffer := make([]byte, 8192); ; {
			n, from, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = socket.WriteTo(buffer[:n], from) // The client sees any failure.
		}
	}()
}

func TestMasqueradedFlowIsJudgedByItsRealSource(t *testing.T) {
	t.Parallel()
	objects := appPod("server", "server", "worker-1", "10.244.1.9") + appPod("friend", "friend", "worker-1", "10.244.1.1") +
		appPod("stranger", "stranger", "worker-1", "10.244.1.2") + appPod("far", "friend", "worker-2", "10.244.2.1") +
		service("web", "server", "10.96.0.1", "ports: [{name: a, port: 80, targetPort: 8080}, {name: b, port: 80, protocol: UDP, targetPort: 8080}]")
	admitFriends := netpol("in", "server", "ingress: [{from: "+peersOf("friend")+"}]")
	l := startNATLab(t, objects+admitFriends)
	l.serve("n1/server", 8080)
	l.answerUDP("n1/server", ":8080")
	l.nft("worker-1", fmt.Sprintf(masqueradeAll, ""))
	node := l.address("node/worker-1")
	nodePort := netip.AddrPortFrom(node, 30080).String()
	denied := func(network, from, to string) {
		t.Helper()
		filter := fmt.Sprintf("reason=711 hook=ingress saddr=%s proto=%s", node, network)
		before := len(l.events(filter))
		conn, err := l.dialAt(network, from, to, 200*time.Millisecond)
		if network == "udp" {
			say(t, conn, "let me in")
		} else if err == nil {
			t.Fatalf("%s reached %s", from, to)
		}
		eventually(t, "a drop of what "+from+" sent to "+to, func() bool { return len(l.events(filter)) > before })
	}

	denied("tcp", "node/worker-2", nodePort)
	denied("tcp", "n1/stranger", "10.96.0.1:80")
	denied("udp", "n1/stranger", "10.96.0.1:80")
	friend, far := l.reaches("n1/friend", "10.96.0.1:80"), l.reaches("n1/far", nodePort)
	kubelet, hairpin := l.reaches("node/worker-1", "10.244.1.9:8080"), l.reaches("n1/server", "10.96.0.1:80")

	// Open flows are judged again by the same source, whichever side speaks.
	l.apply(objects + netpol("in", "server", "ingress: [{from: "+peersOf("friend")+"}, {ports: [{port: 1}]}]"))
	for _, conn := range []net.Conn{friend, far, kubelet, hairpin} {
		echoes(t, conn)
	}
	l.apply(objects + netpol("in", "server", "policyTypes: [Ingress]"))
	say(t, friend, "still there?")
	l.ruling("reason=703")
	echoes(t, kubelet)
	echoes(t, hairpin)
}

func TestMasqueradedTupleAdmitsNoOtherClient(t *testing.T) {
	t.Parallel()
	l := startNATLab(t, appPod("server", "server", "worker-1", "10.244.1.9")+appPod("friend", "friend", "worker-1", "10.244.1.1")+
		appPod("stranger", "stranger", "worker-1", "10.244.1.2")+netpol("in", "server", "ingress: [{from: "+peersOf("friend")+"}]"))
	l.answerUDP("n1/server", ":8080")
	l.nft("worker-1", strings.Replace(fmt.Sprintf(masqueradeAll, "to :5000"), "ct status", "meta l4proto udp ct status", 1))
	nodePort := netip.AddrPortFrom(l.address("node/worker-1"), 30080).String()
	friend, err := l.dialAt("udp", "n1/friend", nodePort, patience)
	check(t, err)
	echoes(t, friend)

	// Netfilter forgets a UDP flow sooner than the programs, and then reuses its port.
	check(t, l.in("node/worker-1", func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
	stranger, err := l.dialAt("udp", "n1/stranger", nodePort, patience)
	check(t, err)
	say(t, stranger, "let me in")
	l.ruling("reason=711 sport=5000")
}

func TestNodeIsAdmittedFromAnySource(t *testing.T) {
	t.Parallel()
	l := startNATLab(t, appPod("server", "server", "worker-1", "10.244.1.9")+netpol("locked", "server", bothClosed))
	l.serve("n1/server", 8080)
	// As Istio's ambient mode does to the kubelet's probes.
	l.nft("worker-1", "table ip mesh { chain out { type nat hook postrouting priority 90; tcp dport 8080 snat to 169.254.7.127; }; }")
	l.reaches("node/worker-1", "10.244.1.9:8080")
}

func TestServiceFlowIsJudgedByTheBackendThatItGets(t *testing.T) {
	t.Parallel()
	const ports = "ports: [{name: a, port: 80, targetPort: 8080}, {name: b, port: 80, protocol: UDP, targetPort: 8080}]"
	objects := appPod("client", "client", "worker-1", "10.244.1.1") + appPod("stable", "web", "worker-2", "10.244.2.1") +
		appPod("canary", "web", "worker-2", "10.244.2.2") + service("web", "web", "10.96.0.1", ports)
	allBut := func(denied string) string {
		return objects + netpol("out", "client", bothClosed+", egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: ["+denied+"/32]}}]}]")
	}
	l := startLab(t, allBut("10.244.2.2"))
	for _, backend := range []string{"n1/stable", "n1/canary"} {
		l.serve(backend, 8080)
		l.answerUDP(backend, ":8080")
	}
	drops := func(proto string) int { return len(l.events("reason=711 daddr=10.96.0.1 proto=" + proto)) }

	// One socket, whose datagrams get another backend whenever netfilter has forgotten it. They are fragmented too.
	udp, err := l.dialAt("udp", "n1/client", "10.96.0.1:80", patience)
	check(t, err)
	datagram, dropsWhenAnswered := make([]byte, 4000), -1
	eventually(t, "an answer, and then a drop on the same socket", func() bool {
		check(t, l.in("node/worker-1", func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
		check(t, udp.SetReadDeadline(time.Now().Add(200*time.Millisecond)))
		_, err := udp.Write(datagram)
		check(t, err)
		if n, _ := udp.Read(datagram); n == len(datagram) && dropsWhenAnswered < 0 {
			dropsWhenAnswered = drops("udp")
		}
		return dropsWhenAnswered >= 0 && drops("udp") > dropsWhenAnswered
	})

	var open net.Conn
	eventually(t, "a connection to one backend, and a drop on the way to the other", func() bool {
		if conn, err := l.dialAt("tcp", "n1/client", "10.96.0.1:80", 200*time.Millisecond); err == nil {
			open = conn
		}
		return open != nil && drops("tcp") > 0
	})
	echoes(t, open)
	if reached := l.events("hook=ingress dst_pod=n1/canary"); len(reached) > 0 {
		t.Errorf("packets reached the denied backend: %+v", reached)
	}

	// The next agent takes over the hook, and a flow is cut once its own backend is denied.
	check(t, l.KillAgent(t.Context(), "worker-1"))
	l.apply(allBut("10.244.9.9"))
	l.reaches("n1/client", "10.96.0.1:80")
	echoes(t, open)
	l.apply(allBut("10.244.2.1"))
	say(t, open, "still there?")
	l.ruling("reason=703 proto=tcp")
}

func TestCacheOnTheNodeIsAllowedByTheServicesAddress(t *testing.T) {
	t.Parallel()
	objects := appPod("client", "client", "worker-1", "10.244.1.1") + appPod("dns", "dns", "worker-2", "10.244.2.1") +
		service("dns", "dns", "10.96.0.10", "ports: [{port: 53, protocol: UDP}]")
	allow := func(peers string) string {
		return objects + netpol("out", "client", bothClosed+", egress: [{to: "+peers+"}]")
	}
	l := startNATLab(t, allow("[{ipBlock: {cidr: 10.96.0.10/32}}]"))
	lookup := func() net.Conn {
		conn, err := l.dialAt("udp", "n1/client", "10.96.0.10:53", patience)
		check(t, err)
		return conn
	}
	l.addLocal("worker-1", "10.96.0.10")
	l.answerUDP("node/worker-1", "10.96.0.10:53")
	eventually(t, "the agent to learn the address", func() bool {
		return strings.Contains(l.top("bpf", "dump", "node_addr_map", "--node", "worker-1"), "10.96.0.10")
	})

	// While kube-proxy translates the address, the rule opens no way to the backend.
	say(t, lookup(), "query")
	l.ruling("reason=711 daddr=10.96.0.10")

	l.nft("worker-1", `table ip cache {
		chain in { type filter hook prerouting priority raw; ip daddr 10.96.0.10 notrack; }
		chain out { type filter hook output priority raw; ip saddr 10.96.0.10 notrack; }
	}`)
	echoes(t, lookup())
	l.apply(allow(peersOf("dns")))
	echoes(t, lookup())
}

func TestServiceWithoutBackendsRefusesAPodThatMaySendAnywhere(t *testing.T) {
	t.Parallel()
	l := startLab(t, appPod("client", "client", "worker-1", "10.244.1.1")+service("idle", "none", "10.96.0.1", "ports: [{port: 80}]")+
		netpol("out", "client", bothClosed+", egress: [{}]"))
	if _, err := l.dialAt("tcp", "n1/client", "10.96.0.1:80", 5*time.Second); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v, want a refusal", err)
	}
}
