//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestTimelineNamesTierObjectAndRule(t *testing.T) {
	t.Parallel()
	tier := func(name, tier string, rules ...string) string {
		return fmt.Sprintf("---\napiVersion: policy.networking.k8s.io/v1alpha2\nkind: ClusterNetworkPolicy\nmetadata: {name: %s}\n"+
			"spec: {tier: %s, priority: 1, subject: {namespaces: {}}, ingress: [%s]}\n", name, tier, strings.Join(rules, ", "))
	}
	rule := func(name, action string, port int) string {
		return fmt.Sprintf("{name: %s, action: %s, from: [{namespaces: {}}], protocols: [{tcp: {destinationPort: {number: %d}}}]}", name, action, port)
	}
	l := startLab(t, appPod("client", "client", "worker-1", "10.244.1.1")+
		appPod("isolated", "isolated", "worker-2", "10.244.2.2")+appPod("open", "open", "worker-2", "10.244.2.3")+
		netpol("tenant", "isolated", "ingress: [{ports: [{port: 22}, {port: 80}]}]")+
		tier("guard", "Admin", rule("no-ssh", "Deny", 22), rule("web", "Pass", 80), rule("metrics", "Accept", 9090))+
		tier("floor", "Baseline", rule("no-db", "Deny", 5432)))
	l.serve("n1/isolated", 80)
	l.serve("n1/isolated", 9090)
	l.serve("n1/open", 80)
	trace := func(to, port, expect string) string {
		return l.top("trace", "pod", "n1/client", "--to-pod", "n1/"+to, "--port", port, "--expect", expect)
	}

	l.inOrder(trace("isolated", "22", "drop"), "✗ admin drop  guard 0 (no-ssh)",
		"in the Admin tier, ingress rule 0 (no-ssh) of ClusterNetworkPolicy guard denies it")
	l.inOrder(trace("isolated", "80", "allow"), "○ admin pass  guard 1 (web)", "✓ netpol pass  n1/tenant 0", "allowed by rule 0 of NetworkPolicy n1/tenant.")
	l.inOrder(trace("isolated", "9090", "allow"), "✓ admin accept  guard 2 (metrics)", "allowed by rule 2 (metrics) of ClusterNetworkPolicy guard.")
	l.inOrder(trace("open", "5432", "drop"), "○ admin pass  no rule matches", "✗ baseline drop  floor 0 (no-db)", "in the Baseline tier")
	l.inOrder(trace("open", "80", "allow"), "○ admin pass  guard 1 (web)", "○ baseline pass  no rule matches", "passes it on, and no later layer drops it")

	l.wantRuling(l.ruling("reason=admin_drop"), ruling{731, "pod_ingress", "ClusterNetworkPolicy/guard", "0"})
	l.wantRuling(l.ruling("cause=passed_on dst_pod=n1/open dport=80"), ruling{701, "pod_ingress", "ClusterNetworkPolicy/floor", ""})
	l.inOrder(l.top("events", "-o", "json", "--filter", "reason=admin_drop"), `"rule_name":"no-ssh"`)
}
