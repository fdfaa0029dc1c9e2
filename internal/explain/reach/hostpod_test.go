package reach

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestSelectorOfHostNetworkPodsIsToldWhyItMatchesNothing(t *testing.T) {
	const manifests = `
{apiVersion: v1, kind: Node, metadata: {name: a}, status: {addresses: [{type: InternalIP, address: 192.0.2.1}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: b}, status: {addresses: [{type: InternalIP, address: 192.0.2.2}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {nodeName: a}, status: {podIP: 10.244.0.5}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: edge}, spec: {template: {metadata: {labels: {app: edge}}, spec: {hostNetwork: true}}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web},
 spec: {podSelector: {matchLabels: {app: web}}, ingress: [{from: [{podSelector: {matchLabels: {app: edge}}}]}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: edge}, spec: {podSelector: {matchLabels: {app: edge}}}}
`
	const reason = "their node's network, which selectors do not match"
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(manifests))
	if err != nil {
		t.Fatal(err)
	}
	m := bundle.Model()
	if pod := m.HostPods["default/edge-b"]; pod == nil || pod.Node != "b" || pod.Workload != "DaemonSet/default/edge" {
		t.Fatalf("the hostNetwork Pods are %v", m.HostPods)
	}
	if findings := fmt.Sprint(m.Check()); strings.Count(findings, reason) != 2 || strings.Contains(findings, "no Pod") {
		t.Errorf("check finds %s", findings)
	}

	fromNode := flow.Flow{From: flow.End{Addr: netip.MustParseAddr("192.0.2.2")}, To: flow.End{Pod: "default/web", Addr: m.Pods["default/web"].IPv4(), Port: 80}, Protocol: policy.TCP}
	answer, _ := why.Ask(m, fromNode, policy.Ingress, false)
	if got := fmt.Sprint(answer.Rulings[len(answer.Rulings)-1].Closest); !strings.Contains(got, "default/edge-b uses its node's network") {
		t.Errorf("explain says %s", got)
	}
}
