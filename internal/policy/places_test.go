package policy

import (
	"net/netip"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestPlacesFollowNodesAndSubnetsInEachCopy(t *testing.T) {
	addr := netip.MustParseAddr("10.1.0.9")
	expect := func(what string, m *Model, awaited, selected bool) {
		t.Helper()
		if a, s := m.AwaitsPod(addr), m.SelectsNode(selector("role=edge"), addr); a != awaited || s != selected || (m.NodeAt(addr) != nil) != selected {
			t.Errorf("%s: awaited=%t, selected=%t, node %v", what, a, s, m.NodeAt(addr))
		}
	}
	ranged := &Node{Name: "n", PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/24")}}
	edge := &Node{Name: "n", PodCIDRs: ranged.PodCIDRs, Labels: labels.Set{"role": "edge"}, Addresses: []netip.Addr{addr}, StatusAddresses: []netip.Addr{addr}}
	subnet := &Subnet{Name: "s", Vpc: DefaultVpc, CIDR: netip.MustParsePrefix("10.0.0.0/8")}

	m := NewModel()
	expect("no range", m, false, false)
	m.Put(ranged)
	expect("a node's range", m, true, false)
	expect("WithNodes", m.WithNodes(edge), false, true)
	clone := m.Clone()
	expect("a clone", clone, true, false)
	clone.Delete(ranged.Ref())
	expect("a clone without the node", clone, false, false)
	expect("the original", m, true, false)
	clone.Put(subnet)
	expect("a Subnet", clone, true, false)
	expect("a gateway in a Subnet", clone.WithNodes(&Node{Name: "g", PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.1.0.8/30")}}), false, false)
	clone.Delete(subnet.Ref())
	expect("no Subnet", clone, false, false)
}

func TestSubjectsFollowPoliciesAndNamespaces(t *testing.T) {
	m, self := tierModel(baseline(onPods(Deny, "")))
	expect := func(what string, layers int, faulty bool) {
		t.Helper()
		if got := m.Layers(self, Egress); len(got) != layers || layers > 0 && (got[0].Fault != "") != faulty {
			t.Errorf("%s: the layers are %+v", what, got)
		}
	}
	expect("one policy", 1, false)
	prod := admin(onPods(Deny, ""))
	prod.Subject.Namespaces = selector("env=prod")
	m.Put(prod)
	expect("a policy for other namespaces", 1, false)
	m.Put(&Namespace{Name: "ns", Labels: labels.Set{"env": "prod"}})
	expect("a relabelled Namespace", 2, false)
	m.Delete(Ref{Kind: KindNamespace, Name: "ns"})
	expect("an unknown Namespace", 2, true)
	m.Delete(prod.Ref())
	expect("a deleted policy", 1, false)
}
