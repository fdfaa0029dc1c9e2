package reach_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// dual has Pods of both families and of each alone. shop/db admits shop/api, and all of IPv4.
func dual(t *testing.T, more ...string) *policy.Model {
	t.Helper()
	bundle, err := manifest.Load(append([]string{"testdata/dual.yaml"}, more...), nil)
	if err != nil {
		t.Fatal(err)
	}
	return bundle.Model()
}

func pathLine(p reach.Path) string {
	return strings.TrimSpace(fmt.Sprint(p.From, " ", p.To, " ", p.Ports, " ", p.Family))
}

func TestMatrixAgreesWithExplainInEachFamily(t *testing.T) {
	m := dual(t, "testdata/dual-change.yaml")
	for _, family := range append(policy.Families(), 0) {
		x, splits := reach.MatrixOf(m, tcp(5432), family, func(*policy.Pod) bool { return true }), 0
		for i, from := range x.Pods {
			for j, to := range x.Pods {
				if i == j {
					continue
				}
				a, err := reach.ExplainAll(m, parsed(t, string(from.Name), ""), parsed(t, string(to.Name), ""), tcp(5432), family, false)
				got := fmt.Sprint(x.Apart(i, j), x.Allowed(i, j), x.Split(i, j))
				if want := fmt.Sprint(err != nil, err == nil && a.Allowed(), len(a.OtherFamily) > 0); got != want {
					t.Errorf("%s to %s over %q: apart, allowed and split are %s, and explain says %s", from.Name, to.Name, family, got, want)
				}
				if x.Split(i, j) {
					splits++
				}
			}
		}
		if splits != 2 {
			t.Errorf("over %q the families differ for %d pairs, want web to db and db to web", family, splits)
		}
	}
}

func TestCompareNamesTheFamilyOnlyWhereTheyDiffer(t *testing.T) {
	before := dual(t)
	d := reach.Compare(before, dual(t, "testdata/dual-change.yaml"))
	want(t, d.Opened, pathLine)
	want(t, d.Closed, pathLine, "outside shop/web everything IPv6", "shop/db shop/web everything IPv6")

	d = reach.Compare(before, reach.Without(before, policy.Ref{Kind: policy.KindNetworkPolicy, Namespace: "shop", Name: "db"}))
	want(t, d.Opened, pathLine,
		"outside shop/db everything but tcp/5432 IPv4", "outside shop/db everything IPv6",
		"shop/api shop/db everything but tcp/5432", "shop/four shop/db everything but tcp/5432", "shop/six shop/db everything",
		"shop/web shop/db everything but tcp/5432 IPv4", "shop/web shop/db everything IPv6")
}

func TestRuleForICMPChangesBothFamiliesAlike(t *testing.T) {
	grouped := func(rules ...policy.Rule) *policy.Model {
		group := &policy.SecurityGroup{Name: "g", Vpc: policy.DefaultVpc, Rules: [2]policy.Rules{{Stated: true, List: rules}}}
		pod := *dual(t).Pods["shop/web"]
		pod.Groups = []string{"g"}
		return policy.NewModel(group, &pod)
	}
	pings := grouped(policy.Rule{Ports: []policy.Port{{Protocol: policy.ICMP}}})
	want(t, reach.Compare(grouped(), pings).Opened, pathLine, "outside shop/web icmp")
	a, err := reach.ExplainAll(pings, parsed(t, "2001:db8::1", ""), parsed(t, "shop/web", ""), reach.Port{Protocol: policy.ICMP}, 0, false)
	if err != nil || !a.Allowed() || a.Cases[0].Port.Protocol != policy.ICMPv6 {
		t.Errorf("a ping over IPv6: %+v, %v", a.Cases, err)
	}
}

func TestEarlierAgentTakesIPv6FromAPolicedPod(t *testing.T) {
	allowAll := &policy.NetworkPolicy{Namespace: "shop", Name: "all", Selector: labels.Everything(), Rules: [2]policy.Rules{{Stated: true, List: []policy.Rule{{}}}}}
	web := dual(t).Pods["shop/web"]
	untold := *web
	untold.Addresses = []netip.Addr{web.Address(policy.IPv4), netip.IPv6Unspecified()}
	// The objects may come from a newer agent than the one of the Pod's node.
	status := &nodev1.StatusResponse{Node: "a", Endpoints: []*nodev1.Endpoint{{Pod: "shop/web", Address: web.Address(policy.IPv4).AsSlice()}}}
	mixed := why.WithStatus(policy.NewModel(web), []*nodev1.StatusResponse{status})
	policed := func(m *policy.Model) *policy.Model { return policy.NewModel(append(m.Objects(), allowAll)...) }

	want(t, reach.Compare(policy.NewModel(web), policy.NewModel(web, allowAll)).Closed, pathLine)
	for _, m := range []*policy.Model{policy.NewModel(&untold), mixed} {
		d := reach.Compare(m, policed(m))
		want(t, d.Closed, pathLine, "shop/web outside everything IPv6", "outside shop/web everything IPv6")
		if len(d.Faults) != 1 || !strings.Contains(d.Faults[0], "would lose IPv6") {
			t.Errorf("faults: %q", d.Faults)
		}
	}
	if e := explain(t, policed(mixed), "2001:db8::1", "shop/web", 80); e.Allowed || e.Denials()[0].Kind != policy.KindNode {
		t.Errorf("want a denial by the node, got %+v", e.Steps)
	}
	if _, _, err := reach.Ends(policy.NewModel(&untold), "2001:db8::1", "shop/web"); err == nil || !strings.Contains(err.Error(), "earlier release") {
		t.Errorf("got %v", err)
	}
}

func TestReplicasAreToldApartByTheirIPv6Addresses(t *testing.T) {
	pod := func(name policy.PodName, host string, groups ...string) *policy.Pod {
		return &policy.Pod{Name: name, Groups: groups, Addresses: []netip.Addr{netip.MustParseAddr("10.0.0." + host), netip.MustParseAddr("fd00::" + host)}}
	}
	rule := policy.Rule{Peers: []policy.Peer{{CIDR: netip.MustParsePrefix("fd00::2/128")}}, Ports: []policy.Port{{Protocol: policy.ICMPv6}}}
	group := &policy.SecurityGroup{Name: "g", Vpc: policy.DefaultVpc, Rules: [2]policy.Rules{{Stated: true, List: []policy.Rule{rule}}}}
	m := policy.NewModel(group, pod("a/db", "1", "g"), pod("a/web-0", "2"), pod("a/web-1", "3"))
	x := reach.MatrixOf(m, reach.Port{Protocol: policy.ICMP}, policy.IPv6, func(*policy.Pod) bool { return true })
	if !x.Allowed(1, 0) || x.Allowed(2, 0) {
		t.Errorf("web-0 pings db: %t, and web-1: %t", x.Allowed(1, 0), x.Allowed(2, 0))
	}
}
