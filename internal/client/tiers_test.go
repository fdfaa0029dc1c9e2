package client

import (
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestAgentThatIgnoresClusterPoliciesIsNamedAndNotAskedForTheObjects(t *testing.T) {
	guard := &policy.ClusterPolicy{Kind: policy.KindClusterNetworkPolicy, Name: "guard", Tier: policy.LayerAdmin, Subject: &policy.PodSelector{Namespaces: labels.Everything(), Pods: labels.Everything()}}
	for count, objects := range [][]policy.Object{nil, {guard}} {
		older := &clienttest.Agent{Name: "a", NoTiers: true}
		newer := &clienttest.Agent{Name: "b", Objects: objects, State: &nodev1.StatusResponse{ClusterPolicies: new(uint32(count))}}
		older.Start(t)
		newer.Start(t)
		c := connect(t, older, newer)

		statuses := c.Status(t.Context()).Values()
		if len(statuses) != 2 || len(statuses[0].GetProblems()) != count || len(statuses[1].GetProblems()) != 0 {
			t.Errorf("with %d cluster policies, got %v, want as many problems on the node a, and none on b", count, statuses)
		}
		if model, err := c.Model(t.Context()); err != nil || len(model.ClusterPolicies) != count {
			t.Errorf("got %v and %v, want a model with %d cluster policies", model, err, count)
		}
	}
}
