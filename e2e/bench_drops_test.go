//go:build linux

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// BenchmarkTargetDropWatcher attaches the agent's watcher for one half of each round. A
// tracepoint serves the whole machine, so a second lab could not be the one without it.
func BenchmarkTargetDropWatcher(b *testing.B) {
	kerneltest.Require(b)
	needNftables(b)
	l := startLab(b, tierManifests())
	program, counted := takeWatcher(l)
	watched := func(sample func() float64) func() float64 {
		return func() float64 {
			attached, err := link.AttachTracing(link.TracingOptions{Program: program})
			check(b, err)
			defer attached.Close()
			return sample()
		}
	}

	path := openTCPPath(l)
	for _, load := range []tcpLoad{
		{"throughput", "Gbit/s", bulkSize * 8 / 1e9, (*tcpPath).stream},
		{"request rate", "requests/s", 1, (*tcpPath).request},
	} {
		b.Run(load.name, func(b *testing.B) {
			pinToLastCPU(b)
			sample := func() float64 { return load.sample(b, path) }
			bench.Row{
				Name: "TCP " + load.name + " with the drop watcher, against without", Unit: load.unit,
				Rounds: tcpRounds, Target: bench.AtLeast(0.98), Subject: watched(sample), Reference: sample,
			}.Run(b)
		})
	}
	watched(func() float64 { return tcpLoad{step: (*tcpPath).reconnect}.sample(b, path) })()
	if n := counted(); n > 0 {
		b.Errorf("healthy traffic gave %d kernel drops", n)
	}

	b.Run("flood", func(b *testing.B) {
		const port, packets = 53, 5000
		pinToLastCPU(b)
		l.nft(tcpNode, fmt.Sprintf("table ip flood {\nchain c {\ntype filter hook forward priority 0; udp dport %d drop\n}\n}", port))
		var fd int
		check(b, path.inClient(func() (err error) {
			if fd, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err != nil {
				return err
			}
			return unix.Connect(fd, &unix.SockaddrInet4{Addr: tierAddresses("dns")[0].As4(), Port: port})
		}))
		defer unix.Close(fd)
		// The call that sends a packet also drops it, so its time is all the CPU that the packet takes.
		payload := make([]byte, requestSize)
		sample := func() float64 {
			start := time.Now()
			for range packets {
				if _, err := unix.Write(fd, payload); err != nil {
					b.Fatal(err)
				}
			}
			return float64(time.Since(start)) / packets
		}
		before := counted()
		bench.Row{
			Name: "Flood that netfilter drops, with the drop watcher, against without", Unit: "ns a packet",
			Rounds: tcpRounds, Target: bench.AtMost(1.3), Subject: watched(sample), Reference: sample,
		}.Run(b)
		if got, want := counted()-before, uint64((tcpRounds+1)*packets); got != want {
			b.Errorf("the watcher counted %d packets of %d", got, want)
		}
	})
}

// takeWatcher restarts the agent without a watcher. It returns the program of the one
// that the agent had, now detached, and a function that sums its counters.
func takeWatcher(l *testLab) (*ebpf.Program, func() uint64) {
	var id uint32
	eventually(l.t, "the drop watcher", func() bool { id = l.nodeStatus(tcpNode).GetDropWatcher().GetId(); return id != 0 })
	program, err := ebpf.NewProgramFromID(ebpf.ProgramID(id))
	check(l.t, err)
	l.t.Cleanup(func() { program.Close() })
	check(l.t, l.KillAgent(l.t.Context(), tcpNode))
	check(l.t, l.SetAgentFlags(l.t.Context(), "--ignore-kernel-drops"))
	check(l.t, l.StartAgent(l.t.Context(), tcpNode))

	info, err := program.Info()
	check(l.t, err)
	ids, _ := info.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		check(l.t, err)
		l.t.Cleanup(func() { m.Close() })
		if info, err := m.Info(); err != nil || info.Name != "_drop_counts" {
			continue
		}
		return program, func() (sum uint64) {
			var (
				key bpf.DropCounter
				n   uint64
			)
			entries := m.Iterate()
			for entries.Next(&key, &n) {
				sum += n
			}
			check(l.t, entries.Err())
			return sum
		}
	}
	l.t.Fatal("the watcher has no _drop_counts")
	return nil, nil
}
