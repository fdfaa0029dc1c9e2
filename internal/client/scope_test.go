package client

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func labelled(name, node, app string) *policy.Pod {
	pod := policy.PodName(name)
	return &policy.Pod{Name: pod, Node: node, Labels: map[string]string{"app": app}, Workload: policy.Workload("Deployment/" + pod.Namespace() + "/" + app)}
}

func scoped(t *testing.T, c *Cluster, namespace, selector string) *Cluster {
	t.Helper()
	scope, err := ParseScope(namespace, selector)
	if err == nil {
		c, err = c.Scoped(t.Context(), scope)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func visits(events []*nodev1.Event) (numbers []uint64) {
	for _, e := range events {
		numbers = append(numbers, e.GetVisit())
	}
	return numbers
}

func TestEventIsInScopeIfEitherEndIs(t *testing.T) {
	a := start(t, "a")
	a.Put(labelled("shop/web", "a", "web"), labelled("shop/db", "a", "db"), labelled("bank/db", "a", "db"), labelled("bank/teller", "a", "teller"))
	a.Emit(
		&nodev1.Event{Visit: 1, SrcPod: "shop/web", DstPod: "bank/teller"},
		&nodev1.Event{Visit: 2, SrcPod: "bank/teller", DstPod: "shop/db"},
		&nodev1.Event{Visit: 3, SrcPod: "bank/teller", DstPod: "bank/db"},
		&nodev1.Event{Visit: 4, SrcPod: "bank/teller", Service: "shop/web"},
		&nodev1.Event{Visit: 5, SrcPod: "shop/db-deleted", SrcWorkload: "Deployment/shop/db"},
		&nodev1.Event{Visit: 6, SrcName: "external/shop/vm", DstPod: "bank/teller"},
		&nodev1.Event{Visit: 7, SrcPod: "bank/teller", DstName: "remote/none/shop/db"},
	)
	for scope, want := range map[[2]string][]uint64{
		{"", ""}: {1, 2, 3, 4, 5, 6, 7}, {"shop", ""}: {1, 2, 4, 5, 6, 7}, {"", "app=db"}: {2, 3, 5}, {"shop", "app=db"}: {2, 5}, {"shop", "app!=db"}: {1}, {"none", ""}: nil,
	} {
		result := scoped(t, connect(t, a), scope[0], scope[1]).History(t.Context(), EventQuery{})[0]
		if got := visits(result.Value.GetEvents()); result.Err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v; want %v", scope, got, result.Err, want)
		}
	}
}

func TestPodThatStartsLaterIsInScopeFromItsFirstEvent(t *testing.T) {
	a := start(t, "a")
	stream := scoped(t, connect(t, a), "", "app=db").Follow(t.Context(), EventQuery{})
	next(t, stream, Armed)
	a.Put(labelled("shop/db-1", "a", "db"), labelled("shop/web-1", "a", "web"))
	a.Emit(&nodev1.Event{Visit: 1, SrcPod: "shop/web-1"}, &nodev1.Event{Visit: 2, DstPod: "shop/db-1"})
	if got := visits(next(t, stream, Unchanged).Events); !slices.Equal(got, []uint64{2}) {
		t.Errorf("got visits %v, want only that of the new db", got)
	}
}

func TestFlowsOfNewAndDepartedReplicasAreInScope(t *testing.T) {
	a := start(t, "a")
	a.Put(labelled("shop/db-0", "a", "db"))
	c := scoped(t, connect(t, a), "", "app=db")
	a.Put(labelled("shop/db-new", "a", "db"), labelled("shop/web-new", "a", "web"))
	want := map[flow.End]bool{
		{Pod: "shop/db-new", Workload: "Deployment/shop/db"}:    true,
		{Pod: "shop/db-gone", Workload: "Deployment/shop/db"}:   true,
		{Pod: "shop/web-new", Workload: "Deployment/shop/web"}:  false,
		{Pod: "shop/web-gone", Workload: "Deployment/shop/web"}: false,
	}
	report := &nodev1.FlowReport{}
	for end := range want {
		report.Flows = append(report.Flows, &nodev1.Flow{Src: &nodev1.FlowEnd{Pod: string(end.Pod), Workload: string(end.Workload)}})
	}
	a.SetFlows(report)
	if err := c.Flows(t.Context(), FlowQuery{}).Err(); err != nil {
		t.Fatal(err)
	}
	for end, in := range want {
		if c.Scope().HasFlow(flow.Flow{From: end}) != in {
			t.Errorf("%s: want in scope %t", end.Pod, in)
		}
	}
}

func TestScopeChoosesTheCoveredNodes(t *testing.T) {
	a := start(t, "a")
	a.Put(labelled("bank/vault", "a", "vault"), labelled("shop/web", "b", "web"), labelled("shop/db-0", "c", "db"), labelled("shop/db-1", "c", "db"))
	c := scoped(t, connect(t, a, start(t, "b"), start(t, "c")).Limit(1), "shop", "")
	hosts, err := c.Hosts(t.Context())
	if got := c.Covering(hosts...).Nodes(); err != nil || !slices.Equal(hosts, []string{"c", "b"}) || !slices.Equal(got, []string{"c"}) {
		t.Errorf("covered %v of the hosts %v: %v", got, hosts, err)
	}
}

func TestLargeSelectionFallsBackToItsNamespaceOnTheNodes(t *testing.T) {
	scope, _ := ParseScope("shop", "app=web")
	model := policy.NewModel(labelled("shop/web-0", "a", "web"), labelled("shop/db", "a", "db"))
	scope.Learn(model)
	if term, exact := scope.term(); term != "pod=shop/web-0" || !exact {
		t.Errorf("got %q, %t", term, exact)
	}
	for i := range 500 {
		model.Put(labelled(fmt.Sprint("shop/web-", i), "a", "web"))
	}
	scope.Learn(model)
	if term, exact := scope.term(); term != "ns=shop" || exact {
		t.Errorf("got %q, %t", term, exact)
	}
}

func TestOlderAgentIsNotSentAFilterThatItWouldMisread(t *testing.T) {
	c := connect(t, (&clienttest.Agent{Name: "old", OldFilters: true}).Start(t), start(t, "young"))
	for _, expr := range []string{"verdict=drop and port=5432", "port=80,443", "not port=53", "(web)"} {
		query := EventQuery{Filters: []string{expr}}
		results := c.History(t.Context(), query)
		wantError(t, results[0].Err, "the agent predates and, or, not")
		if results[1].Err != nil {
			t.Error(results[1].Err)
		}
		old, _ := c.Only("old")
		next(t, old.Follow(t.Context(), query), Failed)
	}
	if failures := scoped(t, c, "shop", "").History(t.Context(), EventQuery{Filters: []string{"port=80|443,not"}}).Failures(); failures != nil {
		t.Error(failures)
	}
}

func TestStreamTakesUpANodeThatJoinsAndLetsGoOfOneThatLeaves(t *testing.T) {
	a, b, unwanted := start(t, "a"), start(t, "b"), start(t, "c")
	var listed atomic.Pointer[[]Route]
	list := func(agents ...*clienttest.Agent) {
		var routes []Route
		for _, agent := range agents {
			routes = append(routes, SocketRoute(agent.Name, agent.Socket))
		}
		listed.Store(&routes)
	}
	list(a)
	c := connect(t, a).WithDiscovery(time.Millisecond, func(context.Context) ([]Route, error) { return *listed.Load(), nil }).
		Admitting(func(node string) bool { return node != "c" })
	defer c.Close()
	defer c.Watch(t.Context())()
	stream := c.Follow(t.Context(), EventQuery{})
	next(t, stream, Armed)

	b.Emit(&nodev1.Event{Visit: 7})
	list(a, b, unwanted)
	if u := next(t, stream, Armed); u.Node != "b" || len(u.Events) != 1 {
		t.Errorf("got %+v, want b with its history", u)
	}
	if got := c.Limit(1).Current(); !slices.Equal(got.Nodes(), []string{"a"}) || !slices.Equal(got.Known(), []string{"a", "b"}) {
		t.Errorf("with a limit of one, covered %v of %v", got.Nodes(), got.Known())
	}
	list(b, unwanted)
	if u := next(t, stream, Left); u.Node != "a" || !slices.Equal(c.Current().Nodes(), []string{"b"}) || unwanted.Contacted() {
		t.Errorf("%s left, and the cluster has %v", u.Node, c.Current().Nodes())
	}
}

func TestNodeThatIsMissingFromOneListStays(t *testing.T) {
	a, b := start(t, "a"), start(t, "b")
	c := connect(t, a, b).WithDiscovery(time.Hour, nil)
	both := []Route{SocketRoute("a", a.Socket), SocketRoute("b", b.Socket)}
	c.discovery.update(both[:1], c.discovery.update(both, c.discovery.update(both[:1], nil)))
	if c.Current() != c {
		t.Errorf("the cluster has changed to %v", c.Current().Nodes())
	}
}
