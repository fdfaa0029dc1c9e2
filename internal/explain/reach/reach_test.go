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

func shop(t *testing.T) *policy.Model {
	t.Helper()
	bundle, err := manifest.Load([]string{"testdata/shop.yaml"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return bundle.Model()
}

func changed(t *testing.T, m *policy.Model) *policy.Model {
	t.Helper()
	overlay, err := manifest.LoadOver([]string{"testdata/change.yaml"}, nil, m, m)
	if err != nil {
		t.Fatal(err)
	}
	return reach.Apply(m, m, overlay.Objects, overlay.Workloads)
}

func tcp(port uint16) reach.Port { return reach.Port{Protocol: policy.TCP, Number: port} }

func explain(t *testing.T, m *policy.Model, source, destination string, port uint16) reach.Explanation {
	t.Helper()
	from, to, err := reach.Ends(m, source, destination)
	if err != nil {
		t.Fatal(err)
	}
	return reach.Explain(m, from, to, tcp(port), false)
}

func want[T any](t *testing.T, list []T, line func(T) string, lines ...string) {
	t.Helper()
	var got []string
	for _, item := range list {
		got = append(got, line(item))
	}
	if !slices.Equal(got, lines) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(lines, "\n"))
	}
}

func TestExplainReportsEveryLayerThatDenies(t *testing.T) {
	want(t, explain(t, shop(t), "shop/web", "10.244.1.13", 22).Denials(),
		func(s reach.Step) string { return fmt.Sprint(s.Direction, " ", policy.JoinRefs(s.By)) },
		"egress NetworkPolicy/shop/web", "ingress SecurityGroup/db", "ingress NetworkPolicy/shop/db")
}

func TestExplainTellsBackendsApart(t *testing.T) {
	m := shop(t)
	e := explain(t, m, "shop/web", "svc/shop/api", 80)
	want(t, e.Backends, func(b reach.Backend) string { return fmt.Sprint(b.End, " ", b.Port, " ", b.Allowed()) },
		"shop/api-0 tcp/8080 true", "shop/api-1 tcp/8080 false")
	if e.Allowed || !e.BackendsDiffer() {
		t.Errorf("allowed: %t, backends differ: %t", e.Allowed, e.BackendsDiffer())
	}
	canary, err := reach.Find(m, "netpol/shop/canary")
	if err != nil {
		t.Fatal(err)
	}
	if e = explain(t, reach.Without(m, canary), "shop/web", "svc/shop/api", 80); !e.Allowed || e.BackendsDiffer() {
		t.Errorf("without %s, allowed: %t, backends differ: %t", canary, e.Allowed, e.BackendsDiffer())
	}
}

func TestMatrixAgreesWithExplain(t *testing.T) {
	for _, m := range []*policy.Model{shop(t), changed(t, shop(t))} {
		for _, port := range []uint16{22, 5432, 5433} {
			x := reach.NewMatrix(m, tcp(port))
			for i, from := range x.Pods {
				for j, to := range x.Pods {
					if e := explain(t, m, string(from.Name), string(to.Name), port); e.Allowed != x.Allowed(i, j) {
						t.Errorf("%s to %s on %d: explain says %t, and the matrix does not", from.Name, to.Name, port, e.Allowed)
					}
				}
			}
		}
	}
}

func TestCompareFindsThePortsThatAllLayersLeave(t *testing.T) {
	before := shop(t)
	after := changed(t, before)
	path := func(p reach.Path) string { return fmt.Sprint(p.From, " ", p.To, " ", p.Ports) }
	d, undone := reach.Compare(before, after), reach.Compare(after, before)
	want(t, d.Edits, func(e reach.Edit) string { return fmt.Sprint(e.Operation, " ", e.Object) }, "update NetworkPolicy/shop/db")
	for _, paths := range [][]reach.Path{d.Opened, undone.Closed} {
		want(t, paths, path, "192.0.2.0/24 shop/db tcp/5440")
	}
	for _, paths := range [][]reach.Path{d.Closed, undone.Opened} {
		want(t, paths, path, "shop/api-0 shop/db tcp/5433-5440", "shop/api-1 shop/db tcp/5432-5440")
	}
}

func connection(m *policy.Model, from, to policy.PodName, sport, dport uint16) reach.Connection {
	dialled := flow.End{Pod: to, Addr: m.Pods[to].IPv4(), Port: dport}
	return reach.Connection{Flow: flow.Flow{From: flow.End{Pod: from, Addr: m.Pods[from].IPv4(), Port: sport}, To: dialled, Protocol: policy.TCP}, Dialled: dialled}
}

func TestCutsAreAmongTheLiveConnections(t *testing.T) {
	m := shop(t)
	entry := func(from, to policy.PodName, sport, dport uint16) reach.Connection {
		return connection(m, from, to, sport, dport)
	}
	doomed, closed, toService := entry("shop/api-1", "shop/db", 1, 5432), entry("shop/api-1", "shop/db", 2, 5432), entry("shop/web", "shop/api-0", 3, 8080)
	closed.Over = true
	toService.To = flow.End{Addr: netip.MustParseAddr("10.96.0.80"), Port: 80}
	toService.Dialled = toService.To
	live := reach.Live(m, []reach.Connection{
		doomed, doomed, // One for each hook.
		closed, entry("shop/api-1", "shop/db", 2, 5432), // Closed at one end only.
		toService, entry("shop/web", "shop/api-0", 3, 8080),
		entry("shop/api-0", "shop/db", 4, 5432),
		entry("shop/api-0", "shop/db", 5, 22), // Sent, and dropped on arrival.
	})
	want(t, live, func(c reach.Connection) string { return fmt.Sprint(c.From.Port, " ", c.To, " ", c.Dialled.Socket()) },
		"3 shop/api-0 10.96.0.80:80", "4 shop/db 10.244.1.13:5432", "1 shop/db 10.244.1.13:5432")

	cut := func(c reach.Cut) string { return fmt.Sprint(c.From.Port, " ", policy.JoinRefs(c.Cause.By)) }
	want(t, reach.Cuts(m, changed(t, m), live), cut, "1 NetworkPolicy/shop/db")
	want(t, reach.Cuts(m, reach.Without(m, m.Pods["shop/web"].Ref()), live), cut, "3 Pod/shop/web")
}
