//go:build linux

package server

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// addRemoteClusters says how current each remote cluster's Pods are at the reply's time, and warns of what is amiss.
func addRemoteClusters(reply *nodev1.StatusResponse, m *policy.Model) {
	now := time.Unix(0, reply.GetTime())
	for _, name := range slices.Sorted(maps.Keys(m.RemoteClusters)) {
		c := m.RemoteClusters[name]
		state := &nodev1.RemoteClusterState{Name: name, Stale: c.Stale(now), Fault: c.Fault}
		if !c.Synced.IsZero() {
			state.Synced = c.Synced.UnixNano()
		}
		for namespace, pods := range m.Externals {
			if strings.HasPrefix(namespace, name+"/") {
				state.Pods += uint32(len(pods))
			}
		}
		reply.RemoteClusters = append(reply.RemoteClusters, state)
		if warning := remoteWarning(c, now); warning != "" {
			reply.Problems = append(reply.Problems, &nodev1.Problem{Object: c.Ref().String(), Message: warning, Warning: true})
		}
	}
}

func remoteWarning(c *policy.RemoteCluster, now time.Time) string {
	cause := cmp.Or(c.Fault, "the controller gives no cause, so check that it runs")
	switch {
	case c.Synced.IsZero():
		return "has never been mirrored: " + cause
	case c.Stale(now):
		return fmt.Sprintf("its Pods count as they were %v ago: %s", now.Sub(c.Synced).Round(time.Second), cause)
	}
	return c.Fault
}
