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
func Events(ctx context.Context, cluster client.EventReader, query client.EventQuery, out *report.Events, notify Notify) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := cluster.Follow(ctx, query)
	nodes, pending, err := awaitNodes(ctx, stream, notify)
	if err != nil {
		return err
	}
	write := func() error {
		var batches []report.Batch
		for _, u := range pending {
			batches = append(batches, report.Batch{Node: u.Node, Events: u.Events, Losses: u.Losses})
		}
		pending = nil
		return out.Write(batches)
	}
	tick := time.NewTicker(gather)
	defer tick.Stop()
	for {
		select {
		case u, ok := <-stream.Updates:
			if !ok {
				if err := write(); err != nil || ctx.Err() != nil {
					return err
				}
				return nodes.Failure()
			}
			announce(u, notify)
			nodes.Record(u)
			pending = append(pending, u)
		case <-tick.C:
			if err := write(); err != nil {
				return err
			}
		}
	}
}
