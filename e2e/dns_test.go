//go:build linux

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const dnsService = "10.96.0.10:53"

// dnsScene has the client's queries judged after kube-proxy's NAT.
func dnsScene() string {
	return appPod("client", "client", "worker-1", "10.244.1.2") + appPod("locked", "locked", "worker-1", "10.244.1.3") +
		appPod("dns", "dns", "worker-1", "10.244.1.53") + service("dns", "dns", "10.96.0.10", "ports: [{port: 53, protocol: UDP}]") +
		netpol("out", "client", "policyTypes: [Egress], egress: [{to: "+peersOf("dns")+"}, {ports: [{port: 443}]}]") +
		netpol("locked", "locked", "policyTypes: [Egress]")
}

// resolver returns Go's own resolver, with its sockets in a Pod and the lab's DNS Service as its only server.
// One thread stays in the Pod, since entering it would cost more than a lookup.
func (l *testLab) resolver(name string) *net.Resolver {
	ns, err := l.Namespace(l.t.Context(), name)
	check(l.t, err)
	type dialled struct {
		conn net.Conn
		err  error
	}
	// A lookup that its caller has given up on may dial again after the test.
	ended := l.t.Context().Done()
	networks, conns, done := make(chan string), make(chan dialled), make(chan error)
	go func() {
		done <- ns.Do(func() error {
			for {
				select {
				case network := <-networks:
					conn, err := net.Dial(network, dnsService)
					conns <- dialled{conn, err}
				case <-ended:
					return nil
				}
			}
		})
	}()
	l.t.Cleanup(func() { check(l.t, <-done); ns.Close() })
	return &net.Resolver{PreferGo: true, Dial: func(_ context.Context, network, _ string) (net.Conn, error) {
		select {
		case networks <- network:
			d := <-conns
			return d.conn, d.err
		case <-ended:
			return nil, net.ErrClosed
		}
	}}
}

// serveNames gives host-N.example the address 198.51.100.N, and denies all other names.
func (l *testLab) serveNames(name string) {
	socket := l.socket(name, "udp4", ":53")
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, from, err := socket.ReadFrom(buffer)
			var m dnsmessage.Message
			if err != nil || m.Unpack(buffer[:n]) != nil {
				return
			}
			var host byte
			m.Response, m.RecursionAvailable = true, true
			if _, err := fmt.Sscanf(m.Questions[0].Name.String(), "host-%d.example.", &host); err != nil {
				m.RCode = dnsmessage.RCodeNameError
			} else {
				header := dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET}
				m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: [4]byte{198, 51, 100, host}}}}
			}
			answer, _ := m.Pack() // The client sees any failure.
			_, _ = socket.WriteTo(answer, from)
		}
	}()
}

func TestLookupsThroughAServiceNameFlowsAndReportFailures(t *testing.T) {
	t.Parallel()
	const hosts = 40
	l := startLab(t, dnsScene())
	l.serveNames("n1/dns")
	resolver := l.resolver("n1/client")
	// Each SYN follows its answer at once, long before the agent's timer reads that.
	connect := func(host int) {
		check(t, l.in("n1/client", func() error {
			addrs, err := resolver.LookupNetIP(t.Context(), "ip4", fmt.Sprintf("host-%d.example.", host))
			if err == nil {
				_, _ = net.DialTimeout("tcp", netip.AddrPortFrom(addrs[0], 443).String(), 20*time.Millisecond) // Nothing answers there.
			}
			return err
		}))
	}
	type line struct {
		Daddr, Cause, Policy string
		SrcPod               string `json:"src_pod"`
		DstName              string `json:"dst_name"`
		DNSName              string `json:"dns_name"`
	}
	await := func(filter string, n int) (lines []line) {
		t.Helper()
		eventually(t, filter, func() bool {
			lines = decode[line](t, l.top("events", "-o", "json", "--filter", filter))
			return len(lines) >= n
		})
		return lines
	}
	for host := range hosts {
		connect(host + 1)
	}
	for _, e := range await("reason=701 dport=443", hosts/2) {
		if want := "host-" + strings.TrimPrefix(e.Daddr, "198.51.100.") + ".example"; e.DstName != want {
			t.Errorf("%s is called %q, want %q", e.Daddr, e.DstName, want)
		}
	}

	if _, err := resolver.LookupNetIP(t.Context(), "ip4", "typo.example."); err == nil {
		t.Fatal("the typo resolves")
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	locked, failure := l.resolver("n1/locked"), make(chan error, 1)
	go func() {
		_, err := locked.LookupNetIP(ctx, "ip4", "host-1.example.")
		failure <- err
	}()
	await("reason=dns_failed", 2)
	if cancel(); <-failure == nil {
		t.Fatal("the locked Pod resolves")
	}
	for filter, want := range map[string]line{
		"dns_name=typo.example": {Daddr: "10.96.0.10", Cause: "nxdomain", SrcPod: "n1/client", DNSName: "typo.example"},
		"cause=dns_dropped":     {Daddr: "10.96.0.10", Cause: "dns_dropped", SrcPod: "n1/locked", DNSName: "host-1.example", Policy: "NetworkPolicy/n1/locked"},
	} {
		if got := await(filter, 1); len(got) != 1 || got[0] != want {
			t.Errorf("%s: got %+v, want %+v", filter, got, want)
		}
	}
	l.inOrder(l.top("events", "--filter", "cause=dns_dropped"), "Lookup of host-1.example", "The query was dropped", "no egress rule of NetworkPolicy n1/locked")
	l.inOrder(l.top("status"), "2 dns failed")
	console := l.openConsole()
	console.sees("Failing lately", "typo.example")

	check(t, l.KillAgent(t.Context(), "worker-1"))
	check(t, l.SetAgentFlags(t.Context(), "--ignore-dns"))
	check(t, l.StartAgent(t.Context(), "worker-1"))
	eventually(t, "a flow after the restart", func() bool { connect(200); return len(l.events("daddr=198.51.100.200")) > 0 })
	if e := await("daddr=198.51.100.200", 1)[0]; e.DstName != "" {
		t.Errorf("with --ignore-dns the address is called %q", e.DstName)
	}
}
