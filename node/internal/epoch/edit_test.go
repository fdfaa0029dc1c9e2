package epoch

import (
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestChangeOfAClusterPolicyNamesWhatDecides(t *testing.T) {
	guard := func(tier policy.LayerKind, priority int, rules ...string) *policy.ClusterPolicy {
		p := &policy.ClusterPolicy{
			Kind: policy.KindClusterNetworkPolicy, Name: "guard", Tier: tier, Priority: priority,
			Subject: &policy.PodSelector{Namespaces: labels.Everything(), Pods: labels.Everything()},
		}
		p.Rules[policy.Ingress].Stated = true
		for _, text := range rules {
			p.Rules[policy.Ingress].List = append(p.Rules[policy.Ingress].List, policy.Rule{Text: text})
		}
		return p
	}
	before := guard(policy.LayerAdmin, 10, "{a}", "{b}")
	for want, after := range map[string]*policy.ClusterPolicy{
		"tier: Admin → Baseline; priority: 10 → 0": guard(policy.LayerBaseline, 0, "{a}", "{b}"),
		"ingress: -{a} +{c}":                       guard(policy.LayerAdmin, 10, "{b}", "{c}"),
		"ingress: rules reordered":                 guard(policy.LayerAdmin, 10, "{b}", "{a}"),
	} {
		var bump nodev1.Epoch
		describe(&bump, []Edit{{Ref: before.Ref(), Before: before, After: after}})
		if got := bump.GetChanges()[0].GetDetail(); got != want || bump.GetCause() != nodev1.Cause_CAUSE_POLICY {
			t.Errorf("got %q as %s, want %q as a change of policy", got, bump.GetCause(), want)
		}
	}
}

func TestChangeOfANodeNamesItsLabels(t *testing.T) {
	before, after := &policy.Node{Name: "n"}, &policy.Node{Name: "n", Labels: map[string]string{"role": "edge"}}
	if got := (Edit{Ref: before.Ref(), Before: before, After: after}).change().GetDetail(); got != "label role: none → edge" {
		t.Errorf("got %q", got)
	}
}
