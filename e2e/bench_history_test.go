//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

// BenchmarkTargetHistoryCPU sends 3,000 new flows a second between ten pairs of Pods, one
// in a hundred of them dropped, through an agent with history and through one without.
func BenchmarkTargetHistoryCPU(b *testing.B) {
	const (
		pairs, rate, droppedRate = 10, 3000, 30
		// Each round holds as many of the agent's collections and writes, and the rounds span the ends of minutes.
		round, rounds = 10 * time.Second, 7
	)
	var manifests strings.Builder
	manifests.WriteString(`{apiVersion: v1, kind: Node, metadata: {name: "n"}}` + "\n")
	for i := range pairs {
		manifests.WriteString(appPod(fmt.Sprint("client-", i), "client", `"n"`, fmt.Sprint("10.244.0.", 10+i)))
		manifests.WriteString(appPod(fmt.Sprint("server-", i), "server", `"n"`, fmt.Sprint("10.244.0.", 100+i)))
	}
	manifests.WriteString(appPod("stranger", "stranger", `"n"`, "10.244.0.200"))
	manifests.WriteString(netpol("server", "server", "ingress: [{from: "+peersOf("client")+"}]"))

	sampler := func(l *testLab) func() float64 {
		agent := l.agentProcess("n")
		return func() float64 {
			var stops []func() floodResult
			for i := range pairs {
				stops = append(stops, l.flood("udp", fmt.Sprint("n1/client-", i), fmt.Sprint("n1/server-", i), rate/pairs))
			}
			stranger, err := l.dial("udp", "n1/stranger", "n1/server-0", 53, patience)
			check(b, err)
			before, start, pace := cpuTime(b, agent), time.Now(), time.Tick(time.Second/droppedRate)
			for ; time.Since(start) < round; <-pace {
				_, err := stranger.Write([]byte("x"))
				check(b, err)
			}
			used, reached := float64(cpuTime(b, agent)-before)/float64(time.Since(start)), 0.0
			for _, stop := range stops {
				reached += stop().rate()
			}
			if reached < 0.95*rate {
				b.Errorf("the load reached only %.0f flows a second", reached)
			}
			return 100 * used
		}
	}
	with, without := startLab(b, manifests.String()), startLab(b, manifests.String(), "--history-dir=")
	bench.Row{
		Name: "Agent's CPU at 3,000 flows a second with history, against without", Unit: "% of a CPU", Rounds: rounds,
		Subject: sampler(with), Reference: sampler(without), Target: bench.AtMost(1.25),
	}.Run(b)

	with.restartAgent("n")
	if h := with.recorded("", history.Events, history.Flows); len(h.GetEvents()) == 0 || len(h.GetFlows()) < pairs || without.nodeStatus("n").GetHistory() != nil {
		b.Errorf("the one agent stored %d events and %d flows, and the other has %v", len(h.GetEvents()), len(h.GetFlows()), without.nodeStatus("n").GetHistory())
	}
}

// agentProcess returns the id of a node's agent.
func (l *testLab) agentProcess(node string) int {
	l.t.Helper()
	for pid, args := range l.processes() {
		if slices.Contains(args, node) {
			return pid
		}
	}
	l.t.Fatalf("found no agent of %s", node)
	return 0
}

// cpuTime sums the CPU that processes have used.
func cpuTime(t testing.TB, pids ...int) (sum time.Duration) {
	t.Helper()
	for _, pid := range pids {
		var used unix.Timespec
		check(t, unix.ClockGettime(int32(^pid<<3|2), &used)) // as clock_getcpuclockid makes it
		sum += time.Duration(used.Nano())
	}
	return sum
}
