//go:build linux

package node_test

import (
	"fmt"
	"net/netip"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

// churn is a node whose one Pod admits only Pods labelled app=web, and may open any flow.
type churn struct {
	*world
	node   *rig.Node
	server *policy.Pod
}

func newChurn(t *testing.T) *churn {
	c := &churn{world: &world{t: t}, node: rig.New(t, localNode, rig.Options{})}
	c.server = &policy.Pod{Name: "t/server", Node: localNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}
	c.apply()
	return c
}

func (c *churn) apply(others ...policy.Object) {
	web := policy.Peer{Selector: &policy.PodSelector{Namespace: "t", Pods: labels.SelectorFromSet(labels.Set{"app": "web"})}}
	c.node.Apply(append(others, c.server, &policy.NetworkPolicy{Namespace: "t", Name: "in", Selector: labels.Everything(), Rules: [2]policy.Rules{
		policy.Ingress: {Stated: true, List: []policy.Rule{{Peers: []policy.Peer{web}}}},
		policy.Egress:  {Stated: true, List: []policy.Rule{{}}},
	}})...)
}

func (c *churn) admits(from netip.Addr) bool {
	return !c.node.Receive(c.server.Name, datagram(from, c.server.IPv4())).Dropped
}

func remotePod(n int, app string) *policy.Pod {
	return &policy.Pod{
		Name: policy.NewPodName("t", fmt.Sprint(app, n)), Node: remoteNode, Labels: labels.Set{"app": app},
		Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, 1, byte(n >> 8), byte(n)})},
	}
}

func TestPodsThatNoRuleMatchesMakeNoEpoch(t *testing.T) {
	t.Parallel()
	c := newChurn(t)
	before := c.node.Epochs.Current()
	var jobs []policy.Object
	for n := range 300 {
		job := remotePod(n, "job")
		job.Groups = []string{"named-by-no-rule"}
		jobs = append(jobs, job)
		c.apply(jobs...)
	}
	equal(c.world, "members", c.node.Enforcer.State().Entries["sg_membership_map"], 301)
	c.apply(jobs[:150]...)
	equal(c.world, "epoch after Pods came and went", c.node.Epochs.Current(), before)

	// The others go in the same change, and are not listed.
	c.apply(remotePod(400, "web"))
	bumps, err := c.node.Epochs.List(nil)
	c.check(err)
	last := bumps[len(bumps)-1]
	equal(c.world, "epoch after a Pod that a rule selects", last.GetEpoch(), before+1)
	equal(c.world, "changes", len(last.GetChanges())+int(last.GetMoreChanges()), 1)
	equal(c.world, "change", last.GetChanges()[0].GetObject(), "Pod/t/web400")
}

func TestOnlyALostBackendMakesAnEpoch(t *testing.T) {
	t.Parallel()
	c := newChurn(t)
	ports := []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}
	serve := func(backends ...int) uint32 {
		slice := &policy.EndpointSlice{Namespace: "t", Name: "s", Service: "s", Ports: ports}
		for _, n := range backends {
			slice.Ready = append(slice.Ready, remotePod(n, "job").IPv4())
		}
		c.apply(slice, &policy.Service{Namespace: "t", Name: "s", ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.5")}, Ports: ports})
		return c.node.Epochs.Current()
	}
	before := serve(1)
	equal(c.world, "epoch after a new backend", serve(1, 2), before)
	equal(c.world, "epoch after one was replaced", serve(2, 3), before+1)
}

func TestHeirInheritsNoFlowThoughNoEpochBegins(t *testing.T) {
	t.Parallel()
	c := newChurn(t)
	before := c.node.Epochs.Current()
	first, heir := twins(remoteNode)
	bystander := remotePod(99, "job")
	open := func(to netip.Addr) {
		c.node.Send(c.server.Name, datagram(c.server.IPv4(), to))
	}
	open(bystander.IPv4())

	for i, successors := range [][]policy.Object{{bystander}, {bystander, heir}} {
		// The flow opens before the node hears of its peer, as it does when a Pod starts.
		addr := remotePod(i, "job").IPv4()
		c.apply(bystander)
		open(addr)
		first, heir.Addresses = &policy.Pod{Name: first.Name, Node: remoteNode, Addresses: []netip.Addr{addr}}, []netip.Addr{addr}
		c.apply(bystander, first)
		equal(c.world, "the first owner's reply is admitted", c.admits(addr), true)
		c.apply(successors...)
		equal(c.world, "a packet after it has left is admitted", c.admits(addr), false)
	}
	equal(c.world, "the bystander's reply is admitted", c.admits(bystander.IPv4()), true)
	equal(c.world, "epoch", c.node.Epochs.Current(), before)
}

func TestSelectorMatchesEveryAddressOfAPeer(t *testing.T) {
	t.Parallel()
	c := newChurn(t)
	web, second := remotePod(1, "web"), netip.MustParseAddr("10.2.0.1")
	web.Addresses = append(web.Addresses, netip.MustParseAddr("fd00::1"), second)
	c.apply(web)
	equal(c.world, "both addresses are admitted", c.admits(web.IPv4()) && c.admits(second), true)
	c.apply(remotePod(1, "web"))
	equal(c.world, "an address that it gave up is admitted", c.admits(second), false)
}

func TestDenyThatTheProgramsCouldMissClosesItsLayer(t *testing.T) {
	t.Parallel()
	c := newChurn(t)
	c.server = &policy.Pod{Name: "u/server", Node: localNode, Addresses: c.server.Addresses, Groups: []string{"g"}}
	c.apply(&policy.SecurityGroup{Name: "g", Vpc: policy.DefaultVpc, Rules: [2]policy.Rules{policy.Ingress: {Stated: true, List: []policy.Rule{
		{Action: policy.Deny, Peers: []policy.Peer{{Group: "g"}}}, {Number: 1},
	}}}})
	equal(c.world, "a peer that the node has not heard of is admitted", c.admits(netip.MustParseAddr("10.1.0.1")), false)
	equal(c.world, "problems", len(c.node.Enforcer.State().Problems), 1)
}
