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
		request := &nodev1.ListFlowsRequest{}
		if !query.Since.IsZero() {
			request.Since = query.Since.Add(s.offset).UnixNano()
		}
		stream, err := s.ListFlows(ctx, request)
		if err != nil {
			return nil, err
		}
		report := &nodev1.FlowReport{}
		err = drain(stream, func(part *nodev1.FlowReport) error {
			report.Since, report.Until = s.local(part.GetSince()), s.local(part.GetUntil())
			report.Flows = append(report.Flows, part.GetFlows()...)
			return nil
		})
		if err != nil || c.scope.Selector() == "" {
			return report, err
		}
		var pods []string
		for _, f := range report.GetFlows() {
			for _, end := range append([]*nodev1.FlowEnd{f.GetSrc(), f.GetDst()}, f.GetBackends()...) {
				pods = append(pods, end.GetPod())
			}
		}
		return report, s.meet(ctx, c.scope, pods)
	})
}
