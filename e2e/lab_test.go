//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/juneau-top/juneau-top/internal/lab"
)

func TestPodsReachEachOtherWithinAndAcrossNodes(t *testing.T) {
	t.Parallel()
	l := startLab(t, overlay("blue", "10.1.0.0/24")+
		pod("blue/a", "worker-1", "subnet: blue")+pod("blue/b", "worker-1", "subnet: blue")+pod("blue/c", "worker-2", "subnet: blue")+
		// Neighbouring addresses on different nodes, which no per-node range could route.
		pod("chained/a", "worker-1", "address: 10.2.0.2")+pod("chained/b", "worker-1", "address: 192.168.7.7")+pod("chained/c", "worker-2", "address: 10.2.0.3"))

	for _, group := range [][]string{
		{"blue/a", "blue/b", "blue/c"},
		{"chained/a", "chained/b", "chained/c", "node/worker-1", "node/worker-2"},
	} {
		for _, to := range group {
			l.serve(to, 80)
			for _, from := range group {
				conn := l.connect(from, to, 80)
				echoes(t, conn)
				if got := conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(); got != l.address(from) {
					t.Errorf("%s sends from %s, want %s", from, got, l.address(from))
				}
			}
		}
	}
}

func TestOverlayPodLeavesRoomForTheTunnel(t *testing.T) {
	t.Parallel()
	l := startLab(t, overlay("blue", "10.1.0.0/24")+pod("a/overlay", "", "subnet: blue")+pod("a/chained", ""))
	for name, want := range map[string]int{"a/overlay": 1450, "a/chained": 1500, "node/worker-1": 1500} {
		if got := l.link(name).MTU; got != want {
			t.Errorf("the MTU of %s is %d, want %d", name, got, want)
		}
	}
}

func (l *testLab) link(name string) (attrs *netlink.LinkAttrs) {
	l.t.Helper()
	check(l.t, l.in(name, func() error {
		link, err := netlink.LinkByName(lab.Interface)
		if err == nil {
			attrs = link.Attrs()
		}
		return err
	}))
	return attrs
}

func TestPodHasNoIPv6AddressUntilItIsGivenOne(t *testing.T) {
	t.Parallel()
	l := startLab(t, pod("a/quiet", ""))
	check(t, l.in("a/quiet", func() error {
		link, err := netlink.LinkByName(lab.Interface)
		check(t, err)
		addresses, err := netlink.AddrList(link, netlink.FAMILY_V6)
		check(t, err)
		if sent := link.Attrs().Statistics.TxPackets; len(addresses) > 0 || sent > 0 {
			t.Errorf("the Pod has addresses %v and has sent %d packets, want none", addresses, sent)
		}
		address, err := netlink.ParseAddr("fd00::1/64")
		check(t, err)
		return netlink.AddrAdd(link, address)
	}))
}

func TestLabHasNoRouteOut(t *testing.T) {
	t.Parallel()
	l := startLab(t, pod("a/one", "worker-1")+pod("a/two", "worker-2"))
	inside := []netip.Addr{l.address("a/one"), l.address("a/two"), l.address("node/worker-2")}
	check(t, l.in("node/worker-1", func() error {
		routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
		for _, route := range routes {
			if dst := netip.MustParsePrefix(route.Dst.String()); !dst.IsSingleIP() || !slices.Contains(inside, dst.Addr()) {
				t.Errorf("the node has a route to %s", dst)
			}
		}
		if len(routes) != len(inside) {
			t.Errorf("the node has %d routes, want %d", len(routes), len(inside))
		}
		return err
	}))
}

func TestApplyKeepsUnchangedPodsAndTheirConnections(t *testing.T) {
	t.Parallel()
	kept := overlay("blue", "10.1.0.0/24") +
		pod("m/client", "", "subnet: blue") + pod("m/server", "", "subnet: blue") + pod("n/client", "") + pod("n/server", "")
	l := startLab(t, pod("a/leaves", "")+pod("a/leaves-too", "", "subnet: blue")+kept)
	l.serve("m/server", 80)
	l.serve("n/server", 80)
	conns := []net.Conn{l.connect("m/client", "m/server", 80), l.connect("n/client", "n/server", 80)}

	// Placed afresh, these would take the others' nodes and addresses.
	l.apply(pod("a/a", "") + pod("a/b", "") + pod("a/c", "", "subnet: blue") + pod("a/d", "", "subnet: blue") + pod("a/e", "") + kept)

	for _, conn := range conns {
		echoes(t, conn)
	}
	echoes(t, l.connect("a/a", "n/server", 80))
	echoes(t, l.connect("a/c", "m/server", 80))
	if _, err := l.Namespace(t.Context(), "a/leaves"); err == nil {
		t.Error("the removed Pod is still there")
	}
}

func TestApplyMovesAPodToANewNodeAndBack(t *testing.T) {
	t.Parallel()
	const far = "ip-10-0-0-1.a-region-with-a-very-long-name.compute.a-cloud-with-a-long-name-too.internal"
	client := pod("a/client", "worker-1")
	l := startLab(t, client+pod("a/server", "worker-1", "address: 10.2.0.9"))
	for _, step := range []struct {
		node   string
		agents int
	}{{far, 3}, {"worker-2", 2}} {
		l.apply(client + pod("a/server", step.node, "address: 10.2.0.9"))
		l.serve("a/server", 80)
		echoes(t, l.connect("a/client", "a/server", 80))
		if got := len(l.processes()); got != step.agents {
			t.Errorf("with the Pod on %s, %d agents run, want %d", step.node, got, step.agents)
		}
	}
}

func TestRemovedPodLosesItsLinkThoughItsNamespaceIsInUse(t *testing.T) {
	t.Parallel()
	stays := pod("a/stays", "worker-1")
	l := startLab(t, stays+pod("a/first", "worker-1"))
	for _, step := range []struct {
		pod    string
		remove func()
	}{
		{"a/first", func() { l.apply(stays) }},
		{"a/stays", func() { check(t, l.Down(t.Context())) }},
	} {
		ns, err := l.Namespace(t.Context(), step.pod)
		check(t, err)
		defer ns.Close()
		step.remove()
		check(t, ns.Do(func() error {
			links, err := netlink.LinkList()
			if slices.ContainsFunc(links, func(link netlink.Link) bool { return link.Attrs().Name == lab.Interface }) {
				t.Errorf("%s still has its link", step.pod)
			}
			return err
		}))
	}
}

func manifestFile(t *testing.T, manifests string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "lab.yaml")
	check(t, os.WriteFile(path, []byte(manifests), 0o600))
	return path
}

// race runs the commands at once, and returns how many succeeded.
func race(t *testing.T, commands []*exec.Cmd) (succeeded int) {
	t.Helper()
	for _, cmd := range commands {
		check(t, cmd.Start())
	}
	for _, cmd := range commands {
		if cmd.Wait() == nil {
			succeeded++
		}
	}
	return succeeded
}

func TestConcurrentCommandsTakeTurns(t *testing.T) {
	t.Parallel()
	l := reserveLab(t)
	commands := func(verb string) (all []*exec.Cmd) {
		for i := range 4 {
			namespace := fmt.Sprintf("%s%d", verb, i)
			file := manifestFile(t, pod(namespace+"/client", "worker-1")+pod(namespace+"/server", "worker-2"))
			all = append(all, juneauTop(t, "lab", verb, "--lab", l.Name(), "-f", file))
		}
		return all
	}
	if n := race(t, commands("up")); n != 1 {
		t.Fatalf("%d of 4 ups succeeded, want 1", n)
	}
	if n := race(t, commands("apply")); n != 4 {
		t.Fatalf("%d of 4 applies succeeded, want all", n)
	}

	model, err := l.Model(t.Context())
	check(t, err)
	if len(model.Pods) != 2 {
		t.Fatalf("the lab has %d Pods, want the 2 of one file", len(model.Pods))
	}
	for name := range model.Pods {
		if namespace, ok := strings.CutSuffix(string(name), "/server"); ok {
			l.serve(string(name), 80)
			echoes(t, l.connect(namespace+"/client", string(name), 80))
		}
	}
}

// stuckCommand starts a lab command and returns once it has made a Pod, and waits
// for agents that never answer.
func stuckCommand(t *testing.T, l *testLab) *exec.Cmd {
	t.Helper()
	dir := t.TempDir()
	check(t, exec.Command("cp", filepath.Join(bin, "juneau-top"), dir).Run())
	// The shell writes the script, since a file that this process has open for
	// writing while another test forks cannot be executed.
	check(t, exec.Command("sh", "-c", `printf '#!/bin/bash\nexec -a "$3" sleep 300\n' >"$0" && chmod +x "$0"`, filepath.Join(dir, "juneau-node")).Run())
	cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "juneau-top"), "lab", "up", "--lab", l.Name(), "-f", manifestFile(t, pod("a/early", "")))
	check(t, cmd.Start())
	eventually(t, "both agents to start", func() bool {
		agents := 0
		for _, args := range l.processes() {
			if slices.Contains(args, "300") {
				agents++
			}
		}
		return agents == 2
	})
	return cmd
}

func TestPodCannotSendBeforeItsHooksAreAttached(t *testing.T) {
	t.Parallel()
	l := reserveLab(t)
	up := stuckCommand(t, l)
	defer up.Wait()         //nolint:errcheck // It is killed.
	defer up.Process.Kill() //nolint:errcheck // Wait shows that it ended.

	ns, err := netns.GetFromPath(filepath.Join(l.folder(), "netns", "pod1"))
	check(t, err)
	defer ns.Close()
	handle, err := netlink.NewHandleAt(ns, syscall.NETLINK_ROUTE)
	check(t, err)
	defer handle.Close()
	link, err := handle.LinkByName(lab.Interface)
	check(t, err)
	if link.Attrs().Flags&net.FlagUp != 0 {
		t.Error("the Pod's link is up, though no agent has attached its hooks")
	}
}

func TestInterruptedUpLeavesNothing(t *testing.T) {
	t.Parallel()
	l := reserveLab(t)
	up := stuckCommand(t, l)
	check(t, up.Process.Signal(syscall.SIGINT))
	if err := up.Wait(); up.ProcessState.ExitCode() != 1 {
		t.Errorf("up ended with %v, want exit status 1", err)
	}
	if left := l.remains(); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

func TestUpReplacesWhatAKilledUpLeft(t *testing.T) {
	t.Parallel()
	l := reserveLab(t)
	up := stuckCommand(t, l)
	check(t, up.Process.Kill())
	_ = up.Wait() // It was killed.
	stale := l.processes()
	if len(stale) != 2 {
		t.Fatalf("the killed command left %v, want its two agents", stale)
	}

	dir := t.TempDir()
	check(t, os.Rename(filepath.Dir(manifestFile(t, pod("a/late", ""))), filepath.Join(dir, "team")))
	l.top("lab", "up", "-R", "-f", dir)
	l.top("lab", "exec", "a/late", "--", "true")
	for pid, args := range l.processes() {
		if _, ok := stale[pid]; ok {
			t.Errorf("%q still runs", args)
		}
	}
}

func TestWithoutRootOneLineSaysSo(t *testing.T) {
	t.Parallel()
	l := reserveLab(t)
	// The clone may lie in a folder that the user nobody cannot enter.
	binary, err := os.Open(filepath.Join(bin, "juneau-top"))
	check(t, err)
	defer binary.Close()
	for _, args := range [][]string{{"lab", "up", "-f", "-"}, {"lab", "down"}, {"demo"}} {
		cmd := exec.Command("/proc/self/fd/3", append(args, "--lab", l.Name())...)
		cmd.Dir, cmd.ExtraFiles, cmd.Stdin = "/", []*os.File{binary}, strings.NewReader(pod("a/b", ""))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		if r := run(t, cmd); r.status != 1 || strings.Count(r.stderr, "\n") != 1 || !strings.Contains(r.stderr, "needs root") {
			t.Errorf("%s: exit status %d with %q, want 1 and one line that asks for root", args, r.status, r.stderr)
		}
	}
}
