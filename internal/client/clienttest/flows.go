package clienttest

import (
	"google.golang.org/grpc"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// SetFlows sets the answer to ListFlows.
func (a *Agent) SetFlows(report *nodev1.FlowReport) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.flows = report
}

// ListFlows sends the report of SetFlows, whatever the period. Without one, the
// agent answers like a version that lacks the call.
func (a *Agent) ListFlows(r *nodev1.ListFlowsRequest, stream grpc.ServerStreamingServer[nodev1.FlowReport]) error {
	a.mu.Lock()
	report := a.flows
	a.mu.Unlock()
	if report == nil {
		return a.UnimplementedNodeServer.ListFlows(r, stream)
	}
	return stream.Send(report)
}
