//go:build linux

package server

import (
	"fmt"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
)

// Crowding names the Pods that get no more conntrack entries.
func Crowding(state *enforce.State, conntrack sweep.Census) []*nodev1.Problem {
	if conntrack.Entries < state.Share.Crowded {
		return nil
	}
	var problems []*nodev1.Problem
	for _, ep := range state.Endpoints {
		if held := conntrack.ByEndpoint[ep.ID]; held+2 > state.Share.Entries {
			problems = append(problems, &nodev1.Problem{Object: ep.Name.Ref().String(), Message: fmt.Sprintf(
				"holds %d conntrack entries of a crowded table, where its share is %d: its new flows are not tracked, so their replies may be denied",
				held, state.Share.Entries)})
		}
	}
	return problems
}
