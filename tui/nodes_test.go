package tui

import (
	"fmt"
	"sync/atomic"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// crowd is 7,000 nodes, of which 4 are covered. It counts those that are opened.
func crowd(t *testing.T, pods ...*nodev1.Pod) (Source, *atomic.Int32) {
	agent, opened := (&clienttest.Agent{Pods: pods}).Start(t), new(atomic.Int32)
	routes := make([]client.Route, 7000)
	for i := range routes {
		route := client.SocketRoute(fmt.Sprintf("node-%04d", i), agent.Socket)
		routes[i] = client.Route{Node: route.Node, Open: func() (client.Conn, error) {
			opened.Add(1)
			return route.Open()
		}}
	}
	cluster, err := client.Connect(t.Context(), "prod", routes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cluster.Close() })
	return Live(cluster.Limit(4)), opened
}

func TestConsoleCoversSomeNodesAndPicksAmongAll(t *testing.T) {
	source, opened := crowd(t)
	c := open(t, source, Options{})
	c.sees("prod 4 of 7,000 nodes")
	c.press("n", "G")
	c.sees("node-6999…not picked", "a first nodes")
	c.press("enter")
	c.sees("prod 1 of 7,000 nodes")
	c.press("n", "a")
	c.sees("prod 4 of 7,000 nodes")
	if got := opened.Load(); got != 5 {
		t.Errorf("%d nodes were opened, want 5", got)
	}
}

func TestTraceBringsItsNodesIntoView(t *testing.T) {
	from, to := pod("shop/web", "node-6998", 2), pod("shop/db", "node-6999", 3)
	source, _ := crowd(t, from, to)
	c := open(t, source, Options{Trace: &client.Selector{Flow: flow.Flow{Protocol: policy.AnyProtocol}, FromPod: from, ToPod: to}})
	c.sees("prod 4 of 7,000 nodes", "The trace is armed")
	c.press("n")
	c.sees("node-0001…● live", "node-0002…not picked")
	c.press("G")
	c.sees("node-6998…● live", "node-6999…● live")
}
