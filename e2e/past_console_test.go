//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/testenv/clickhouse"
	"github.com/juneau-top/juneau-top/internal/testenv/tmux"
)

// failedJob returns a lab in which a policy was broken, a Job's Pod failed on it, and the Job was deleted.
// Its agents send their history to fleet, unless that is nil.
func failedJob(t *testing.T, fleet *clickhouse.Server) *testLab {
	t.Helper()
	const owner = "ownerReferences: [{apiVersion: batch/v1, kind: Job, name: export, uid: x, controller: true}], labels:"
	db := appPod("db", "db", "worker-1", "10.244.1.2") + appPod("idle", "idle", "worker-2", "10.244.2.9")
	job := func(pod string) string {
		return strings.Replace(appPod(pod, "export", "worker-2", "10.244.2.2"), "labels:", owner, 1)
	}
	allow := func(port int) string {
		return netpol("db-access", "db", fmt.Sprintf("ingress: [{from: %s, ports: [{port: %d}]}]", peersOf("export"), port))
	}
	var flags []string
	if fleet != nil {
		flags = []string{"--history-url=" + fleet.URL, "--history-interval=200ms", "--cluster-name=eu-west"}
	}
	l := startLab(t, db+job("export-b7r2d")+allow(5432), flags...)
	if fleet != nil {
		l.forward(netip.MustParseAddrPort(strings.TrimPrefix(fleet.URL, "http://")), "worker-1", "worker-2")
	}
	l.serve("n1/db", 5432)
	echoes(t, l.connect("n1/export-b7r2d", "n1/db", 5432))

	l.apply(db + allow(5433))
	l.apply(db + job("export-x2k4q") + allow(5433))
	l.blocked("n1/export-x2k4q", "n1/db", 5432)
	l.apply(db + allow(5433))
	return l
}

func TestConsoleFindsADeletedJobsDropAndItsEditAfterTheAgentsWereKilled(t *testing.T) {
	t.Parallel()
	l := failedJob(t, nil)
	nodes := []string{"worker-1", "worker-2"}
	for _, node := range nodes {
		l.awaitWritten(node, dbAccess)
	}
	eventually(t, "the drop on the disk", func() bool {
		const eventOf = "SELECT shared FROM series WHERE kind = 1 AND instr(shared, CAST(? AS BLOB))"
		return l.written("worker-1", eventOf, "n1/export-x2k4q") != nil
	})
	for _, verb := range []string{"kill", "start"} {
		for _, node := range nodes {
			l.top("lab", "agent", verb, node)
		}
	}

	c := l.openConsole()
	c.sees("2/2 nodes…● live")
	c.press("T", "15m", "Enter")
	c.sees("2 nodes…PAST", "history begins there", "nothing was recorded", "▲ policy", "Policy changes", "~ NetworkPolicy/n1/db-access")
	c.press("6", "/", "cause=policy", "Enter")
	c.sees("2 nodes…policy…db-access")
	c.press("Enter")
	c.sees("policy changed, by ", "[{port: 5432}]}", "[{port: 5433}]}", "was then at epoch")
	c.press("2")
	c.sees("✗ drop…n1/export-x2k4q → n1/db")
	c.press("d", "Enter")
	c.sees("PAST", "NetworkPolicy n1/db-access changed at", "ports: [{port: 5432}]}", "ports: [{port: 5433}]}")
}

func TestConsoleFindsThemInClickHouseWithNoAgentLeft(t *testing.T) {
	t.Parallel()
	server := clickhouse.Start(t, clickhouse.Debian)
	l := failedJob(t, server)

	c := l.openConsole("--history", server.URL)
	c.press("2")
	c.sees("PAST", "✗ drop…n1/export-x2k4q → n1/db")
	// The Job's Pod is gone, so the live trace looks for the Job.
	eventually(t, "a trace of the row", func() bool {
		c.press("t")
		screen, err := c.terminal.Await(t.Context())
		check(t, err)
		return tmux.Shows(screen, "[3 Trace]")
	})
	c.sees("This view shows now", "n1/export → n1/db")

	c = l.openConsole("--history", server.URL)
	c.press("2")
	c.sees("✗ drop…n1/export-x2k4q → n1/db")
	c.press("d", "Enter")
	c.sees("✗ NetworkPolicy n1/db-access changed at", "ports: [{port: 5432}]}", "ports: [{port: 5433}]}")
	for _, node := range []string{"worker-1", "worker-2"} {
		l.top("lab", "agent", "kill", node)
	}

	c = l.openConsole("--history", server.URL)
	c.sees("PAST", "Policy changes", "~ NetworkPolicy/n1/db-access")
	c.press("2")
	c.sees("✗ drop…n1/export-x2k4q → n1/db")
	c.press("t")
	c.sees("needs the agents of cluster eu-west")
	c.press("d", "Enter")
	c.sees("Not checked", "? NetworkPolicy n1/db-access", "ports: [{port: 5433}]}")
}
