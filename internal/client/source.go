package client

import (
	"context"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// These interfaces divide what a [Cluster] answers, so that a command or a view
// takes only what it reads, and a recording can stand in for live nodes.

// StatusReader reads the nodes' state, and how it has changed.
type StatusReader interface {
	Status(context.Context) Results[*nodev1.StatusResponse]
	Epochs(context.Context) Results[[]*nodev1.Epoch]
}

// MapReader reads the nodes' maps.
type MapReader interface {
	Maps(context.Context) Results[[]*nodev1.Map]
	Dump(context.Context, *nodev1.DumpMapRequest) Results[*maptable.Table]
}

// PolicyReader reads the objects in force, and how often their rules have decided.
type PolicyReader interface {
	Model(ctx context.Context, pods ...string) (*policy.Model, error)
	RuleHits(context.Context) Results[[]*nodev1.RuleHits]
}

// EventReader reads the nodes' events.
type EventReader interface {
	History(context.Context, EventQuery) Results[*nodev1.EventBatch]
	Follow(context.Context, EventQuery) *Stream
}

// Tracer finds Pods, and traces and probes between them.
type Tracer interface {
	Pods(context.Context) ([]*nodev1.Pod, error)
	Pod(ctx context.Context, name string) (*nodev1.Pod, error)
	Resolve(context.Context, Selector) (Selector, error)
	Trace(context.Context, Selector) (*Stream, error)
	Probe(context.Context, Selector) (*nodev1.ProbeResponse, error)
}
