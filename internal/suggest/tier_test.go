package suggest

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestSuggestionsTellOfTheTiers(t *testing.T) {
	app := func(name string) *policy.PodSelector {
		return &policy.PodSelector{Namespaces: labels.Everything(), Pods: labels.Set{"app": name}.AsSelector()}
	}
	guard := func(tier policy.LayerKind, subject string, dir policy.Direction, action policy.Action) policy.Object {
		p := &policy.ClusterPolicy{Kind: policy.KindClusterNetworkPolicy, Name: "guard", Tier: tier, Subject: app(subject)}
		p.Rules[dir] = policy.Rules{Stated: true, List: []policy.Rule{{Action: action}}}
		return p
	}
	isolated := &policy.NetworkPolicy{Namespace: "shop", Name: "all", Selector: labels.Everything(), Rules: [2]policy.Rules{policy.Egress: {Stated: true}}}
	const admin, baseline = policy.LayerAdmin, policy.LayerBaseline
	const denied = "no NetworkPolicy can admit what ClusterNetworkPolicy/guard denies in the Admin tier (ask the cluster's administrators): shop/api → 10.96.0.5 tcp/5000"
	for name, c := range map[string]struct {
		objects []policy.Object
		group   bool
		want    string
	}{
		"Admin Deny":                {objects: []policy.Object{guard(admin, "api", policy.Egress, policy.Deny)}, want: denied},
		"Admin Deny at the backend": {objects: []policy.Object{guard(admin, "db", policy.Ingress, policy.Deny)}, want: denied},
		"Admin Pass":                {objects: []policy.Object{guard(admin, "api", policy.Egress, policy.Pass)}},
		"Baseline Deny": {
			objects: []policy.Object{guard(baseline, "api", policy.Egress, policy.Deny)},
			want:    "NetworkPolicy/shop/api-observed takes the egress of its Pods out of the Baseline tier, and so out of the Deny rules of: ClusterNetworkPolicy/guard",
		},
		"Baseline Deny that is not asked today": {objects: []policy.Object{guard(baseline, "api", policy.Egress, policy.Deny), isolated}},
		"Baseline Deny under a group": {
			objects: []policy.Object{guard(baseline, "api", policy.Egress, policy.Deny)}, group: true,
			want: "another layer, ClusterNetworkPolicy/guard, denies: shop/api → 10.96.0.5 tcp/5000",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var traffic Traffic
			if err := traffic.ReadLog("log", strings.NewReader(out("10.96.0.5", 5000))); err != nil {
				t.Fatal(err)
			}
			r := Request{Pods: []policy.PodName{api}, Kind: policy.KindNetworkPolicy}
			if c.group {
				r.Kind = policy.KindSecurityGroup
			}
			s, err := Policy(policy.NewModel(append(model(t).Objects(), c.objects...)...), &traffic, r)
			if err != nil {
				t.Fatal(err)
			}
			got := ""
			for _, warning := range s.Warnings {
				if strings.Contains(warning, "guard") {
					got += warning
				}
			}
			if got != c.want {
				t.Errorf("got the warning %q, want %q", got, c.want)
			}
		})
	}
}
