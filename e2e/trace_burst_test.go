//go:build linux

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/install"
)

// The trace's queue holds the whole burst, so the client may be as slow as it likes. The kernel's ring
// holds less, so the sender waits for an agent that has stalled. BenchmarkTargetTrace sends without waiting.
func TestTracedBurstArrivesWhole(t *testing.T) {
	f := newFlood(t)
	env, err := f.lab.Environment(t.Context(), "node/"+floodNode)
	check(t, err)
	pinned, err := ebpf.LoadPinnedMap(filepath.Join(bpf.LayoutDir(env[install.PinDirVariable]), "event_ring"), nil)
	check(t, err)
	defer pinned.Close()
	ring, err := ringbuf.NewReader(pinned) // It is never read, and so takes nothing from the agent.
	check(t, err)
	defer ring.Close()
	f.pace = func() {
		eventually(t, "the agent to read its ring", func() bool { return ring.AvailableBytes() < ring.BufferSize()*3/4 })
	}

	if got := f.juneauTrace(burstPackets).whole; got != burstPackets {
		t.Errorf("%d of %d packets were reported whole", got, burstPackets)
	}
}
