package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// The clusters that these methods return share their connections with the
// receiver, so closing either closes both.

// Known returns the names of the covered nodes and of those that Limit left out.
func (c *Cluster) Known() []string { return names(c.known) }

// Only narrows the cluster to the named nodes, covered or not; with no name it
// changes nothing.
func (c *Cluster) Only(nodes ...string) (*Cluster, error) {
	if len(nodes) == 0 {
		return c, nil
	}
	only := *c
	// The console narrows for each node and second, so the few are searched first.
	if only.nodes = named(c.nodes, nodes); len(only.nodes) < len(nodes) {
		only.nodes = named(c.known, nodes)
	}
	only.known, only.admits = only.nodes, func(node string) bool { return slices.Contains(nodes, node) }
	found := sets.New(only.Nodes()...)
	for _, name := range nodes {
		if !found.Has(name) {
			return nil, nearest.Unknown("node", name, c.Known())
		}
	}
	return &only, nil
}

// Limit has cluster-wide questions cover only the first n nodes, and a trace arm
// at most n. Traces and probes still reach the others. Zero is no limit.
func (c *Cluster) Limit(n int) *Cluster {
	limited := *c
	limited.limit = n
	limited.nodes = limited.within(c.known, nil)
	return &limited
}

// Covering covers the named nodes, in place of the last of those covered so far.
// It ignores unknown names.
func (c *Cluster) Covering(nodes ...string) *Cluster {
	covering := *c
	covering.nodes = c.within(union(c.nodes, named(c.known, nodes)), nodes)
	return &covering
}

// within cuts nodes to the limit, and keeps the wanted ones, in their order, first.
func (c *Cluster) within(nodes []*node, wanted []string) []*node {
	if c.limit == 0 || len(nodes) <= c.limit {
		return nodes
	}
	rank := make(map[string]int, len(wanted))
	for i, name := range wanted {
		rank[name] = i - len(wanted)
	}
	kept := slices.Clone(nodes)
	slices.SortStableFunc(kept, func(a, b *node) int { return cmp.Compare(rank[a.name()], rank[b.name()]) })
	return slices.SortedFunc(slices.Values(kept[:c.limit]), byName)
}

// WithEveryAgent records that the cluster's routes lead to all of its agents, so
// that any other node has none.
func (c *Cluster) WithEveryAgent() *Cluster {
	complete := *c
	complete.complete = true
	return &complete
}

// NodesWithoutAgent returns, sorted, the Nodes that an agent knows of and that have
// none themselves. It returns none without WithEveryAgent.
func (c *Cluster) NodesWithoutAgent(ctx context.Context) ([]string, error) {
	if !c.complete {
		return nil, nil
	}
	nodes, err := askAny(ctx, c.candidates(), callTimeout, func(ctx context.Context, s session) ([]string, error) {
		status, err := s.Status(ctx, &nodev1.StatusRequest{ListNodes: true})
		return status.GetNodes(), err
	})
	if err == nil && len(nodes) == 0 {
		return nil, errors.New("the agent that was asked is too old to list the cluster's nodes")
	}
	return sets.List(sets.New(nodes...).Delete(names(c.all)...)), err
}

// Locator returns the node of the Pod NAMESPACE/NAME, or "" if it cannot tell.
type Locator func(ctx context.Context, pod string) string

// WithLocator gives Approach a way to find Pods without an agent.
func (c *Cluster) WithLocator(locate Locator) *Cluster {
	located := *c
	located.locate = locate
	return &located
}

// Approach connects to the node of a Pod, unless some node has answered already.
// That node then gets the questions that any can answer, so a command about the
// Pod contacts no other node. If it fails, another is asked.
func (c *Cluster) Approach(ctx context.Context, pod string) {
	if c.locate != nil && strings.Contains(pod, "/") && !slices.ContainsFunc(c.known, (*node).answered) {
		contact(ctx, named(c.known, []string{c.locate(ctx, pod)}))
	}
}

// candidates returns the nodes to try for a question that any node can answer.
func (c *Cluster) candidates() []*node {
	return union(c.nodes, slices.DeleteFunc(slices.Clone(c.known), func(n *node) bool { return !n.answered() }))
}

func byName(a, b *node) int { return cmp.Compare(a.name(), b.name()) }

func named(nodes []*node, names []string) []*node {
	wanted := sets.New(names...)
	return slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return !wanted.Has(n.name()) })
}

func union(a, b []*node) []*node {
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(a, b)), byName))
}

// first returns the nodes with those that pass a test at the front.
func first(nodes []*node, passes func(*node) bool) []*node {
	var front, back []*node
	for _, n := range nodes {
		if passes(n) {
			front = append(front, n)
		} else {
			back = append(back, n)
		}
	}
	return append(front, back...)
}
