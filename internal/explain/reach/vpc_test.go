package reach_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func vpcs(t *testing.T) *policy.Model {
	t.Helper()
	bundle, err := manifest.Load([]string{"testdata/vpc.yaml"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return bundle.Model()
}

func TestExplainFollowsThePathsOfAVpc(t *testing.T) {
	m := vpcs(t)
	for _, c := range []struct {
		from, to string
		port     uint16
		// denial is empty for a flow that is allowed.
		denial string
	}{
		{"t/web", "svc/t/api", 80, ""},
		{"t/api", "svc/t/api", 80, ""},
		{"t/job", "svc/t/api", 80, "SecurityGroup/closed no rule matches for backend t/api"},
		{"t/web", "svc/t/api", 81, "has no port tcp/81"},
		{"t/web", "svc/t/idle", 80, "no ready backend"},
		{"t/red", "svc/t/api", 80, "belongs to Vpc blue"},
		{"t/auth", "svc/t/api", 80, "belongs to Vpc blue"},
		{"t/web", "10.96.0.3", 80, ""},
		{"t/unleased", "svc/t/auth", 80, ""},
		{"t/job", "svc/t/auth", 80, "NetworkPolicy/t/auth no rule matches"},
		{"t/red", "svc/t/auth", 80, "spec.service.consume"},
		{"t/web", "svc/t/private", 80, "not shared"},
		{"t/web", "t/auth", 8080, "isolated"},
		{"t/auth", "10.244.0.50", 80, "isolated"},
		{"t/web", "203.0.113.1", 443, ""},
		{"t/job", "203.0.113.1", 443, "SecurityGroup/closed"},
		{"t/red", "203.0.113.1", 443, "no RouteTable red"},
		{"t/web", "node/a", 22, "a node of the cluster"},
		{"203.0.113.1", "t/web", 80, "no route in"},
		{"node/a", "t/api", 8081, ""},
		{"node/a", "t/api", 8080, "only on the probe ports"},
	} {
		var got string
		if denials := explain(t, m, c.from, c.to, c.port).Denials(); len(denials) > 0 {
			got = policy.JoinRefs(denials[0].By) + " " + denials[0].Reason
		}
		if !strings.Contains(got, c.denial) || c.denial == "" && got != "" {
			t.Errorf("%s to %s on %d is denied by %q, want %q", c.from, c.to, c.port, got, c.denial)
		}
	}
}

func TestCompareSeesAVpcsWayOutAndServices(t *testing.T) {
	m := vpcs(t)
	for object, closed := range map[string][]string{
		"natgateway/blue": {"t/job outside tcp/80", "t/web outside everything"},
		"svc/t/auth":      {"t/web svc/t/auth tcp/80"},
	} {
		ref, err := reach.Find(m, object)
		if err != nil {
			t.Fatal(err)
		}
		paths := slices.DeleteFunc(reach.Compare(m, reach.Without(m, ref)).Closed, func(p reach.Path) bool { return p.From != "t/web" && p.From != "t/job" })
		want(t, paths, func(p reach.Path) string { return fmt.Sprint(p.From, " ", p.To, " ", p.Ports) }, closed...)
	}
	opened := reach.Compare(m, reach.Without(m, policy.Ref{Kind: policy.KindNetworkPolicy, Namespace: "t", Name: "auth"})).Opened
	if !slices.ContainsFunc(opened, func(p reach.Path) bool { return p.From == "t/job" && p.To == "svc/t/auth" }) {
		t.Errorf("the backend's policy goes, and that opens only %v", opened)
	}
}

func TestCutsIncludeTranslatedConnections(t *testing.T) {
	m := vpcs(t)
	entry := func(from, to string, pod policy.PodName) reach.Connection {
		source, destination := netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
		dialled := flow.End{Pod: pod, Addr: destination.Addr(), Port: destination.Port()}
		return reach.Connection{Dialled: dialled, Flow: flow.Flow{From: flow.End{Pod: "t/web", Addr: source.Addr(), Port: source.Port()}, To: dialled, Protocol: policy.TCP}}
	}
	sent := entry("10.1.0.10:1", "10.96.0.3:80", "")
	sent.Backend = netip.MustParseAddrPort("10.244.0.20:8080")
	live := reach.Live(m, []reach.Connection{sent, entry("10.244.0.50:1", "10.244.0.20:8080", "t/auth"), entry("10.1.0.10:2", "203.0.113.1:443", "")})
	want(t, live, func(c reach.Connection) string { return fmt.Sprint(c.From.Port, " ", c.To) }, "2 203.0.113.1", "1 t/auth")

	cut := func(c reach.Cut) string { return fmt.Sprint(c.From.Port, " ", policy.JoinRefs(c.Cause.By)) }
	want(t, reach.Cuts(m, reach.Without(m, m.Gateways["blue"].Ref()), live), cut, "2 RouteTable/blue")
	closed, vpc := m.Clone(), *m.Vpcs["blue"]
	vpc.Services = false
	closed.Put(&vpc)
	want(t, reach.Cuts(m, closed, live), cut, "1 Vpc/blue")
	want(t, reach.Cuts(m, reach.Without(m, policy.Ref{Kind: policy.KindService, Namespace: "t", Name: "auth"}), live), cut, "1 ")

	hairpin := connection(m, "t/api", "t/api", 3, 8080)
	if len(reach.Live(m, []reach.Connection{hairpin})) != 1 {
		t.Error("a Pod's connection to itself does not count as live")
	}
}
