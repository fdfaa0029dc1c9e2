package clienttest

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

// Remember adds records to the agent's history. Their times are on its clock.
func (a *Agent) Remember(records ...history.Record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.records = append(a.records, records...)
}

// ListHistory answers from the records. Without any, the agent answers like a version that lacks the call.
func (a *Agent) ListHistory(r *nodev1.ListHistoryRequest, stream grpc.ServerStreamingServer[nodev1.History]) error {
	a.mu.Lock()
	records := a.records
	a.mu.Unlock()
	if records == nil {
		return a.UnimplementedNodeServer.ListHistory(r, stream)
	}
	q, err := history.ParseQuery(r, time.Now().Add(a.Skew))
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	answer := history.NewAnswer(q, a.Name, 0)
	for _, record := range records {
		answer.Add(record)
	}
	return stream.Send(answer.History())
}
