package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

const tiered = "testdata/tiers.yaml"

func TestAnswersNameTierObjectAndRule(t *testing.T) {
	for line, want := range map[string][]string{
		"explain t/web t/db --port 80": {
			"↓ Admin tier     ClusterNetworkPolicy guard: rule 0 (web-is-theirs) passes it on", "✓ NetworkPolicy  t/db-in", "floor: not asked", "ALLOWED",
		},
		"explain t/job svc/t/db --port 5432":   {"jobs: rule 1 for backend t/db", "t/db-in: rule 0 (the Admin tier denies first)", "No NetworkPolicy can allow this"},
		"explain t/job t/web --port 80":        {"✗ Baseline tier  ClusterNetworkPolicy floor: rule 0", "A NetworkPolicy can allow this"},
		"explain 10.0.1.99 t/db --port 80":     {"DROPPED by ClusterNetworkPolicy guard", "no known Pod has it"},
		"explain t/web t/db --port 80 -o json": {`"verdict":"pass","allowed":true,"policy":"ClusterNetworkPolicy/guard"`, `"tier":"Admin","rule_name":"web-is-theirs"`},
		"describe pod t/db": {
			"ingress is restricted by ClusterNetworkPolicy guard, NetworkPolicy t/db-in\n", "guard  Admin tier, priority 10", "0 pass  web-is-theirs {", "floor  Baseline tier",
		},
		"matrix --port 80": {"t/job             · ✓ ·"},
	} {
		r := runLine(t.Context(), line+" -f "+tiered, nil)
		for _, part := range want {
			r.want(t, exitDone, part, "")
		}
	}
}

func TestPreviewOfDeletingAClusterPolicy(t *testing.T) {
	for name, want := range map[string]string{
		"guard": "Opens nothing",
		// 10.0.0.0/8 begins with the Pod ranges, whose free addresses the rule for db denies on every port.
		"jobs":  "Opens 2 paths\n  to 10.0.0.0/8  tcp/22      from t/job\n  to node/cp     everything  from t/job\n",
		"floor": "Opens 1 path\n  to t/web  everything but tcp/22  from t/job\n",
	} {
		runLine(t.Context(), "preview --base "+tiered+" --delete cnp/"+name, nil).want(t, exitDone, want, "")
	}
}

// tenants writes a cluster of Deployments with ten Pods and a NetworkPolicy each, ten to a namespace.
func tenants(t testing.TB, pods int) string {
	var b strings.Builder
	for i := range pods / 100 {
		fmt.Fprintf(&b, "---\n{apiVersion: v1, kind: Node, metadata: {name: n%d}, spec: {podCIDR: 10.%d.%d.0/24}, status: {addresses: [{type: InternalIP, address: 172.16.%[2]d.%[3]d}]}}\n", i, i/250, i%250+1)
	}
	for i := range pods {
		namespace, app := i/100, i/10%10
		fmt.Fprintf(&b, "---\n{apiVersion: v1, kind: Pod, metadata: {name: a%d-%d, namespace: t%d, labels: {app: a%[1]d}}, spec: {nodeName: n%[3]d}, status: {podIP: 10.%d.%d.%d}}\n",
			app, i%10, namespace, namespace/250, namespace%250+1, i%100+2)
		if i%10 == 0 {
			fmt.Fprintf(&b, "---\n{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a%d, namespace: t%d}, "+
				"spec: {podSelector: {matchLabels: {app: a%[1]d}}, ingress: [{from: [{podSelector: {matchLabels: {app: a%[3]d}}}]}]}}\n", app, namespace, (app+1)%10)
		}
	}
	return manifestOf(t, b.String())
}

func manifestOf(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "objects.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const (
	closeOneApp = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a0, namespace: t0}, spec: {podSelector: {matchLabels: {app: a0}}}}`
	shunOneApp  = `{apiVersion: policy.networking.k8s.io/v1beta1, kind: ClusterNetworkPolicy, metadata: {name: shun}, spec: {tier: Admin, priority: 1, subject: {namespaces: {}},
  ingress: [{action: Deny, from: [{pods: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: t0}}, podSelector: {matchLabels: {app: a1}}}}]}]}}`
	// closedOnePath is what either of them does.
	closedOnePath = "Closes 1 path\n  to t0/a0  everything  from t0/a1\n"
)

func TestManyPodsArePreviewedAndTheirMatrixIsRefused(t *testing.T) {
	base := tenants(t, maxTextRows+100)
	for _, change := range []string{closeOneApp, shunOneApp} {
		runLine(t.Context(), "preview --base "+base+" -f "+manifestOf(t, change), nil).want(t, exitDone, closedOnePath, "")
	}
	runLine(t.Context(), "matrix --port 80 --pods -f "+base, nil).want(t, exitFailed, "", "2,100 Pods is too large to print, and the limit is 2,000: narrow it with -n")
	runLine(t.Context(), "matrix --port 80 --pods -n t3 -f "+base, nil).want(t, exitDone, "100 t3/a9-9", "")
}

// timed returns a function that runs a command, checks what it prints, and returns the seconds that it took.
func timed(b *testing.B, line, want string) func() float64 {
	return func() float64 {
		start := time.Now()
		if r := runLine(b.Context(), line, nil); !strings.Contains(r.stdout, want) {
			b.Fatalf("%s printed:\n%s%s", line, r.stdout, r.stderr)
		}
		return time.Since(start).Seconds()
	}
}

// BenchmarkTargetPreview sets the preview of one policy beside a command that only loads the same Pods.
func BenchmarkTargetPreview(b *testing.B) {
	for _, pods := range []int{17_000, 170_000} {
		base := tenants(b, pods)
		for _, c := range [][2]string{{"a NetworkPolicy", closeOneApp}, {"a cluster policy for every Pod", shunOneApp}} {
			bench.Row{
				Name: fmt.Sprintf("preview of %s among %d Pods, against loading them", c[0], pods), Unit: "s", Rounds: 1, Target: bench.AtMost(1.5),
				Subject:   timed(b, "preview --base "+base+" -f "+manifestOf(b, c[1]), closedOnePath),
				Reference: timed(b, "describe vpc default -f "+base, "Vpc default"),
			}.Run(b)
		}
	}
}
