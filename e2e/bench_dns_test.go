//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

const (
	// A round outlasts several of the agent's reads of the DNS ring, and ends with one.
	dnsRound, dnsDrain = 300 * time.Millisecond, 110 * time.Millisecond
	dnsRounds          = 31
	dnsNames           = 200
)

// BenchmarkTargetDNS has Go's resolver ask CoreDNS for A records through a Service, in a lab that
// watches DNS and in one that does not. A lookup of one query is the cheapest that there is.
func BenchmarkTargetDNS(b *testing.B) {
	coredns, err := exec.LookPath(filepath.Join(os.Getenv("KUBE_BIN"), "coredns"))
	if err != nil {
		b.Skip("needs CoreDNS: run make kube")
	}
	watching, ignoring := startLab(b, dnsScene(), "--http-listen="+soakMetrics), startLab(b, dnsScene(), "--ignore-dns")
	bench.Row{
		Name: "DNS lookup, CPU of client, server, kernel and agent, against --ignore-dns", Unit: "µs", Rounds: dnsRounds,
		Subject: watching.lookupCost(coredns), Reference: ignoring.lookupCost(coredns), Target: bench.AtMost(1.05),
	}.Run(b)

	metrics := watching.scrape("worker-1")
	if queries, missed := watching.gauge(metrics, "juneau_dns_queries_total"), watching.gauge(metrics, "juneau_dns_missed_total"); queries < dnsRounds || missed > 0 {
		b.Errorf("the agent read %d queries, and missed %d", queries, missed)
	}
}

// lookupCost starts CoreDNS, and returns a sampler of the microseconds of CPU that a lookup takes.
// The hooks run in the system calls of the client and the server, so those are charged for them.
func (l *testLab) lookupCost(coredns string) func() float64 {
	var hosts []byte
	for i := range dnsNames {
		hosts = fmt.Appendf(hosts, "198.51.100.%d host-%[1]d.example.com\n", i)
	}
	corefile := filepath.Join(l.t.TempDir(), "Corefile")
	check(l.t, os.WriteFile(corefile, fmt.Appendf(nil, ". {\nhosts /dev/null {\n%s}\n}\n", hosts), 0o600))
	server := exec.CommandContext(l.t.Context(), coredns, "-conf", corefile)
	check(l.t, l.in("n1/dns", server.Start))
	l.t.Cleanup(func() { _ = server.Wait() }) // The context has killed it.

	pids := []int{os.Getpid(), server.Process.Pid, l.agentProcess("worker-1")}
	cpu := func() time.Duration { return cpuTime(l.t, pids...) }

	resolver := l.resolver("n1/client")
	lookup := func(n int) error {
		_, err := resolver.LookupNetIP(l.t.Context(), "ip4", fmt.Sprintf("host-%d.example.com.", n%dnsNames))
		return err
	}
	eventually(l.t, "CoreDNS", func() bool { return lookup(0) == nil })
	return func() float64 {
		runtime.GC()
		before, n := cpu(), 0
		for start := time.Now(); time.Since(start) < dnsRound; n++ {
			check(l.t, lookup(n))
		}
		time.Sleep(dnsDrain)
		return float64((cpu() - before).Microseconds()) / float64(n)
	}
}
