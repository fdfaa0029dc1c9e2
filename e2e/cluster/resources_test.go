//go:build linux

package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func resource(kind, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}}\n", v1alpha1.APIVersion, kind, name, spec)
}

func repeated(item string, n int) string { return "[" + strings.Repeat(item+", ", n) + "]" }

func aclRules(n int) string {
	var rules strings.Builder
	for i := range n {
		fmt.Fprintf(&rules, "{priority: %d, action: allow}, ", i+1)
	}
	return "[" + rules.String() + "]"
}

func statement(effect, subject, resource, action string) string {
	return fmt.Sprintf("statements: [{effect: %s, subjects: [%q], resources: [%q], actions: [%q]}]", effect, subject, resource, action)
}

func dryRun(t *testing.T, manifests string, args ...string) (string, error) {
	return cluster.Kubectl(t.Context(), manifests, append([]string{"create", "--dry-run=server", "-f", "-"}, args...)...)
}

func TestAPIServerRefusesInvalidResources(t *testing.T) {
	share(t)
	const subnet, acl, group = "Subnet", "NetworkACL", "SecurityGroup"
	const machine, remote, access = "ExternalWorkload", "RemoteCluster", "AccessControlPolicy"
	rule := func(fields string) string { return "vpc: v, egress: [{" + fields + "}]" }
	cases := []struct{ kind, spec, want string }{
		{subnet, "cidr: 10.0.0.0/24", "spec.vpc: Required"},
		{subnet, "vpc: Shop, cidr: 10.0.0.0/24", "spec.vpc in body should match"},
		{subnet, "vpc: v, cidr: 10.0.0.0/24, networkACL: a_b", "spec.networkACL in body should match"},
		{subnet, "vpc: v, cidr: 10.0.0.0/33", "must be a CIDR"},
		{subnet, "vpc: v, cidr: 'fd00::/16'", "an overlay carries only IPv4"},
		{subnet, "vpc: default, cidr: 'fd00::/127'", "no room for a gateway"},
		{subnet, "vpc: default, cidr: 'fe80::/64'", "link-local"},
		{acl, rule("priority: 1, action: deny, cidr: '::ffff:10.0.0.0/104'"), "must be a CIDR"},
		{subnet, "vpc: v, cidr: 10.0.0.0/31", "no room for a gateway"},
		{subnet, "vpc: v, cidr: 169.254.1.0/24", "link-local"},
		{acl, rule("priority: 0, action: deny"), "greater than or equal to 1"},
		{acl, rule("priority: 1, action: drop"), "must be allow or deny"},
		{acl, rule("priority: 1, action: deny, cidr: ''"), "must be a CIDR"},
		{acl, rule("priority: 1, action: deny, ports: [{port: 1}]"), "only tcp, udp and sctp take ports"},
		{acl, "vpc: v, ingress: [{priority: 7, action: deny}, {priority: 7, action: allow}]", "its own priority"},
		{acl, "vpc: v, ingres: []", `unknown field "spec.ingres"`},
		{acl, "vpc: v, ingress: " + aclRules(policy.MaxRules+1), "Too many"},
		{group, rule("protocol: tpc"), "protocol in body should match"},
		{group, rule("protocol: 256"), "from 0 to 255"},
		{group, rule("protocol: icmp, ports: [{port: 1}]"), "only tcp, udp and sctp take ports"},
		{group, rule("protocol: tcp, ports: [{}]"), "exactly one of port and portRange"},
		{group, rule("protocol: tcp, ports: [{port: 65536}]"), "less than or equal to 65535"},
		{group, rule("protocol: tcp, ports: [{portRange: {from: 2, to: 1}}]"), "from is above to"},
		{group, rule("to: [{cidr: 10.0.0.1}]"), "must be a CIDR"},
		{group, rule("to: [{cidr: 10.0.0.0/8, securityGroupRef: {name: a}}]"), "exactly one of cidr and securityGroupRef"},
		{group, rule("to: " + repeated("{cidr: 10.0.0.0/8}", policy.MaxPeers+1)), "Too many"},
		{group, rule("protocol: tcp, ports: " + repeated("{port: 1}", policy.MaxPorts+1)), "Too many"},
		{group, "vpc: v, ingress: " + repeated("{}", policy.MaxRules+1), "Too many"},
		{"NATGateway", "externalNetwork: public", "spec.vpc: Required"},
		{"RouteTable", "vpc: v, routes: [{dst: 8.8.8.8, via: {type: connected}}]", "must be a CIDR"},
		{"RouteTable", "vpc: v, routes: [{dst: 0.0.0.0/0, via: {type: natGateway}}]", "is required in a route of type natGateway"},
		{"RouteTable", "vpc: v, routes: " + repeated("{dst: 0.0.0.0/0, via: {type: connected}}", 2), "Duplicate value"},
		{machine, "addresses: []", "spec.addresses: Invalid"},
		{machine, "addresses: [192.0.2.1, 192.0.2.0/24]", "spec.addresses[1]: Invalid"},
		{machine, "addresses: [127.0.0.1]", "spec.addresses[0]: Invalid"},
		{machine, "addresses: [192.0.2.1], ports: [{name: Web, port: 80}]", "spec.ports[0].name: Invalid"},
		{machine, "addresses: [192.0.2.1], ports: [{name: web, port: 0}]", "spec.ports[0].port: Invalid"},
		{remote, "", "spec.kubeconfigSecret: Required"},
		{remote, "kubeconfigSecret: other/east", "spec.kubeconfigSecret: Invalid"},
		{remote, "kubeconfigSecret: east, namespaceSelector: {matchExpressions: [{key: a, operator: In}]}", "spec.namespaceSelector.matchExpressions: Invalid"},
		{access, "statements: []", "spec.statements: Invalid"},
		{access, statement("deny", "a=b", "c=d", "tcp/1"), "spec.statements[0].effect: Unsupported"},
		{access, statement("allow", "", "c=d", "tcp/1"), "spec.statements[0].subjects[0]: Invalid"},
		{access, statement("allow", "a in b", "c=d", "tcp/1"), "spec.statements[0].subjects[0]: Invalid"},
		{access, statement("allow", "10.0.0.0/33", "c=d", "tcp/1"), "spec.statements[0].subjects[0]: Invalid"},
		{access, statement("allow", "a=b", "10.0.0.0/8", "tcp/1"), "spec.statements[0].resources[0]: Invalid"},
		{access, statement("allow", "a=b", "c=d", "tcp/65536"), "spec.statements[0].actions[0]: Invalid"},
	}
	var manifests strings.Builder
	for i, c := range cases {
		manifests.WriteString(resource(c.kind, fmt.Sprint("bad-", i), c.spec))
	}
	created, err := dryRun(t, manifests.String())
	if created != "" || err == nil {
		t.Fatalf("the API server took:\n%s", created)
	}
	refusals := strings.Split(err.Error(), "Error from server")[1:]
	if len(refusals) != len(cases) {
		t.Fatalf("%d refusals of %d objects: %v", len(refusals), len(cases), err)
	}
	for i, c := range cases {
		if !strings.Contains(refusals[i], c.want) {
			t.Errorf("%s {%.80s} was refused without %q: %s", c.kind, c.spec, c.want, refusals[i])
		}
	}
}

func TestAPIServerTakesWhatFilesTake(t *testing.T) {
	share(t)
	manifests := resource("Vpc", "good", "service: {consume: true}") +
		resource("Subnet", "good", "vpc: v, cidr: 10.0.0.1/30, networkACL: '', routeTable: main") +
		resource("NATGateway", "good", "vpc: v, externalNetwork: public") +
		resource("RouteTable", "good", "vpc: v, routes: [{dst: 0.0.0.0/0, via: {type: natGateway, natGateway: good}}, {dst: 10.9.0.0/16, via: {type: vpcPeering, vpcPeering: p}}]") +
		resource("Subnet", "ipv6", "vpc: default, cidr: 'fd00:ffff::/64'") +
		resource("SecurityGroup", "ipv6", "vpc: default, ingress: [{protocol: icmpv6, from: "+repeated("{cidr: '2001:db80:1111:2222:3333:4444:5555:6666/128'}", policy.MaxPeers)+"}]") +
		resource("ExternalWorkload", "good", "addresses: [192.0.2.1, '2001:db8::1'], ports: [{name: dns-2, port: 53, protocol: UDP}]") +
		resource("RemoteCluster", "good", "kubeconfigSecret: east, namespaceSelector: {matchExpressions: [{key: shared, operator: Exists}]}") +
		resource("AccessControlPolicy", "selectors", statement("allow", "app.kubernetes.io/name in (a, b), !canary", "tier!=edge,appid", "udp/5000-5100")) +
		resource("AccessControlPolicy", "range", "isolate: false, "+statement("allow", "2001:db8::/32", "appid=888", "redis")) +
		resource("NetworkACL", "longest", "vpc: v, ingress: "+aclRules(policy.MaxRules)) +
		resource("NetworkACL", "spellings", "vpc: v, ingress: [{priority: 1, action: Deny, protocol: TCP, ports: [{port: 1}]}, "+
			"{priority: 2, action: allow, protocol: 132, ports: [{port: 1}]}, {priority: 3, action: allow, protocol: 0, ports: []}]") +
		resource("SecurityGroup", "widest", "vpc: v, ingress: "+repeated("{}", policy.MaxRules)+", egress: [{protocol: udp, "+
			"to: "+repeated("{cidr: 10.0.0.0/8}", policy.MaxPeers)+", ports: "+repeated("{port: 1}", policy.MaxPorts)+"}]")
	demo, err := os.ReadFile("../../internal/lab/demo/shop.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for document := range strings.SplitSeq(string(demo), "\n---\n") {
		if strings.Contains(document, "apiVersion: "+v1alpha1.APIVersion) {
			// Other tests may have objects of the same names.
			manifests += "---\n" + strings.Replace(document, "name: ", "name: demo-", 1) + "\n"
		}
	}
	if created, err := dryRun(t, manifests); err != nil || !strings.Contains(created, "demo-shop") {
		t.Errorf("created %s: %v", created, err)
	}

	for _, kind := range []string{"NetworkACL", "SecurityGroup"} {
		spec, err := dryRun(t, resource(kind, "empty", "vpc: v, egress: []"), "-o", "jsonpath={.spec}")
		if want := `{"egress":[],"vpc":"v"}`; spec != want {
			t.Errorf("the spec of a %s became %s, want %s: %v", kind, spec, want, err)
		}
	}
}

// awaitCondition waits for an object's condition to read as "STATUS REASON MESSAGE" begins, and returns the rest.
func awaitCondition(t *testing.T, namespace, object, condition, want string) (rest string) {
	t.Helper()
	path := fmt.Sprintf(`jsonpath={range .status.conditions[?(@.type==%q)]}{.status} {.reason} {.message}{end}`, condition)
	eventually(t, func() error {
		got := kubectl(t, "-n", namespace, "get", object, "-o", path)
		if !strings.HasPrefix(got+"none", want) {
			return fmt.Errorf("%s of %s is %q, want %q", condition, object, got, want)
		}
		rest = strings.TrimPrefix(got, want)
		return nil
	})
	return rest
}

func TestConditionsFollowReferences(t *testing.T) {
	share(t)
	name := newNamespace(t, "ready")
	ready := func(object, want string) {
		t.Helper()
		awaitCondition(t, name, object, v1alpha1.ConditionReady, want)
	}
	apply(t, resource("Subnet", name, "cidr: 10.0.0.0/24, vpc: "+name+", networkACL: "+name))
	ready("subnet/"+name, "False VpcNotFound")
	apply(t, resource("Vpc", name, "")+
		resource("Subnet", name+"-b", "cidr: 10.0.0.0/16, vpc: "+name)+
		resource("NetworkACL", name, "vpc: default")+
		resource("SecurityGroup", name, "vpc: "+name+", ingress: [{from: [{securityGroupRef: {name: nobody}}]}]"))
	ready("vpc/default", "True")
	ready("vpc/"+name, "True")
	ready("netacl/"+name, "True")
	ready("subnet/"+name, "False CrossVpcReference")
	ready("subnet/"+name+"-b", "False Overlap")
	ready("sg/"+name, "False SecurityGroupNotFound")

	for _, c := range []struct{ object, patch, want string }{
		{"subnet/" + name, `{"spec": {"cidr": "10.1.0.0/24"}}`, "cannot change"},
		{"subnet/" + name, `{"spec": {"vpc": "default"}}`, "cannot change"},
		{"netacl/" + name, `{"spec": {"vpc": "other"}}`, "cannot change"},
		{"sg/" + name, `{"spec": {"vpc": "default"}}`, "cannot change"},
		{"vpc/" + name, `{"status": {"id": null}}`, "cannot change"},
		{"vpc/" + name, `{"status": {"id": 1}}`, "1 for Vpc default"},
	} {
		args := []string{"patch", c.object, "--type=merge", "-p", c.patch}
		if strings.Contains(c.patch, "status") {
			args = append(args, "--subresource=status")
		}
		if _, err := cluster.Kubectl(t.Context(), "", args...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("patch %s with %s: %v, want %q", c.object, c.patch, err, c.want)
		}
	}

	kubectl(t, "delete", "subnet", name)
	ready("subnet/"+name+"-b", "True")
}

func TestAddressIsFreedWhenItsPodEnds(t *testing.T) {
	share(t)
	name := newNamespace(t, "free")
	address := func(pod, want string) {
		t.Helper()
		awaitCondition(t, name, "pod/"+pod, v1alpha1.ConditionAddress, want)
	}
	const allocated = "True Allocated 10.0.0.2 in Subnet "
	var manifests strings.Builder
	for _, pod := range []string{"a", "b", "c", "d"} {
		// No scheduler has this name, so the Pods never run.
		fmt.Fprintf(&manifests, "---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s, annotations: {%s: %[2]s}}, "+
			"spec: {schedulerName: none, containers: [{name: c, image: none}]}}\n", pod, name, v1alpha1.AnnotationSubnet)
	}
	apply(t, manifests.String())
	address("d", "False SubnetNotFound")
	apply(t, resource("Vpc", name, "")+resource("Subnet", name, "cidr: 10.0.0.0/30, vpc: "+name))
	address("a", allocated)
	address("b", "False SubnetFull")
	kubectl(t, "-n", name, "patch", "pod/a", "--subresource=status", "-p", `{"status": {"phase": "Succeeded"}}`)
	address("b", allocated)
	kubectl(t, "-n", name, "delete", "pod/b")
	address("c", allocated)
	kubectl(t, "-n", name, "annotate", "pod/d", v1alpha1.AnnotationSubnet+"-")
	address("d", "none")
}
