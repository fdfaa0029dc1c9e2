package suggest

import (
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Policy checks each suggestion against the evaluator, so a rule that misses a translated flow is an error.
func TestTranslatedFlowsBecomeRules(t *testing.T) {
	bundle, err := manifest.Load([]string{"../explain/reach/testdata/vpc.yaml"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	own, shared := logLine("pod_egress", "t/web", "10.96.0.1", 80), logLine("pod_egress", "t/web", "10.96.0.3", 80)
	called := logLine("pod_ingress", "t/web", "t/auth", 8080)
	for _, c := range []struct {
		kind policy.Kind
		pod  policy.PodName
		log  string
		want []string
	}{
		{policy.KindNetworkPolicy, "t/web", own + shared, []string{"{app: api}", "{app: auth}", "port: 8080"}},
		{policy.KindSecurityGroup, "t/web", own, []string{"t-api-observed", "port: 8080"}},
		{policy.KindSecurityGroup, "t/web", shared, []string{"10.96.0.3/32"}},
		{policy.KindNetworkPolicy, "t/auth", called, []string{"{app: web}"}},
		{policy.KindSecurityGroup, "t/auth", called, []string{"10.244.0.50/32", "leased addresses"}},
		{policy.KindSecurityGroup, "t/api", logLine("pod_ingress", "t/web", "t/api", 8080), []string{"192.168.0.1/32", "port: 8081"}},
	} {
		var traffic Traffic
		if err := traffic.ReadLog("log", strings.NewReader(c.log)); err != nil {
			t.Fatal(err)
		}
		s, err := Policy(bundle.Model(), &traffic, Request{Kind: c.kind, Pods: []policy.PodName{c.pod}})
		if err != nil {
			t.Fatalf("%s for %s: %v", c.kind, c.pod, err)
		}
		for _, want := range c.want {
			if !strings.Contains(s.YAML, want) {
				t.Errorf("the %s for %s lacks %q:\n%s", c.kind, c.pod, want, s.YAML)
			}
		}
	}
}
