package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDescribeShowsWhatApplies(t *testing.T) {
	const demo = " -f ../../internal/lab/demo/shop.yaml -f ../../internal/lab/demo/storefront.yaml"
	for line, want := range map[string][]string{
		"pod shop/db": {
			"Pod shop/db  10.0.2.10, on worker-2", "ingress is restricted by NetworkACL db-acl, SecurityGroup db-sg", "egress is open",
			"├─ Vpc shop", "└─ Subnet shop-data  10.0.2.0/24", "└─ NetworkACL db-acl", "ingress  50 deny ", "└─ SecurityGroup db-sg", "Only the API may query",
		},
		"pod dns -n ops": {"ingress is open", "NetworkPolicy ops/dns-in", "not enforced", "Service ops/dns", "udp/53 leads to the Pod's udp/53"},
		"vpc shop":       {"5 Pods", "Subnet shop-app  10.0.1.0/24, 4 Pods", "NetworkACL db-acl", "SecurityGroup web-sg  1 Pod"},
		"subnet shop-data -o json": {
			`{"kind":"Subnet","name":"shop-data","cidr":"10.0.2.0/24","pods":1,`, `"children":[{"kind":"Vpc"`, `"number":50,"deny":true`, `{"kind":"Pod","name":"shop/db"`,
		},
		"svc storefront-production/payments": {
			"10.96.1.24", "Port tcp/443", "Backend 10.244.2.24:8443  storefront-production/storefront-payment-gateway-84b6d9fc57-t6gxd",
			"NetworkPolicy storefront-production/payment-gateway-only-from-checkout",
		},
		"pod storefront-production/storefront-web-frontend-696b7c8d9f-x2k4q -o yaml": {"workload: Deployment/storefront-production/storefront-web-frontend"},
	} {
		r := runLine(t.Context(), "describe "+line+demo, nil)
		rest := r.stdout
		for _, part := range want {
			var found bool
			if _, rest, found = strings.Cut(rest, part); !found {
				t.Errorf("%s: %q is missing or out of order in:\n%s%s", line, part, r.stdout, r.stderr)
				break
			}
		}
	}
	runLine(t.Context(), "describe pod shop/bd"+demo, nil).want(t, exitFailed, "", "shop/db")
	runLine(t.Context(), "describe pdo shop/db", nil).want(t, exitUsage, "", "pod")
}

func TestDescribeKnowsAHostNetworkPod(t *testing.T) {
	file := filepath.Join(t.TempDir(), "host.yaml")
	const manifest = `{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {addresses: [{type: InternalIP, address: 192.0.2.1}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: exporter, namespace: ops}, spec: {hostNetwork: true, nodeName: n1}}
`
	if err := os.WriteFile(file, []byte(manifest), 0o600); err != nil {
		t.Fatal(err)
	}
	runLine(t.Context(), "describe pod ops/exporter -f "+file, nil).want(t, exitDone, "192.0.2.1, on n1\n   uses its node's network", "")
	runLine(t.Context(), "describe pod ops/exportr -f "+file, nil).want(t, exitFailed, "", "ops/exporter")
}

func TestAnswersSayWhatAVpcHasAndLacks(t *testing.T) {
	for line, want := range map[string]string{
		"describe pod t/web":                      "leased 10.244.0.50",
		"describe pod t/api":                      "tcp/80 leads to the Pod's tcp/8080",
		"describe pod t/red":                      "has no way out, since Vpc red has no RouteTable red",
		"describe subnet blue":                    "leads out through NATGateway blue",
		"describe vpc blue":                       "is shared by Vpc default",
		"describe vpc red":                        "spec.service.consume is not set",
		"describe svc t/api":                      "Backend 10.1.0.20:8080  t/api",
		"describe svc t/auth":                     "is shared with Vpc blue",
		"explain t/red svc/t/auth --port 80":      "DROPPED by Vpc red\nSet spec.service.consume",
		"explain t/web 1.1.1.1 --port 80 -o json": `"sent_as":"10.244.0.50"`,
	} {
		runLine(t.Context(), line+" -f ../../internal/explain/reach/testdata/vpc.yaml", nil).want(t, exitDone, want, "")
	}
}
