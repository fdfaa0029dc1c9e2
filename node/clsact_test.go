//go:build linux

package node_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/attach"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

func TestPodThatLosesItsFiltersForGoodIsCalledUnenforced(t *testing.T) {
	t.Setenv(attach.ForceClsact, "1")
	node := rig.New(t, localNode, rig.Options{})
	pod := &policy.Pod{Name: "a/a", Node: localNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.1.2")}}
	node.Apply(pod)
	qdisc := netlink.QdiscAttrs{
		LinkIndex: node.Enforcer.State().Endpoint(pod.Name).Link.Index, Parent: netlink.HANDLE_INGRESS, Handle: netlink.MakeHandle(0xffff, 0),
	}
	node.Do(func() error { return netlink.QdiscDel(&netlink.Clsact{QdiscAttrs: qdisc}) })
	node.Do(func() error { return netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: qdisc}) })

	node.Apply(pod)
	state := node.Enforcer.State()
	if state.Endpoint(pod.Name) != nil || len(state.Problems) != 1 || !strings.HasPrefix(state.Problems[0].Message, "not enforced") {
		t.Fatalf("endpoint %v, problems %v", state.Endpoint(pod.Name), state.Problems)
	}

	node.Do(func() error { return netlink.QdiscDel(&netlink.Ingress{QdiscAttrs: qdisc}) })
	node.Apply(pod)
	if state := node.Enforcer.State(); state.Endpoint(pod.Name) == nil || len(state.Problems) > 0 {
		t.Fatalf("without the qdisc, problems %v", state.Problems)
	}
}
