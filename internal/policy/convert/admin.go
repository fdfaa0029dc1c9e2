package convert

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	adminv1alpha1 "sigs.k8s.io/network-policy-api/apis/v1alpha1"
	"sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// maxAdminItems bounds the rules, peers and ports of the two kinds that came before ClusterNetworkPolicy.
const maxAdminItems = 100

// AdminNetworkPolicy converts an AdminNetworkPolicy into a policy of the Admin tier.
// As with [ClusterNetworkPolicy], the result can be enforced even with errors.
func AdminNetworkPolicy(in *adminv1alpha1.AdminNetworkPolicy) (*policy.ClusterPolicy, Report) {
	c := newCluster(policy.KindAdminNetworkPolicy, &in.ObjectMeta, "Allow", maxAdminItems)
	c.priority(in.Spec.Priority)
	c.subject(in.Spec.Subject.Namespaces, (*v1beta1.NamespacedPod)(in.Spec.Subject.Pods))
	for _, rule := range in.Spec.Ingress {
		c.adminRule(policy.Ingress, rule.Name, string(rule.Action), each(rule.From, adminSource), rule.Ports)
	}
	for _, rule := range in.Spec.Egress {
		c.adminRule(policy.Egress, rule.Name, string(rule.Action), each(rule.To, adminDestination), rule.Ports)
	}
	return c.finish()
}

// BaselineAdminNetworkPolicy converts a BaselineAdminNetworkPolicy. It has no priority, and is asked last
// in the Baseline tier. As with [ClusterNetworkPolicy], the result can be enforced even with errors.
func BaselineAdminNetworkPolicy(in *adminv1alpha1.BaselineAdminNetworkPolicy) (*policy.ClusterPolicy, Report) {
	c := newCluster(policy.KindBaselineAdminNetworkPolicy, &in.ObjectMeta, "Allow", maxAdminItems)
	if in.Name != "default" && in.Name != "" {
		c.errorf(field.NewPath("metadata", "name"), "must be default: a cluster has one BaselineAdminNetworkPolicy")
	}
	c.out.Tier, c.out.Priority = policy.LayerBaseline, maxPriority+1
	c.subject(in.Spec.Subject.Namespaces, (*v1beta1.NamespacedPod)(in.Spec.Subject.Pods))
	for _, rule := range in.Spec.Ingress {
		c.adminRule(policy.Ingress, rule.Name, string(rule.Action), each(rule.From, adminSource), rule.Ports)
	}
	for _, rule := range in.Spec.Egress {
		peers := each(rule.To, func(p adminv1alpha1.BaselineAdminNetworkPolicyEgressPeer) clusterPeer {
			return adminDestination(adminv1alpha1.AdminNetworkPolicyEgressPeer{Namespaces: p.Namespaces, Pods: p.Pods, Nodes: p.Nodes, Networks: p.Networks})
		})
		c.adminRule(policy.Egress, rule.Name, string(rule.Action), peers, rule.Ports)
	}
	return c.finish()
}

func (c *cluster) adminRule(dir policy.Direction, name, action string, peers []clusterPeer, ports *[]adminv1alpha1.AdminNetworkPolicyPort) {
	c.rule(dir, clusterRule{name, action, peers, "ports", each(ptr.Deref(ports, nil), c.adminPort)})
}

func adminSource(in adminv1alpha1.AdminNetworkPolicyIngressPeer) clusterPeer {
	return clusterPeer{Namespaces: in.Namespaces, Pods: (*v1beta1.NamespacedPod)(in.Pods)}
}

func adminDestination(in adminv1alpha1.AdminNetworkPolicyEgressPeer) clusterPeer {
	return clusterPeer{
		Namespaces:  in.Namespaces,
		Pods:        (*v1beta1.NamespacedPod)(in.Pods),
		Nodes:       in.Nodes,
		Networks:    each(in.Networks, func(cidr adminv1alpha1.CIDR) v1beta1.CIDR { return v1beta1.CIDR(cidr) }),
		DomainNames: each(in.DomainNames, func(name adminv1alpha1.DomainName) v1beta1.DomainName { return v1beta1.DomainName(name) }),
	}
}

func (c *cluster) adminPort(in adminv1alpha1.AdminNetworkPolicyPort) clusterPort {
	protocolText := func(p corev1.Protocol) string { return flowString(string(cmp.Or(p, corev1.ProtocolTCP))) }
	return func(at *field.Path) (policy.Port, string) {
		switch one, many := in.PortNumber, in.PortRange; {
		case !c.atMostOne(at, one != nil, many != nil, in.NamedPort != nil):
		case one != nil:
			port := c.port(at.Child("portNumber", "port"), one.Port)
			return policy.Port{Protocol: c.protocol(at.Child("portNumber", "protocol"), one.Protocol), From: port, To: port},
				fmt.Sprintf("{portNumber: {protocol: %s, port: %d}}", protocolText(one.Protocol), one.Port)
		case many != nil:
			from, to := c.portRange(at.Child("portRange"), many.Start, many.End)
			return policy.Port{Protocol: c.protocol(at.Child("portRange", "protocol"), many.Protocol), From: from, To: to},
				fmt.Sprintf("{portRange: {protocol: %s, start: %d, end: %d}}", protocolText(many.Protocol), many.Start, many.End)
		case in.NamedPort != nil:
			return policy.Port{Name: *in.NamedPort}, "{namedPort: " + flowValue(*in.NamedPort) + "}"
		}
		return policy.Port{}, "{}"
	}
}
