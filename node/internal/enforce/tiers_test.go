//go:build linux

package enforce_test

import (
	"net/netip"
	"slices"
	"strconv"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

// guard returns a policy of the Admin tier that has the rules in both directions of every Pod.
func guard(name string, list ...policy.Rule) *policy.ClusterPolicy {
	rules := policy.Rules{Stated: true, List: list}
	return &policy.ClusterPolicy{
		Kind: policy.KindClusterNetworkPolicy, Name: name, Tier: policy.LayerAdmin, Rules: [2]policy.Rules{rules, rules},
		Subject: &policy.PodSelector{Namespaces: labels.Everything(), Pods: labels.Everything()},
	}
}

func deny(peers ...policy.Peer) policy.Rule { return policy.Rule{Action: policy.Deny, Peers: peers} }

func denyApp(name string) policy.Rule {
	return deny(policy.Peer{Selector: &policy.PodSelector{Namespaces: labels.Everything(), Pods: labels.SelectorFromSet(labels.Set{"app": name}), Denies: true}})
}

func nodeWith(name string, cidrs ...string) *policy.Node {
	node := &policy.Node{Name: name}
	for _, cidr := range cidrs {
		node.PodCIDRs = append(node.PodCIDRs, netip.MustParsePrefix(cidr))
	}
	return node
}

// beforeTheSwitch makes a change, and calls check with the maps as they were just before the Pods left their old rules.
func (s *scene) beforeTheSwitch(change, check func()) {
	s.t.Helper()
	endpoints := func() map[uint32]bpf.Endpoint {
		all := map[uint32]bpf.Endpoint{}
		if err := bpfmap.Each(s.Datapath.Maps["ifindex_subnet"], func(k *uint32, v *bpf.Endpoint) { all[*k] = *v }); err != nil {
			s.t.Fatal(err)
		}
		return all
	}
	old := endpoints()
	change()
	for _, state := range []map[uint32]bpf.Endpoint{old, endpoints()} {
		for ifindex, value := range state {
			if err := s.Datapath.Maps["ifindex_subnet"].Put(ifindex, value); err != nil {
				s.t.Fatal(err)
			}
		}
		check()
	}
}

func TestPodRangesAreKeptOnlyWhileADenySelectsPods(t *testing.T) {
	s := newScene(t, nil)
	web, db := podOn("near", "web", "10.0.0.2", "fd00::2"), podOn("far", "db", "10.0.1.2")
	cluster := []policy.Object{web, db, nodeWith("near", "10.0.0.0/24", "fd00::/64"), nodeWith("far", "10.0.1.0/24", "fd00:1::/64")}
	s.apply(append(cluster, guard("g", denyApp("miner")))...)
	s.problems()
	s.expect(web, policy.Ingress, map[string]bool{"10.0.1.2": true, "10.0.1.1": true, "10.0.1.9": false, "fd00:1::9": false, "10.0.2.9": true})

	stray := podOn("far", "stray", "10.0.2.2")
	s.apply(append(cluster, guard("g", denyApp("miner")), stray)...)
	s.problems("Pods such as shop/stray have addresses outside")
	s.apply(append(cluster, guard("g", denyApp("miner")), stray, nodeWith("late", "10.0.2.0/24"))...)
	s.problems()
	s.expect(web, policy.Egress, map[string]bool{"10.0.2.2": true, "10.0.2.9": false})

	s.apply(append(cluster, guard("g", deny(policy.Peer{CIDR: netip.MustParsePrefix("192.0.2.0/24")})), stray)...)
	s.problems()
	if n := s.Enforcer.State().Entries["pod_range_map"]; n != 0 {
		t.Errorf("pod_range_map keeps %d entries that no rule asks for", n)
	}
}

func TestRuleFollowsTheNodesThatItSelects(t *testing.T) {
	s := newScene(t, nil)
	web := podOn("near", "web", "10.0.0.2")
	g := guard("g", deny(policy.Peer{Nodes: labels.SelectorFromSet(labels.Set{"role": "master"})}))
	node := func(name, role, addr string) *policy.Node {
		return &policy.Node{Name: name, Labels: map[string]string{"role": role}, Addresses: addrs(addr), StatusAddresses: addrs(addr)}
	}
	s.apply(web, g, node("near", "master", "192.0.2.1"), node("far", "worker", "192.0.2.2"))
	s.expect(web, policy.Egress, map[string]bool{"192.0.2.1": false, "192.0.2.2": true})

	epoch := s.Epochs.Current()
	s.apply(web, g, node("near", "master", "192.0.2.1"), node("far", "storage", "192.0.2.2"), node("late", "worker", "192.0.2.3"))
	if s.Epochs.Current() != epoch {
		t.Error("nodes that no rule selects started an epoch")
	}
	s.apply(web, g, node("near", "worker", "192.0.2.1"), node("far", "master", "192.0.2.2"))
	s.expect(web, policy.Egress, map[string]bool{"192.0.2.1": true, "192.0.2.2": false})
}

func TestNodeLabelStartsAnEpochOnlyIfItChangesWhatARuleSelects(t *testing.T) {
	s := newScene(t, nil)
	g := guard("g", deny(policy.Peer{Nodes: labels.SelectorFromSet(labels.Set{"role": "master"})}), denyApp("miner"))
	label := func(role, version string) (startsEpoch bool) {
		objects := []policy.Object{podOn("near", "web", "10.0.0.2"), g}
		for i, name := range []string{"near", "far"} {
			node := nodeWith(name, "10.0."+strconv.Itoa(i)+".0/24")
			node.Labels, node.StatusAddresses = labels.Set{"role": role, "version": version}, addrs("192.0.2."+strconv.Itoa(1+i))
			node.Addresses = node.StatusAddresses
			objects = append(objects, node)
		}
		epoch := s.Epochs.Current()
		s.apply(objects...)
		return s.Epochs.Current() != epoch
	}
	for _, role := range []string{"master", "worker"} {
		if !label(role, "1") {
			t.Errorf("becoming a %s started no epoch", role)
		}
		if label(role, "2") {
			t.Errorf("a %s's label that no rule asks for started an epoch", role)
		}
	}
}

func TestDenyHoldsWhileOneLabelChangesBothSubjectAndPeer(t *testing.T) {
	s := newScene(t, nil)
	web := podOn("near", "web", "10.0.0.2")
	objects := []policy.Object{web, podOn("far", "db", "10.0.1.2")}
	for _, env := range []string{"test", "prod"} {
		pods := &policy.PodSelector{Namespaces: labels.SelectorFromSet(labels.Set{"env": env}), Pods: labels.Everything(), Denies: true}
		g := guard(env, deny(policy.Peer{Selector: pods}))
		g.Subject = pods
		objects = append(objects, g)
	}
	label := func(env string) {
		s.apply(append(objects, &policy.Namespace{Name: "shop", Labels: map[string]string{"env": env}})...)
	}
	label("test")
	s.beforeTheSwitch(func() { label("prod") }, func() { s.expect(web, policy.Ingress, map[string]bool{"10.0.1.2": false, "192.0.2.1": true}) })

	epoch := s.Epochs.Current()
	label("prod")
	if s.Epochs.Current() != epoch {
		t.Error("the peer's return to its plain class started an epoch")
	}
}

func TestDenyHoldsForAPodThatCameWhileNoAgentRan(t *testing.T) {
	s := newScene(t, nil)
	web := podOn("near", "web", "10.0.0.2")
	s.apply(web, nodeWith("far", "10.0.0.0/16"), guard("old", denyApp("miner")))
	s.beforeTheSwitch(func() {
		s.Restart()
		s.Apply(web, nodeWith("far", "10.0.0.0/16"), guard("new", denyApp("miner")), podOn("far", "miner", "10.0.1.2"))
	}, func() { s.expect(web, policy.Ingress, map[string]bool{"10.0.1.2": false, "192.0.2.1": true}) })
}

func TestTierThatOutgrowsItsRoomLetsNoDeniedPeerIn(t *testing.T) {
	s := newScene(t, map[string]int{"policy_class_map": 6})
	web := podOn("near", "web", "10.0.0.2")
	var rules []policy.Rule
	var peers []policy.Object
	denied := map[string]bool{}
	for i := range 8 {
		name, addr := "app"+strconv.Itoa(i), "10.0.1."+strconv.Itoa(2+i)
		rules, peers, denied[addr] = append(rules, denyApp(name)), append(peers, podOn("far", name, addr)), false
	}
	objects := []policy.Object{web, nodeWith("far", "10.0.0.0/16"), guard("g", rules...)}
	s.apply(objects...)
	s.problems()
	s.beforeTheSwitch(func() { s.apply(slices.Concat(objects, peers)...) }, func() { s.expect(web, policy.Ingress, denied) })
	s.problems("egress denies everything", "ingress denies everything")
	s.apply(objects...)
	s.expect(web, policy.Ingress, map[string]bool{"192.0.2.1": true})
}

func TestFirstBackendOfAServiceSendsOpenFlowsBackToATier(t *testing.T) {
	s := newScene(t, nil)
	web, dns := podOn("near", "web", "10.0.0.2"), []policy.NamedPort{{Protocol: policy.UDP, Port: 53}}
	objects := []policy.Object{
		web, podOn("far", "miner", "10.0.1.2"), guard("g", denyApp("miner")),
		&policy.Service{Namespace: "shop", Name: "dns", ClusterIPs: addrs("10.96.0.1"), Ports: dns},
	}
	query := rig.Packet{From: netip.MustParseAddrPort("10.0.0.2:4000"), To: netip.MustParseAddrPort("10.96.0.1:53"), Protocol: policy.UDP}.Frame()
	s.apply(objects...)
	if visit := s.Send(web.Name, query); visit.Dropped {
		t.Fatalf("a flow to no backend is dropped: %+v", visit.Last())
	}
	s.apply(append(objects, &policy.EndpointSlice{Namespace: "shop", Name: "dns", Service: "dns", Ports: dns, Ready: addrs("10.0.1.2")})...)
	if !s.Send(web.Name, query).Dropped {
		t.Error("the open flow reaches a backend that the tier denies")
	}
}
