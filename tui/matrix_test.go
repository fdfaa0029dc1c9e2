package tui

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
)

// labelledShop lets only role=api reach shop/db, which one of two workers has. It
// returns the function that applies more objects.
func labelledShop(t *testing.T) (*shop, *console, func(...policy.Object)) {
	s := newShop(t)
	member := func(p *nodev1.Pod, role string) *policy.Pod {
		return &policy.Pod{Name: policy.PodName(p.GetName()), Node: p.GetNode(), Addresses: []netip.Addr{address(p)}, Labels: labels.Set{"role": role}}
	}
	only := &policy.NetworkPolicy{Namespace: "shop", Name: "db-in", Selector: labels.Set{"role": "db"}.AsSelector()}
	only.Rules[policy.Ingress] = policy.Rules{Stated: true, List: []policy.Rule{{
		Peers: []policy.Peer{{Selector: &policy.PodSelector{Namespace: "shop", Pods: labels.Set{"role": "api"}.AsSelector()}}},
		Ports: []policy.Port{{Protocol: policy.TCP, From: 5432, To: 5432}, {Protocol: policy.UDP, From: 53, To: 53}},
		Text:  "{from: [{podSelector: {matchLabels: {role: api}}}]}",
	}}}
	var objects atomic.Pointer[[]policy.Object]
	objects.Store(&[]policy.Object{
		only, member(s.api, "api"), member(s.batch, "batch"), member(s.db, "db"),
		member(pod("shop/worker-0", "worker-2", 8), "api"), member(pod("shop/worker-1", "worker-2", 9), "batch"),
		&policy.Service{Namespace: "shop", Name: "db", ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.9")}, Ports: []policy.NamedPort{{Protocol: policy.TCP, Port: 5432}}},
	})
	var epoch atomic.Uint32
	c := open(t, restated{ruled{s.source, &objects}, func(status *nodev1.StatusResponse) { status.Epoch = shopEpoch + epoch.Load() }}, Options{})
	return s, c, func(more ...policy.Object) {
		all := append(more, *objects.Load()...)
		objects.Store(&all)
		epoch.Add(1)
	}
}

func TestMatrixCellExplainsItselfAndLeadsOn(t *testing.T) {
	s, c, _ := labelledShop(t)
	// The objects put every Pod in Vpc default, so the entries must be there too.
	batch, db := pod("shop/batch", "worker-1", 4), pod("shop/db", "worker-2", 5)
	batch.VpcId, db.VpcId = 1, 1
	s.setMap(conntrack.Map, connection(batch, db, 5432, shopEpoch))
	c.press("8")
	c.sees("4 workloads…[tcp/5432]", "api batch db worker", "shop/batch ✓ · ✗ ✓", "shop/worker ×2 ✓ ✓ ◐ ✓")
	c.press("jl")
	c.sees("shop/batch → shop/db tcp/5432 ✗ denied", "✗ NetworkPolicy shop/db-in, ingress: no rule matches", "role=batch")
	c.press("R")
	c.sees("shop/batch → shop/db tcp/5432", "all from its own node", "● ingress…✗ deny", "one allow closes")
	c.press("esc", "C")
	c.sees("[4 Conntrack]", "shop/batch")
	c.press("esc", "G")
	c.sees("◐ 1 of 2 pairs allowed", "Denied, for one: shop/worker-1 → shop/db")
	c.resize(120, 40)
	c.press("enter")
	c.sees("Egress of shop/worker-1", "· NetworkACL none attached", "Ingress of shop/db", "but shop/worker-1 has role=batch",
		"one allow closes", "✓ shop/worker-0 → shop/db", "✗ shop/worker-1 → shop/db")
	c.everySize()
}

func TestMatrixWhatIfMarksChangesAndLeavesTheObjectsAlone(t *testing.T) {
	_, c, _ := labelledShop(t)
	c.press("8")
	c.sees("4 workloads")
	c.press("w", "space")
	c.sees("nothing is applied: 2 changes (*) without NetworkPolicy shop/db-in", "shop/batch ✓ · ✓* ✓", "○ off: deleted")
	c.everySize()
	c.press("esc", "d")
	c.sees("shop/batch → shop/db tcp/5432 ✓ allowed in the what-if; now denied")
	c.press("R")
	c.sees("The rules now in force deny it")
	c.press("esc", "u")
	c.sees("shop/batch ✓ · [✗] ✓")
	c.lacks("What-if")
}

func TestMatrixAndPolicyShowAnAdminDenyAndWhatIfItWereGone(t *testing.T) {
	_, c, apply := labelledShop(t)
	everyone := &policy.PodSelector{Namespaces: labels.Everything(), Pods: labels.Everything()}
	guard := &policy.ClusterPolicy{Kind: policy.KindClusterNetworkPolicy, Name: "guard", Tier: policy.LayerAdmin, Subject: everyone}
	guard.Rules[policy.Ingress] = policy.Rules{Stated: true, List: []policy.Rule{
		{Action: policy.Pass, Ports: []policy.Port{{Name: "metrics"}}, Peers: []policy.Peer{{Selector: everyone}}},
		{Number: 1, Name: "closed", Action: policy.Deny, Peers: []policy.Peer{{Selector: everyone}}},
	}}
	apply(guard)
	c.resize(120, 40)
	c.press("8")
	c.sees("shop/batch ✗ · ✗ ✗")
	c.press("jl")
	c.sees("✗ Admin tier, ClusterNetworkPolicy guard, ingress: rule 1 (closed)", "No NetworkPolicy can allow this")
	c.lacks("Closest")
	c.press("R")
	c.sees("↓ pass…Admin: port metrics from any Pod", "● ingress…guard 1 ✗ deny", "No NetworkPolicy can allow this")
	c.press("esc", "w", "space")
	c.sees("12 changes (*)", "ClusterNetworkPolicy/guard ○ off: deleted", "shop/batch ✓* ·")
	c.resize(72, 24)
	c.sees("12 changes (*) without guard")
}

func TestMatrixTakesAPortOrSaysWhatIsWrongWithIt(t *testing.T) {
	_, c, _ := labelledShop(t)
	c.press("8")
	c.sees("4 workloads")
	c.press("tab")
	c.sees("[udp/53]", "shop/api · [✓] ✓ ✓")
	c.press("p")
	for input, want := range map[string]string{"70000": "not from 1 to 65535", "udp": "needs a port", "icmp/8": "has no ports", "all": "not one protocol"} {
		c.press(input, "enter")
		c.sees(want)
		c.press("ctrl-u")
	}
	c.press("80", "enter")
	c.sees("[tcp/80]", "shop/api · [✓] ✗ ✓", "shop/worker ×2 ✓ ✓ ✗ ✓")
}

func TestMatrixSwitchesFamilyAndMarksWhereTheyDiffer(t *testing.T) {
	_, c, apply := labelledShop(t)
	c.press("8")
	c.sees("4 workloads")
	c.lacks("IPv")
	dual := func(name policy.PodName, host string) *policy.Pod {
		return &policy.Pod{Name: name, Addresses: []netip.Addr{netip.MustParseAddr("10.9.0." + host), netip.MustParseAddr("fd00::" + host)}}
	}
	allOfIPv4 := &policy.NetworkPolicy{Namespace: "a", Name: "v4", Selector: labels.Everything()}
	allOfIPv4.Rules[policy.Ingress] = policy.Rules{Stated: true, List: []policy.Rule{{Peers: []policy.Peer{{CIDR: netip.MustParsePrefix("0.0.0.0/0")}}}}}
	apply(allOfIPv4, dual("a/server", "1"), dual("a/web", "2"))
	c.sees("6 workloads f IPv4")
	c.press("gjH")
	c.sees("a/web [✓≠] · ✓", "a/web → a/server tcp/5432 IPv4 ✓ allowed ≠ IPv6 differs")
	c.press("R")
	c.sees("The rules now in force allow it", "That is IPv4: over IPv6 it is denied.")
	c.press("esc", "f")
	c.sees("a/web [✗≠] · -", "IPv6 ✗ denied ≠ IPv4 differs", "a/web is fd00::2")
	c.everySize()
	c.press("R")
	c.sees("The rules now in force deny it", "That is IPv6: over IPv4 it is allowed.")
	c.press("esc", "ll")
	c.sees("- no address", "shop/api has no IPv6 address")
}

func TestLargeMatrixScrollsFiltersAndKeepsItsCursor(t *testing.T) {
	_, c, apply := labelledShop(t)
	c.press("8")
	c.sees("4 workloads")
	var pods []policy.Object
	for i := range 3000 {
		name := policy.PodName(fmt.Sprintf("big/app%04d", i))
		pods = append(pods, &policy.Pod{Name: name, Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, 1, byte(i >> 8), byte(i)})}})
	}
	apply(pods...)
	c.sees("3,004 workloads", "▸3001 shop/api", "shop/api → shop/batch")
	c.press("gl")
	c.sees("rows 1–", "big/app0000 → shop/db tcp/5432 ✗ denied", "is in namespace big")
	c.everySize()
	c.press("/from=app29* to=db", "enter")
	c.sees("100×1 of 3,004 workloads", "big/app2900 [✗]")
	c.press("/nothing", "enter")
	c.sees("No pair of workloads matches")
}

func TestDetailsExplainNetworkPolicyAndTheGuard(t *testing.T) {
	s, c, _ := labelledShop(t)
	s.cross(s.batch, s.db, nodev1.Direction_DIRECTION_REQUEST, step{trace.NetpolDrop, nodev1.Verdict_VERDICT_DROP, "NetworkPolicy/shop/db-in", ""})
	s.agents["worker-1"].Emit(&nodev1.Event{
		Time: s.now().UnixNano(), Hook: egress, Reason: uint32(trace.ServicePortDrop), Verdict: nodev1.Verdict_VERDICT_AUDIT, Epoch: shopEpoch,
		Proto: 6, TcpFlags: 0x02, SrcPod: "shop/api", Saddr: s.api.GetAddress(), Daddr: []byte{10, 96, 0, 9}, Dport: 22,
	})
	c.press("2")
	c.sees("1 denied, 1 audited", "undeclared")
	c.press("/verdict=drop", "enter")
	c.sees("shop/batch")
	c.press("enter")
	c.sees("one allow closes", "Closest is rule 0", "Pods role=api in namespace shop", "but shop/batch has role=batch")
	c.press("esc", "esc", "/verdict=audit", "enter")
	c.sees("10.96.0.9")
	c.press("enter")
	c.sees("Would be dropped", "does not declare this port", "Service shop/db declares tcp/5432")
}
