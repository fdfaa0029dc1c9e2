// Package client talks to the agents of a cluster as one.
//
// A node that fails never hides the others' results. Every time that the package
// returns has been moved from the node's clock to this machine's. Strings from
// nodes are returned as they came: pass them through package text to show them.
package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// maxParallel is how many nodes are asked at once.
const maxParallel = 32

// Cluster is a set of nodes. It is safe for concurrent use.
type Cluster struct {
	name string
	// nodes are asked the cluster-wide questions.
	nodes []*node
	// known also has the nodes that Limit left out, and all also those that Only did.
	known, all []*node
	// limit bounds how many nodes a trace arms. Zero is no bound.
	limit  int
	locate Locator
	// complete is set if all has every agent that there is.
	complete bool
	scope    *Scope

	// discovery is nil for a target whose nodes are fixed. all comes from list.
	discovery *discovery
	list      *nodeList
	// admits, if set, says which nodes may join known.
	admits func(node string) bool
}

// Connect returns the cluster of the nodes at routes. It contacts only those
// whose route lacks the node's name, and keeps the ones that are away, since they
// may come back. Two routes to one node count once.
func Connect(ctx context.Context, name string, routes []Route) (*Cluster, error) {
	if len(routes) == 0 {
		return nil, errors.New(name + " has no nodes")
	}
	var nodes, unnamed []*node
	for _, route := range routes {
		n := &node{route: route}
		nodes = append(nodes, n)
		if route.Node == "" {
			unnamed = append(unnamed, n)
		}
	}
	c := &Cluster{name: name, all: nodes}
	if failures := contact(ctx, unnamed).Failures(); len(failures) == len(nodes) {
		return nil, errors.Join(summarize(failures), c.Close())
	}
	slices.SortStableFunc(nodes, byName)
	c.nodes = slices.CompactFunc(slices.Clone(nodes), func(a, b *node) bool { return a.name() == b.name() })
	c.known = c.nodes
	return c, nil
}

// Name is what the user calls the cluster, such as the name of a lab.
func (c *Cluster) Name() string { return c.name }

// Nodes returns the names of the covered nodes, in the order of all Results.
func (c *Cluster) Nodes() []string { return names(c.nodes) }

func names(nodes []*node) []string { return text.Names(nodes, (*node).name) }

// Close ends every connection.
func (c *Cluster) Close() error {
	var errs []error
	for _, n := range c.Current().all {
		errs = append(errs, n.close())
	}
	return errors.Join(errs...)
}

// Check returns an error if no node answers.
func (c *Cluster) Check(ctx context.Context) error {
	_, err := askAny(ctx, c.candidates(), callTimeout, nothing)
	return err
}

// Result is one node's answer, or its failure.
type Result[T any] struct {
	Node  string
	Value T
	Err   error
}

// Results holds one Result per node.
type Results[T any] []Result[T]

// Answers returns the results of the nodes that answered.
func (rs Results[T]) Answers() Results[T] {
	return slices.DeleteFunc(slices.Clone(rs), func(r Result[T]) bool { return r.Err != nil })
}

// Values returns what the nodes answered, and leaves out the failures.
func (rs Results[T]) Values() (values []T) {
	for _, r := range rs.Answers() {
		values = append(values, r.Value)
	}
	return values
}

// Failures returns the errors of the nodes that did not answer. Unless Err is set,
// they are warnings.
func (rs Results[T]) Failures() []*NodeError {
	var failures []*NodeError
	for _, r := range rs {
		if r.Err != nil {
			failures = append(failures, &NodeError{Node: r.Node, Err: r.Err})
		}
	}
	return failures
}

// Err returns an error if no node answered.
func (rs Results[T]) Err() error {
	failures := rs.Failures()
	if len(failures) < len(rs) {
		return nil
	}
	for _, f := range failures {
		if IsBadRequest(f.Err) {
			return f.Err
		}
	}
	return summarize(failures)
}

type call[T any] func(context.Context, session) (T, error)

// ask connects to a node if need be, and gives the call until the timeout.
func ask[T any](ctx context.Context, n *node, timeout time.Duration, do call[T]) Result[T] {
	s, err := n.open(ctx)
	var value T
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		value, err = do(ctx, s)
	}
	return Result[T]{Node: s.node, Value: value, Err: n.explain(err)}
}

func askAll[T any](ctx context.Context, nodes []*node, timeout time.Duration, do call[T]) Results[T] {
	results := make(Results[T], len(nodes))
	var group errgroup.Group
	group.SetLimit(maxParallel)
	for i, n := range nodes {
		group.Go(func() error {
			results[i] = ask(ctx, n, timeout, do)
			return nil
		})
	}
	_ = group.Wait() // Failures are in results.
	return results
}

// askAny returns the first answer to a question that any node can answer. It
// starts with the nodes that have answered before, which need no new connection.
func askAny[T any](ctx context.Context, nodes []*node, timeout time.Duration, do call[T]) (T, error) {
	var results Results[T]
	for _, n := range first(nodes, (*node).answered) {
		r := ask(ctx, n, timeout, do)
		if r.Err == nil {
			return r.Value, nil
		}
		results = append(results, r)
	}
	var zero T
	return zero, results.Err()
}

// contact connects to the nodes.
func contact(ctx context.Context, nodes []*node) Results[struct{}] {
	return askAll(ctx, nodes, callTimeout, nothing)
}

// nothing is a call that asks nothing, so that ask only connects.
func nothing(context.Context, session) (struct{}, error) { return struct{}{}, nil }

// Status asks every node for its state. A node that ignores the cluster policies which others know gets a problem.
func (c *Cluster) Status(ctx context.Context) Results[*nodev1.StatusResponse] {
	results := askAll(ctx, c.nodes, callTimeout, func(ctx context.Context, s session) (*nodev1.StatusResponse, error) {
		status, err := s.Status(ctx, &nodev1.StatusRequest{})
		if err != nil {
			return nil, err
		}
		status.Time = s.local(status.GetTime())
		if c.scope.Selector() != "" {
			// The status is good even if this fails, and the next one tries again.
			_ = s.meet(ctx, c.scope, text.Names(status.GetEndpoints(), (*nodev1.Endpoint).GetPod))
		}
		return status, nil
	})
	if statuses := results.Values(); HasClusterPolicies(statuses) {
		for _, status := range IgnoringTiers(statuses) {
			status.Problems = append(status.Problems, &nodev1.Problem{Object: policy.Ref{Kind: policy.KindNode, Name: status.GetNode()}.String(), Message: TiersIgnored})
		}
	}
	return results
}

// Epochs asks every node for its recent epochs, oldest first.
func (c *Cluster) Epochs(ctx context.Context) Results[[]*nodev1.Epoch] {
	return askAll(ctx, c.nodes, callTimeout, func(ctx context.Context, s session) ([]*nodev1.Epoch, error) {
		list, err := s.ListEpochs(ctx, &nodev1.ListEpochsRequest{})
		for _, epoch := range list.GetEpochs() {
			epoch.Time = s.local(epoch.GetTime())
		}
		return list.GetEpochs(), err
	})
}
