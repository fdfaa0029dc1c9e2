//go:build linux

package node_test

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

// The capabilities are those of deploy/enforce/agent.yaml.
func TestThreeCapabilitiesLoadAdoptAndAttach(t *testing.T) {
	t.Parallel()
	node := rig.New(t, localNode, rig.Options{Watch: true})
	first := &policy.Pod{Name: "a/a", Node: localNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.1.2")}}
	node.Apply(first)

	// They belong to the node's thread alone.
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var all [2]unix.CapUserData
	node.Do(func() error { return unix.Capget(&header, &all[0]) })
	few := all
	few[0].Effective, few[1].Effective = 1<<unix.CAP_NET_ADMIN, 1<<(unix.CAP_BPF-32)|1<<(unix.CAP_PERFMON-32)
	node.Do(func() error { return unix.Capset(&header, &few[0]) })
	defer node.Do(func() error { return unix.Capset(&header, &all[0]) })

	node.Restart()
	node.Apply(first, &policy.Pod{Name: "a/b", Node: localNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.1.3")}}, &policy.Vpc{Name: "blue", ID: 7})
	node.Do(node.Watcher.Attach)
	state := node.Enforcer.State()
	if len(state.Problems) > 0 || state.Attachments[bpf.HookPodIngress] != 2 || state.Attachments[bpf.HookVxlanIngress] != 1 {
		t.Errorf("problems %v, attachments %v", state.Problems, state.Attachments)
	}
}
