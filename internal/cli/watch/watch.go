// Package watch runs the commands that read a stream from the nodes: it waits
// for the nodes to be armed, decides when to stop, and feeds package report.
package watch

import (
	"context"
	"fmt"
	"time"

	"github.com/juneau-top/juneau-top/internal/cli/report"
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
		if was, initial := nodes[u.Node]; initial && was.State == client.Unchanged {
			first = append(first, client.Result[struct{}]{Node: u.Node, Err: u.Err})
		}
		tell(u.News, notify)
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

func tell(lines []string, notify Notify) {
	for _, line := range lines {
		notify(line)
	}
}

// announce tells the user of a node or a Pod that goes or comes.
func announce(u client.Update, notify Notify) {
	tell(u.News, notify)
	switch u.State {
	case client.Away:
		notify(fmt.Sprintf("warning: %s is away: %v", u.Node, u.Err))
	case client.Back:
		notify(u.Node + " is back")
	case client.Failed:
		notify(fmt.Sprintf("warning: %s: %v", u.Node, u.Err))
	case client.Left:
		notify(u.Node + " has left")
	case client.Armed, client.Unchanged:
	}
}

// gather is how long events wait for those of other nodes, to be put in order.
const gather = 100 * time.Millisecond

// Events writes the nodes' history and then their live events, until ctx ends.
func Events(ctx context.Context, cluster client.EventReader, query client.EventQuery, out *report.Events, notify Notify) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := cluster.Follow(ctx, query)
	nodes, pending, err := awaitNodes(ctx, stream, notify)
	if err != nil {
		return err
	}

	tick := time.NewTicker(gather)
	defer tick.Stop()
	for {
		select {
		case u, ok := <-stream.Updates:
			if !ok {
				if err := out.Write(pending); err != nil || ctx.Err() != nil {
					return err
				}
				return nodes.Failure()
			}
			if _, known := nodes[u.Node]; !known {
				notify(u.Node + " has joined")
			}
			announce(u, notify)
			nodes.Record(u)
			pending = append(pending, u)
		case <-tick.C:
			if err := out.Write(pending); err != nil {
				return err
			}
			pending = nil
		}
	}
}
