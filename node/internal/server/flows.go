//go:build linux

package server

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text"
)

// flowsPerMessage keeps a message far below gRPC's limit.
const flowsPerMessage = 256

// ListFlows implements nodev1.NodeServer.
func (s *Server) ListFlows(req *nodev1.ListFlowsRequest, stream grpc.ServerStreamingServer[nodev1.FlowReport]) error {
	if err := s.ready(); err != nil {
		return err
	}
	report, err := s.Flows.Report(time.Unix(0, req.GetSince()))
	if err != nil {
		return err
	}
	// Even a report without flows is sent, for its period.
	for rest := report.GetFlows(); ; {
		n := min(len(rest), flowsPerMessage)
		err := stream.Send(&nodev1.FlowReport{Since: report.GetSince(), Until: report.GetUntil(), Flows: rest[:n]})
		if rest = rest[n:]; err != nil || len(rest) == 0 {
			return err
		}
	}
}

// flowOverflows warns of the Pods whose flows did not all get rows of their own.
func (s *Server) flowOverflows() (problems []*nodev1.Problem) {
	if s.Flows == nil {
		return nil
	}
	summed := s.Flows.Overflows()
	for _, pod := range slices.Sorted(maps.Keys(summed)) {
		problems = append(problems, &nodev1.Problem{Object: pod.Ref().String(), Warning: true, Message: fmt.Sprintf(
			"has lately had too many peers and ports to list: juneau-top flows sums %s as (others)", text.Count(summed[pod], "flow"))})
	}
	return problems
}
