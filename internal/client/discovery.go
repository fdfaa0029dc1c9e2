package client

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// discovery finds the nodes that join and leave. All clusters of one target share it.
type discovery struct {
	routes   func(context.Context) ([]Route, error)
	interval time.Duration
	latest   atomic.Pointer[nodeList]
}

// nodeList is a target's nodes at one time, by name. It never changes.
type nodeList struct {
	nodes []*node
	// outdated is closed once there is a newer list.
	outdated chan struct{}
}

// WithDiscovery gives [Cluster.Watch] a way to list the target's nodes again. Every
// route must name its node.
func (c *Cluster) WithDiscovery(interval time.Duration, routes func(context.Context) ([]Route, error)) *Cluster {
	with := *c
	with.discovery, with.list = &discovery{routes: routes, interval: interval}, &nodeList{c.all, make(chan struct{})}
	with.discovery.latest.Store(with.list)
	return &with
}

// Admitting has only the nodes that pass a test join the cluster.
func (c *Cluster) Admitting(admits func(node string) bool) *Cluster {
	admitting := *c
	admitting.admits = admits
	return &admitting
}

// Watch looks for nodes that join and leave, until stop is called, which must come before
// Close. Streams follow them by themselves; for other calls, use [Cluster.Current].
func (c *Cluster) Watch(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	if c.discovery != nil {
		watching.Go(func() { c.discovery.run(ctx) })
	}
	return func() {
		cancel()
		watching.Wait()
	}
}

func (d *discovery) run(ctx context.Context) {
	var missing sets.Set[*node]
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(d.interval):
		}
		// A list that fails or is empty says nothing about single nodes. If they are gone, they show as away.
		if routes, err := d.routes(ctx); err == nil && len(routes) > 0 {
			missing = d.update(routes, missing)
		}
	}
}

// update takes in the new routes, and returns the nodes that they lack for the first
// time. Those stay until the next list, since a rollout leaves a node without an agent for a moment.
func (d *discovery) update(routes []Route, wereMissing sets.Set[*node]) (missing sets.Set[*node]) {
	joined := make(map[string]Route, len(routes))
	for _, route := range routes {
		joined[route.Node] = route
	}
	before, missing := d.latest.Load(), sets.New[*node]()
	var nodes, left []*node
	for _, n := range before.nodes {
		switch route, listed := joined[n.name()]; {
		case listed && route.Address == n.route.Address:
			delete(joined, n.name())
			nodes = append(nodes, n)
		case listed || wereMissing.Has(n):
			left = append(left, n)
		default:
			missing.Insert(n)
			nodes = append(nodes, n)
		}
	}
	if len(joined)+len(left) == 0 {
		return missing
	}
	for _, route := range joined {
		nodes = append(nodes, &node{route: route})
	}
	slices.SortFunc(nodes, byName)
	d.latest.Store(&nodeList{nodes, make(chan struct{})})
	close(before.outdated)
	for _, n := range left {
		n.left.Store(true)
		_ = n.close() // Nothing more is wanted of it.
	}
	return missing
}

// Current returns the cluster with the nodes that [Cluster.Watch] has found by now, or c
// itself if none has come or gone. Covered nodes stay covered, and others fill up to the
// limit. A cluster whose nodes have all left keeps them, so that its calls say so.
func (c *Cluster) Current() *Cluster {
	if c.discovery == nil || c.discovery.latest.Load() == c.list {
		return c
	}
	current := *c
	current.list = c.discovery.latest.Load()
	current.all = current.list.nodes
	known := slices.DeleteFunc(slices.Clone(current.all), func(n *node) bool { return c.admits != nil && !c.admits(n.name()) })
	if len(known) == 0 {
		return &current
	}
	current.known, current.nodes = known, known
	if covered := named(known, c.Nodes()); c.limit > 0 && len(covered) >= c.limit {
		current.nodes = covered
	} else {
		current.nodes = c.within(known, c.Nodes())
	}
	return &current
}

// outdated returns a channel that is closed once Current would differ from c.
func (c *Cluster) outdated() <-chan struct{} {
	if c.list == nil {
		return nil
	}
	return c.list.outdated
}
