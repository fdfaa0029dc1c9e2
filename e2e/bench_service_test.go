//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

// serviceOf returns a UDP Service with backends that are no Pods, and that nothing routes.
func serviceOf(name, clusterIP string, backends int) string {
	const port, perSlice = "ports: [{port: 53, protocol: UDP}]", 1000
	var endpoints []string
	for i := range backends {
		endpoints = append(endpoints, fmt.Sprintf("{addresses: [10.200.%d.%d]}", i/250, i%250+1))
	}
	manifests := fmt.Sprintf("---\napiVersion: v1\nkind: Service\nmetadata: {namespace: n1, name: %s}\nspec: {clusterIP: %s, %s}\n", name, clusterIP, port)
	for i, some := range slices.Collect(slices.Chunk(endpoints, perSlice)) {
		manifests += fmt.Sprintf("---\napiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata: {namespace: n1, name: %s-%d, labels: {kubernetes.io/service-name: %[1]s}}\n"+
			"addressType: IPv4\n%[3]s\nendpoints: [%s]\n", name, i, port, strings.Join(some, ", "))
	}
	return manifests
}

// attachedPrograms opens the programs that a node has linked.
func (l *testLab) attachedPrograms(node string) map[ebpf.ProgramID]*ebpf.Program {
	l.t.Helper()
	env, err := l.Environment(l.t.Context(), "node/"+node)
	check(l.t, err)
	pins, err := filepath.Glob(filepath.Join(env["JUNEAU_PIN_DIR"], "*", "*"))
	check(l.t, err)
	programs := map[ebpf.ProgramID]*ebpf.Program{}
	for _, pin := range pins {
		attached, err := link.LoadPinnedLink(pin, nil)
		if err != nil {
			continue // It is a map.
		}
		info, err := attached.Info()
		check(l.t, err)
		check(l.t, attached.Close())
		program, err := ebpf.NewProgramFromID(info.Program)
		check(l.t, err)
		l.t.Cleanup(func() { program.Close() })
		programs[info.Program] = program
	}
	return programs
}

// BenchmarkTargetService counts only the time in the programs, since the lab's own NAT tries each backend in turn.
func BenchmarkTargetService(b *testing.B) {
	l := startLab(b, appPod("client", "client", "worker-1", "10.244.1.1")+serviceOf("few", "10.96.0.1", 10)+serviceOf("many", "10.96.0.2", 5000)+
		netpol("out", "client", bothClosed+", egress: [{to: [{ipBlock: {cidr: 10.200.0.0/16}}]}]"))
	stats, err := ebpf.EnableStats(unix.BPF_STATS_RUN_TIME)
	check(b, err)
	defer stats.Close()
	programs := l.attachedPrograms("worker-1")
	spent := func() (total time.Duration) {
		for _, program := range programs {
			s, err := program.Stats()
			check(b, err)
			total += s.Runtime
		}
		return total
	}
	firstPackets := func(service string) func() float64 {
		const flows = 200
		to := net.UDPAddrFromAddrPort(netip.MustParseAddrPort(service))
		port := 1024
		return func() float64 {
			before := spent()
			check(b, l.in("n1/client", func() error {
				for range flows {
					port++
					conn, err := net.DialUDP("udp4", &net.UDPAddr{Port: port}, to)
					if err != nil {
						return err
					}
					say(b, conn, "query")
					conn.Close()
				}
				return nil
			}))
			return float64(spent()-before) / flows
		}
	}
	bench.Row{
		Name: "First packet to a Service of 5,000 backends, against one of 10", Unit: "ns", Rounds: 21, Target: bench.AtMost(2),
		Subject: firstPackets("10.96.0.2:53"), Reference: firstPackets("10.96.0.1:53"),
	}.Run(b)
	if drops := l.events("verdict=drop hook=egress"); len(drops) > 0 {
		b.Fatalf("policy dropped what it was to admit: %+v", drops[0])
	}
}
