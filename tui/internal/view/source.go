package view

import (
	"context"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Source is all that the console knows of a cluster, so a recording can stand
// in for live nodes. Its methods are those of client.Cluster, and it is safe for
// concurrent use. Name, Nodes, Now and Only do not block.
type Source interface {
	Name() string
	Nodes() []string
	Now() time.Time
	Only(nodes ...string) (Source, error)

	Status(context.Context) client.Results[*nodev1.StatusResponse]
	Epochs(context.Context) client.Results[[]*nodev1.Epoch]
	Dump(context.Context, *nodev1.DumpMapRequest) client.Results[*maptable.Table]
	Maps(context.Context) client.Results[[]*nodev1.Map]
	Model(ctx context.Context, pods ...string) (*policy.Model, error)
	RuleHits(context.Context) client.Results[[]*nodev1.RuleHits]
	History(context.Context, client.EventQuery) client.Results[*nodev1.EventBatch]
	Follow(context.Context, client.EventQuery) *client.Stream
	Pods(context.Context) ([]*nodev1.Pod, error)
	Pod(ctx context.Context, name string) (*nodev1.Pod, error)
	Resolve(context.Context, client.Selector) (client.Selector, error)
	Trace(context.Context, client.Selector) (*client.Stream, error)
	Probe(context.Context, client.Selector) (*nodev1.ProbeResponse, error)
}

// Bounded is a Source whose Nodes may be only some of those that it can reach.
type Bounded interface {
	// Known names them all. Only takes any of them.
	Known() []string
	// Covering puts the named nodes among its Nodes, in place of others.
	Covering(nodes ...string) Source
}

// Answering returns the console's source without the nodes that are away, so
// that one which hangs does not hold up the others. If all are away it keeps them.
func Answering(c Console) Source {
	var up []string
	for _, node := range c.Nodes() {
		if node.Err == nil {
			up = append(up, node.Name)
		}
	}
	if source, err := c.Source().Only(up...); err == nil {
		return source
	}
	return c.Source()
}
