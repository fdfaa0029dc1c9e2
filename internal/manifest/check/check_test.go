package check

import (
	"strings"
	"testing"
)

const shadowed = `apiVersion: juneau.loutres.me/v1alpha1
kind: NetworkACL
metadata: {name: a}
spec:
  vpc: default
  ingress:
    - {priority: 20, action: deny, protocol: tcp}
    - {priority: 10, action: allow}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: Subnet
metadata: {name: s}
spec: {vpc: default, cidr: 10.0.0.0/24, networkACL: a}
`

const missingGroup = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  template:
    metadata:
      annotations: {juneau.loutres.me/security-groups: gone}
`

func TestFindingsArePrintedOnceAtTheirLine(t *testing.T) {
	for _, tc := range []struct {
		text, want string
		failed     bool
	}{
		{shadowed, `warning: <stdin>:7: NetworkACL/a: spec.ingress[0]: rule 20 never decides: rule 10 matches all of its traffic first, so traffic that it denies is allowed
0 errors, 1 warning in 1 Subnet, 1 NetworkACL
`, false},
		{missingGroup, `error: <stdin>:8: Deployment/default/web: spec.template.metadata.annotations[juneau.loutres.me/security-groups]: SecurityGroup gone does not exist: all traffic of the Pod is denied
1 error, 0 warnings in 3 Pods
`, true},
		{"a: b", "error: <stdin>:1: kind: is required\n1 error: the manifests do not load\n", true},
	} {
		var out, notices strings.Builder
		result := Run([]string{"-"}, strings.NewReader(tc.text))
		if err := result.WriteText(&out, &notices); err != nil || out.String() != tc.want {
			t.Errorf("got (%v):\n%swant:\n%s", err, &out, tc.want)
		}
		if result.Failed(false) != tc.failed || !result.Failed(true) {
			t.Errorf("failed %t, and when strict %t, for:\n%s", result.Failed(false), result.Failed(true), &out)
		}
	}
}

func TestJSONHasOneObjectPerFindingAndNoNotices(t *testing.T) {
	var out, notices strings.Builder
	err := Run([]string{"-"}, strings.NewReader(shadowed+"---\n{apiVersion: v1, kind: ConfigMap}")).WriteJSON(&out, &notices)
	const want = `{"severity":"warning","code":"shadowed","file":"<stdin>","line":7,"object":"NetworkACL/a","field":"spec.ingress[0]","message":`
	if err != nil || !strings.HasPrefix(out.String(), want) || strings.Count(out.String(), "\n") != 1 || !strings.Contains(notices.String(), "skipped") {
		t.Errorf("got (%v):\n%s%s", err, &out, &notices)
	}
}
