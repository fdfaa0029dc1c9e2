//go:build linux

package node_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

// listed numbers the rules, and gives them to both directions.
func listed(rules ...policy.Rule) [2]policy.Rules {
	rules = slices.Clone(rules)
	for i := range rules {
		rules[i].Number = i
	}
	return [2]policy.Rules{{Stated: true, List: rules}, {Stated: true, List: rules}}
}

// tierPolicy returns a policy for the Pods of a namespace.
func tierPolicy(tier policy.LayerKind, namespace string, rules ...policy.Rule) *policy.ClusterPolicy {
	return &policy.ClusterPolicy{
		Kind: policy.KindClusterNetworkPolicy, Name: fmt.Sprint("tier-", int(tier)), Tier: tier, Rules: listed(rules...),
		Subject: podsOf(policy.Allow, labels.Set{policy.NamespaceNameLabel: namespace}, nil).Peers[0].Selector,
	}
}

// tenantPolicy returns a NetworkPolicy for the Pods of a namespace.
func tenantPolicy(namespace string, rules ...policy.Rule) *policy.NetworkPolicy {
	return &policy.NetworkPolicy{Namespace: namespace, Name: "tenant", Selector: labels.Everything(), Rules: listed(rules...)}
}

// podsOf returns a rule for the Pods that have some labels, in the namespaces that have some.
func podsOf(action policy.Action, namespaces, pods labels.Set) policy.Rule {
	selector := &policy.PodSelector{Namespaces: namespaces.AsSelector(), Pods: pods.AsSelector(), Denies: action == policy.Deny}
	return policy.Rule{Action: action, Peers: []policy.Peer{{Selector: selector}}}
}

func (w *world) police(policies ...policy.Object) {
	w.t.Helper()
	w.policies = policies
	w.apply()
}

func TestTiersCutAnOpenFlowAndRestoreIt(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		fromA := func(action policy.Action) policy.Rule {
			return podsOf(action, labels.Set{policy.NamespaceNameLabel: a.name}, nil)
		}
		tenant, baseline := tenantPolicy(b.name, fromA(policy.Allow)), tierPolicy(policy.LayerBaseline, b.name, fromA(policy.Deny))
		admin := func(action policy.Action) policy.Object { return tierPolicy(policy.LayerAdmin, b.name, fromA(action)) }

		w.police(tenant, baseline)
		open, fresh := a.dial(b, policy.TCP, 80).open(), a.dial(b, policy.TCP, 81)

		w.police(admin(policy.Deny), tenant, baseline)
		equal(w, "revoked by", open.request().stopsArriving(trace.ConntrackRevoked).Policy, admin(policy.Deny).Ref().String())
		open.reply().stopsLeaving(trace.ConntrackRevoked)
		fresh.begin().stopsArriving(trace.AdminDrop)

		w.police(admin(policy.Pass), tenant, baseline)
		open.reply().passes(trace.AdminPass, trace.NetpolPass)

		w.police(admin(policy.Pass), baseline)
		equal(w, "revoked by", open.request().stopsArriving(trace.ConntrackRevoked).Policy, baseline.Ref().String())
		fresh.begin().stopsArriving(trace.BaselineDrop)

		w.police(admin(policy.Allow), tenantPolicy(b.name), baseline)
		open.request().passes(trace.AdminAccept)
	})
}

func TestUnknownPodIsHeldByADenyAndThenJudged(t *testing.T) {
	t.Parallel()
	w, node := &world{t: t}, rig.New(t, localNode, rig.Options{})
	at := func(addr string) []netip.Addr { return dual(netip.MustParseAddr(addr)) }
	server, cidr := &policy.Pod{Name: "s/server", Node: localNode, Addresses: at("10.0.0.2")}, netip.MustParsePrefix("10.0.1.0/24")
	apply := func(objects ...policy.Object) {
		node.Apply(append(objects, server, &policy.Node{Name: remoteNode, Addresses: slices.Concat(at("192.0.2.2"), at("10.0.1.9")), PodCIDRs: []netip.Prefix{cidr, prefixIn(policy.IPv6, cidr)}})...)
	}
	expect := func(what, addr string, protocol policy.Protocol, want bool, dirs ...policy.Direction) {
		t.Helper()
		for _, peer := range at(addr) {
			for _, dir := range dirs {
				visit := firstVisit(node, server, dir, policy.Query{Peer: peer, Protocol: protocol, Port: 80}, 80)
				equal(w, fmt.Sprintf("%s of %s at %s passes", dir, what, peer), !visit.Dropped, want)
			}
		}
	}
	newcomer := func(app string) *policy.Pod {
		return &policy.Pod{Name: "c/new", Node: remoteNode, Addresses: at("10.0.1.5"), Labels: labels.Set{"app": app}}
	}
	both, deny := policy.Directions(), podsOf(policy.Deny, nil, labels.Set{"app": "bad"})

	for _, tier := range []policy.LayerKind{policy.LayerAdmin, policy.LayerBaseline} {
		guard := tierPolicy(tier, "s", deny)
		apply(guard)
		expect("an unknown Pod", "10.0.1.5", policy.TCP, false, both[:]...)
		expect("a node's gateway", "10.0.1.0", policy.TCP, true, both[:]...)
		expect("a node's tunnel", "10.0.1.9", policy.TCP, true, both[:]...)
		expect("an outside host", "10.0.2.5", policy.TCP, true, both[:]...)
		apply(guard, newcomer("good"))
		expect("a Pod that the Deny spares", "10.0.1.5", policy.TCP, true, both[:]...)
		apply(guard, newcomer("bad"))
		expect("a Pod that the Deny selects", "10.0.1.5", policy.TCP, false, both[:]...)
	}

	deny.Ports = []policy.Port{{Name: "admin"}}
	apply(tierPolicy(policy.LayerAdmin, "s", deny))
	expect("a port that an unknown Pod may have named", "10.0.1.5", policy.TCP, false, policy.Egress)
	expect("a ping, which has no port to name,", "10.0.1.5", policy.ICMP, true, policy.Egress)
}

func TestDropOfAnUnknownPodSaysThatItIsAwaited(t *testing.T) {
	t.Parallel()
	n := newWatchedNode(t)
	port := uint16(1000)
	expect := func(what string, want nodev1.EventCause) {
		t.Helper()
		port++
		n.outside.send(n.server.addr, port, 100)
		e := n.recalled(fmt.Sprint("hook=pod_ingress verdict=drop dport=", port))
		if trace.Reason(e.GetReason()) != trace.AdminDrop || e.GetCause() != want {
			t.Errorf("%s: want the Admin tier's drop by %s, got %v", what, want, e)
		}
	}
	cidr, bad := netip.PrefixFrom(n.outside.addr, 24).Masked(), labels.Set{"app": "bad"}
	guard := func(rule policy.Rule) policy.Object { return tierPolicy(policy.LayerAdmin, n.server.name, rule) }

	n.put(&policy.Node{Name: remoteNode, PodCIDRs: []netip.Prefix{cidr}}, guard(policy.Rule{Action: policy.Deny, Peers: []policy.Peer{{CIDR: cidr}}}))
	expect("a Deny by address", nodev1.EventCause_EVENT_CAUSE_RULE)
	n.put(guard(podsOf(policy.Deny, nil, bad)))
	expect("a Deny by selector", nodev1.EventCause_EVENT_CAUSE_PEER_AWAITED)
	n.put(&policy.Pod{Name: "c/new", Node: remoteNode, Addresses: []netip.Addr{n.outside.addr}, Labels: bad})
	expect("the same Deny, once the Pod is known", nodev1.EventCause_EVENT_CAUSE_RULE)
}

// Each set of policies denies and allows the same peers in another way. The node goes
// from each to each, while another goroutine sends first packets as fast as it can.
func TestVerdictsHoldDuringEverySyncAndRestart(t *testing.T) {
	t.Parallel()
	node := rig.New(t, localNode, rig.Options{Untraced: true})
	at := func(addr string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(addr)} }
	server := &policy.Pod{Name: "s/server", Node: localNode, Addresses: at("10.0.0.2")}
	good := &policy.Pod{Name: "blue/good", Node: remoteNode, Addresses: at("10.0.1.2"), Labels: labels.Set{"app": "good"}}
	bad := &policy.Pod{Name: "red/bad", Node: remoteNode, Addresses: at("10.0.1.130"), Labels: labels.Set{"app": "bad", "zone": "far"}}
	goodVM := &policy.External{Namespace: "blue", Name: "vm", Addresses: at("10.9.0.9"), Labels: good.Labels}
	stranger := netip.MustParseAddr("10.0.1.131")
	cluster := []policy.Object{
		server, good, goodVM, &policy.Node{Name: remoteNode, Addresses: at("192.0.2.2"), PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.0.1.0/24")}},
		&policy.Namespace{Name: "blue", Labels: labels.Set{"team": "blue"}}, &policy.Namespace{Name: "red", Labels: labels.Set{"team": "red"}},
	}
	admin := func(rules ...policy.Rule) policy.Object { return tierPolicy(policy.LayerAdmin, "s", rules...) }
	sets := [][]policy.Object{
		{bad, admin(podsOf(policy.Deny, nil, labels.Set{"app": "bad"}))},
		{admin(podsOf(policy.Deny, nil, labels.Set{"zone": "far"}))},
		{bad, admin(podsOf(policy.Deny, labels.Set{"team": "red"}, nil))},
		{bad, admin(podsOf(policy.Allow, nil, good.Labels), podsOf(policy.Deny, nil, nil))},
		{bad, admin(policy.Rule{Action: policy.Deny, Peers: []policy.Peer{{CIDR: netip.MustParsePrefix("10.0.1.128/25")}}})},
		{bad, admin(podsOf(policy.Pass, nil, labels.Set{"zone": "far"}), policy.Rule{Peers: []policy.Peer{{CIDR: netip.MustParsePrefix("0.0.0.0/0")}}}), tenantPolicy("s")},
		{bad, tenantPolicy("s", podsOf(policy.Allow, labels.Set{"team": "blue"}, nil))},
		{bad, tierPolicy(policy.LayerBaseline, "s", podsOf(policy.Deny, nil, labels.Set{"zone": "far"}))},
	}
	// An address that its Pod leaves in set 1 is an unknown Pod's, which every set denies too.
	var change atomic.Pointer[string]
	apply := func(set int, format string, args ...any) {
		change.Store(new(fmt.Sprintf(format, args...)))
		node.Apply(slices.Concat(cluster, sets[set])...)
	}
	apply(0, "set 0")

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var probes []func() error
	for peer, allowed := range map[netip.Addr]bool{good.IPv4(): true, goodVM.Addresses[0]: true, bad.IPv4(): false, stranger: false} {
		for dir, hook := range map[policy.Direction]bpf.Hook{policy.Ingress: bpf.HookPodIngress, policy.Egress: bpf.HookPodEgress} {
			packet := firstPacket(server, dir, policy.Query{Peer: peer, Protocol: policy.TCP, Port: 80}, 1000)
			packet.Flags |= rig.FIN // so that each is judged afresh
			run := node.Prober(hook, server.Name, packet.Frame())
			probes = append(probes, func() error {
				dropped, err := run()
				if err == nil && dropped == allowed {
					err = fmt.Errorf("%s: %s with %s: dropped=%t", *change.Load(), dir, peer, dropped)
				}
				return err
			})
		}
	}
	var sender errgroup.Group
	sender.Go(func() error {
		for i := 0; i < len(probes) || ctx.Err() == nil; i++ {
			if err := probes[i%len(probes)](); err != nil {
				return err
			}
		}
		return nil
	})
	for from := range sets {
		for to := range sets {
			apply(from, "to set %d", from)
			apply(to, "from set %d to %d", from, to)
		}
	}
	for _, to := range []int{0, 2, 5, 3} {
		node.Restart()
		apply(to, "restart into set %d", to)
		apply(to, "the sync after a restart into set %d", to)
	}
	stop()
	if err := sender.Wait(); err != nil {
		t.Error(err)
	}
}
