package convert

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/network-policy-api/apis/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// served decodes an object as a client does, which drops the fields that it does not know.
func served[T any](t *testing.T, text string) *T {
	t.Helper()
	var object T
	if err := yaml.Unmarshal([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

const badSelector = "{matchExpressions: [{key: a, operator: Near}]}"

func TestRuleThatCannotBeEnforcedFailsClosed(t *testing.T) {
	for _, part := range []string{
		"to: [{networks: [10.0.0.0/8]}, {domainNames: [example.com]}], protocols: [{tcp: {destinationPort: {number: 443}}}]",
		"to: [{namespaces: {}}, {serviceAccounts: {}}]",
		"to: [{namespaces: {}}], protocols: [{icmp: {}}]",
		"to: [{namespaces: " + badSelector + "}]",
	} {
		for _, action := range []string{"Accept", "Deny", "Pass"} {
			p, report := ClusterNetworkPolicy(served[v1beta1.ClusterNetworkPolicy](t, fmt.Sprintf(
				"{metadata: {name: p}, spec: {tier: Admin, subject: {namespaces: {}}, egress: [{action: %s, %s}, {action: Pass, to: [{nodes: {}}]}]}}", action, part)))
			list := p.Rules[policy.Egress].List
			first, last := list[0], list[len(list)-1]
			deniesAll := first.Action == policy.Deny && first.Peers == nil && first.Ports == nil
			if accepts := action == "Accept"; accepts != (len(list) == 1) || accepts == deniesAll || last.Number != 1 || last.Action != policy.Pass {
				t.Errorf("%s, %s: the rules are %+v", action, part, list)
			}
			if len(p.Unenforced) != 1 || !strings.HasPrefix(p.Unenforced[0], "egress rule 0 ") || len(report.Errors)+len(report.Notices) != 1 {
				t.Errorf("%s, %s: Unenforced is %q, and the report %v", action, part, p.Unenforced, report)
			}
		}
	}
}

func TestSubjectThatCannotBeReadDeniesItsDirections(t *testing.T) {
	p, _ := ClusterNetworkPolicy(served[v1beta1.ClusterNetworkPolicy](t,
		"{metadata: {name: p}, spec: {tier: Admin, subject: {namespaces: "+badSelector+"}, ingress: [{action: Accept, from: [{namespaces: {}}]}]}}"))
	if p.Rules[policy.Ingress].Fault == "" || p.Rules[policy.Egress].Fault != "" {
		t.Errorf("the rules are %+v", p.Rules)
	}
}

func TestNodeTakesTunnelAddressesFromAnnotations(t *testing.T) {
	node, report := Node(served[corev1.Node](t, `
metadata:
  name: a
  annotations: {projectcalico.org/IPv4VXLANTunnelAddr: 10.244.1.64, juneau.loutres.me/node-addresses: "fd00::1, junk, 192.168.0.1"}
status: {addresses: [{type: InternalIP, address: 192.168.0.1}]}`))
	if got := fmt.Sprint(node.Addresses, node.StatusAddresses); got != "[192.168.0.1 fd00::1 10.244.1.64] [192.168.0.1]" || len(report.Notices) != 1 {
		t.Errorf("the addresses are %s, and the report %v", got, report)
	}
}
