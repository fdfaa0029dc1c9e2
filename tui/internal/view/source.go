package view

import (
	"context"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/explain/why"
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

	client.StatusReader
	client.MapReader
	client.PolicyReader
	client.EventReader
	client.Tracer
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
	source := withModes{Source: c.Source()}
	for _, node := range c.Nodes() {
		source.statuses = append(source.statuses, node.Status)
		if node.Err == nil {
			up = append(up, node.Name)
		}
	}
	if only, err := c.Source().Only(up...); err == nil {
		source.Source = only
	}
	return source
}

// withModes is a Source whose models know which nodes are in audit mode.
type withModes struct {
	Source
	statuses []*nodev1.StatusResponse
}

func (s withModes) Model(ctx context.Context, pods ...string) (*policy.Model, error) {
	model, err := s.Source.Model(ctx, pods...)
	if err != nil {
		return nil, err
	}
	return why.WithModes(model, s.statuses), nil
}
