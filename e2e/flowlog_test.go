//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
	"github.com/juneau-top/juneau-top/internal/testenv/otlptest"
)

func TestFlowLogThroughRestartsAndBadDisks(t *testing.T) {
	t.Parallel()
	kerneltest.Require(t)
	disk := t.TempDir()
	check(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=256k"))
	t.Cleanup(func() { check(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	path, ballast := filepath.Join(disk, "flows.jsonl"), filepath.Join(disk, "ballast")

	const web, db = "shop/web", "shop/db"
	allow := func(port int) string {
		return pod(web, "n") + pod(db, "n", "security-groups: db") +
			object("SecurityGroup", "db", fmt.Sprintf("vpc: default, ingress: [{protocol: tcp, ports: [{port: %d}]}]", port))
	}
	l := startLab(t, allow(80), "--flow-log="+path, "--flow-log-filter=verdict=drop proto=tcp")
	logged := func(part string) string {
		t.Helper()
		var content []byte
		eventually(t, part+" in the flow log", func() bool {
			content, _ = os.ReadFile(path) // It may not be there yet.
			return strings.Contains(string(content), part)
		})
		return string(content)
	}
	// denied sends one SYN, and returns what the command prints of its drop. A dial could repeat the SYN, and so the line.
	raw := l.socket(web, "ip4:tcp", "")
	check(t, raw.SetDeadline(time.Time{}))
	denied := func(port uint16) (lines string) {
		t.Helper()
		_, err := raw.WriteTo(opening(policy.TCP, 1024, port), &net.IPAddr{IP: l.address(db).AsSlice()})
		check(t, err)
		eventually(t, "the drop in events", func() bool {
			lines = l.top("events", "-o", "json", "--filter", fmt.Sprintf("verdict=drop proto=tcp dport=%d", port))
			return lines != ""
		})
		return lines
	}
	l.serve(db, 80)
	l.serve(db, 443)

	// The lines are those of the command, and a restart repeats none.
	echoes(t, l.connect(web, db, 80))
	before := denied(81)
	logged(before)
	l.top("lab", "agent", "kill", "n")
	l.top("lab", "agent", "start", "n")
	// History may or may not have written the first drop before the kill, so the command is asked only for the second.
	after := denied(82)
	if got, want := logged(`"dport":82,`), before+after; got != want {
		t.Fatalf("the flow log holds\n%swant\n%s", got, want)
	}

	// A lease makes the agent's next open hang, as a stalled disk would.
	lease, err := os.Open(path)
	check(t, err)
	defer lease.Close()
	eventually(t, "a lease", func() bool {
		_, err := unix.FcntlInt(lease.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
		return err == nil
	})
	denied(83)
	eventually(t, "the agent to wait for the lease", func() bool {
		kind, err := unix.FcntlInt(lease.Fd(), unix.F_GETLEASE, 0)
		return err == nil && kind == unix.F_UNLCK
	})
	l.apply(allow(443))
	echoes(t, l.connect(web, db, 443))
	denied(84)
	check(t, lease.Close())
	logged(`"dport":84,`)

	// A full disk costs lines, and says so.
	check(t, os.Remove(path))
	if err := os.WriteFile(ballast, make([]byte, 512<<10), 0o600); err == nil {
		t.Fatal("the disk is not full")
	}
	denied(85)
	eventually(t, "the loss in status", func() bool {
		status := l.top("status")
		return strings.Contains(status, "1 (flow_log)") && strings.Contains(status, "no space left on device")
	})
	echoes(t, l.connect(web, db, 443))
	check(t, os.Remove(ballast))
	denied(86)
	if got := logged(`"dport":86,`); !strings.HasPrefix(got, `{"node":"n","lost":1,"stage":"flow_log"}`+"\n") {
		t.Errorf("the flow log does not start with the loss:\n%s", got)
	}
}

func TestCollectorGetsTheFlowLogsLinesThroughAnOutageAndAStop(t *testing.T) {
	t.Parallel()
	const web, db, drops = "shop/web", "shop/db", "verdict=drop proto=tcp"
	collector := otlptest.Start(t)
	collector.Answer(http.StatusServiceUnavailable, nil)
	l := startLab(t, pod(web, "n")+pod(db, "n", "security-groups: db")+
		object("SecurityGroup", "db", "vpc: default, ingress: [{protocol: tcp, ports: [{port: 80}]}]"),
		"--otlp-url="+collector.URL, "--flow-log-filter="+drops)
	l.forward(netip.MustParseAddrPort(collector.Listener.Addr().String()), "n")
	l.serve(db, 80)

	echoes(t, l.connect(web, db, 80))
	l.blocked(web, db, 81)
	eventually(t, "the outage in status", func() bool { return strings.Contains(l.top("status"), "answered 503") })
	collector.Answer(http.StatusOK, nil)
	eventually(t, "status to clear", func() bool { return !strings.Contains(l.top("status"), "OTLP") })

	l.blocked(web, db, 82)
	want := l.top("events", "-o", "json", "--filter", drops)
	agent := l.openAgent("n")
	defer unix.Close(agent)
	check(t, unix.PidfdSendSignal(agent, unix.SIGTERM, nil, 0))
	eventually(t, "the agent to stop", func() bool {
		stopped, err := l.StoppedAgents(t.Context())
		return err == nil && len(stopped) > 0
	})
	if got := collector.Lines(); got != want {
		t.Errorf("the collector has\n%swant\n%s", got, want)
	}
}
