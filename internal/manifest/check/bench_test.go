package check

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

// apps returns n Deployments, each with a Service and a policy that lets it call the next.
func apps(n, perNamespace int) string {
	var out strings.Builder
	for i := range n {
		fmt.Fprintf(&out, `---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: team-%[1]d, name: app-%[2]d}
spec:
  replicas: 3
  template:
    metadata: {labels: {chart: web, release: app-%[2]d}}
    spec: {containers: [{name: web, image: web, ports: [{name: http, containerPort: 80}]}]}
---
apiVersion: v1
kind: Service
metadata: {namespace: team-%[1]d, name: app-%[2]d}
spec: {selector: {chart: web, release: app-%[2]d}, ports: [{port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: team-%[1]d, name: app-%[2]d}
spec:
  podSelector: {matchLabels: {chart: web, release: app-%[2]d}}
  ingress:
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: team-%[1]d}}}]
  egress:
    - to: [{namespaceSelector: {}, podSelector: {matchLabels: {release: app-%[3]d}}}]
      ports: [{port: http}]
    - ports: [{protocol: UDP, port: 53}]
`, i/perNamespace, i, (i+1)%n)
	}
	return out.String()
}

func TestLoadedManifestsDoNotKeepTheirTrees(t *testing.T) {
	live := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	input := apps(200, 10)
	before := live()
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(input))
	if err != nil {
		t.Fatal(err)
	}
	// The objects and their Pods take about 25 times their text, and the trees as much again.
	if ratio := (live() - before) / len(input); ratio > 36 {
		t.Errorf("the bundle takes %d times the size of its files", ratio)
	}
	runtime.KeepAlive(bundle)
}

func BenchmarkTargetCheck(b *testing.B) {
	for _, perNamespace := range []int{2, 10_000} {
		bench.Growth(b, fmt.Sprintf("check, apps at up to %d a namespace", perNamespace), 500, func(n int) func() {
			input := apps(n, perNamespace)
			return func() {
				if r := Run([]string{"-"}, strings.NewReader(input)); r.Failed(true) {
					b.Fatal(r.findings[0])
				}
			}
		})
	}
}
