//go:build linux

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
)

// kernelDrop is what these tests read of an event at the hook kernel.
type kernelDrop struct {
	event

	Cause, Where, Passage, Interface, Note string
	RealAddr                               string `json:"real_addr"`
}

func (d kernelDrop) String() string {
	return fmt.Sprint(d.Node, " ", d.Cause, " ", d.Where, " ", d.Passage, " ", d.Direction, " ", d.SrcPod, ">", d.DstPod)
}

func (l *testLab) awaitKernelDrop(filter string) kernelDrop {
	l.t.Helper()
	var drops []kernelDrop
	eventually(l.t, "a kernel drop with "+filter, func() bool {
		drops = decode[kernelDrop](l.t, l.top("events", "-o", "json", "--filter", "hook=kernel "+filter))
		return len(drops) > 0
	})
	return drops[0]
}

// kernelDropCount sums the exact counters of a node's Pods.
func (l *testLab) kernelDropCount(node string) (sum uint64) {
	l.t.Helper()
	for _, ep := range l.nodeStatus(node).GetEndpoints() {
		var byReason uint64
		for _, n := range ep.GetKernelDrops() {
			byReason += n
		}
		if all := ep.GetDrops()[uint32(trace.KernelDrop)]; all != byReason {
			l.t.Errorf("%s has %d kernel drops, and %d by reason", ep.GetPod(), all, byReason)
		}
		sum += byReason
	}
	return sum
}

// traceKernelDrops arms a trace, and returns a function that waits for its next kernel drop.
func (l *testLab) traceKernelDrops(node string, from netip.Addr, to netip.AddrPort) func() *nodev1.Event {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.t.Context(), patience)
	l.t.Cleanup(cancel)
	stream, err := l.agent(node).Trace(ctx, &nodev1.TraceRequest{Saddr: from.AsSlice(), Daddr: to.Addr().AsSlice(), Port: new(uint32(to.Port())), Outcomes: true})
	check(l.t, err)
	_, err = stream.Recv() // The first batch says that it is armed.
	check(l.t, err)
	var pending []*nodev1.Event
	return func() (e *nodev1.Event) {
		l.t.Helper()
		for e.GetHook() != nodev1.Hook_HOOK_KERNEL {
			for len(pending) == 0 {
				batch, err := stream.Recv()
				check(l.t, err)
				pending = batch.GetEvents()
			}
			e, pending = pending[0], pending[1:]
		}
		return e
	}
}

func TestKernelDropsInALab(t *testing.T) {
	t.Parallel()
	const near, far, client, server = "node/worker-1", "node/worker-2", "n1/client", "n1/server"
	var ports []string
	for port := 81; port <= 86; port++ {
		ports = append(ports, fmt.Sprintf("{name: p%d, protocol: UDP, port: %[1]d, targetPort: %d}", port, 8000+port))
	}
	shared := startNATLab(t, appPod("client", "client", "worker-1", "10.244.1.1")+appPod("server", "server", "worker-2", "10.244.2.1")+
		appPod("policed", "policed", "worker-1", "10.244.1.2")+netpol("policed", "policed", "policyTypes: [Egress], egress: [{to: "+peersOf("client")+"}]")+
		service("server", "server", "10.96.0.1", "ports: ["+strings.Join(ports, ", ")+"]")+
		overlay("overlay", "10.1.0.0/24")+pod("o/a", "worker-1", "subnet: overlay")+pod("o/b", "worker-2", "subnet: overlay"))
	tables := 0
	rule := func(l *testLab, place, hook, rule string) {
		tables++
		l.nftIn(place, fmt.Sprintf("table ip t%d {\nchain c {\ntype %s; %s\n}\n}", tables, hook, rule))
	}
	filter := func(hook string) string { return "filter hook " + hook + " priority 0" }
	send := func(l *testLab, from, address string) net.Conn {
		conn, err := l.dialAt("udp", from, address, patience)
		check(l.t, err)
		_, _ = conn.Write([]byte("hello")) // A drop in the sender's namespace comes back as an error.
		return conn
	}

	t.Run("HealthyTrafficProbesAndOwnDropsGiveNone", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		for _, p := range []pair{{client, server}, {"o/a", "o/b"}} {
			l.serve(p.b, 80)
			conn := l.connect(p.a, p.b, 80)
			echoes(t, conn)
			conn.Close()
			l.top("trace", "pod", p.a, "--to-pod", p.b, "--proto", "tcp", "--port", "80", "--expect", "allow")
			l.top("trace", "pod", p.a, "--to-pod", p.b, "--proto", "icmp", "--expect", "allow")
		}
		// Policy drops the first at pod_egress, and the second in netfilter.
		for _, address := range []string{"10.244.2.1:7", "10.96.0.1:81"} {
			send(l, "n1/policed", address)
		}
		eventually(t, "both drops by policy", func() bool { return len(l.events("reason=711 src_pod=n1/policed")) == 2 })
		if n := l.kernelDropCount("worker-1") + l.kernelDropCount("worker-2"); n > 0 {
			t.Errorf("%d kernel drops: %s", n, l.top("events", "-o", "json", "--filter", "hook=kernel"))
		}
	})

	t.Run("NetfilterIsNamedWithItsPlaceAndPassage", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		node := l.address(near).String()
		for i, c := range []struct{ place, hook, from, to, want, device string }{
			{client, "output", client, "10.244.2.1", "worker-1 firewall pod sending request n1/client>n1/server", "eth0"},
			{near, "prerouting", client, "10.244.2.1", "worker-1 firewall node receiving request n1/client>n1/server", "pod"},
			{near, "forward", client, "10.244.2.1", "worker-1 firewall node forwarding request n1/client>n1/server", "pod"},
			{far, "postrouting", client, "10.244.2.1", "worker-2 firewall node forwarding request n1/client>n1/server", "pod"},
			{server, "input", client, "10.244.2.1", "worker-2 firewall pod receiving request n1/client>n1/server", "eth0"},
			{near, "input", client, node, "worker-1 firewall node receiving request n1/client>", "pod"},
			{near, "output", near, "10.244.1.1", "worker-1 firewall node sending request >n1/client", "pod"},
		} {
			port := 1000 + i
			rule(l, c.place, filter(c.hook), fmt.Sprintf("udp dport %d drop", port))
			before := l.kernelDropCount("worker-1") + l.kernelDropCount("worker-2")
			send(l, c.from, fmt.Sprint(c.to, ":", port))
			if got := l.awaitKernelDrop(fmt.Sprint("dport=", port)); got.String() != c.want || !strings.HasPrefix(got.Interface, c.device) {
				t.Errorf("%s of %s: got %s at %s, want %s at %s", c.hook, c.place, got, got.Interface, c.want, c.device)
			}
			// Both nodes' watchers run in one kernel.
			if n := l.kernelDropCount("worker-1") + l.kernelDropCount("worker-2") - before; n != 1 {
				t.Errorf("%s of %s: counted %d times", c.hook, c.place, n)
			}
		}
	})

	t.Run("TraceOfAServiceSeesEachDropAfterNAT", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		rule(l, near, filter("forward"), "udp dport 8081 drop")
		next := l.traceKernelDrops("worker-1", l.address(client), netip.MustParseAddrPort("10.96.0.1:81"))
		conn := send(l, client, "10.96.0.1:81")
		say(t, conn, "again")
		if first, second := next(), next(); first.GetIpId() == second.GetIpId() || second.GetCount() != 1 {
			t.Errorf("the steps are %v and %v", first, second)
		}
		if got := l.awaitKernelDrop("dport=8081"); got.DstPod != server || !strings.Contains(got.Note, "10.96.0.1:81") {
			t.Errorf("got %s, with the note %q", got, got.Note)
		}
	})

	t.Run("MasqueradedFlowKeepsItsPods", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		rule(l, near, "nat hook postrouting priority 90", "udp dport {8082, 8083, 8084} masquerade")
		for _, c := range []struct {
			port              uint16
			hook, match, want string
			masked            bool
		}{
			{82, "filter hook postrouting priority 200", "dport", "request n1/client>n1/server", true},
			{83, "filter hook prerouting priority -150", "sport", "reply n1/server>n1/client", true},
			{84, "filter hook forward priority 0", "sport", "reply n1/server>n1/client", false},
		} {
			service := netip.AddrPortFrom(netip.MustParseAddr("10.96.0.1"), c.port)
			l.answerUDP(server, fmt.Sprint(":", 8000+c.port))
			rule(l, near, c.hook, fmt.Sprintf("udp %s %d drop", c.match, 8000+c.port))
			next := l.traceKernelDrops("worker-1", l.address(client), service)
			send(l, client, service.String())
			next()
			if got := l.awaitKernelDrop(fmt.Sprint("port=", 8000+c.port)); !strings.HasSuffix(got.String(), c.want) || (got.RealAddr == "10.244.1.1") != c.masked {
				t.Errorf("at %s: got %s, really from %q; want %s", c.hook, got, got.RealAddr, c.want)
			}
		}
	})

	t.Run("TraceThatAsksForNoOutcomesGetsNone", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		plain, err := l.agent("worker-2").Trace(ctx, &nodev1.TraceRequest{Saddr: l.address(client).AsSlice()})
		check(t, err)
		_, err = plain.Recv()
		check(t, err)
		next := l.traceKernelDrops("worker-2", l.address(client), netip.MustParseAddrPort("10.244.2.1:8"))
		send(l, client, "10.244.2.1:8")
		next()
		send(l, client, "10.244.2.1:9")
		for ended := false; !ended; {
			batch, err := plain.Recv()
			check(t, err)
			for _, e := range batch.GetEvents() {
				if ended = ended || e.GetDport() == 9; e.GetReason() >= uint32(trace.KernelDrop) {
					t.Errorf("got %v", e)
				}
			}
		}
	})

	t.Run("LostICMPErrorJoinsTheTraceOfItsFlow", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		rule(l, near, filter("forward"), "icmp type destination-unreachable drop")
		next := l.traceKernelDrops("worker-1", l.address(client), netip.MustParseAddrPort("10.244.2.1:7"))
		send(l, client, "10.244.2.1:7")
		if e := next(); e.GetQuotedDport() != 7 || e.GetDirection() != nodev1.Direction_DIRECTION_REPLY {
			t.Errorf("got %v", e)
		}
	})

	t.Run("TunnelsPacketIsReportedAsTheOneInside", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		for i, c := range []struct{ place, hook, want string }{
			{far, "input", "worker-2 firewall node receiving request o/a>o/b"},
			{near, "output", "worker-1 firewall node sending request o/a>o/b"},
		} {
			port := uint16(2000 + i)
			rule(l, c.place, filter(c.hook), fmt.Sprintf("udp dport %d drop", tunnelPort))
			next := l.traceKernelDrops(strings.TrimPrefix(c.place, "node/"), l.address("o/a"), netip.AddrPortFrom(l.address("o/b"), port))
			l.sendUDP("o/a", "o/b", port, make([]byte, 100))
			if e := next(); e.GetLength() != 142 || !strings.Contains(e.GetNote(), "tunnel") {
				t.Errorf("%s of %s: the step is %v", c.hook, c.place, e)
			}
			if got := l.awaitKernelDrop(fmt.Sprint("dport=", port)); got.String() != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		}
	})

	t.Run("WatcherEndsWithItsAgentAndCanBeTurnedOff", func(t *testing.T) {
		l := &testLab{shared.Lab, t}
		const node = "worker-2"
		restart := func(flags ...string) {
			check(t, l.KillAgent(t.Context(), node))
			check(t, l.SetAgentFlags(t.Context(), append(flags, "--http-listen="+soakMetrics)...))
			check(t, l.StartAgent(t.Context(), node))
		}
		first := l.nodeStatus(node).GetDropWatcher().GetId()
		restart()
		eventually(t, "the first watcher to be gone", func() bool {
			program, err := ebpf.NewProgramFromID(ebpf.ProgramID(first))
			program.Close()
			return first != 0 && err != nil
		})
		eventually(t, "the next watcher", func() bool { return l.nodeStatus(node).GetDropWatcher() != nil })
		_, _ = l.dial("tcp", client, server, 7, time.Second)
		if n := l.gauge(l.scrape(node), `juneau_kernel_drops_total{cause="not_listening",where="pod"}`); n != 1 {
			t.Errorf("the metric is %d, want 1", n)
		}
		l.inOrder(l.top("status"), node, "other drops", "1 no_socket")

		restart("--ignore-kernel-drops")
		_, _ = l.dial("tcp", client, server, 7, time.Second)
		if n := l.kernelDropCount(node); n > 0 || slices.ContainsFunc(l.nodeStatus(node).GetProblems(), func(p *nodev1.Problem) bool { return p.GetObject() == "drop watcher" }) {
			t.Errorf("turned off, it counts %d, and the status is %v", n, l.nodeStatus(node))
		}
		l.inOrder(l.top("status"), node, "other drops", "not watched")
	})
}

func TestWithoutBTFPolicyHoldsAndStatusSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	agent := filepath.Join(t.TempDir(), "juneau-node")
	script := fmt.Sprintf("#!/bin/sh\nexec unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf && exec \"$0\" \"$@\"' %s \"$@\"\n", filepath.Join(bin, "juneau-node"))
	check(t, os.WriteFile(agent, []byte(script), 0o700))
	l := startLabOf(t, agent, appPod("client", "client", "worker-1", "10.244.1.1")+appPod("closed", "closed", "worker-1", "10.244.1.2")+
		netpol("closed", "closed", "policyTypes: [Ingress]"))
	l.blocked("n1/client", "n1/closed", 80)
	l.inOrder(l.top("status"), "not watched", "drop watcher: the kernel's own drops are not reported", "CONFIG_DEBUG_INFO_BTF")
}
