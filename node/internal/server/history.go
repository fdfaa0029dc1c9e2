//go:build linux

package server

import (
	"iter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

// ListHistory implements nodev1.NodeServer.
func (s *Server) ListHistory(req *nodev1.ListHistoryRequest, stream grpc.ServerStreamingServer[nodev1.History]) error {
	q, err := history.ParseQuery(req, time.Now())
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if err := s.ready(); err != nil {
		return err
	}
	// A switch of mode is an edit, which the agent learns of only by looking.
	if err := s.Epochs.FollowMode(); err != nil {
		return err
	}
	// A period with an end gets the same rows as from ClickHouse, which has only folded events.
	whole, err := s.Recorder.Read(stream.Context(), q, req.GetUntil() == 0)
	if err != nil {
		return err
	}
	whole.Cluster = s.Cluster
	return sendHistory(whole, stream.Send)
}

// sendHistory sends an answer in messages of about messageSize.
func sendHistory(whole *nodev1.History, send func(*nodev1.History) error) error {
	covered := whole.GetCoverage()
	if err := send(&nodev1.History{Cluster: whole.GetCluster(), Coverage: &nodev1.Coverage{Since: covered.GetSince(), Until: covered.GetUntil()}}); err != nil {
		return err
	}
	var parts []*nodev1.History
	for gaps := range bySize(covered.GetGaps()) {
		parts = append(parts, &nodev1.History{Coverage: &nodev1.Coverage{Gaps: gaps}})
	}
	for events := range bySize(whole.GetEvents()) {
		parts = append(parts, &nodev1.History{Events: events})
	}
	for flows := range bySize(whole.GetFlows()) {
		parts = append(parts, &nodev1.History{Flows: flows})
	}
	for samples := range bySize(whole.GetSamples()) {
		parts = append(parts, &nodev1.History{Samples: samples})
	}
	for edits := range bySize(whole.GetEdits()) {
		parts = append(parts, &nodev1.History{Edits: edits})
	}
	for objects := range bySize(whole.GetObjects()) {
		parts = append(parts, &nodev1.History{Objects: objects})
	}
	for _, part := range parts {
		if err := send(part); err != nil {
			return err
		}
	}
	return nil
}

// bySize cuts a list of messages wherever their encoding has reached messageSize.
func bySize[M proto.Message](list []M) iter.Seq[[]M] {
	return func(yield func([]M) bool) {
		for rest := list; len(rest) > 0; {
			n := 0
			for size := 0; n < len(rest) && size < messageSize; n++ {
				size += proto.Size(rest[n])
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}
