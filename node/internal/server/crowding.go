//go:build linux

package server

import (
	"fmt"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
	"github.com/juneau-top/juneau-top/trace"
)

// Crowding names the Pods that get no more conntrack entries, and warns of those
// that have ever lacked one. It reads that from the counters, which outlast the agent.
func Crowding(dp *bpf.Datapath, state *enforce.State, conntrack sweep.Census) ([]*nodev1.Problem, error) {
	var problems []*nodev1.Problem
	for _, ep := range state.Endpoints {
		if held := conntrack.ByEndpoint[ep.ID]; conntrack.Entries >= state.Share.Crowded && held+2 > state.Share.Entries {
			problems = append(problems, &nodev1.Problem{Object: ep.Name.Ref().String(), Message: fmt.Sprintf(
				"holds %d conntrack entries of a crowded table, where its share is %d: its new flows are not tracked, so their replies may be denied",
				held, state.Share.Entries)})
		}
		var untracked, denied uint64
		var last time.Duration
		for _, hook := range []bpf.Hook{bpf.HookPodEgress, bpf.HookPodIngress} {
			counts, err := counter.Read(dp, ep.ID, hook)
			if err != nil {
				return nil, err
			}
			untracked += counts.Steps[uint32(trace.ConntrackFull)]
			denied += counts.Steps[uint32(trace.ConntrackLost)]
			last = max(last, counts.NoRoom)
		}
		if untracked+denied > 0 {
			problems = append(problems, &nodev1.Problem{Object: ep.Name.Ref().String(), Warning: true, Message: fmt.Sprintf(
				"conntrack lacked room, last %s ago (flows untracked: %s, replies denied: %s): raise --conntrack-entries",
				(bpfmap.Now() - last).Round(time.Second), text.Number(untracked), text.Number(denied))})
		}
	}
	return problems, nil
}
