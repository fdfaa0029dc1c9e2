package client

import (
	"cmp"
	"context"
	"errors"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history/clickhouse"
)

// Fleet reads the history that agents have sent to ClickHouse. Its times are those of the nodes' clocks.
type Fleet struct {
	Database *clickhouse.Database
	// Cluster is empty for all clusters.
	Cluster string
	// Selects, if set, says which nodes to read.
	Selects func(node string) bool
}

// Past returns a result for each node, or a single one that says why ClickHouse did not answer.
func (f Fleet) Past(ctx context.Context, q PastQuery) (results Results[*nodev1.History]) {
	all, err := f.read(ctx, q)
	if err != nil {
		return append(results, Result[*nodev1.History]{Node: "ClickHouse", Err: err})
	}
	for _, node := range all {
		results = append(results, Result[*nodev1.History]{Node: node.Node, Value: node.History})
	}
	return results
}

func (f Fleet) read(ctx context.Context, q PastQuery) ([]clickhouse.NodeHistory, error) {
	if _, err := q.Check(0); err != nil {
		return nil, err
	}
	cluster, nodes := cmp.Or(f.Cluster, q.Cluster), slices.Clone(q.Nodes)
	if q.Cluster != "" && q.Cluster != cluster {
		return nil, nil
	}
	if f.Selects != nil {
		if len(nodes) == 0 {
			// Without parts, the answer only lists the nodes.
			listed, err := f.Database.Read(ctx, PastQuery{Period: q.Period}.Request(0), nil, cluster)
			if err != nil || len(listed) == 0 {
				return nil, err
			}
			for _, node := range listed {
				nodes = append(nodes, node.Node)
			}
		}
		if nodes = slices.DeleteFunc(nodes, func(node string) bool { return !f.Selects(node) }); len(nodes) == 0 {
			return nil, errors.New("no node of that name has sent history of this period to ClickHouse")
		}
	}
	return f.Database.Read(ctx, q.Request(0), slices.Compact(slices.Sorted(slices.Values(nodes))), cluster)
}
