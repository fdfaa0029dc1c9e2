package watch

import (
	"context"
	"time"

	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/client"
)

// gather is how long events wait for those of other nodes, to be put in order.
const gather = 100 * time.Millisecond

// Events writes the nodes' history and then their live events, until ctx ends.
func Events(ctx context.Context, cluster *client.Cluster, query client.EventQuery, out *report.Events, notify Notify) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := cluster.Follow(ctx, query)
	nodes, updates, err := muster(ctx, stream, notify)
	if err != nil {
		return err
	}
	var pending []report.Batch
	for _, u := range updates {
		pending = append(pending, report.Batch{Node: u.Node, Events: u.Events, Losses: u.Losses})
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
				return nodes.failure
			}
			nodes.update(u)
			pending = append(pending, report.Batch{Node: u.Node, Events: u.Events, Losses: u.Losses})
		case <-tick.C:
			if err := out.Write(pending); err != nil {
				return err
			}
			pending = nil
		}
	}
}
