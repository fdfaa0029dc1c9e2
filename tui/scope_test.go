package tui

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// nodeWith starts an agent that runs the Pods, each labelled app=NAME and with one drop.
func nodeWith(t *testing.T, node string, pods ...policy.PodName) client.Route {
	a := &clienttest.Agent{Name: node, State: &nodev1.StatusResponse{Epoch: 1}}
	for i, name := range pods {
		p := pod(string(name), node, byte(i+2))
		object := &policy.Pod{Name: name, Node: node}
		object.Labels = map[string]string{"app": object.Ref().Name}
		object.SetIPv4(address(p))
		a.Pods, a.Objects = append(a.Pods, p), append(a.Objects, object)
		a.State.Endpoints = append(a.State.Endpoints, &nodev1.Endpoint{Id: uint32(i + 1), Pod: p.GetName(), Address: p.GetAddress()})
		a.Emit(&nodev1.Event{
			Time: time.Now().UnixNano(), Hook: egress, Reason: uint32(trace.SGDrop), Verdict: nodev1.Verdict_VERDICT_DROP, Visit: uint64(i),
			EtherType: 0x0800, Proto: 6, Sport: 40000, Dport: 80, SrcPod: p.GetName(), Saddr: p.GetAddress(), Daddr: []byte{192, 0, 2, 1},
		})
	}
	return client.SocketRoute(node, a.Start(t).Socket)
}

func openOn(t *testing.T, routes func() []client.Route) *console {
	cluster, err := client.Connect(t.Context(), "demo", routes())
	if err != nil {
		t.Fatal(err)
	}
	cluster = cluster.WithDiscovery(testBeat, func(context.Context) ([]client.Route, error) { return routes(), nil })
	t.Cleanup(func() { cluster.Close() })
	t.Cleanup(cluster.Watch(t.Context()))
	return open(t, Live(cluster), Options{})
}

func TestOneKeyNarrowsEveryView(t *testing.T) {
	route := nodeWith(t, "worker-1", "bank/vault", "shop/db", "shop/web")
	c := openOn(t, func() []client.Route { return []client.Route{route} })
	everyView := func(header, want string, unwanted ...string) {
		t.Helper()
		for _, tab := range []string{"1", "2", "3", "7", "8"} {
			c.press(tab)
			c.sees(header, "["+tab+" ", want)
			for _, name := range unwanted {
				c.lacks(name)
			}
		}
	}
	everyView("demo 1/1", "bank/vault")
	c.press("F")
	c.sees("all…bank…shop", "scope:")
	c.press("sh", "tab", "enter")
	everyView("demo [shop] 1/1", "web", "vault")
	c.press("F", "app in (db, vault)", "enter")
	everyView("demo [app in (db,vault)]", "vault", "web")
	c.press("F", "app in (", "enter")
	c.sees("✗ selector")
	c.press("esc", ":", "ns shpo", "enter")
	c.sees("[shpo]", "no Pod is in the scope shpo")
	c.press("1")
	c.sees("No Pod of the scope shpo")
	c.press(":", "ns", "enter", "all", "enter")
	everyView("demo 1/1", "bank/vault")

	c.press("2", "/", "ns=shop,bank", "enter")
	c.sees(`"bank" is searched for`)
}

func TestNodesJoinAndLeaveWhileTheConsoleRuns(t *testing.T) {
	routes := []client.Route{nodeWith(t, "worker-1", "shop/web"), nodeWith(t, "worker-2", "shop/db")}
	var listed atomic.Pointer[[]client.Route]
	listed.Store(new(routes[:1]))
	c := openOn(t, func() []client.Route { return *listed.Load() })
	c.press("2")
	c.sees("1/1 nodes", "shop/web")
	listed.Store(&routes)
	c.sees("2/2 nodes…● live", "shop/db")

	c.press("n", "enter")
	c.sees("1 of 2 nodes")
	listed.Store(new(routes[1:]))
	c.sees("1/1 nodes…● live", "shop/db", "the picked nodes have left")
}
