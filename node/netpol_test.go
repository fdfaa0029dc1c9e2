//go:build linux

package node_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/netpolcases"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

func TestProgramsAgreeWithTheNetworkPolicyTruthTables(t *testing.T) {
	t.Parallel()
	for name, load := range map[string]func(testing.TB) []netpolcases.Scene{
		"IPv4": netpolcases.Load, "dual stack": netpolcases.LoadDualStack,
		"tiers": netpolcases.LoadTiers, "analyzer": netpolcases.LoadAnalyzer, "analyzer admin": netpolcases.LoadAnalyzerAdmin,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			playScenes(t, load(t))
		})
	}
}

func playScenes(t *testing.T, scenes []netpolcases.Scene) {
	nodes := map[string]*rig.Node{}
	count, drops := 0, []trace.Reason{trace.AdminDrop, trace.NetpolDrop, trace.BaselineDrop}
	for number, scene := range scenes {
		for _, pod := range scene.Pods {
			if nodes[pod.Node] == nil {
				nodes[pod.Node] = rig.New(t, pod.Node, rig.Options{ReuseVeths: true})
			}
		}
		for _, node := range nodes {
			node.Apply(scene.Objects...)
			node.Forget()
			// A first packet takes no lane, so both ways run the same code, and may take turns.
			node.SetTraced(number%2 == 0)
		}
		for i, v := range scene.Verdicts {
			// A source port of its own keeps each probe from passing as another's reply.
			frame := firstPacket(v.From, policy.Egress, policy.Query{Peer: v.To.Address(v.Family), Protocol: v.Protocol, Port: v.Port}, uint16(1024+i)).Frame()
			visit := nodes[v.From.Node].Send(v.From.Name, frame)
			if !visit.Dropped {
				visit = nodes[v.To.Node].Receive(v.To.Name, frame)
			}
			if visit.Dropped == v.Allowed || visit.Dropped && !slices.Contains(drops, visit.Last().Reason) {
				t.Fatalf("%s: %s should be allowed: %t; steps: %+v", scene.Name, v, v.Allowed, visit.Steps)
			}
			count++
		}
	}
	t.Logf("%d verdicts in %d scenes", count, len(scenes))
}

// storefront is a client that may dial the Pods labelled tier=good, and a Service, all of one family.
type storefront struct {
	*rig.Node

	family policy.Family
	client *policy.Pod
}

func newStorefront(t *testing.T, family policy.Family, opts rig.Options) storefront {
	s := storefront{Node: rig.New(t, localNode, opts), family: family}
	s.client = &policy.Pod{Name: "s/client", Node: localNode, Addresses: s.at(10, 0, 0, 2)}
	return s
}

// inStorefronts runs a test in each family, traced and untraced.
func inStorefronts(t *testing.T, test func(*testing.T, storefront)) {
	bothWays(t, rig.Options{}, func(t *testing.T, opts rig.Options) {
		bothFamilies(t, func(t *testing.T, family policy.Family) { test(t, newStorefront(t, family, opts)) })
	})
}

// at returns the counterpart of an IPv4 address, as a list.
func (s storefront) at(a, b, c, d byte) []netip.Addr {
	return []netip.Addr{inFamily(s.family, netip.AddrFrom4([4]byte{a, b, c, d}))}
}

func (s storefront) service() *policy.Service {
	return &policy.Service{Namespace: "s", Name: "web", ClusterIPs: s.at(10, 96, 0, 1), Ports: []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}}
}

// serve gives the Service one backend for each tier.
func (s storefront) serve(tiers ...string) {
	good := policy.Peer{Selector: &policy.PodSelector{Namespace: "s", Pods: labels.SelectorFromSet(labels.Set{"tier": "good"})}}
	slice := &policy.EndpointSlice{Namespace: "s", Name: "web-1", Service: "web", Ports: []policy.NamedPort{{Protocol: policy.TCP, Port: 8080}}}
	objects := []policy.Object{
		s.client, slice, s.service(),
		&policy.NetworkPolicy{Namespace: "s", Name: "out", Selector: labels.Everything(), Rules: [2]policy.Rules{
			policy.Egress: {Stated: true, List: []policy.Rule{{Peers: []policy.Peer{good}}}},
		}},
	}
	for i, tier := range tiers {
		addr := s.at(10, 1, byte(i>>8), byte(i))[0]
		slice.Ready = append(slice.Ready, addr)
		objects = append(objects, &policy.Pod{
			Name: policy.NewPodName("s", fmt.Sprint("web-", i)), Node: remoteNode, Addresses: []netip.Addr{addr},
			Labels: map[string]string{"tier": tier, "unique": fmt.Sprint(i)},
		})
	}
	s.Apply(objects...)
}

// segment returns one of the client's to the Service.
func (s storefront) segment(sourcePort uint16, flags uint8) rig.Packet {
	return rig.Packet{From: netip.AddrPortFrom(s.client.Addresses[0], sourcePort), To: netip.AddrPortFrom(s.service().ClusterIPs[0], 80), Protocol: policy.TCP, Flags: flags}
}

func (s storefront) send(sourcePort uint16, flags uint8) rig.Visit {
	return s.Send(s.client.Name, s.segment(sourcePort, flags).Frame())
}

func TestNewFlowNeedsEveryBackendAndAnOpenFlowAny(t *testing.T) {
	inStorefronts(t, func(t *testing.T, s storefront) {
		expect := func(what string, visit rig.Visit, want trace.Reason) {
			t.Helper()
			got := trace.PassToKernel
			if visit.Dropped {
				got = visit.Last().Reason
			}
			if got != want {
				t.Fatalf("%s: got %s, want %s", what, got, want)
			}
		}
		allGood := slices.Repeat([]string{"good"}, 500)

		s.serve(allGood...)
		expect("a new flow to good backends", s.send(1000, rig.SYN), trace.PassToKernel)
		s.serve(append(allGood, "bad")...)
		expect("a new flow with one bad backend", s.send(1001, rig.SYN), trace.NetpolDrop)
		s.serve("bad", "good")
		expect("the open flow with one good backend", s.send(1000, rig.ACK), trace.PassToKernel)
		s.serve("bad")
		expect("the open flow with none", s.send(1000, rig.ACK), trace.ConntrackRevoked)
		s.serve()
		expect("a new flow with no backend", s.send(1002, rig.SYN), trace.NetpolDrop)
	})
}

func TestLabelsThatNoSelectorUsesCostNothing(t *testing.T) {
	t.Parallel()
	s := newStorefront(t, policy.IPv4, rig.Options{})
	s.serve(slices.Repeat([]string{"good", "bad"}, 100)...)
	if got := s.RuleEntries()["policy_class_map"]; got != 1 {
		t.Errorf("200 Pods with labels of their own take %d entries of policy_class_map, want 1", got)
	}
}
