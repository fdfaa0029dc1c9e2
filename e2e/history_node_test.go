//go:build linux

package e2e

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// closedServer is two clients and a server that admits only port 80, on node n.
func closedServer() string {
	return "{apiVersion: v1, kind: Node, metadata: {name: \"n\"}}\n" + pod("shop/quiet", "n") + pod("shop/noisy", "n") + pod("shop/db", "n", "security-groups: db") +
		object("SecurityGroup", "db", "vpc: default, ingress: [{protocol: tcp, ports: [{port: 80}]}]")
}

// recorded returns what node n has of the last five minutes, for the events that match a filter.
func (l *testLab) recorded(filter string, parts ...nodev1.HistoryPart) *nodev1.History {
	l.t.Helper()
	return l.history("n", &nodev1.ListHistoryRequest{Since: time.Now().Add(-5 * time.Minute).UnixNano(), Parts: parts, EventFilters: []string{filter}})
}

func TestNoisyPodDoesNotPushOutAQuietOnesDrop(t *testing.T) {
	t.Parallel()
	// More than the agent keeps in memory. The rate limit is raised, so that they need not take twelve seconds.
	const noise = 9600
	l := startLab(t, closedServer(), "--event-rate=100000")
	l.serve("shop/db", 80)
	before := time.Now().Add(-5 * time.Second)
	echoes(t, l.connect("shop/quiet", "shop/db", 80))
	l.sendUDP("shop/quiet", "shop/db", 5432, []byte("hello"))
	noisy, db := l.socket("shop/noisy", "udp4", ":0"), l.address("shop/db")
	for i := range noise {
		// Half of them repeat, and half are a scan.
		_, err := noisy.WriteTo([]byte("x"), net.UDPAddrFromAddrPort(netip.AddrPortFrom(db, uint16(53+i%2*i))))
		check(t, err)
	}
	eventually(t, "every drop of the noisy Pod", func() bool {
		var sum uint64
		for _, e := range l.recorded("verdict=drop src_pod=shop/noisy", history.Events).GetEvents() {
			sum += max(e.GetCount(), 1)
		}
		return sum == noise
	})

	for _, agent := range []string{"the first agent", "the next"} {
		h := l.recorded("verdict=drop src_pod=shop/quiet", history.Events, history.Flows, history.Objects)
		if len(h.GetEvents()) != 1 || h.GetEvents()[0].GetDport() != 5432 || h.GetCoverage().GetSince() == 0 {
			t.Fatalf("%s has %v of the quiet Pod, in %v", agent, h.GetEvents(), h.GetCoverage())
		}
		var connected int64
		for _, f := range h.GetFlows() {
			connected = max(connected, f.GetLastConnected())
		}
		if connected < before.UnixNano() || len(h.GetObjects()) < 3 {
			t.Errorf("%s says that a flow last connected at %v, and has %d objects", agent, time.Unix(0, connected), len(h.GetObjects()))
		}
		// An agent that stops in good order writes its sums first.
		check(t, unix.Kill(l.agentProcess("n"), unix.SIGTERM))
		eventually(t, "the agent to stop", func() bool {
			stopped, err := l.StoppedAgents(t.Context())
			return err == nil && len(stopped) == 1
		})
		check(t, l.StartAgent(t.Context(), "n"))
	}
}

func TestFullDiskCostsOnlyHistoryAndSaysSo(t *testing.T) {
	t.Parallel()
	kerneltest.Require(t)
	disk := t.TempDir()
	check(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=4m"))
	t.Cleanup(func() { check(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	ballast := filepath.Join(disk, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 5<<20), 0o600); err == nil {
		t.Fatal("the disk is not full")
	}

	l := startLab(t, closedServer(), "--history-dir="+disk, "--http-listen="+soakMetrics)
	l.serve("shop/db", 80)
	echoes(t, l.connect("shop/quiet", "shop/db", 80))
	l.blocked("shop/quiet", "shop/db", 81)
	eventually(t, "the failure in status", func() bool { return strings.Contains(l.top("status"), "not being written") })
	if failing, h := l.gauge(l.scrape("n"), "juneau_history_failing"), l.recorded("dport=81", history.Events); failing != 1 || len(h.GetEvents()) == 0 {
		t.Errorf("juneau_history_failing is %d, and memory gave %v", failing, h)
	}

	check(t, os.Remove(ballast))
	eventually(t, "history to be written", func() bool { return !l.nodeStatus("n").GetHistory().GetFailing() })
	l.restartAgent("n")
	if h := l.recorded("dport=81", history.Events); len(h.GetEvents()) == 0 {
		t.Errorf("the drop was not written once there was room: %v", h)
	}
}
