//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// BenchmarkTargetLabApply fills a lab of two nodes with Pods, each with a policy of its own, and empties it again.
func BenchmarkTargetLabApply(b *testing.B) {
	kerneltest.Require(b)
	load := func(pods int) *manifest.Bundle {
		var out strings.Builder
		out.WriteString("{apiVersion: v1, kind: Namespace, metadata: {name: default}}\n")
		for i := range pods {
			fmt.Fprintf(&out, `---
{apiVersion: v1, kind: Pod, metadata: {name: app-%[1]d, labels: {app: app-%[1]d}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: app-%[1]d},
 spec: {podSelector: {matchLabels: {app: app-%[1]d}}, ingress: [{from: [{podSelector: {matchLabels: {app: app-%[2]d}}}]}]}}
`, i, (i+1)%pods)
		}
		bundle, err := manifest.Load([]string{"-"}, strings.NewReader(out.String()))
		if err != nil {
			b.Fatal(err)
		}
		return bundle
	}
	empty := load(0)
	l, err := lab.Up(b.Context(), uniqueName(), empty, lab.Options{Agent: bench.Binary(b, "juneau-node"), Temporary: true})
	if err != nil {
		b.Fatal(err)
	}
	defer l.Close()
	bench.Growth(b, "lab apply, Pods", 22, func(pods int) func() {
		full := load(pods)
		return func() {
			if err := errors.Join(l.Apply(b.Context(), full), l.Apply(b.Context(), empty)); err != nil {
				b.Fatal(err)
			}
		}
	})
}
