package client

import (
	"context"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/maptable"
)

// Maps asks every node for its maps.
func (c *Cluster) Maps(ctx context.Context) Results[[]*nodev1.Map] {
	return askAll(ctx, c.nodes, listTimeout, func(ctx context.Context, s session) ([]*nodev1.Map, error) {
		list, err := s.ListMaps(ctx, &nodev1.ListMapsRequest{})
		return list.GetMaps(), err
	})
}

// Dump asks every node for the rows of a map. The limit holds for each node.
func (c *Cluster) Dump(ctx context.Context, request *nodev1.DumpMapRequest) Results[*maptable.Table] {
	return askAll(ctx, c.nodes, listTimeout, func(ctx context.Context, s session) (*maptable.Table, error) {
		stream, err := s.DumpMap(ctx, request)
		if err != nil {
			return nil, err
		}
		table, err := maptable.Read(s.node, stream)
		if err != nil {
			return nil, err
		}
		table.Time = table.Time.Add(-s.offset)
		return table, nil
	})
}
