package traffic

import (
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/flow"
)

// OfHistory returns the table of the flows in the nodes' histories that lay in a scope at the time.
// Each cluster is merged by itself, since two may have the same names and addresses.
func OfHistory(results client.Results[*nodev1.History], scope *client.Scope) *Table {
	covered := client.CoverageOf(results)
	all := &Table{Since: covered.Since, Until: covered.Until}
	for cluster, histories := range client.ByCluster(results.Values()) {
		reports := make([]*nodev1.FlowReport, len(histories))
		for i, h := range histories {
			reports[i] = &nodev1.FlowReport{Flows: h.GetFlows()}
		}
		for _, row := range Merge(reports...).Within(scope.AsOf(histories)).Rows {
			row.Cluster = cluster
			all.Rows = append(all.Rows, row)
		}
	}
	slices.SortFunc(all.Rows, func(a, b Row) int { return a.Compare(&b) })
	return all
}

// Within returns a table of the pairs that have an end in a scope.
func (t *Table) Within(scope *client.Scope) *Table {
	if scope == nil {
		return t
	}
	return t.Narrow(func(r *Row, p *Pair) bool { return scope.HasFlow(flow.Flow{From: p.From, To: p.To, Via: r.Service}) })
}

// SpansClusters reports whether the rows are of more than one cluster.
func (t *Table) SpansClusters() bool {
	return slices.ContainsFunc(t.Rows, func(r Row) bool { return r.Cluster != t.Rows[0].Cluster })
}
