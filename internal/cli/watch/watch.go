// Package watch runs the commands that read a stream from the nodes: it waits
// for the nodes to be armed, decides when to stop, and feeds package report.
package watch

import (
	"context"
	"fmt"

	"github.com/juneau-top/juneau-top/internal/client"
)

// Notify shows a notice to the user. The text may come from the cluster.
type Notify func(string)

// awaitNodes waits for the first update of every node, and warns of those that are
// not armed. It returns their states and the updates so far, and fails if no node is armed.
func awaitNodes(ctx context.Context, stream *client.Stream, notify Notify) (client.States, []client.Update, error) {
	nodes := stream.States()
	var updates []client.Update
	var first client.Results[struct{}]
	for len(first) < len(stream.Nodes) {
		u, ok := <-stream.Updates
		if !ok {
			return nil, nil, fmt.Errorf("wait for the nodes: %w", context.Cause(ctx))
		}
		if nodes[u.Node].State == client.Unchanged {
			first = append(first, client.Result[struct{}]{Node: u.Node, Err: u.Err})
		}
		nodes.Record(u)
		updates = append(updates, u)
	}
	if err := first.Err(); err != nil {
		return nil, nil, err
	}
	for _, failure := range first.Failures() {
		notify("warning: " + failure.Error())
	}
	return nodes, updates, nil
}

// announce tells the user of a node that goes or comes back.
func announce(u client.Update, notify Notify) {
	switch u.State {
	case client.Away:
		notify(fmt.Sprintf("warning: %s is away: %v", u.Node, u.Err))
	case client.Back:
		notify(u.Node + " is back")
	case client.Failed:
		notify(fmt.Sprintf("warning: %s: %v", u.Node, u.Err))
	case client.Armed, client.Unchanged:
	}
}
