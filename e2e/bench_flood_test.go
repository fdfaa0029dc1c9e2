//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

// BenchmarkTargetFlood sends new flows to two servers that may open none themselves, on a node
// of 100 Pods with default sizes. A bystander that admits nothing talks to another server.
func BenchmarkTargetFlood(b *testing.B) {
	const (
		node                = "worker-1"
		pods                = 100
		rate, bystanderRate = 10_000, 50
		// Both Pods are on the node, and each holds a pair.
		entriesPerFlow = 4
	)
	var manifests strings.Builder
	manifests.WriteString("{apiVersion: v1, kind: Node, metadata: {name: " + node + "}}\n")
	roles := [][2]string{{"client", "closed"}, {"bystander", "closed"}, {"server", "locked"}, {"other", "locked"}, {"client-2", "closed"}, {"server-2", "locked"}}
	for i := range pods {
		role := [2]string{fmt.Sprint("idle-", i), "closed"}
		if i < len(roles) {
			role = roles[i]
		}
		manifests.WriteString(appPod(role[0], role[1], node, fmt.Sprint("10.244.0.", 10+i)))
	}
	manifests.WriteString(netpol("closed", "closed", "policyTypes: [Ingress]"))
	manifests.WriteString(netpol("locked", "locked", "policyTypes: [Ingress, Egress], ingress: [{from: "+peersOf("closed")+"}]"))
	l := startLab(b, manifests.String())
	l.serve("n1/server", floodLastPort+1)
	idle := l.connect("n1/client", "n1/server", floodLastPort+1)
	entries, bytes := conntrackMemory(l, node)
	// Each flood would fill the table by itself.
	phase := max(15*time.Second, time.Duration(entries)*time.Second/(rate*entriesPerFlow))

	for _, agent := range []string{"up", "killed"} {
		if agent == "killed" {
			check(b, l.KillAgent(b.Context(), node))
		}
		for _, network := range []string{"udp", "tcp"} {
			// One thread cannot open and close that many TCP connections.
			stopSecond := l.flood(network, "n1/client-2", "n1/server-2", rate/2)
			stop, stopBystander := l.flood(network, "n1/client", "n1/server", rate/2), l.flood("udp", "n1/bystander", "n1/other", bystanderRate)
			time.Sleep(phase)
			flood, second, bystander := stop(), stopSecond(), stopBystander()
			flood.flows, flood.lost, flood.firstLoss = flood.flows+second.flows, flood.lost+second.lost, cmp.Or(flood.firstLoss, second.firstLoss)
			bench.Figure(fmt.Sprintf("Flood of new %s flows, agent %s: %.0f a second, %.1f tables' worth; replies lost: %d of %d, and %d of a bystander's %d; none at %d a second: %s",
				strings.ToUpper(network), agent, flood.rate(), float64(flood.flows*entriesPerFlow)/float64(entries),
				flood.lost, flood.flows, bystander.lost, bystander.flows, rate, bench.Verdict(flood.lost+bystander.lost == 0 && flood.rate() >= 0.99*rate)))
			if flood.lost+bystander.lost > 0 {
				b.Errorf("the first losses: %v, and the bystander's: %v", flood.firstLoss, bystander.firstLoss)
			}
		}
	}
	echoes(b, idle)
	bench.Figure(fmt.Sprintf("Flood: conntrack has %d entries, in %.1f MiB of kernel memory", entries, float64(bytes)/(1<<20)))
	b.ReportMetric(0, "ns/op")
}

// conntrackMemory returns the size of a node's policy_ct_map, and the memory of the maps that grow with it.
func conntrackMemory(l *testLab, node string) (entries uint32, bytes uint64) {
	status, err := l.agent(node).Status(l.t.Context(), &nodev1.StatusRequest{})
	check(l.t, err)
	program, err := ebpf.NewProgramFromID(ebpf.ProgramID(status.GetPrograms()[0].GetId()))
	check(l.t, err)
	defer program.Close()
	info, err := program.Info()
	check(l.t, err)
	ids, _ := info.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		check(l.t, err)
		info, err := m.Info()
		m.Close()
		check(l.t, err)
		if info.Name == "policy_ct_map" {
			entries = info.MaxEntries
		} else if !strings.HasPrefix(info.Name, "_ct_") {
			continue
		}
		locked, _ := info.Memlock()
		bytes += locked
	}
	return entries, bytes
}
