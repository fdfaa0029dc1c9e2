//go:build linux

package source

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// BenchmarkTargetAgentMemory runs juneau-node against a stand-in API server, which
// this process is.
func BenchmarkTargetAgentMemory(b *testing.B) {
	machines := []policy.Kind{policy.KindExternalWorkload}
	for _, c := range []struct {
		name, among string
		with        []policy.Kind
		target      float64
	}{
		{"pods", "170,000 Pods", nil, 400},
		{"machines", "170,000 Pods and 40,000 machines", machines, 450},
		{"statements", "170,000 Pods, 40,000 machines and 4,000 AccessControlPolicies", append(machines, policy.KindAccessControlPolicy), 450},
	} {
		for _, mode := range []string{"streamed", "paged"} {
			b.Run(c.name+"/"+mode, func(b *testing.B) {
				a := startAgent(b, fullFleet, mode == "streamed", c.with...)
				ready, began := a.memory(), time.Now()
				a.relist()
				took, after := time.Since(began), a.memory()
				bench.Figure(fmt.Sprintf("Agent among %s, %s lists from a stand-in API server: enforcing after %.1f s, with a peak RSS of %.0f MiB; "+
					"after listing the Pods again, which takes %.1f s, %.0f MiB, at the peak %.0f MiB, of which %.0f are the mapped ring buffer; kernel maps %.0f MiB; RSS under %.0f MiB: %s",
					c.among, mode, a.startUp.Seconds(), ready.Peak, took.Seconds(), after.Resident, after.Peak, after.Maps, after.Kernel, c.target, bench.Verdict(after.Peak < c.target)))
			})
		}
	}
	b.Run("idle", func(b *testing.B) {
		a := startAgent(b, fullFleet/100, true)
		// Long enough for two of the agent's rescans of the interfaces.
		time.Sleep(5 * time.Second)
		m := a.memory()
		bench.Figure(fmt.Sprintf("Idle agent among 1,700 Pods, 110 local: enforcing after %.1f s; RSS %.0f MiB, apart from %.0f MiB of mapped ring buffer; kernel maps %.0f MiB; RSS under 64 MiB: %s",
			a.startUp.Seconds(), m.Resident-m.Maps, m.Maps, m.Kernel, bench.Verdict(m.Resident-m.Maps < 64)))
	})
}

// agentProcess is juneau-node on localNode. It belongs to the goroutine that started it.
type agentProcess struct {
	b       *testing.B
	fleet   fleet
	server  *apiServer
	cmd     *exec.Cmd
	log     string
	members *ebpf.Map
	startUp time.Duration
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// startAgent returns once the agent has logged its first epoch.
func startAgent(b *testing.B, f fleet, streams bool, with ...policy.Kind) *agentProcess {
	kerneltest.Require(b)
	binary, dir := bench.Binary(b, "juneau-node"), b.TempDir()
	pinDir := enterNode(b, f)
	a := &agentProcess{b: b, fleet: f, server: newAPIServer(b, streams), log: filepath.Join(dir, "log")}
	for _, k := range new(cluster).kinds() {
		c, g := a.server.collections[k.resource.Name], f.generators(with...)[k.name]
		c.generated, c.generate = g.count, g.make
	}
	log, err := os.Create(a.log)
	must(b, err)
	defer log.Close()

	a.cmd = exec.CommandContext(b.Context(), binary, "run", "--node", localNode, "--kubeconfig", bench.Kubeconfig(b, a.server.URL),
		"--socket", filepath.Join(dir, "sock"), "--pin-dir", pinDir)
	a.cmd.Env, a.cmd.Stderr = []string{}, log
	began := time.Now()
	must(b, a.cmd.Start())
	b.Cleanup(func() { _ = a.cmd.Wait() }) // The end of the context has killed it.
	a.await("the first epoch", func() bool { return bytes.Contains(a.logged(), []byte("cause=start")) })
	a.startUp = time.Since(began)
	b.ReportMetric(0, "ns/op")

	a.members, err = ebpf.LoadPinnedMap(filepath.Join(bpf.LayoutDir(pinDir), "sg_membership_map"), nil)
	must(b, err)
	b.Cleanup(func() { a.members.Close() })
	hooks, err := os.ReadDir(filepath.Join(pinDir, "links"))
	must(b, err)
	lacksMachine := slices.Contains(with, policy.KindExternalWorkload) && !a.knows(machineAddr(f.machines()-1))
	if log := string(a.logged()); len(hooks) != 2*localPods || !a.knows(podAddr(0)) || !a.knows(podAddr(f.pods()-1)) || lacksMachine || strings.Contains(log, "object=") {
		b.Fatalf("the agent has %d hooks, lacks a peer, or has a problem:\n%s", len(hooks), log)
	}
	return a
}

// enterNode moves the goroutine for good into namespaces that have loopback, the
// local Pods' veths and a BPF file system, whose path it returns.
func enterNode(b *testing.B, f fleet) string {
	goruntime.LockOSThread()
	pinDir := b.TempDir()
	must(b, unix.Unshare(unix.CLONE_NEWNET|unix.CLONE_NEWNS))
	must(b, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	must(b, unix.Mount("bpf", pinDir, "bpf", 0, ""))
	b.Cleanup(func() { must(b, unix.Unmount(pinDir, unix.MNT_DETACH)) })
	must(b, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}))
	must(b, addVeths(b, f))
	return pinDir
}

// addVeths gives each local Pod a veth from the thread's network namespace into a new one.
func addVeths(b *testing.B, f fleet) error {
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	pods, err := netns.New()
	if err != nil {
		return err
	}
	b.Cleanup(func() { pods.Close() })
	if err := netns.Set(home); err != nil {
		return err
	}
	for n := range localPods {
		attrs, pod := netlink.NewLinkAttrs(), f.pod(localPod(n))
		attrs.Name = fmt.Sprint("pod", n)
		link := netlink.NewVeth(attrs)
		link.PeerName, link.PeerNamespace = fmt.Sprint("eth", n), netlink.NsFd(pods)
		if err := errors.Join(netlink.LinkAdd(link), netlink.LinkSetAlias(link, "juneau:"+pod.Namespace+"/"+pod.Name)); err != nil {
			return err
		}
	}
	return nil
}

// relist expires the watch of Pods, and waits for a Pod that came meanwhile.
func (a *agentProcess) relist() {
	a.server.refuse(kube.Pods, http.StatusGone)
	a.server.put(kube.Pods, a.fleet.pod(a.fleet.pods()))
	a.server.refuse(kube.Pods, 0)
	a.await("a second list", func() bool { return a.knows(podAddr(a.fleet.pods())) })
}

func (a *agentProcess) knows(addr string) bool {
	return a.members.Lookup(memberKey(addr), new(bpf.Member)) == nil
}

func (a *agentProcess) memory() bench.Memory { return bench.MemoryOf(a.b, a.cmd.Process.Pid) }

func (a *agentProcess) logged() []byte {
	log, err := os.ReadFile(a.log)
	must(a.b, err)
	return log
}

func (a *agentProcess) await(what string, holds func() bool) {
	for deadline := time.Now().Add(5 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			a.b.Fatalf("never saw %s; the agent logged:\n%s", what, a.logged())
		}
	}
}
