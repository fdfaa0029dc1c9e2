//go:build linux

package e2e

import (
	"context"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestIPv6IsNamedCountedAndProbed(t *testing.T) {
	t.Parallel()
	const client, server = "n1/client", "n1/server"
	shared := startLab(t, appPod("client", "client", "worker-1", "10.244.1.1", "fd00:244:0:1::1")+appPod("server", "server", "worker-2", "fd00:244:0:2::1")+
		service("server", "server", "'fd00:96::a'", "ports: [{name: dns, port: 53, protocol: UDP}, {name: web, port: 80}]")+
		netpol("out", "client", "policyTypes: [Egress], egress: [{}]"))

	t.Run("LookupsNameAddressesAndReportFailures", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		socket := l.socket(server, "udp6", ":53")
		lookUp := func(name string, code dnsmessage.RCode, addrs ...netip.Addr) {
			conn, err := l.dialAt("udp", client, "[fd00:96::a]:53", patience)
			check(t, err)
			question := dnsmessage.Question{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeAAAA, Class: dnsmessage.ClassINET}
			m := dnsmessage.Message{Questions: []dnsmessage.Question{question}}
			pack := func() []byte {
				data, err := m.Pack()
				check(t, err)
				return data
			}
			say(t, conn, string(pack()))
			buffer := make([]byte, 1500)
			_, from, err := socket.ReadFrom(buffer)
			check(t, err)
			m.Response, m.RCode = true, code
			for _, addr := range addrs {
				header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: addr.As16()}})
			}
			_, err = socket.WriteTo(pack(), from)
			check(t, err)
			check(t, conn.SetReadDeadline(time.Now().Add(patience)))
			_, err = conn.Read(buffer)
			check(t, err)
		}
		lookUp("typo.example.", dnsmessage.RCodeNameError)
		lookUp("api.example.", dnsmessage.RCodeSuccess, netip.MustParseAddr("2001:db8::7"))
		_, _ = l.dialAt("tcp", client, "[2001:db8::7]:443", 100*time.Millisecond) // The lab has no route there.
		for _, filter := range []string{
			"reason=conntrack_install daddr=2001:db8::/32 dst_name=api.example",
			"cause=nxdomain dns_name=typo.example dns_type=AAAA daddr=fd00:96::a service=n1/server",
		} {
			eventually(t, filter, func() bool { return len(l.events(filter)) > 0 })
		}
	})

	t.Run("FlowsHaveTheirEnds", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		l.serve(server, 80)
		l.reaches(client, "[fd00:96::a]:80")
		eventually(t, "the flow", func() bool {
			stream, err := l.agent("worker-1").ListFlows(t.Context(), &nodev1.ListFlowsRequest{})
			check(t, err)
			report, err := stream.Recv()
			check(t, err)
			for _, f := range report.GetFlows() {
				if from, _ := netip.AddrFromSlice(f.GetSrc().GetAddress()); f.GetDport() == 80 && from == l.addressIn(policy.IPv6, client) {
					return f.GetService() == server && f.GetCounts().GetConnected() == 1
				}
			}
			return false
		})
	})

	// A wrong checksum would end as malformed, or get no answer.
	t.Run("ProbeOfEachProtocolIsAnswered", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		from, to := l.addressIn(policy.IPv6, client), l.addressIn(policy.IPv6, server)
		for protocol, want := range map[policy.Protocol][2]uint32{
			policy.ICMP: {129, 0}, // echo reply
			policy.UDP:  {1, 4},   // port unreachable
		} {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			agent := l.agent("worker-1")
			stream, err := agent.Trace(ctx, &nodev1.TraceRequest{Saddr: from.AsSlice(), Daddr: to.AsSlice(), Proto: new(uint32(protocol))})
			check(t, err)
			_, err = stream.Recv() // The first batch says that it is armed.
			check(t, err)
			sent, err := agent.Probe(ctx, &nodev1.ProbeRequest{Pod: client, Address: to.AsSlice(), Proto: uint32(protocol), Port: 7, Size: 1280})
			check(t, err)
			var answer *nodev1.Event
			for answer == nil {
				batch, err := stream.Recv()
				check(t, err)
				for _, e := range batch.GetEvents() {
					if e.GetHook() == nodev1.Hook_HOOK_POD_INGRESS {
						answer = e
					}
				}
			}
			if got := [2]uint32{answer.GetIcmpType(), answer.GetIcmpCode()}; got != want || max(answer.GetDport(), answer.GetQuotedSport()) != sent.GetSport() {
				t.Errorf("%s from port %d was answered by %v", protocol, sent.GetSport(), answer)
			}
		}
		_, err := l.agent("worker-2").Probe(t.Context(), &nodev1.ProbeRequest{Pod: server, Address: l.address(client).AsSlice(), Proto: uint32(policy.ICMP)})
		if err == nil || !strings.Contains(err.Error(), "n1/server has no IPv4 address") {
			t.Errorf("a probe in a family that the Pod lacks: %v", err)
		}
	})
}

func TestDeniedDatagramIsNotAlsoBlamedOnTheKernel(t *testing.T) {
	t.Parallel()
	// The Service turns netfilter's reassembly on, so the node makes the fragments anew.
	l := startLab(t, appPod("client", "client", "worker-1", "fd00:1::1")+appPod("server", "server", "worker-2", "fd00:2::2")+
		service("server", "server", "'fd00:96::a'", "ports: [{port: 80}]")+netpol("in", "server", "ingress: [{ports: [{port: 53, protocol: UDP}]}]"))
	// The first datagram waits for neighbour discovery, which hides its fate from the node. The last
	// meets a closed port, which gives a kernel drop to wait for.
	for _, port := range []string{"55", "54", "53"} {
		conn, err := l.dialAt("udp", "n1/client", "[fd00:2::2]:"+port, patience)
		check(t, err)
		_, err = conn.Write(make([]byte, 4000))
		check(t, err)
		l.ruling("verdict=drop dport=" + port)
	}
	if drops := l.events("hook=kernel proto=udp"); len(drops) != 1 {
		t.Errorf("the kernel's drops are %+v, want only that of the closed port", drops)
	}
}
