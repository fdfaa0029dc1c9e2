//go:build linux

package node_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

// tenant returns Pod n of a namespace. It has its number for the label app.
func tenant(namespace string, n int, node string) *policy.Pod {
	return &policy.Pod{
		Name: policy.NewPodName(namespace, fmt.Sprint("p", n)), Node: node, Labels: map[string]string{"app": strconv.Itoa(n)},
		Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, namespace[0], byte(n / 200), byte(1 + n%200)})},
	}
}

// portPolicy returns a policy whose ingress rules each admit one TCP port, from 1000 up.
// It selects one Pod, or all if that is nil.
func portPolicy(namespace, name string, pod *policy.Pod, rules int) *policy.NetworkPolicy {
	p := &policy.NetworkPolicy{Namespace: namespace, Name: name, Selector: labels.Everything()}
	if pod != nil {
		p.Selector = labels.SelectorFromSet(pod.Labels)
	}
	p.Rules[policy.Ingress].Stated = true
	for i := range rules {
		port := policy.Port{Protocol: policy.TCP, From: uint16(1000 + i), To: uint16(1000 + i)}
		p.Rules[policy.Ingress].List = append(p.Rules[policy.Ingress].List, policy.Rule{Number: i, Ports: []policy.Port{port}})
	}
	return p
}

// smallNode is a node with small maps.
type smallNode struct {
	*rig.Node

	t     *testing.T
	sizes map[string]int
}

func newSmallNode(t *testing.T, sizes map[string]int) smallNode {
	t.Parallel()
	return smallNode{rig.New(t, localNode, rig.Options{MapEntries: sizes}), t, sizes}
}

// apply also checks that the kernel holds just what the agent counts, within the sizes.
func (n smallNode) apply(objects ...policy.Object) {
	n.t.Helper()
	n.Apply(objects...)
	for name, counted := range n.Enforcer.State().Entries {
		held, err := bpfmap.Count(n.Datapath.Maps[name])
		if name == "policy_port_map" {
			held = n.RuleEntries()[name] // with the single ports
		}
		if size, small := n.sizes[name]; err != nil || held != counted || small && held > size {
			n.t.Fatalf("%s holds %d entries of %d, and the agent counts %d: %v", name, held, size, counted, err)
		}
	}
}

func (n smallNode) open(pod *policy.Pod, dir policy.Direction, peer netip.Addr, port uint16) rig.Visit {
	return firstVisit(n.Node, pod, dir, policy.Query{Peer: peer, Protocol: policy.TCP, Port: port}, 40000)
}

func outsider() netip.Addr { return netip.MustParseAddr("198.51.100.1") }

func (n smallNode) admits(from netip.Addr, pods ...*policy.Pod) {
	n.t.Helper()
	for _, pod := range pods {
		if visit := n.open(pod, policy.Ingress, from, 1000); visit.Dropped {
			n.t.Fatalf("%s drops the flow: %+v", pod.Name, visit.Last())
		}
	}
}

func (n smallNode) lacksRoom(visit rig.Visit, name string) {
	n.t.Helper()
	if last := visit.Last(); !visit.Dropped || last.Cause != nodev1.EventCause_EVENT_CAUSE_NO_ROOM || !strings.Contains(last.Note, name) {
		n.t.Fatalf("got %+v, want a drop for lack of room in %s", last, name)
	}
}

// blames checks that the problems are those of the objects, and name a map.
func (n smallNode) blames(name string, objects ...policy.Object) {
	n.t.Helper()
	problems := n.Enforcer.State().Problems
	ok := len(problems) == len(objects)
	for i := 0; ok && i < len(objects); i++ {
		ok = problems[i].Object == objects[i].Ref() && strings.Contains(problems[i].Message, "no room in "+name)
	}
	if !ok {
		n.t.Fatalf("the problems are %v, want %d with %s", problems, len(objects), name)
	}
}

func TestPodsShareALargePolicyWhateverElseTheyHave(t *testing.T) {
	for name, parts := range map[string]int{"one policy": 1, "a hundred policies": 100} {
		t.Run(name, func(t *testing.T) {
			const pods, rules = 140, 1000
			n := newSmallNode(t, nil)
			var objects []policy.Object
			for i := range parts {
				shared := portPolicy("a", fmt.Sprintf("m-%03d", i), nil, rules/parts)
				shared.Rules[policy.Egress] = shared.Rules[policy.Ingress]
				last := &shared.Rules[policy.Ingress].List[rules/parts-1]
				last.Ports = append(last.Ports, policy.Port{Protocol: policy.TCP, Name: "http"})
				objects = append(objects, shared)
			}
			var tenants []*policy.Pod
			for i := range pods {
				pod := tenant("a", i, localNode)
				pod.Ports = []policy.NamedPort{{Name: "http", Protocol: policy.TCP, Port: uint16(8000 + i)}}
				// By name, half of them come before the shared ones.
				own := portPolicy("a", fmt.Sprint("az"[i%2:][:1], i), pod, 1)
				own.Rules[policy.Egress] = own.Rules[policy.Ingress]
				objects, tenants = append(objects, pod, own), append(tenants, pod)
			}
			n.apply(objects...)
			n.blames("")
			if got, want := n.Enforcer.State().Entries["policy_rule_map"], 2*(rules+pods); got != want {
				t.Errorf("%d rules take %d entries", want, got)
			}
			model := policy.NewModel(objects...)
			for _, pod := range tenants[:4] {
				for _, dir := range policy.Directions() {
					for _, port := range []uint16{999, 1000, 1009, 1999, 8000, 8001} {
						want := expected(model.Evaluate(pod, dir, policy.Query{Peer: outsider(), Protocol: policy.TCP, Port: port}).Decisions...)
						if got := observed(n.open(pod, dir, outsider(), port)); !slices.Equal(got, want) {
							t.Errorf("%s of %s, port %d: got %v, want %v", dir, pod.Name, port, got, want)
						}
					}
				}
			}
		})
	}
}

func TestFirstPolicyByNameDecidesAmongManyLargeOnes(t *testing.T) {
	n, pod := newSmallNode(t, nil), tenant("a", 0, localNode)
	objects := []policy.Object{pod}
	for i := range 20 {
		objects = append(objects, portPolicy("a", fmt.Sprintf("p%02d", i), []*policy.Pod{nil, pod}[i%2], 30+i))
	}
	n.apply(objects...)
	for i := range 20 {
		got := observed(n.open(pod, policy.Ingress, outsider(), uint16(1029+i)))
		if want := fmt.Sprintf("NetworkPolicy/a/p%02d", i); len(got) != 1 || got[0].policy != want || got[0].rule != strconv.Itoa(29+i) {
			t.Errorf("got %v, want the last rule of %s", got, want)
		}
	}
}

func TestRulesThatDoNotFitCloseOnlyTheirOwnPods(t *testing.T) {
	for _, name := range []string{"policy_rule_map", "policy_port_map"} {
		t.Run(name, func(t *testing.T) {
			n := newSmallNode(t, map[string]int{name: 200})
			a0, a1, b := tenant("a", 0, localNode), tenant("a", 1, localNode), tenant("b", 0, localNode)
			apply := func(ofA0, ofA1, ofB int) {
				t.Helper()
				n.apply(a0, a1, b, portPolicy("a", "0", a0, ofA0), portPolicy("a", "1", a1, ofA1), portPolicy("b", "0", b, ofB))
			}

			// What grows past the limit gives way to what is in force, though that is larger.
			apply(60, 30, 10)
			apply(60, 35, 10)
			n.admits(outsider(), a0, b)
			n.lacksRoom(n.open(a1, policy.Ingress, outsider(), 1000), name)
			n.blames(name, a1)
			if n.open(a1, policy.Egress, outsider(), 1000).Dropped {
				t.Error("the other direction is closed too")
			}
			epoch := n.Epochs.Current()
			if apply(60, 35, 10); n.Epochs.Current() != epoch {
				t.Error("a sync without a change starts an epoch")
			}

			// Changes that shrink fit, faster than the old rules expire, and free room.
			for rules := 59; rules >= 55; rules-- {
				apply(rules, 35, 10)
				n.admits(outsider(), a0, b)
			}
			n.admits(outsider(), a1)
			n.blames(name)

			// A namespace gets its part even from one that came first.
			apply(55, 35, 40)
			n.admits(outsider(), a1, b)
			n.blames(name, a0)

			// The earlier agent's unused rules are not counted, so this is no n.apply.
			n.Restart()
			n.Apply(a0, a1, b, portPolicy("a", "0", a0, 55), portPolicy("a", "1", a1, 35), portPolicy("b", "0", b, 40))
			n.admits(outsider(), a1, b)
			n.blames(name, a0)
		})
	}
}

func TestClassesThatDoNotFitCloseThePodsThatSelectThem(t *testing.T) {
	n := newSmallNode(t, map[string]int{"policy_class_map": 40})
	a, b := tenant("a", 0, localNode), tenant("b", 0, localNode)
	from := func(pod *policy.Pod, apps int) *policy.NetworkPolicy {
		p := portPolicy(pod.Name.Namespace(), "from", pod, 1)
		rule := &p.Rules[policy.Ingress].List[0]
		for i := range apps {
			rule.Peers = append(rule.Peers, policy.Peer{Selector: &policy.PodSelector{Namespace: "c", Pods: labels.SelectorFromSet(tenant("c", i, "").Labels)}})
		}
		return p
	}
	apply := func(peers int) {
		t.Helper()
		objects := []policy.Object{a, b, from(a, 50), from(b, 2)}
		for i := range peers {
			objects = append(objects, tenant("c", i, remoteNode))
		}
		n.apply(objects...)
	}
	peer := tenant("c", 1, remoteNode).IPv4()
	apply(1)
	apply(50)
	n.admits(peer, b)
	n.lacksRoom(n.open(a, policy.Ingress, peer, 1000), "policy_class_map")
	n.blames("policy_class_map", a)
	apply(18)
	n.admits(peer, a, b)
	n.blames("")
}

func TestAddressesWaitForRoom(t *testing.T) {
	n := newSmallNode(t, map[string]int{"sg_membership_map": 2, "route_map": 2, "node_addr_map": 1, "subnet_map": 1})
	node := func(name string, last byte) *policy.Node {
		return &policy.Node{Name: name, Addresses: []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, last})}}
	}
	far, near := node(remoteNode, 2), node(localNode, 1)
	pod, first, second := tenant("a", 0, localNode), tenant("a", 1, remoteNode), tenant("a", 2, remoteNode)
	inside := portPolicy("a", "inside", pod, 1)
	inside.Rules[policy.Ingress].List[0].Peers = []policy.Peer{{Selector: &policy.PodSelector{Namespace: "a", Pods: labels.Everything()}}}

	n.apply(inside, pod, first)
	n.apply(inside, pod, first, second)
	n.admits(first.IPv4(), pod)
	n.blames("sg_membership_map", second)
	n.apply(inside, pod, second)
	n.admits(second.IPv4(), pod)
	n.blames("")

	n.apply(far)
	n.apply(far, near)
	n.blames("node_addr_map", far)

	vpc := &policy.Vpc{Name: "blue", ID: 2}
	subnet := func(name, cidr string) *policy.Subnet {
		return &policy.Subnet{Name: name, Vpc: vpc.Name, CIDR: netip.MustParsePrefix(cidr)}
	}
	old, late := subnet("old", "10.1.0.0/24"), subnet("late", "10.2.0.0/24")
	n.apply(near, vpc, old)
	n.apply(near, vpc, old, late)
	n.blames("subnet_map", late)
	n.apply(near, vpc, late)
	n.blames("")
}

func TestServiceThatDoesNotFitHarmsNoOther(t *testing.T) {
	// A list holds 128. A large namespace may fill 784 entries, and a small one 896.
	n, client := newSmallNode(t, map[string]int{"backend_map": 1024}), tenant("c", 0, localNode)
	out := portPolicy("c", "out", client, 1)
	out.Rules[policy.Ingress], out.Rules[policy.Egress] = policy.Rules{}, out.Rules[policy.Ingress]
	address := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 96, 0, byte(i)}) }
	// The first Service has a namespace to itself.
	apply := func(backends ...int) (last *policy.Service) {
		t.Helper()
		objects, ports := []policy.Object{client, out}, []policy.NamedPort{{Protocol: policy.TCP, Port: 1000}}
		for i, count := range backends {
			last = &policy.Service{Namespace: fmt.Sprint("n", min(i, 1)), Name: fmt.Sprint("s", i), ClusterIPs: []netip.Addr{address(i)}, Ports: ports}
			slice := &policy.EndpointSlice{Namespace: last.Namespace, Name: last.Name, Service: last.Name, Ports: ports}
			for j := range count {
				slice.Ready = append(slice.Ready, tenant("s", j, "").IPv4())
			}
			objects = append(objects, last, slice)
		}
		n.apply(objects...)
		return last
	}
	reaches := func(i int) {
		t.Helper()
		if visit := n.open(client, policy.Egress, address(i), 1000); visit.Dropped {
			t.Fatalf("Service %d is dropped: %+v", i, visit.Last())
		}
	}
	apply(0, 128, 128, 128, 128, 128, 128, 16)
	n.blames("backend_map", apply(0, 128, 128, 128, 128, 128, 128, 30))
	n.lacksRoom(n.open(client, policy.Egress, address(7), 1000), "backend_map")
	apply(0, 128, 128, 128, 128, 128, 128, 16)
	apply(10, 128, 128, 128, 128, 128, 128, 16)
	reaches(0)
	n.blames("backend_map", apply(10, 127, 127, 127, 127, 127, 127, 30))
	reaches(1)
	apply(10, 100, 127, 127, 127, 127, 127, 30)
	reaches(7)
	n.blames("")
}

// BenchmarkNewFlowAcrossSets has the last rule of a Pod's last policy decide.
// The large policies are sets of their own.
func BenchmarkNewFlowAcrossSets(b *testing.B) {
	opening := func(sizes ...int) func() float64 {
		node := rig.New(b, localNode, rig.Options{Untraced: true, Enforce: enforce.Options{EventRate: 1000}, ConntrackEntries: 262_144})
		pod := tenant("bench", 0, localNode)
		pod.Name = benchPod
		objects, port := []policy.Object{pod}, uint16(1000)
		for i, size := range sizes {
			p := portPolicy("bench", strconv.Itoa(i), []*policy.Pod{pod, nil}[i%2], size)
			for _, rule := range p.Rules[policy.Ingress].List {
				port++
				rule.Ports[0].From, rule.Ports[0].To = port, port
			}
			objects = append(objects, p)
		}
		node.Apply(objects...)
		// With a FIN, each packet is judged afresh.
		return passing(b, node, node.Datapath.PodIngress, rig.Packet{
			From: netip.AddrPortFrom(outsider(), 40000), To: netip.AddrPortFrom(pod.IPv4(), port), Protocol: policy.TCP, Flags: rig.SYN | rig.FIN,
		})
	}
	for _, sizes := range [][]int{{12, 1000, 12}, slices.Repeat([]int{128}, 8)} {
		bench.Row{
			Name: fmt.Sprintf("New flow, 1,024 rules in %d policies against 8 rules", len(sizes)), Unit: "ns", Rounds: benchRounds,
			Subject: opening(sizes...), Reference: opening(slices.Repeat([]int{1}, 8)...), Target: bench.AtMost(1.25),
		}.Run(b)
	}
}
