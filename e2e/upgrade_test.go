//go:build linux

package e2e

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cilium/ebpf/link"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// upgraded is the node with every client of pairs, and half of the servers.
const upgraded = "worker-1"

// upgradeLab has, for each of pairs, an idle connection, a busy one and a stream
// of denied datagrams. The clients admit nothing, so whatever a server sends
// arrives by a conntrack entry alone.
type upgradeLab struct {
	*testLab

	pinDir string
	// listener is that of the last pair.
	listener       *net.TCPListener
	idle           [][2]*net.TCPConn
	echoes, denied []*atomic.Int64
	deniedSources  []net.Conn
	leaked         atomic.Int64
	senders        sync.WaitGroup
}

func startUpgradeLab(t *testing.T, agent string) *upgradeLab {
	t.Helper()
	const allowed = "{protocol: tcp, ports: [{port: 80}, {port: 81}]}, {protocol: udp, ports: [{port: 81}]}"
	l := &upgradeLab{testLab: startLabOf(t, agent, pairsUnder(allowed), "--conntrack-entries=1024")}
	env, err := l.Environment(t.Context(), "node/"+upgraded)
	check(t, err)
	l.pinDir = env[install.PinDirVariable]

	t.Cleanup(l.senders.Wait)
	for _, p := range pairs() {
		l.listener = l.listen(p.b, 80)
		client, server := l.ends(p, l.listener)
		l.idle = append(l.idle, [2]*net.TCPConn{client, server})

		l.serve(p.b, 81)
		busy, message := l.connect(p.a, p.b, 81), []byte{0}
		l.echoes = append(l.echoes, l.repeat(func() error {
			_, writeErr := busy.Write(message)
			_, readErr := busy.Read(message)
			return errors.Join(writeErr, readErr)
		}))

		sink := l.socket(p.b, "udp4", ":53")
		check(t, sink.SetDeadline(time.Time{}))
		l.senders.Go(func() {
			if _, _, err := sink.ReadFrom(make([]byte, 1)); err == nil {
				l.leaked.Add(1)
			}
		})
		source, err := l.dial("udp", p.a, p.b, 53, patience)
		check(t, err)
		l.deniedSources = append(l.deniedSources, source)
		l.denied = append(l.denied, l.repeat(func() error { _, err := source.Write([]byte{0}); return err }))
	}
	l.awaitTraffic()
	return l
}

// repeat calls step each millisecond until it fails or the test ends, and counts the calls.
func (l *upgradeLab) repeat(step func() error) *atomic.Int64 {
	count := new(atomic.Int64)
	l.senders.Go(func() {
		for tick := time.Tick(time.Millisecond); l.t.Context().Err() == nil && step() == nil; <-tick {
			count.Add(1)
		}
	})
	return count
}

// bounceDatagrams sends a datagram to and fro between each pair. Unlike TCP it
// resends nothing, so one lost packet ends it, and awaitTraffic fails.
func (l *upgradeLab) bounceDatagrams() {
	l.t.Helper()
	for _, p := range pairs() {
		l.bounce(p.a, p.b, policy.IPv4)
	}
	l.awaitTraffic()
}

func (l *upgradeLab) bounce(a, b string, family policy.Family) {
	l.t.Helper()
	address := netip.AddrPortFrom(l.addressIn(family, b), 81).String()
	server, message := l.socket(b, "udp", address), []byte{0}
	check(l.t, server.SetDeadline(time.Time{}))
	client, err := l.dialAt("udp", a, address, patience)
	check(l.t, err)
	l.echoes = append(l.echoes, l.repeat(func() error {
		_, sendErr := client.Write(message)
		_, from, err := server.ReadFrom(message)
		if err != nil {
			return err
		}
		_, replyErr := server.WriteTo(message, from)
		_, err = client.Read(message)
		return errors.Join(sendErr, replyErr, err)
	}))
}

// awaitTraffic waits until every stream has moved on.
func (l *upgradeLab) awaitTraffic() {
	l.t.Helper()
	for _, count := range slices.Concat(l.echoes, l.denied) {
		before := count.Load()
		eventually(l.t, "more traffic", func() bool { return count.Load() > before+1 })
	}
}

// programs returns the program of each link, by the link's id.
func (l *upgradeLab) programs() map[link.ID]uint32 {
	l.t.Helper()
	pins, err := filepath.Glob(filepath.Join(l.pinDir, "links", "*"))
	check(l.t, err)
	programs := map[link.ID]uint32{}
	for _, pin := range pins {
		if info, err := os.Stat(pin); err == nil && info.IsDir() {
			l.t.Skip("the hooks are clsact filters, which have no link to compare")
		}
		hook, err := link.LoadPinnedLink(pin, nil)
		check(l.t, err)
		info, err := hook.Info()
		check(l.t, errors.Join(err, hook.Close()))
		programs[info.ID] = uint32(info.Program)
	}
	return programs
}

func (l *upgradeLab) layouts() []string {
	l.t.Helper()
	folders, err := filepath.Glob(filepath.Join(l.pinDir, "v*"))
	check(l.t, err)
	return folders
}

// upgrade kills the agent, calls meanwhile, and starts one with a table of that
// size. It checks the swap, and returns what the new agent has logged.
func (l *upgradeLab) upgrade(entries string, meanwhile func()) string {
	l.t.Helper()
	ctx := l.t.Context()
	before, epoch := l.programs(), l.nodeStatus(upgraded).GetEpoch()
	check(l.t, l.KillAgent(ctx, upgraded))
	oldLog, err := l.AgentLog(ctx, upgraded)
	check(l.t, err)
	meanwhile()
	check(l.t, l.SetAgentFlags(ctx, "--conntrack-entries="+entries))
	check(l.t, l.StartAgent(ctx, upgraded))

	after := l.programs()
	if len(after) != len(before) || len(after) == 0 {
		l.t.Errorf("the links went from %v to %v", before, after)
	}
	for id, program := range after {
		if old, ok := before[id]; !ok || old == program {
			l.t.Errorf("link %d went from program %d to %d, want a swap in place", id, old, program)
		}
	}
	status := l.nodeStatus(upgraded)
	if status.GetEpoch() <= epoch {
		l.t.Errorf("the epoch went from %d to %d", epoch, status.GetEpoch())
	}
	for _, problem := range status.GetProblems() {
		if !strings.Contains(problem.GetMessage(), "crowded table") {
			l.t.Errorf("the new agent reports %v", problem)
		}
	}
	if got := l.layouts(); !slices.Equal(got, []string{bpf.LayoutDir(l.pinDir)}) {
		l.t.Errorf("the pins are in %v", got)
	}
	log, err := l.AgentLog(ctx, upgraded)
	check(l.t, err)
	return string(log[len(oldLog):])
}

// unharmed checks that no connection has lost a packet and no denied one has arrived.
func (l *upgradeLab) unharmed(t *testing.T) {
	t.Helper()
	for _, ends := range l.idle {
		say(t, ends[1], "the server speaks first")
		hear(t, ends[0], "the server speaks first")
	}
	l.awaitTraffic()
	// A node's events keep their order, so this one follows those of the swap.
	p := pairs()[0]
	l.blocked(p.a, p.b, 9)
	if drops := slices.DeleteFunc(l.events("verdict=drop proto=tcp"), func(e event) bool { return e.Dport == 9 }); len(drops) > 0 {
		t.Errorf("%d drops, the first being %+v", len(drops), drops[0])
	}
	if n := l.leaked.Load(); n > 0 {
		t.Errorf("%d servers got a denied datagram", n)
	}
}

// crashAfterLoad leaves the pins as an agent does that dies before it swaps a hook.
func (l *upgradeLab) crashAfterLoad(entries uint32) {
	l.t.Helper()
	dp, err := bpf.Load(bpf.Options{PinDir: l.pinDir, ConntrackEntries: entries})
	check(l.t, err)
	check(l.t, errors.Join(dp.Upgrade.CopyFlows(), dp.Close()))
}

// disown makes the pins those of another layout.
func (l *upgradeLab) disown(version string) {
	l.t.Helper()
	check(l.t, os.Rename(bpf.LayoutDir(l.pinDir), filepath.Join(l.pinDir, version)))
}

func TestUpgradesKeepFlowsAndLetNothingDeniedPass(t *testing.T) {
	t.Parallel()
	l := startUpgradeLab(t, filepath.Join(bin, "juneau-node"))

	t.Log("restart")
	if log := l.upgrade("1024", func() {}); strings.Contains(log, "upgrade:") {
		t.Errorf("a restart replaced maps:\n%s", log)
	}
	l.unharmed(t)

	t.Log("grow")
	l.inOrder(l.upgrade("4096", func() {}), "from="+filepath.Base(bpf.LayoutDir("")), "upgrade: done")
	l.unharmed(t)

	t.Log("shrink to less than the table holds")
	log := l.upgrade("64", func() {
		for range 30 {
			l.connect(pairs()[1].a, pairs()[1].b, 81).Close()
		}
	})
	l.inOrder(log, "too small", "pairs_kept=32", "established_tcp_dropped=0")
	l.unharmed(t)

	t.Log("an older layout")
	l.inOrder(l.upgrade("1024", func() { l.disown("v0") }), "from=v0", "upgrade: done")
	l.unharmed(t)

	t.Log("a newer layout, and a flow that opens after a crash halfway")
	l.inOrder(l.upgrade("2048", func() {
		l.disown("v999")
		l.crashAfterLoad(2048)
		client, server := l.ends(pairs()[3], l.listener)
		l.idle = append(l.idle, [2]*net.TCPConn{client, server})
	}), "from=v999", "upgrade: done")
	l.unharmed(t)

	t.Log("break glass before, halfway and after")
	l.upgrade("2048", func() {
		l.disown("v999")
		l.mode(upgraded, "audit: break glass", "audit")
		eventually(t, "the old maps to open", func() bool { return l.leaked.Load() > 0 })
		l.crashAfterLoad(2048)
		l.mode(upgraded, "enforce", "enforce")
		if _, err := l.dial("tcp", pairs()[0].a, pairs()[0].b, 9, 50*time.Millisecond); !os.IsTimeout(err) {
			t.Errorf("a denied connection met %v, want a timeout", err)
		}
		l.mode(upgraded, "audit: break glass", "audit")
	})
	if l.nodeStatus(upgraded).GetBreakGlassSince() == 0 {
		t.Error("the upgrade ended break glass")
	}

	t.Log("uninstall halfway")
	check(t, l.KillAgent(t.Context(), upgraded))
	l.disown("v999")
	l.crashAfterLoad(64)
	succeed(t, "lab", "exec", "--lab", l.Name(), "node/"+upgraded, "--", "juneau-node", "uninstall")
	if left := l.layouts(); len(left) > 0 {
		t.Errorf("uninstall left %v", left)
	}
}

// releaseBin returns the folder of the last release's programs, which make test builds from git's history.
func releaseBin(t *testing.T) string {
	t.Helper()
	dir := os.Getenv("JUNEAU_RELEASE_BIN")
	if dir == "" {
		const why = "needs the release's programs: run make test in a clone with its whole history"
		if os.Getenv("CI") != "" {
			t.Fatal(why)
		}
		t.Skip(why)
	}
	return dir
}

func TestReleasedAgentUpgradesUnderTrafficAndItsClientStillWorks(t *testing.T) {
	t.Parallel()
	release, agent := releaseBin(t), filepath.Join(t.TempDir(), "juneau-node")
	check(t, os.Symlink(filepath.Join(release, "juneau-node"), agent))
	l := startUpgradeLab(t, agent)
	l.bounceDatagrams()

	// The other node stays on the release, as in a rolling update.
	l.upgrade("1024", func() {
		check(t, os.Remove(agent))
		check(t, os.Symlink(filepath.Join(bin, "juneau-node"), agent))
	})
	l.unharmed(t)

	sockets, err := lab.Sockets(l.Name())
	check(t, err)
	released := func(command string) string {
		t.Helper()
		args := append(strings.Fields(command), "--addr", sockets[upgraded])
		r := run(t, exec.CommandContext(t.Context(), filepath.Join(release, "juneau-top"), args...))
		if r.status != 0 {
			t.Fatalf("the released juneau-top %s: exit status %d\n%s%s", command, r.status, r.stdout, r.stderr)
		}
		return r.stdout
	}
	type versioned struct{ Version string }
	today := decode[versioned](t, succeed(t, "version", "-o", "json"))
	if got := decode[versioned](t, released("status -o json")); !slices.Equal(got, today) {
		t.Errorf("status shows the agents %v, want %v", got, today)
	}

	p := pairs()[0]
	// The release reads only the agent's memory, from which the denied datagrams push a drop within seconds.
	for _, source := range l.deniedSources {
		check(t, source.Close())
	}
	l.blocked(p.a, p.b, 10)
	// These are that SYN, and the idle connection that the release tracked.
	drops, entries := "verdict=drop dport=10 src_pod="+p.a, "dport=80 src_pod="+p.a
	filters := func(all string) string { return " -o json --filter " + strings.ReplaceAll(all, " ", " --filter ") }
	got := slices.DeleteFunc(decode[event](t, released("events"+filters(drops))), func(e event) bool { return e.Reason == 0 })
	if want := l.events(drops); len(got) == 0 || !slices.Equal(got, want) {
		t.Errorf("events shows %+v, want %+v", got, want)
	}
	if got, want := decode[entry](t, released("bpf dump policy_ct_map"+filters(entries))), l.conntrack(entries); len(got) == 0 || !slices.Equal(got, want) {
		t.Errorf("bpf dump shows %+v, want %+v", got, want)
	}
	for _, m := range decode[struct{ Name string }](t, released("bpf list -o json")) {
		released("bpf dump " + m.Name)
	}
	for _, command := range []string{"trace pod " + p.a + " --to-pod " + p.b, "explain " + p.a + " " + p.b} {
		released(command + " --port 81 --expect allow")
		if answer := released(command + " --port 82 --expect drop"); !strings.Contains(answer, "chained-b") {
			t.Errorf("%s does not name the group that denies:\n%s", command, answer)
		}
	}
}

func TestUpgradeFromTheReleaseKeepsTheFlowsOfDualStackPods(t *testing.T) {
	t.Parallel()
	agent := filepath.Join(t.TempDir(), "juneau-node")
	check(t, os.Symlink(filepath.Join(releaseBin(t), "juneau-node"), agent))
	// The release passes IPv6 only between Pods that no policy selects.
	objects := appPod("client", "client", upgraded, "10.244.1.1", "fd00:1::1") + appPod("server", "server", upgraded, "10.244.1.2", "fd00:1::2") +
		appPod("near", "open", upgraded, "10.244.1.3", "fd00:1::3") + appPod("far", "open", "worker-2", "10.244.2.1", "fd00:2::1") +
		netpol("in", "server", "ingress: [{from: "+peersOf("client")+"}]") + netpol("closed", "client", "policyTypes: [Ingress]")
	l := &upgradeLab{testLab: startLabOf(t, agent, objects)}
	t.Cleanup(l.senders.Wait)
	l.serve("n1/server", 80)
	l.serve("n1/far", 80)
	held := []net.Conn{l.reaches("n1/client", "10.244.1.2:80"), l.reaches("n1/near", "[fd00:2::1]:80")}
	l.bounce("n1/client", "n1/server", policy.IPv4)
	l.bounce("n1/near", "n1/far", policy.IPv6)
	l.awaitTraffic()

	check(t, l.KillAgent(t.Context(), upgraded))
	check(t, os.Remove(agent))
	check(t, os.Symlink(filepath.Join(bin, "juneau-node"), agent))
	check(t, l.StartAgent(t.Context(), upgraded))

	l.awaitTraffic()
	for _, conn := range held {
		echoes(t, conn)
	}
	l.reaches("n1/client", "[fd00:1::2]:80")
	l.wantRuling(l.droppedAt("n1/far", "[fd00:1::2]:80"), ruling{711, "pod_ingress", "NetworkPolicy/n1/in", ""})
}

func TestReleasedRecordingReplaysItsVerdictsNotesAndTrace(t *testing.T) {
	t.Parallel()
	// open replays the recording to its end, and selects the one event that matches.
	open := func(filter string) console {
		t.Helper()
		c := openConsole(t, "replay", "compat/testdata/recording.jrec")
		check(t, c.terminal.Resize(150, 45))
		c.sees("1/1 nodes")
		c.press("$", "2")
		c.sees("8 admitted, 5 denied, 2 audited")
		c.press("/", filter, "Enter")
		return c
	}
	for filter, want := range map[string][]string{
		"verdict=drop dst_pod=shop/legacy": {"Dropped at pod_ingress", "SecurityGroup gone does not exist", "cannot be enforced as written"},
		"daddr=10.96.0.91":                 {"Dropped at pod_egress", "judges a Service's address by its ready backends"},
		"verdict=audit dport=81":           {"The Service does not declare this port"},
		"verdict=audit dport=53":           {"ops/metrics → ops/dns", "Audit let the packet pass"},
	} {
		c := open(filter)
		c.press("Enter")
		c.sees(want...)
	}

	// Only a trace holds the steps before the drop.
	c := open("verdict=drop dport=22")
	c.press("t")
	c.sees("conntrack miss", "sg pass web 0", "redirect ifindex", "acl drop data 50")
}
