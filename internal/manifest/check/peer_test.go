package check

import (
	"fmt"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

func juneau(kind, metadata, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: juneau.loutres.me/v1alpha1, kind: %s, metadata: {%s}, spec: {%s}}\n", kind, metadata, spec)
}

func machine(name, labels, address string) string {
	return juneau("ExternalWorkload", "namespace: shop, name: "+name+", labels: {"+labels+"}", "addresses: ["+address+"], ports: [{name: metrics, port: 9100}]")
}

func statement(subject, resource, action string) string {
	return fmt.Sprintf("{effect: allow, subjects: [%q], resources: [%q], actions: [%s]}, ", subject, resource, action)
}

func access(name string, isolate bool, statements string) string {
	return juneau("AccessControlPolicy", "name: "+name, fmt.Sprintf("isolate: %t, statements: [%s]", isolate, statements))
}

func TestPeersAndStatementsAreChecked(t *testing.T) {
	const cluster = "juneau.loutres.me/cluster"
	base := "{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: db, labels: {app: db}}, status: {podIP: 10.0.0.5}}\n" +
		machine("vm", "app: vm", "192.0.2.1") + juneau("RemoteCluster", "name: east", "kubeconfigSecret: east")
	allow := func(subject string) string { return access("a", true, statement(subject, "app=db", "tcp/1")) }
	remote := func(address string) string {
		return juneau("RemotePodSlice", "name: s", "cluster: east, namespace: shop, pods: [{name: web, labels: {app: web}, addresses: ["+address+"]}]")
	}
	netpol := func(spec string) string {
		return "---\n{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: shop, name: n}, spec: {" + spec + "}}\n"
	}
	denyAll := "---\n{apiVersion: policy.networking.k8s.io/v1alpha2, kind: ClusterNetworkPolicy, metadata: {name: c}, spec: {tier: Admin, priority: 1, " +
		"subject: {namespaces: {}}, ingress: [{action: Deny, from: [{namespaces: {}}]}]}}\n"
	var full, statements string
	for i := range 256 {
		statements += statement("app=vm", "app=db", fmt.Sprint("tcp/", i+2))
	}
	for i := range 4 {
		full += access(fmt.Sprint("full-", i), true, statements)
	}
	for name, c := range map[string]struct{ text, want string }{
		"a machine as subject":           {allow("app=vm"), ""},
		"a pinned machine":               {allow("app=vm,kubernetes.io/metadata.name=shop"), ""},
		"remote Pods that files lack":    {allow("app=web," + cluster + "=east"), ""},
		"a remote Pod":                   {allow("app=web,"+cluster) + remote("192.0.2.9"), ""},
		"a machine's named port":         {netpol("podSelector: {}, egress: [{ports: [{port: metrics}, {protocol: UDP, port: 53}]}]"), ""},
		"a Deny of local Pods":           {allow(cluster+"=east") + denyAll, ""},
		"a Deny of the subject":          {allow("app=vm") + denyAll, "statement 0 never decides: rule 0 of ClusterNetworkPolicy c"},
		"the wrong namespace":            {allow("app=vm,kubernetes.io/metadata.name=bank"), "spec.statements[0]: the selector for Pods app=vm in"},
		"no cluster label":               {allow("app=web") + remote("192.0.2.9"), "matches no Pod"},
		"an unknown cluster":             {allow(cluster + "=eats"), "RemoteCluster eats does not exist (did you mean east?)"},
		"a negated cluster":              {allow(cluster + "!=east"), "alone matches no remote Pod"},
		"a forged cluster":               {machine("b", cluster+": east", "192.0.2.2"), "ExternalWorkload/shop/b: metadata.labels: a selector"},
		"a Pod's address":                {machine("b", "", "10.0.0.5"), "spec.addresses: 10.0.0.5 grants nothing: it is also claimed by Pod shop/db"},
		"a remote Pod at that address":   {remote("10.0.0.5"), "RemotePodSlice/s: spec.pods[0].addresses: 10.0.0.5 grants nothing"},
		"a machine as resource":          {access("a", true, statement("app=db", "app=vm", "tcp/1")), "fits only machines"},
		"a NetworkPolicy for a machine":  {netpol("podSelector: {matchLabels: {app: vm}}"), "fits only machines"},
		"a protocol for a port's name":   {access("a", true, statement("app=vm", "app=db", "tcp")), "has a port named tcp"},
		"a repeated statement":           {access("a", true, statement("app", "app", "tcp/1-9")+statement("app,app=vm", "app,app=db", "tcp/1")), "statement 1 never decides: statement 0"},
		"a local and a remote statement": {access("a", true, statement("app", "app", "tcp/1")+statement("app,"+cluster, "app", "tcp/1")), ""},
		"too many statements":            {full + allow("app=vm"), "AccessControlPolicy/full-0: spec.statements: with the other policies that select shop/db"},
		"an allow-list past the limit":   {full + access("a", false, statement("app=vm", "app=db", "tcp/1")), "it is left out"},
		"a negated CIDR":                 {allow("!10.0.0.0/8"), "spec.statements[0].subjects[0]: \"!10.0.0.0/8\" has an address for a label"},
		"a mistyped CIDR":                {allow("10.0.0.o/8"), "spec.statements[0].subjects[0]: \"10.0.0.o/8\" is not a CIDR"},
	} {
		r := Run([]string{"-"}, strings.NewReader(base+c.text))
		if c.want == "" && len(r.findings) > 0 || c.want != "" && (len(r.findings) != 1 || !strings.Contains(r.findings[0].String(), c.want)) {
			t.Errorf("%s: found %v, want %q", name, r.findings, c.want)
		}
	}
}

func BenchmarkTargetCheckAccess(b *testing.B) {
	bench.Growth(b, "check, AccessControlPolicies with ten machines each", 400, func(n int) func() {
		var input strings.Builder
		for i := range n {
			fmt.Fprintf(&input, "---\n{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: db-%d, labels: {db: d%[1]d}}}\n", i)
			input.WriteString(access(fmt.Sprint("a", i), true, statement(fmt.Sprint("app=a", i), fmt.Sprint("db=d", i), "tcp/1")))
			for j := range 10 {
				input.WriteString(machine(fmt.Sprint("vm-", i, "-", j), fmt.Sprint("app: a", i), fmt.Sprintf("11.%d.%d.%d", i>>8, i&0xff, j+1)))
			}
		}
		return func() {
			if r := Run([]string{"-"}, strings.NewReader(input.String())); r.Failed(true) {
				b.Fatal(r.findings[0])
			}
		}
	})
}
