//go:build linux

package server

import (
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/trace"
)

// addKernelDrops adds the drop watcher to a status that has its endpoints: its counts, or what it misses.
func (s *Server) addKernelDrops(reply *nodev1.StatusResponse) (err error) {
	if problem := s.WatcherProblem.Load(); problem != nil {
		reply.Problems = append(reply.Problems, problem)
	}
	if !s.Watching.Load() {
		return nil
	}
	if reply.DropWatcher, err = describeProgram("watch_drops", s.Watcher.Program(), 1); err != nil {
		return err
	}
	if err := s.Watcher.AcceptQueueLimit(); err != nil {
		reply.AcceptQueueLimit = err.Error()
	}
	counts, err := s.Pipeline.KernelDrops()
	if err != nil {
		return err
	}
	byID := map[uint32]*nodev1.Endpoint{}
	for _, ep := range reply.GetEndpoints() {
		if ep.GetId() != 0 {
			byID[ep.GetId()] = ep
		}
	}
	for _, count := range counts {
		ep := byID[count.Endpoint]
		if ep == nil {
			continue
		}
		if ep.KernelDrops == nil {
			ep.KernelDrops = map[string]uint64{}
		}
		ep.KernelDrops[count.Reason] += count.Packets
		ep.Drops[uint32(trace.KernelDrop)] += count.Packets
		ep.Reasons[uint32(trace.KernelDrop)] += count.Packets
	}
	return nil
}

// withoutOutcomes returns a batch with only the steps in which the hooks judge and forward packets.
func withoutOutcomes(batch *nodev1.EventBatch) *nodev1.EventBatch {
	isOutcome := func(e *nodev1.Event) bool { return event.IsFault(e) || event.ReasonOf(e).Kind == event.Connect }
	return &nodev1.EventBatch{Events: slices.DeleteFunc(slices.Clone(batch.GetEvents()), isOutcome), Losses: batch.GetLosses()}
}
