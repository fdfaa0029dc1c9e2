//go:build linux

package node

import (
	"context"
	"fmt"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/node/internal/flowlog"
)

// flowLogGrace is how long a stopping agent waits for the flow log's disk and collector.
const flowLogGrace = 2 * time.Second

// Check returns what is wrong with the settings, without reading their files.
func (o OTLP) Check() error {
	_, err := flowlog.NewCollector(o.URL, o.HeadersFile, o.CAFile)
	return err
}

// newExporter returns nil if no collector is named.
func newExporter(cfg Config) (*flowlog.Exporter, error) {
	o := cfg.FlowLog.OTLP
	if o.URL == "" {
		return nil, nil //nolint:nilnil // Most agents have none.
	}
	collector, err := flowlog.NewCollector(o.URL, o.HeadersFile, o.CAFile)
	if err != nil {
		return nil, fmt.Errorf("export over OTLP: %w", err)
	}
	return flowlog.NewExporter(cfg.History.Cluster, cfg.Node, collector, cfg.Log), nil
}

// logFlows writes the flow log's file until ctx ends.
func (a *agent) logFlows(ctx context.Context) error {
	if a.FlowLog == nil {
		return nil
	}
	return a.followFlows(ctx, "disk", a.FlowLog.Write, func() { a.FlowLog.Write(nil) })
}

// exportFlows sends the flow log's events to the collector until ctx ends.
func (a *agent) exportFlows(ctx context.Context) error {
	if a.OTLP == nil {
		return nil
	}
	sending, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go a.OTLP.Run(sending)
	return a.followFlows(ctx, "collector", a.OTLP.Write, a.OTLP.Close)
}

// followFlows passes the flow log's events to write until ctx ends, and then calls finish. Each call is one
// more reader of the pipeline, so a slow destination overflows its own queue and holds up nothing else.
func (a *agent) followFlows(ctx context.Context, destination string, write func(*nodev1.EventBatch), finish func()) error {
	done := make(chan error, 1)
	go func() {
		// The stream outlasts ctx: closing the pipeline ends it, once its queue is written.
		request := &nodev1.EventsRequest{Filters: a.cfg.FlowLog.Filters, Follow: true}
		err := a.Pipeline.Events(context.WithoutCancel(ctx), request, func(batch *nodev1.EventBatch) error {
			write(batch)
			return nil
		})
		finish()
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
		a.cfg.Log.Error("stopping without the last lines of the flow log: its " + destination + " is too slow")
	}
	return err
}
