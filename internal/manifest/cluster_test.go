package manifest

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func tierPolicy(version, kind, name, spec string) string {
	return fmt.Sprintf("---\napiVersion: policy.networking.k8s.io/%s\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", version, kind, name, spec)
}

func adminEgress(rules string) string {
	return tierPolicy("v1beta1", "ClusterNetworkPolicy", "p", "tier: Admin, priority: 0, subject: {namespaces: {}}, egress: ["+rules+"]")
}

func TestClusterPoliciesLoadInOrderAndSurviveMarshal(t *testing.T) {
	const rule = "{action: Deny, to: [{networks: [10.0.0.0/8]}, {nodes: {}}], protocols: [{udp: {destinationPort: {range: {start: 1, end: 9}}}}]}"
	bundle := mustLoad(t, tierPolicy("v1alpha1", "BaselineAdminNetworkPolicy", "default", "subject: {namespaces: {}}")+
		tierPolicy("v1alpha2", "ClusterNetworkPolicy", "floor", "tier: Baseline, priority: 1000, subject: {pods: {podSelector: {}}}")+
		tierPolicy("v1alpha1", "AdminNetworkPolicy", "old", "priority: 1, subject: {namespaces: {}}")+adminEgress(rule))
	policies := bundle.Model().ClusterPolicies
	var names []string
	for _, p := range policies {
		names = append(names, p.Name)
	}
	if got := strings.Join(names, " "); got != "p old floor default" {
		t.Fatalf("the order is %s", got)
	}
	if got := policies[0].Rules[1].List[0].Text; got != rule {
		t.Errorf("the text is %s", got)
	}
	data, err := bundle.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	if again := mustLoad(t, string(data)); !reflect.DeepEqual(again.Objects, bundle.Objects) {
		t.Errorf("what was written loads to other objects:\n%s", data)
	}
}

func TestBadClusterPolicyNamesItsField(t *testing.T) {
	cluster := func(spec string) string { return tierPolicy("v1beta1", "ClusterNetworkPolicy", "p", spec) }
	deny := func(rest string) string { return adminEgress("{action: Deny, " + rest + "}") }
	const all, toAll = "subject: {namespaces: {}}", "to: [{namespaces: {}}]"
	for _, tc := range [][2]string{
		{tierPolicy("v1alpha1", "ClusterNetworkPolicy", "p", ""), "use policy.networking.k8s.io/v1beta1"},
		{tierPolicy("v1beta1", "ClusterNetworkPolicey", "p", ""), "ClusterNetworkPolicy"},
		{cluster("tier: admin, priority: 1, " + all), "spec.tier: unknown tier"},
		{cluster("tier: Admin, " + all), "spec.priority: is required"},
		{cluster("tier: Admin, priority: 1001, " + all), "spec.priority: 1001 is outside"},
		{cluster("tier: Admin, priority: 1"), "spec.subject: needs exactly one"},
		{cluster("tier: Admin, priority: 1, subject: {pods: {podSelector: null}}"), "spec.subject.pods.podSelector: is required"},
		{adminEgress("{action: Allow, " + toAll + "}"), `spec.egress[0].action: unknown action "Allow": use Accept`},
		{adminEgress(strings.Repeat("{action: Deny, "+toAll+"},", 26)), "spec.egress: has 26 items"},
		{deny("to: []"), "spec.egress[0].to: needs at least one peer"},
		{deny("to: [{namespaces: null}]"), "spec.egress[0].to[0]: the peer is empty"},
		{deny("to: [{namespaces: {}, nodes: {}}]"), "spec.egress[0].to[0]: has 2 fields"},
		{deny("to: [{namespace: {}}]"), "spec.egress[0].to[0].namespace: "},
		{deny("to: [{networks: [10.0.0.1]}]"), "networks[0]: 10.0.0.1 has no prefix length"},
		{deny(toAll + ", protocols: []"), "protocols: needs at least one item"},
		{deny(toAll + ", protocols: [{tcp: {}}]"), "protocols[0].tcp.destinationPort: needs either"},
		{deny(toAll + ", protocols: [{tcp: {destinationPort: {range: {start: 9, end: 8}}}}]"), "range.end: 8 is below start 9"},
		{tierPolicy("v1alpha1", "BaselineAdminNetworkPolicy", "p", all), "metadata.name: must be default"},
		{tierPolicy("v1alpha1", "BaselineAdminNetworkPolicy", "default", all+", egress: [{action: Pass, "+toAll+"}]"), "use Allow or Deny"},
	} {
		if _, err := loadText(tc[0]); err == nil || !strings.Contains(err.Error(), tc[1]) {
			t.Errorf("%sthe error is %v, want %q", tc[0], err, tc[1])
		}
	}
}
