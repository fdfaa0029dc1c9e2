package reach_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

// flannel returns the objects of testdata/flannel.yaml as a client gets them from an agent.
func flannel(t *testing.T) *policy.Model {
	t.Helper()
	bundle, err := manifest.Load([]string{"testdata/flannel.yaml"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	m := policy.NewModel()
	for _, o := range bundle.Model().Objects() {
		m.Put(wire.Decode(wire.Encode(o)))
	}
	return m
}

// status is that of a node which runs shop/web.
func status(node string, natLimit *string, addresses ...string) *nodev1.StatusResponse {
	s := &nodev1.StatusResponse{Node: node, Endpoints: []*nodev1.Endpoint{{Pod: "shop/web", Id: 1, NatLimit: natLimit}}}
	for _, addr := range addresses {
		s.Addresses = append(s.Addresses, netip.MustParseAddr(addr).AsSlice())
	}
	return s
}

func TestAnyAddressOfANodeIsNamedAndJudgedAsThatNodes(t *testing.T) {
	m := why.WithStatus(flannel(t), []*nodev1.StatusResponse{
		status("a", nil, "192.0.2.1", "10.244.1.0", "10.244.1.1", "172.17.0.1", "172.18.0.1"),
		status("b", nil, "192.0.2.2", "10.244.2.0", "10.244.2.1", "172.17.0.1", "198.51.100.2"),
		status("c", nil, "192.0.2.3", "10.244.3.0", "172.18.0.1"),
	}).WithGateways()
	for source, want := range map[string]string{
		"10.244.2.1":   "node/b true",
		"198.51.100.2": "node/b true",
		"172.17.0.1":   "node/b true",
		"10.244.1.0":   "node/a false",
		"10.244.4.0":   "node/d false",
		"10.244.3.1":   "10.244.3.1 false",
		"10.244.4.9":   "10.244.4.9 false",
		"172.18.0.1":   "172.18.0.1 false",
	} {
		if e := explain(t, m, source, "shop/db", 5432); fmt.Sprint(e.From, " ", e.Allowed) != want {
			t.Errorf("%s is %s, allowed: %t; want %s", source, e.From, e.Allowed, want)
		}
	}
	want(t, reach.Hosts(flannel(t), parsed(t, "10.244.4.0", ""), parsed(t, "svc/shop/api", "")), strings.TrimSpace, "d", "a", "b")
}

func TestDeniedBackendFailsEveryFlowOnlyWhereTheNodeCannotSeeThePick(t *testing.T) {
	for want, limit := range map[string]*string{"": new(""), "IPVS": new("IPVS"), "the node's agent is of an earlier release": nil} {
		m := why.WithStatus(flannel(t), []*nodev1.StatusResponse{status("a", limit, "192.0.2.1", "10.96.0.10")})
		if e := explain(t, m, "shop/web", "svc/shop/api", 80); e.Allowed || e.Partly != (want == "") || e.NATLimit != want {
			t.Errorf("limit %q: allowed %t, partly %t, because %q", want, e.Allowed, e.Partly, e.NATLimit)
		}
		if e := explain(t, m, "shop/web", "10.96.0.10", 53); e.Allowed != (want == "") {
			t.Errorf("limit %q: the DNS cache is allowed: %t", want, e.Allowed)
		}
	}
}

func TestConnectionsAreCutByTheirRealEnds(t *testing.T) {
	after := flannel(t)
	before := reach.Without(after, policy.Ref{Kind: policy.KindNetworkPolicy, Namespace: "shop", Name: "web"}, policy.Ref{Kind: policy.KindNetworkPolicy, Namespace: "shop", Name: "db"})
	through := func(sport uint16, backend string) reach.Connection {
		c := connection(before, "shop/web", "shop/api", sport, 80)
		c.To = flow.End{Addr: netip.MustParseAddr("10.96.0.80"), Port: 80}
		c.Dialled, c.Backend = c.To, netip.MustParseAddrPort(backend)
		return c
	}
	from := func(source string, sender policy.Sender) reach.Connection {
		c, at := connection(before, "shop/web", "shop/db", 0, 5432), netip.MustParseAddrPort(source)
		c.From, c.Sender = flow.End{Addr: at.Addr(), Port: at.Port()}, sender
		return c
	}
	live := reach.Live(before, []reach.Connection{
		through(1, "10.244.1.6:80"), through(2, "10.244.2.6:80"), from("192.0.2.2:3", policy.SenderOther), from("203.0.113.9:4", policy.SenderOwnNode),
	})
	if len(live) != 4 {
		t.Fatalf("live: %v", live)
	}
	want(t, reach.Cuts(before, after, live), func(c reach.Cut) string { return fmt.Sprint(c.From.Port, " ", c.Cause.Reason) },
		"2 no rule matches for backend shop/canary", "3 allows no ingress")
}
