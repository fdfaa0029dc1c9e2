package client

import (
	"context"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// FlowQuery selects the period that flows are counted over.
type FlowQuery struct {
	// Since is rounded down to a minute. Zero asks for all that the nodes have kept.
	Since time.Time
}

// FlowReader reads who talked to whom. Package traffic merges the nodes' reports.
type FlowReader interface {
	Flows(context.Context, FlowQuery) Results[*nodev1.FlowReport]
}

// Flows asks every node for the flows of its Pods. The reports stay whole, since only their merger
// shows where a Service led. The scope learns of their Pods, so that [Scope.HasFlow] can narrow the result.
func (c *Cluster) Flows(ctx context.Context, query FlowQuery) Results[*nodev1.FlowReport] {
	return askAll(ctx, c.nodes, listTimeout, func(ctx context.Context, s session) (*nodev1.FlowReport, error) {
		var since int64
		if !query.Since.IsZero() {
			since = query.Since.Add(s.offset).UnixNano()
		}
		report, err := s.flows(ctx, since)
		if err != nil {
			return nil, err
		}
		report.Since, report.Until = s.local(report.GetSince()), s.local(report.GetUntil())
		if c.scope.Selector() == "" {
			return report, nil
		}
		return report, s.meet(ctx, c.scope, podsOf(nil, report.GetFlows()))
	})
}

// flows returns the node's report, with the times of its clock.
func (s session) flows(ctx context.Context, since int64) (*nodev1.FlowReport, error) {
	stream, err := s.ListFlows(ctx, &nodev1.ListFlowsRequest{Since: since})
	if err != nil {
		return nil, err
	}
	report := &nodev1.FlowReport{}
	return report, drain(stream, func(part *nodev1.FlowReport) error {
		report.Since, report.Until = part.GetSince(), part.GetUntil()
		report.Flows = append(report.Flows, part.GetFlows()...)
		return nil
	})
}
