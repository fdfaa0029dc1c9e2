//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// startDemo returns once the demo says that it runs.
func startDemo(t *testing.T, l *testLab) *exec.Cmd {
	t.Helper()
	return awaitDemo(t, juneauTop(t, "demo", "--headless", "--lab", l.Name()))
}

// awaitDemo is startDemo for a command of the test's own.
func awaitDemo(t *testing.T, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	stderr, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // A test that cares has waited already.
	var said strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(stderr, &said)); lines.Scan(); {
		if strings.Contains(lines.Text(), "the demo is running") {
			return cmd
		}
	}
	t.Fatalf("the demo ended: %s", said.String())
	return nil
}

func TestDemo(t *testing.T) {
	t.Parallel()
	demo := reserveLab(t)
	startDemo(t, demo)

	t.Run("TraceOfTheDeniedPairShowsEachHookAndTheDecidingObject", func(t *testing.T) {
		l := &testLab{demo.Lab, t}
		trace := []string{"trace", "pod", "shop/batch", "--to-pod", "shop/db", "--proto", "tcp", "--port", "5432"}
		tree := l.top(append(trace, "--expect", "drop")...)
		rest := tree
		for _, want := range []string{"pod_egress", "batch-sg", "redirect vxlan", "vxlan_ingress", "pod_ingress", "db-acl", "sg drop", "SecurityGroup db-sg"} {
			var found bool
			if _, rest, found = strings.Cut(rest, want); !found {
				t.Fatalf("%q is missing or out of order in:\n%s", want, tree)
			}
		}
		if r := run(t, juneauTop(t, append(trace, "--lab", l.Name(), "--expect", "allow")...)); r.status != 3 {
			t.Errorf("with --expect allow the exit status is %d, want 3", r.status)
		}
	})

	t.Run("TrafficShowsEachKindOfVerdict", func(t *testing.T) {
		l := &testLab{demo.Lab, t}
		for _, filter := range []string{
			"verdict!=drop src_pod=shop/web dst_pod=shop/api dport=8080",
			"verdict!=drop src_pod=shop/api dst_pod=shop/db proto=icmp node=worker-2",
			"verdict!=drop src_pod=ops/collector dst_pod=ops/metrics node=worker-2",
			"reason=301 policy=NetworkACL/db-acl rule=50",
			"reason=303 policy=SecurityGroup/db-sg src_pod=shop/batch",
			"reason=303 policy=SecurityGroup/web-sg hook=pod_egress",
			"verdict=pass src_pod=ops/collector daddr=10.96.0.90 policy=NetworkPolicy/ops/collector-out",
			"reason=711 policy=NetworkPolicy/ops/metrics-in src_pod=ops/dns",
			"verdict=audit reason=711 policy=NetworkPolicy/ops/dns-in src_pod=ops/metrics",
			"reason=711 policy=NetworkPolicy/ops/collector-out dport=9153",
			"verdict=pass daddr=fd00:10:96::90 policy=NetworkPolicy/ops/collector-out",
			"reason=711 saddr=fd00:10:244:1::10 dport=9100",
			"reason=713 verdict=audit src_pod=ops/metrics",
			"reason=304 src_pod=shop/legacy",
			"reason=305 src_pod=shop/legacy",
			"cause=firewall node=worker-1 src_pod=ops/metrics dport=4317",
			"cause=not_listening where=pod dst_pod=ops/collector dport=8888",
			"reason=711 policy=NetworkPolicy/storefront-production/payment-gateway-only-from-checkout",
			"cause=too_big mtu=1400 dst_pod=ops/collector",
		} {
			eventually(t, "an event with "+filter, func() bool { return len(l.events(filter)) > 0 })
		}
		eventually(t, "a recorded fragment", func() bool {
			return l.top("bpf", "dump", "ipv4_frag_map", "-o", "json", "--filter", "dport=5140") != ""
		})
	})

	t.Run("AllowedTrafficMeetsNoKernelDrop", func(t *testing.T) {
		l := &testLab{demo.Lab, t}
		for _, flow := range []string{"pod=shop/web pod=shop/api port=8080", "pod=shop/api pod=shop/db port=5432", "pod=shop/api pod=shop/db proto=icmp"} {
			eventually(t, "a flow with "+flow, func() bool { return len(l.events("reason=701 "+flow)) > 0 })
			if drops := l.events("hook=kernel " + flow); len(drops) > 0 {
				t.Errorf("%d drops, the first being %+v", len(drops), drops[0])
			}
		}
	})

	t.Run("SameNodeFlowHasFourEntries", func(t *testing.T) {
		l := &testLab{demo.Lab, t}
		// A connection of the test's own, since the demo's come and go. Another Pod may draw the same port.
		conn := l.connect("shop/web", "shop/api", 8080)
		flow := fmt.Sprintf("pod=shop/web pod=shop/api port=%d port=8080", conn.LocalAddr().(*net.TCPAddr).Port)
		var got []string
		for _, e := range l.conntrack(flow) {
			got = append(got, fmt.Sprint(e.Node, " ", e.Hook, " ", e.SrcPod, " ", e.DstPod))
		}
		slices.Sort(got)
		want := []string{
			"worker-1 POLICY_HOOK_POD_EGRESS shop/api shop/web",
			"worker-1 POLICY_HOOK_POD_EGRESS shop/web shop/api",
			"worker-1 POLICY_HOOK_POD_INGRESS shop/api shop/web",
			"worker-1 POLICY_HOOK_POD_INGRESS shop/web shop/api",
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the entries are %q, want %q", got, want)
		}
		if n := len(l.conntrack(flow + " hook=pod_ingress")); n != 2 {
			t.Errorf("%d entries are at pod_ingress, want 2", n)
		}

		eventually(t, "a rule change to leave the idle flow behind", func() bool { return len(l.conntrack(flow+" epoch<current")) == 4 })
		eventually(t, "traffic to renew it", func() bool {
			echoes(t, conn)
			return len(l.conntrack(flow+" epoch=current")) == 4
		})
	})

	t.Run("RuleChangeRevokesAFlowAndIsLoggedWithItsCause", func(t *testing.T) {
		l := &testLab{demo.Lab, t}
		var revoked []event
		eventually(t, "a revoked flow", func() bool {
			revoked = l.events("reason=703 port=9090")
			return len(revoked) > 0
		})
		epochs, err := l.agent("worker-1").ListEpochs(t.Context(), &nodev1.ListEpochsRequest{})
		check(t, err)
		i := slices.IndexFunc(epochs.GetEpochs(), func(e *nodev1.Epoch) bool { return int(e.GetEpoch()) == revoked[0].Epoch })
		if i < 0 {
			t.Fatalf("epoch %d is not among %v", revoked[0].Epoch, epochs)
		}
		bump := epochs.GetEpochs()[i]
		if bump.GetCause() != nodev1.Cause_CAUSE_POLICY || len(bump.GetChanges()) != 1 || bump.GetChanges()[0].GetObject() != "SecurityGroup/api-sg" {
			t.Errorf("the bump is %v, want a policy change of api-sg alone", bump)
		}
	})
}

func TestDemoCleansUpAfterASignal(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			l := reserveLab(t)
			demo := startDemo(t, l)
			check(t, demo.Process.Signal(signal))
			check(t, demo.Wait())
			if left := l.remains(); len(left) > 0 {
				t.Errorf("left behind: %q", left)
			}
		})
	}
}

func TestWatchdogCleansUpAfterAKilledDemo(t *testing.T) {
	// Not parallel: any other lab's start would clean up too.
	l := reserveLab(t)
	check(t, startDemo(t, l).Process.Kill())
	eventually(t, "the lab to go", func() bool { return len(l.remains()) == 0 })
}

func TestDemoReclaimsALabThatLostItsWatchdogToo(t *testing.T) {
	l := reserveLab(t)
	first := startDemo(t, l)
	for pid, args := range l.processes() {
		if slices.Contains(args, "--watchdog-of") {
			check(t, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	check(t, first.Process.Kill())
	_ = first.Wait() // It was killed.
	eventually(t, "only the agents to be left", func() bool { return len(l.processes()) == 2 })

	second := startDemo(t, l)
	check(t, second.Process.Signal(syscall.SIGINT))
	check(t, second.Wait())
	if left := l.remains(); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

func TestSecondDemoLeavesTheFirstAlone(t *testing.T) {
	t.Parallel()
	l := reserveLab(t)
	startDemo(t, l)
	if r := run(t, juneauTop(t, "demo", "--headless", "--lab", l.Name())); r.status != 1 || !strings.Contains(r.stderr, "already up") {
		t.Errorf("the second demo ended with status %d and %q, want 1 and that the lab is up", r.status, r.stderr)
	}
	echoes(t, l.connect("shop/api", "shop/db", 5432))
}
