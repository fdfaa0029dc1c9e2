//go:build linux

package counter_test

import (
	"net/netip"
	"testing"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

func TestTotalsOutlastPodsAndStartAtZero(t *testing.T) {
	node := rig.New(t, "n", rig.Options{})
	a := &policy.Pod{Name: "shop/a", Node: "n", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}
	b := &policy.Pod{Name: "shop/b", Node: "n", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.2")}}
	send := func(pod *policy.Pod) { node.Send(pod.Name, rig.Ethernet(0x86dd, make([]byte, 40))) }
	expect := func(when string, want uint64) {
		t.Helper()
		totals, err := node.Enforcer.Totals.Read()
		if got := totals[counter.Step{Hook: bpf.HookPodEgress, Reason: uint32(trace.EnterPodEgress)}].Steps; err != nil || got != want {
			t.Errorf("%s: %d packets, want %d: %v", when, got, want, err)
		}
	}

	node.Apply(a, b)
	send(a)
	send(a)
	send(b)
	expect("with both Pods", 3)
	node.Apply(b)
	expect("after a left", 3)

	node.Restart()
	node.Apply(b)
	expect("after a restart", 0)
	send(b)
	node.Apply()
	expect("after b left", 1)
}
