//go:build linux

package node_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

func TestOldRulesStillKnowAPeerWhileANewAgentSwitchesThem(t *testing.T) {
	bothWays(t, rig.Options{}, func(t *testing.T, opts rig.Options) {
		w, node := &world{t: t}, rig.New(t, localNode, opts)
		server := &policy.Pod{Name: "s/server", Node: localNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}
		peers := []*policy.Pod{
			{Name: "s/always", Node: remoteNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.2")}, Labels: labels.Set{"old": "yes", "new": "yes"}},
			{Name: "s/later", Node: remoteNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.3")}, Labels: labels.Set{"new": "yes"}},
		}
		admit := func(label string) {
			from := policy.Peer{Selector: &policy.PodSelector{Namespace: "s", Pods: labels.SelectorFromSet(labels.Set{label: "yes"})}}
			node.Apply(server, peers[0], peers[1], &policy.NetworkPolicy{Namespace: "s", Name: "in", Selector: labels.Everything(), Rules: [2]policy.Rules{
				policy.Ingress: {Stated: true, List: []policy.Rule{{Peers: []policy.Peer{from}}}},
			}})
		}
		admitted := func(peer *policy.Pod) bool {
			return !denies(firstVisit(node, server, policy.Ingress, policy.Query{Peer: peer.IPv4(), Protocol: policy.TCP, Port: 80}, 1000))
		}

		admit("old")
		ifindex := uint32(node.Enforcer.State().Endpoint(server.Name).Link.Index)
		var before bpf.Endpoint
		w.check(node.Datapath.IfindexSubnet.Lookup(ifindex, &before))
		node.Restart()
		admit("new")
		equal(w, "both peers admitted by the new rules", admitted(peers[0]) && admitted(peers[1]), true)

		// The maps as they were one write earlier.
		w.check(node.Datapath.IfindexSubnet.Put(ifindex, &before))
		equal(w, "admitted by the old rules too", admitted(peers[0]), true)
		equal(w, "admitted before its time", admitted(peers[1]), false)

		admit("new")
		classes := map[uint64]bool{}
		for _, peer := range peers {
			var member bpf.Member
			w.check(node.Datapath.SgMembershipMap.Lookup(bpf.VpcAddr{VpcId: uint32(policy.DefaultVpcID), Addr: bpf.FromAddr(peer.IPv4())}, &member))
			classes[member.ClassId] = true
		}
		equal(w, "classes of the peers after the next Sync", len(classes), 1)
	})
}

func TestCountersThatAKilledAgentLeftBehindAreDeleted(t *testing.T) {
	w, a, _ := oneNode(t, rig.Options{})
	stray, counts := bpf.CounterKey{Endpoint: 99, Hook: bpf.HookPodEgress}, make([]bpf.Counters, ebpf.MustPossibleCPU())
	w.check(a.node.Datapath.CounterMap.Put(stray, counts))
	a.node.Restart()
	w.apply()
	w.check(a.node.Datapath.CounterMap.Lookup(bpf.CounterKey{Endpoint: a.endpoint(), Hook: bpf.HookPodEgress}, counts))
	equal(w, "stray is gone", errors.Is(a.node.Datapath.CounterMap.Lookup(stray, counts), ebpf.ErrKeyNotExist), true)
}
