//go:build linux

package node

import (
	"context"
	"fmt"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// flowLogGrace is how long a stopping agent waits for the flow log's disk.
const flowLogGrace = 2 * time.Second

// logFlows writes the flow log until ctx ends. It is one more reader of the
// pipeline, so a slow disk overflows its queue and holds up nothing else.
func (a *agent) logFlows(ctx context.Context) error {
	if a.FlowLog == nil {
		return nil
	}
	done := make(chan error, 1)
	go func() {
		// The stream outlasts ctx: closing the pipeline ends it, once its queue is written.
		request := &nodev1.EventsRequest{Filters: a.cfg.FlowLog.Filters, Follow: true}
		err := a.Pipeline.Events(context.WithoutCancel(ctx), request, func(batch *nodev1.EventBatch) error {
			a.FlowLog.Write(batch)
			return nil
		})
		a.FlowLog.Write(nil)
		done <- err
	}()

	select {
	case err := <-done:
		if err != nil && ctx.Err() == nil {
			return fmt.Errorf("follow events for the flow log: %w", err)
		}
		return nil
	case <-ctx.Done():
	}
	err := a.Pipeline.Close()
	select {
	case <-done: // The stream can only fail for having been stopped.
	case <-time.After(flowLogGrace):
		a.cfg.Log.Error("stopping without the last lines of the flow log: its disk is too slow")
	}
	return err
}
