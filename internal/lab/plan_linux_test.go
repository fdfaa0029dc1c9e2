package lab

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func podOn(name, node, address string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {namespace: a, name: %s}, spec: {nodeName: %q}, status: {podIP: %q}}\n", name, node, address)
}

func nodeAt(name, address string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Node, metadata: {name: %s}, status: {addresses: [{type: InternalIP, address: %q}]}}\n", name, address)
}

func tryPlan(s *state, manifests string) (*state, error) {
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(manifests))
	if err != nil {
		return nil, err
	}
	next, _, err := s.plan(bundle, nil)
	return next, err
}

func mustPlan(t *testing.T, s *state, manifests string) *state {
	t.Helper()
	next, err := tryPlan(s, manifests)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func TestNodesComeFromTheFilesAndTheDefaults(t *testing.T) {
	for manifests, want := range map[string]string{
		podOn("p", "", ""):                                      "worker-1=198.18.0.1 worker-2=198.18.0.2",
		podOn("p", "worker-9", ""):                              "worker-1=198.18.0.1 worker-2=198.18.0.2 worker-9=198.18.0.3",
		podOn("p", "", "198.18.0.1"):                            "worker-1=198.18.0.2 worker-2=198.18.0.3",
		nodeAt("solo", "10.9.0.1") + podOn("p", "", ""):         "solo=10.9.0.1",
		nodeAt("z", "198.18.0.1") + podOn("p", "mentioned", ""): "mentioned=198.18.0.2 z=198.18.0.1",
		dualPodOn("p", "", "10.0.0.2", "2001:2::1"):             "worker-1=198.18.0.1 2001:2::2 worker-2=198.18.0.2 2001:2::3",
		nodeAt("four", "10.9.0.1") + podOn("p", "", "fd00::2"):  "four=10.9.0.1 2001:2::1",
		nodeAt("six", "fd00:9::1") + podOn("p", "", "fd00::2"):  "six=fd00:9::1",
		nodeAt("six", "fd00:9::1") + podOn("p", "", ""):         "six=198.18.0.1 fd00:9::1",
	} {
		s := mustPlan(t, &state{}, manifests)
		var got []string
		for _, name := range slices.Sorted(maps.Keys(s.Nodes)) {
			got = append(got, name+"="+strings.Trim(fmt.Sprint(s.addresses(s.Nodes[name])), "[]"))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%sgives nodes %v, want %s", manifests, got, want)
		}
	}
}

func TestAgentsGetWhatClusterPoliciesGoBy(t *testing.T) {
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(`
apiVersion: v1
kind: Node
metadata: {name: edge, labels: {role: edge}, annotations: {juneau.loutres.me/node-addresses: 10.5.0.9}}
spec: {podCIDR: 10.5.0.0/24}
status: {addresses: [{type: InternalIP, address: 10.9.0.1}]}
---
apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata: {name: guard}
spec: {tier: Admin, priority: 1, subject: {namespaces: {}}, egress: [{action: Deny, to: [{nodes: {matchLabels: {role: edge}}}]}]}
`+podOn("p", "edge", "10.5.0.2")))
	if err != nil {
		t.Fatal(err)
	}
	_, placed, err := new(state).plan(bundle, nil)
	if err != nil {
		t.Fatal(err)
	}
	written, err := placed.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	if bundle, err = manifest.Load([]string{"-"}, strings.NewReader(string(written))); err != nil {
		t.Fatal(err)
	}
	m := bundle.Model()
	edge := m.ClusterPolicies[0].Rules[policy.Egress].List[0].Peers[0].Nodes
	for text, want := range map[string]struct{ selected, awaited bool }{
		"10.9.0.1": {selected: true}, "10.5.0.9": {}, "10.5.0.2": {}, "10.5.0.3": {awaited: true},
	} {
		addr := netip.MustParseAddr(text)
		if selected, awaited := m.SelectsNode(edge, addr), m.AwaitsPod(addr); selected != want.selected || awaited != want.awaited {
			t.Errorf("%s: selected %t and awaited %t, want %+v", addr, selected, awaited, want)
		}
	}
}

func TestOnlyPodsWhoseWiringChangesAreReplaced(t *testing.T) {
	stays := podOn("stays", "worker-1", "10.0.0.2")
	before := mustPlan(t, &state{}, stays+podOn("moves", "worker-1", "10.0.0.3")+podOn("renumbered", "worker-1", "10.0.0.4"))
	// The new node sorts first, and must not take another's address.
	after := mustPlan(t, before, stays+podOn("moves", "alpha", "10.0.0.3")+podOn("renumbered", "worker-1", "10.0.0.5"))

	kept := before.common(after)
	if got := slices.Collect(maps.Keys(kept.Pods)); !slices.Equal(got, []policy.PodName{"a/stays"}) {
		t.Errorf("kept Pods %v, want only a/stays", got)
	}
	if !maps.Equal(kept.Nodes, before.Nodes) {
		t.Errorf("kept nodes %v, want %v", kept.Nodes, before.Nodes)
	}
	if id := after.Pods["a/moves"].ID; id <= before.LastPod {
		t.Errorf("the replacement reuses %s", id)
	}
}

func TestAddressThatTheKernelWouldRefuseIsRefusedFirst(t *testing.T) {
	for manifests, address := range map[string]string{
		podOn("p", "", "127.0.0.9"):                          "127.0.0.9",
		podOn("p", "", "224.0.0.9"):                          "224.0.0.9",
		nodeAt("n", "127.0.0.9"):                             "127.0.0.9",
		nodeAt("n", "10.0.0.9") + podOn("p", "", "10.0.0.9"): "10.0.0.9",
		dualPodOn("p", "", "10.0.0.2", "fe80::9"):            "fe80::9",
		nodeAt("n", "fd00::9") + podOn("p", "", "fd00::9"):   "fd00::9",
	} {
		if _, err := tryPlan(&state{}, manifests); err == nil || !strings.Contains(err.Error(), address) {
			t.Errorf("%sgives error %v, want one that names %s", manifests, err, address)
		}
	}
}

func TestNodeRoutesToEveryChainedPod(t *testing.T) {
	s := mustPlan(t, &state{}, podOn("here", "worker-1", "10.0.0.2")+podOn("there", "worker-2", "10.0.0.3"))
	peer := s.Nodes["worker-2"].Address
	want := map[netip.Addr]hop{
		peer:                            {link: Interface},
		netip.MustParseAddr("10.0.0.2"): {link: s.Pods["a/here"].ID.String()},
		netip.MustParseAddr("10.0.0.3"): {link: Interface, gateway: peer},
	}
	if got := s.routes(s.Nodes["worker-1"]); !maps.Equal(got, want) {
		t.Errorf("routes are %v, want %v", got, want)
	}
}

func TestAgentIsReadyOnlyWithTheRevisionAndHooksOnTheNewLink(t *testing.T) {
	pods := map[policy.PodName]pod{"a/p": {ID: 7}}
	for _, tc := range []struct {
		revision string
		id       uint32
		link     string
		ready    bool
	}{{"new", 1, "pod7", true}, {"old", 1, "pod7", false}, {"new", 0, "", false}, {"new", 1, "pod6", false}} {
		status := &nodev1.StatusResponse{Revision: tc.revision, Endpoints: []*nodev1.Endpoint{{Pod: "a/p", Id: tc.id, Interface: tc.link}}}
		if lacks := pending(status, "new", pods); (lacks == "") != tc.ready {
			t.Errorf("%+v: pending says %q", tc, lacks)
		}
	}
}

func dualPodOn(name, node, v4, v6 string) string {
	return strings.Replace(podOn(name, node, v4), "}}\n", fmt.Sprintf(", podIPs: [{ip: %q}, {ip: %q}]}}\n", v4, v6), 1)
}

func TestNodeGainsIPv6AndKeepsItsPods(t *testing.T) {
	old := podOn("old", "worker-1", "10.0.0.2")
	before := mustPlan(t, &state{}, old)
	after := mustPlan(t, before, old+dualPodOn("new", "worker-2", "10.0.0.3", "fd00::3"))
	if kept := before.common(after); len(kept.Nodes) != 2 || len(kept.Pods) != 1 {
		t.Errorf("kept only %v and %v", kept.Nodes, kept.Pods)
	}
	want := hop{link: Interface, gateway: netip.MustParseAddr("2001:2::2")}
	if got := after.routes(after.Nodes["worker-1"])[netip.MustParseAddr("fd00::3")]; got != want {
		t.Errorf("the route to the new Pod is %v, want %v", got, want)
	}
	if again := mustPlan(t, after, old); !maps.Equal(again.Nodes, before.Nodes) {
		t.Errorf("without IPv6 Pods the nodes became %v", again.Nodes)
	}
}

func TestIPv6OnlyNodeHasNoIPv4Routes(t *testing.T) {
	s := mustPlan(t, &state{}, nodeAt("six", "fd00:99::6")+podOn("p", "six", "fd00::2")+dualPodOn("q", "both", "10.0.0.3", "fd00::3"))
	got := slices.SortedFunc(maps.Keys(s.routes(s.Nodes["six"])), netip.Addr.Compare)
	if want := "[2001:2::1 fd00::2 fd00::3]"; fmt.Sprint(got) != want {
		t.Errorf("the node has routes to %v, want %s", got, want)
	}
}

func TestStateOfTheFirstReleaseKeepsItsPods(t *testing.T) {
	const released = `{"Nodes": {"n": {"ID": 1, "Address": "10.9.0.1"}}, "LastNode": 1, "LastPod": 1, "Pods": {"a/p":
		{"ID": 1, "UID": "", "Node": {"ID": 1, "Address": "10.9.0.1"}, "Vpc": "default", "Address": "10.0.0.2/32", "Gateway": "10.9.0.1"}}}`
	before := new(state)
	if err := json.Unmarshal([]byte(released), before); err != nil {
		t.Fatal(err)
	}
	after := mustPlan(t, before, nodeAt("n", "10.9.0.1")+podOn("p", "n", "10.0.0.2"))
	if !maps.Equal(after.Pods, before.Pods) {
		t.Errorf("the Pods went from %v to %v", before.Pods, after.Pods)
	}
}

const blueVpc = `---
{apiVersion: juneau.loutres.me/v1alpha1, kind: Vpc, metadata: {name: blue}, spec: {}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: Subnet, metadata: {name: blue}, spec: {vpc: blue, cidr: 10.1.0.0/24}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: a, name: p, annotations: {juneau.loutres.me/subnet: blue}}, spec: {nodeName: worker-1}%s}
`

func TestOverlayPodGainsALeaseAndIsReplacedOnlyForAnother(t *testing.T) {
	before := mustPlan(t, &state{}, fmt.Sprintf(blueVpc, ""))
	before.Leases = nil // As in the state of the first release.
	after := mustPlan(t, before, fmt.Sprintf(blueVpc, ""))
	p := after.Pods["a/p"]
	if leased := after.Leases[p.ID]; p != before.Pods["a/p"] || !leaseRange.Contains(leased) || after.routes(p.Node)[leased].link != p.ID.String() {
		t.Errorf("the Pod became %v with the lease %s and the routes %v", p, leased, after.routes(p.Node))
	}
	stated := mustPlan(t, after, fmt.Sprintf(blueVpc, `, status: {conditions: [{type: juneau.loutres.me/LeasedAddress, status: "True", message: 10.244.0.9}]}`))
	if id := stated.Pods["a/p"].ID; id == p.ID || stated.Leases[id].String() != "10.244.0.9" {
		t.Errorf("with a stated lease the Pod is %s at %s", id, stated.Leases[id])
	}
}

func TestOutsideHostKeepsItsAddress(t *testing.T) {
	const gateway = "---\n{apiVersion: juneau.loutres.me/v1alpha1, kind: NATGateway, metadata: {name: out}, spec: {vpc: blue}}\n"
	manifests := fmt.Sprintf(blueVpc, "") + podOn("q", "", OutsideAddress().String())
	if _, err := tryPlan(mustPlan(t, &state{}, manifests), manifests+gateway); err == nil || !strings.Contains(err.Error(), "outside host") {
		t.Errorf("the error is %v", err)
	}
}

func TestMachinesGetOnlyTheAddressesThatNothingElseHas(t *testing.T) {
	machineAt := func(name, addresses string) string {
		return fmt.Sprintf("---\n{apiVersion: juneau.loutres.me/v1alpha1, kind: ExternalWorkload, metadata: {namespace: a, name: %s}, spec: {addresses: [%s]}}\n", name, addresses)
	}
	fixed := nodeAt("solo", "10.9.0.1") + podOn("p", "solo", "10.0.0.2") + machineAt("old", "192.0.2.1") +
		"---\n{apiVersion: v1, kind: Service, metadata: {namespace: a, name: s}, spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}}\n"
	before := mustPlan(t, &state{}, fixed)
	after := mustPlan(t, before, fixed+machineAt("new", "10.9.0.1, 10.0.0.2, 10.96.0.1, 192.0.2.1, 192.0.2.2, '2001:2::1'"))

	if got, want := fmt.Sprint(after.Machines), "map[external/a/new:{machine2 [192.0.2.2 2001:2::1]} external/a/old:{machine1 [192.0.2.1]}]"; got != want {
		t.Errorf("the machines are %s, want %s", got, want)
	}
	if got := fmt.Sprint(after.addresses(after.Nodes["solo"])); got != "[10.9.0.1 2001:2::2]" {
		t.Errorf("the node has %s, want an IPv6 address that is not the machine's", got)
	}
	if kept := slices.Collect(maps.Keys(before.common(after).Machines)); !slices.Equal(kept, []string{"external/a/old"}) {
		t.Errorf("%v count as built, want only the old one", kept)
	}

	var crowd strings.Builder
	for i := range bridgePorts {
		crowd.WriteString(machineAt(fmt.Sprint("m", i), fmt.Sprintf("'2001:db8::%x'", i+1)))
	}
	if _, err := tryPlan(&state{}, crowd.String()); err == nil || !strings.Contains(err.Error(), "has room for 1021") {
		t.Errorf("too many machines give %v", err)
	}
}
