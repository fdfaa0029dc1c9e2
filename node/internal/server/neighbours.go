//go:build linux

package server

import (
	"maps"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/neighbour"
)

// addNeighbours adds to a status what the agent knows of the programs and nodes around it.
func (s *Server) addNeighbours(reply *nodev1.StatusResponse, state *enforce.State, listNodes bool) {
	reply.PolicyEngines = s.Engines.List()
	if err := s.Installer.Check(state.Endpoints, time.Now()); err != nil {
		reply.Problems = append(reply.Problems, &nodev1.Problem{Object: "juneau-cni", Message: err.Error(), Warning: true})
	}
	if listNodes {
		s.Enforcer.View(func(m *policy.Model) { reply.Nodes = slices.Collect(maps.Keys(m.Nodes)) })
	}
	// Attach refuses these, unless both Pods started at once or before the agent checked.
	for _, ep := range state.Endpoints {
		if ep.Pod == nil || ep.Link.Sandbox.Vpc <= policy.DefaultVpcID || !neighbour.RoutedByPodIP(ep.Link.Name) {
			continue
		}
		s.Enforcer.View(func(m *policy.Model) {
			if err := neighbour.CheckAddress(m, ep.Name, ep.Pod.IPv4(), true); err != nil {
				reply.Problems = append(reply.Problems, &nodev1.Problem{Object: ep.Name.Ref().String(), Message: err.Error()})
			}
		})
	}
}
