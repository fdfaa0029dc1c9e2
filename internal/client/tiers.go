package client

import (
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// TiersIgnored says what is wrong with a node that [IgnoringTiers] returns.
const TiersIgnored = "the agent is too old to enforce cluster policies, and judges its Pods' flows without them: upgrade it"

// HasClusterPolicies reports whether one of the nodes knows of a cluster policy.
func HasClusterPolicies(statuses []*nodev1.StatusResponse) bool {
	return slices.ContainsFunc(statuses, func(s *nodev1.StatusResponse) bool { return s.GetClusterPolicies() > 0 })
}

// IgnoringTiers returns the statuses of the agents that predate cluster policies.
func IgnoringTiers(statuses []*nodev1.StatusResponse) []*nodev1.StatusResponse {
	return slices.DeleteFunc(slices.Clone(statuses), func(s *nodev1.StatusResponse) bool { return s.ClusterPolicies != nil })
}
