//go:build linux

package node_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

// machine returns an ExternalWorkload with the label app.
func machine(name, app string, addrs ...netip.Addr) *policy.External {
	return &policy.External{Namespace: "dc", Name: name, Addresses: addrs, Labels: labels.Set{"app": app}}
}

// access returns a policy whose statements each admit an app to one TCP port of a namespace, from 1000 up.
func access(name, namespace string, isolates bool, apps ...string) *policy.AccessPolicy {
	p := &policy.AccessPolicy{Name: name, Isolates: isolates}
	for i, app := range apps {
		rule := podsOf(policy.Allow, nil, labels.Set{"app": app})
		rule.Number, rule.Ports = i, []policy.Port{{Protocol: policy.TCP, From: uint16(1000 + i), To: uint16(1000 + i)}}
		resource := podsOf(policy.Allow, labels.Set{policy.NamespaceNameLabel: namespace}, nil).Peers[0].Selector
		p.Statements = append(p.Statements, policy.Statement{Resources: []*policy.PodSelector{resource}, Rules: []policy.Rule{rule}})
	}
	return p
}

// connection is a TCP connection from outside the node to port 1000 of a Pod.
type connection struct {
	w      *world
	server *pod
	packet rig.Packet
}

func (p *pod) accept(from netip.Addr) connection {
	p.w.t.Helper()
	c := connection{p.w, p, rig.Packet{From: netip.AddrPortFrom(from, 40000), To: netip.AddrPortFrom(p.addr, 1000), Protocol: policy.TCP, Flags: rig.SYN}}
	c.passes("the first packet")
	c.packet.Flags = rig.ACK
	return c
}

func (c connection) send() rig.Visit { return c.server.node.Receive(c.server.id(), c.packet.Frame()) }

func (c connection) passes(when string) {
	c.w.t.Helper()
	equal(c.w, when+": dropped", c.send().Dropped, false)
}

func (c connection) isCut(when string) {
	c.w.t.Helper()
	equal(c.w, when+": the last step", c.send().Last().Reason, trace.ConntrackRevoked)
}

func TestMachineIsCutOffWhileItLacksItsLabelOrItsAddress(t *testing.T) {
	inEachFamily(t, rig.Options{Untraced: true}, func(w *world, _, b *pod) {
		addr := w.addr("10.9.0.9")
		addrs, vm, guard := []netip.Addr{addr}, machine("vm", "good", addr), access("db", b.name, true, "good")
		w.police(guard, vm)
		open := b.accept(addr)

		for _, c := range []struct {
			change   policy.Object
			conflict bool
		}{
			{machine("vm", "other", addr), false},
			{machine("vm", "good", w.addr("10.9.0.10")), false},
			{machine("twin", "good", addr), true},
			{&policy.Service{Namespace: "x", Name: "rival", ClusterIPs: addrs}, true},
			{&policy.Node{Name: "rival", Addresses: addrs}, true},
			{&policy.Node{Name: "rival", PodCIDRs: []netip.Prefix{prefixIn(w.family, netip.MustParsePrefix("10.9.0.0/24"))}}, true},
			{&policy.Pod{Name: "x/rival", Node: remoteNode, Addresses: addrs}, true},
		} {
			cause := c.change.Ref()
			w.police(guard, vm, c.change)
			open.isCut(cause.String())
			changes, problems := b.lastBump().GetChanges(), b.node.Enforcer.State().Problems
			equal(w, "the epoch's last cause", changes[len(changes)-1].GetObject(), cause.String())
			equal(w, fmt.Sprint("a conflict among ", problems), len(problems) > 0 && strings.Contains(fmt.Sprint(problems), policy.Describe(cause)), c.conflict)

			w.police(guard, vm)
			open.passes("without " + cause.String())
			equal(w, "problems", len(b.node.Enforcer.State().Problems), 0)
		}

		b.node.Restart()
		w.police(guard, vm)
		open.passes("after a restart")
		w.police(guard)
		open.isCut("without the machine")
		equal(w, "its name", b.node.Names().Peer(0, uint32(policy.DefaultVpcID), addr).Name, "external/dc/vm")
	})
}

func TestSecondClaimOfAnAddressLiftsNoDenyAndEarnsNoAccept(t *testing.T) {
	inEachFamily(t, rig.Options{Untraced: true}, func(w *world, _, b *pod) {
		addr := w.addr("10.9.0.9")
		vm, twin := machine("vm", "bad", addr), machine("twin", "good", addr)
		guard := tierPolicy(policy.LayerAdmin, b.name, podsOf(policy.Allow, nil, labels.Set{"app": "good"}), podsOf(policy.Deny, nil, labels.Set{"app": "bad"}))
		w.police(guard, twin)
		open := b.accept(addr)
		w.police(guard, twin, vm)
		open.isCut("once a denied machine claims the address too")
		w.police(guard, twin, machine("vm", "other", addr))
		open.passes("while no Deny selects either")
		w.police(guard, vm, &policy.Service{Namespace: "x", Name: "rival", ExternalIPs: vm.Addresses})
		open.isCut("while a Service claims the address")

		// An awaited Pod, which the address would be without its claims, is not denied by the cluster label.
		east := labels.Set{v1alpha1.LabelCluster: "east"}
		remote := &policy.External{Namespace: "dc", Name: "far", Addresses: vm.Addresses, Labels: east, Remote: &policy.Namespace{Name: "dc", Labels: east}}
		guard = tierPolicy(policy.LayerAdmin, b.name, podsOf(policy.Deny, nil, east))
		subnet := &policy.Subnet{Name: "shared", Vpc: policy.DefaultVpc, CIDR: netip.MustParsePrefix("10.9.0.0/24")}
		w.police(guard, subnet, twin)
		open.passes("without the remote Pod")
		w.police(guard, subnet, twin, remote)
		open.isCut("in a Pod range")
	})
}

func TestEditsThatNoRuleSeesStartNoEpoch(t *testing.T) {
	w, _, b := oneNode(t, rig.Options{})
	vm, guard, cluster := machine("vm", "good", w.addr("10.9.0.9")), access("db", b.name, true, "good"), &policy.RemoteCluster{Name: "east"}
	w.police(guard, vm, cluster)
	epoch := b.node.Epochs.Current()

	idle := []policy.Object{
		changed(cluster, func(c *policy.RemoteCluster) { c.Synced = time.Now() }),
		machine("stranger", "other", w.addr("10.9.0.10")), access("elsewhere", "nowhere", true, "other"),
	}
	w.police(append(idle, guard, changed(vm, func(x *policy.External) { x.Labels = labels.Set{"app": "good", "rack": "7"} }))...)
	equal(w, "the epoch", b.node.Epochs.Current(), epoch)

	w.police(guard, machine("vm", "other", vm.Addresses...), cluster)
	bump := b.lastBump()
	equal(w, "the cause", bump.GetCause(), nodev1.Cause_CAUSE_POLICY)
	equal(w, "the changes", len(bump.GetChanges()), 1)
	equal(w, "the change", bump.GetChanges()[0].GetDetail(), "label app: good → other; label rack: 7 → none")
}

func TestConflictsAreNamedUpToALimit(t *testing.T) {
	n := newSmallNode(t, nil)
	objects := []policy.Object{&policy.Node{Name: remoteNode, PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.9.0.0/24")}}}
	for i := range byte(50) {
		objects = append(objects, machine(fmt.Sprint("vm", i), "good", netip.AddrFrom4([4]byte{10, 9, 0, 10 + i})))
	}
	for _, gone := range []int{0, 1, 30, 0} {
		n.apply(slices.Concat(objects[:1], objects[1+gone:])...)
		n.namesFirst(objects[1+gone:])
	}
}

// namesFirst checks that the problems name the first 20 objects, and count the others.
func (n smallNode) namesFirst(objects []policy.Object) {
	n.t.Helper()
	problems := n.Enforcer.State().Problems
	named := func(object policy.Object) bool {
		return slices.ContainsFunc(problems, func(p enforce.Problem) bool { return p.Object == object.Ref() })
	}
	ok := len(problems) == min(len(objects), 21) && !slices.ContainsFunc(objects[:20], func(o policy.Object) bool { return !named(o) })
	if more := len(objects) - 20; !ok || more > 0 && !strings.Contains(fmt.Sprint(problems), fmt.Sprintf("and %d more", more)) {
		n.t.Errorf("for %d objects the problems are %v", len(objects), problems)
	}
}

func TestSelectedMachineTakesItsRoomFromTheOthers(t *testing.T) {
	n := newSmallNode(t, map[string]int{"sg_membership_map": 2})
	server, vm := tenant("a", 0, localNode), machine("vm", "good", outsider())
	var idle []policy.Object
	for i := range byte(30) {
		idle = append(idle, machine(fmt.Sprint("idle", i), "other", netip.AddrFrom4([4]byte{10, 9, 0, 10 + i})))
	}
	objects := append(slices.Clone(idle), server, access("db", "a", true, "good"))
	n.apply(objects...)
	n.apply(append(objects, vm)...)
	n.admits(outsider(), server)
	n.namesFirst(idle)
}

func TestAddressThatAMachineLeavesInAPodRangeIsAwaited(t *testing.T) {
	w, _, b := oneNode(t, rig.Options{})
	vm, subnet := machine("vm", "good", w.addr("10.9.0.9")), &policy.Subnet{Name: "shared", Vpc: policy.DefaultVpc, CIDR: netip.MustParsePrefix("10.9.0.0/24")}
	guard := tierPolicy(policy.LayerAdmin, b.name, podsOf(policy.Deny, nil, labels.Set{"app": "bad"}))
	w.police(subnet, guard, vm)
	open := b.accept(vm.Addresses[0])
	w.police(subnet, guard)
	open.isCut("without the machine")
}

func TestRowNamesAMachineBehindAService(t *testing.T) {
	s := newStorefront(t, policy.IPv4, rig.Options{Untraced: true})
	vm := machine("vm", "good", s.at(10, 9, 0, 9)...)
	s.Apply(s.client, s.service(), vm, &policy.EndpointSlice{
		Namespace: "s", Name: "web-1", Service: "web", Ready: vm.Addresses, Ports: []policy.NamedPort{{Protocol: policy.TCP, Port: 8080}},
	})
	counter := newCounter(s.Node)
	if err := counter.Begin(); err != nil {
		t.Fatal(err)
	}
	s.Send(s.client.Name, firstPacket(s.client, policy.Egress, policy.Query{Peer: s.service().ClusterIPs[0], Protocol: policy.TCP, Port: 80}, 40000).Frame())
	report, err := counter.Report(time.Time{})
	if err != nil || len(report.GetFlows()) != 1 {
		t.Fatal(report, err)
	}
	if got := report.GetFlows()[0].GetBackends(); len(got) != 1 || got[0].GetName() != "external/dc/vm" || got[0].GetPort() != 8080 {
		t.Errorf("the backends are %v", got)
	}
}

func TestPodsTakeTheirRoomFromMachines(t *testing.T) {
	n := newSmallNode(t, map[string]int{"sg_membership_map": 2})
	server, client, vm, guard := tenant("a", 0, localNode), tenant("b", 1, remoteNode), machine("vm", "1", outsider()), access("db", "a", true, "1")
	n.apply(server, guard, vm)
	n.admits(outsider(), server)

	n.apply(server, guard, vm, client)
	n.admits(client.IPv4(), server)
	n.blames("sg_membership_map", vm)

	n.apply(server, guard, vm)
	n.admits(outsider(), server)
	n.blames("")
}

func TestAllowListWithoutRoomClosesNothing(t *testing.T) {
	n := newSmallNode(t, map[string]int{"policy_rule_map": 40})
	open, guarded, other, helped := tenant("a", 0, localNode), tenant("b", 0, localNode), tenant("c", 0, localNode), tenant("d", 0, localNode)
	many := slices.Repeat([]string{"tool"}, 12)
	vm := machine("vm", "tool", netip.MustParseAddr("10.9.0.9"))
	objects := []policy.Object{open, guarded, other, helped, vm, portPolicy("b", "own", nil, 1), access("tools-a", "a", false, many...), access("tools-b", "b", false, "tool", "tool")}
	n.apply(objects...)
	n.blames("")

	// The newcomers fit only without the two allow-lists that are in force.
	objects = append(objects, portPolicy("c", "own", nil, 16), access("guard", "d", true, "other"), access("tools-d", "d", false, "tool"))
	n.apply(objects...)
	n.blames("policy_rule_map", open, guarded)
	n.admits(outsider(), open, guarded, other)
	n.admits(vm.Addresses[0], helped)

	// A client that is told of it gives the same verdicts.
	m := policy.NewModel(objects...)
	for _, pod := range []*policy.Pod{open, guarded} {
		why := n.Enforcer.State().Endpoint(pod.Name).Lightened[policy.Ingress]
		told := changed(pod, func(p *policy.Pod) {
			p.Unfit = []policy.Unfit{{Direction: policy.Ingress, Layer: policy.LayerNetworkPolicy, Fault: why, Lightened: why != ""}}
		})
		for _, port := range []uint16{1000, 1001} {
			want := expected(m.Evaluate(told, policy.Ingress, policy.Query{Peer: vm.Addresses[0], Protocol: policy.TCP, Port: port}).Decisions...)
			if got := observed(n.open(pod, policy.Ingress, vm.Addresses[0], port)); !slices.Equal(got, want) {
				t.Errorf("port %d of %s: got %v, want %v", port, pod.Name, got, want)
			}
		}
	}
}

func TestAuditedNamespaceWithoutRoomIsLeftToTheBaseline(t *testing.T) {
	n := newSmallNode(t, map[string]int{"policy_rule_map": 40})
	server, blocked := tenant("a", 0, localNode), netip.MustParseAddr("10.9.0.9")
	audited := &policy.Namespace{Name: "a", Labels: labels.Set{policy.NamespaceNameLabel: "a", v1alpha1.LabelAudit: "true"}}
	baseline := tierPolicy(policy.LayerBaseline, "a", policy.Rule{Action: policy.Deny, Peers: []policy.Peer{{CIDR: netip.PrefixFrom(blocked, 32)}}})
	n.apply(server, audited, baseline, portPolicy("a", "own", nil, 30))
	n.admits(outsider(), server)
	if last := n.open(server, policy.Ingress, blocked, 2000).Last(); last.Reason != trace.BaselineDrop {
		t.Errorf("got %+v", last)
	}
	if why := n.Enforcer.State().Endpoint(server.Name).Lightened[policy.Ingress]; !strings.Contains(why, "no room in policy_rule_map") {
		t.Errorf("the cause is %q", why)
	}
}

func TestAllowListPastTheLimitIsReported(t *testing.T) {
	n := newSmallNode(t, nil)
	server := tenant("a", 0, localNode)
	objects := []policy.Object{server, portPolicy("a", "own", nil, policy.MaxRules)}
	for i := range 25 {
		objects = append(objects, access(fmt.Sprintf("tools%02d", i), "a", false, "tool"))
	}
	n.apply(objects...)
	n.admits(outsider(), server)
	if problems := n.Enforcer.State().Problems; len(problems) != 1 || !strings.Contains(problems[0].Message, "tools19 and 5 more: the Pod would have") {
		t.Errorf("the problems are %v", problems)
	}
}

func TestOnlyTheAuditedPolicyCountsAsAudited(t *testing.T) {
	n := newSmallNode(t, nil)
	server := tenant("a", 0, localNode)
	for _, audited := range []string{"guard", "tools"} {
		objects := []policy.Object{server}
		for _, p := range []*policy.AccessPolicy{access("guard", "a", audited == "guard", "1"), access("tools", "a", false, "2")} {
			p.Audit = p.Name == audited
			objects = append(objects, p)
		}
		n.apply(objects...)
		if got := n.Enforcer.State().Endpoint(server.Name).Audited(); len(got) != 1 || got[0].Name != audited {
			t.Errorf("got %v, want %s", got, audited)
		}
	}
}
