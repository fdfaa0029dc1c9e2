package reach_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

func parsed(t *testing.T, s, namespace string) reach.Name {
	t.Helper()
	name, err := reach.ParseName(s, namespace)
	if err != nil {
		t.Fatal(err)
	}
	return name
}

func workloads(t *testing.T) *policy.Model {
	t.Helper()
	workload := func(kind, name, spec string) string {
		return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: %s, metadata: {namespace: shop, name: %s}, spec: {replicas: 2, selector: {matchLabels: {app: %[2]s}},"+
			" template: {metadata: {labels: {app: %[2]s}}, spec: {%s}}}}\n", kind, name, spec)
	}
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(workload("Deployment", "web", "")+workload("StatefulSet", "db", "")+`---
{apiVersion: v1, kind: Node, metadata: {name: a}, status: {addresses: [{type: InternalIP, address: 192.0.2.1}]}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: deploy, name: web}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: exporter, labels: {app: exporter}}, spec: {nodeName: a, hostNetwork: true}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: api}, spec: {selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: shop, name: closed},
 spec: {podSelector: {matchLabels: {statefulset.kubernetes.io/pod-name: db-1}}, policyTypes: [Ingress]}}
`))
	if err != nil {
		t.Fatal(err)
	}
	return bundle.Model()
}

func TestNameStandsForWhatKubectlWouldFind(t *testing.T) {
	m := workloads(t)
	for _, c := range []struct{ name, namespace, want string }{
		{"deploy/web", "shop", "shop/web-0 shop/web-1"},
		{"Deployments.apps/web", "shop", "shop/web-0 shop/web-1"},
		{"statefulset/shop/db", "other", "shop/db-0 shop/db-1"},
		{"deploy/web", "", "deploy/web"},
		{"po/db-1", "shop", "shop/db-1"},
		{"db-1", "shop", "shop/db-1"},
		{"shop/api", "", "svc/shop/api"},
		{"services/api", "shop", "svc/shop/api"},
		{"node/a", "shop", "node/a"},
		{"app in (db,exporter)", "", "shop/db-0 shop/db-1 node/a"},
		{"shop/exporter", "", "node/a"},
		{"app=db", "other", "app=db in other matches no Pod"},
		{"deploy/wbe", "shop", `unknown Deployment "shop/wbe", or it has no Pod now: did you mean deploy/shop/web?`},
		{"deploy/db", "shop", `unknown Deployment "shop/db", or it has no Pod now: did you mean sts/shop/db?`},
		{"svc/api", "", `unknown Service "default/api": did you mean svc/shop/api?`},
		{"delpoy/shop/web", "", `unknown kind "delpoy": did you mean deploy?`},
	} {
		var found reach.Named
		name, err := reach.ParseName(c.name, c.namespace)
		if err == nil {
			found, err = name.Find(m)
		}
		got := text.Join(found.Ends, " ", reach.End.String)
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%s -n %q: got %s, want %s", c.name, c.namespace, got, c.want)
		}
	}
}

func TestAnswerForAWorkloadSaysWhereItsPodsDiffer(t *testing.T) {
	m, port := workloads(t), reach.Port{Protocol: policy.TCP, Number: 80}
	a, err := reach.ExplainAll(m, parsed(t, "deploy/web", "shop"), parsed(t, "sts/db", "shop"), port, 0, false)
	if err != nil || a.Allowed() || !a.Differs() || len(a.Cases) != 2 {
		t.Fatalf("got %+v, %v", a, err)
	}
	if c := a.Cases[0]; c.Pairs != 2 || c.Sources.Len() != 2 || c.Destinations.Len() != 1 || !c.Destinations.Has("shop/db-1") {
		t.Errorf("the dropped pairs are %d, from %v to %v", c.Pairs, c.Sources, c.Destinations)
	}
	if a, err = reach.ExplainAll(m, parsed(t, "deploy/web", "shop"), parsed(t, "svc/api", "shop"), port, 0, false); err != nil || !a.Allowed() || len(a.Cases) != 1 {
		t.Errorf("replicas that are judged alike give %d cases, %v", len(a.Cases), err)
	}
}
