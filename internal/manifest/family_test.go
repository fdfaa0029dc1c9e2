package manifest

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/juneau-top/juneau-top/internal/policy"
)

func podWith(name string, ips ...string) string {
	return core("Pod", "name: "+name+", labels: {app: a}", `status: {podIPs: [{ip: "`+strings.Join(ips, `"}, {ip: "`)+`"}]}`)
}

func TestPodHasTheAddressesOfItsStatusOrElseOfItsNodesFamilies(t *testing.T) {
	node := func(name, cidrs string) string { return core("Node", "name: "+name, "spec: {podCIDRs: ["+cidrs+"]}") }
	on := func(node string) string { return core("Pod", "name: on-"+node, "spec: {nodeName: "+node+"}") }
	m := mustLoad(t, podWith("dual", "FD00:0::2", "10.0.0.2")+podWith("six", "fd00::3")+
		node("four", "10.244.0.0/24")+node("both", `"fd00:1::/64", 10.244.1.0/24`)+node("six", `"fd00:2::/120"`)+on("four")+on("both")+on("six")+
		juneau("Subnet", "wide", `{vpc: default, cidr: "fd00:3::/126"}`)+core("Pod", "name: named, annotations: {@subnet: wide}", "")+
		overlay("10.9.0.0/24")+core("Pod", "name: vpc, annotations: {@subnet: s}", `status: {podIPs: [{ip: 10.9.0.5}, {ip: "fd00::5"}]}`)).Model()
	for name, want := range map[string][]string{
		"dual": {"10.0.0.2/32", "fd00::2/128"}, "six": {"fd00::3/128"}, "named": {"fd00:3::2/128"}, "vpc": {"10.9.0.5/32"},
		"on-four": {"10.244.0.0/16"}, "on-both": {"10.244.0.0/16", "fd00:1::/64"}, "on-six": {"fd00:2::/120"},
	} {
		got := m.Pods[policy.NewPodName("default", name)].Addresses
		if !slices.EqualFunc(want, got, func(cidr string, addr netip.Addr) bool { return netip.MustParsePrefix(cidr).Contains(addr) }) {
			t.Errorf("Pod %s has %v, want one each of %v", name, got, want)
		}
	}
}

func TestServiceGetsAddressesAndBackendsInItsFamilies(t *testing.T) {
	dual, four, six := podWith("dual", "10.0.0.2", "fd00::2"), podWith("four", "10.0.0.3"), podWith("six", "fd00::4")
	const overIPv4, overIPv6 = "[10.0.0.2:80]", "[[fd00::2]:80]"
	for _, tc := range []struct{ pods, spec, want string }{
		{dual, "type: ClusterIP", overIPv4},
		{dual, "ipFamilies: [IPv6]", overIPv6},
		{dual, `clusterIP: "fd00:96::1"`, overIPv6},
		{dual, "ipFamilyPolicy: PreferDualStack", overIPv4 + overIPv6},
		{dual, "ipFamilyPolicy: PreferDualStack, clusterIPs: [10.96.0.1]", overIPv4},
		{dual, `ipFamilyPolicy: RequireDualStack, clusterIP: "fd00:96::1"`, overIPv4 + overIPv6},
		{four + six, "ipFamilyPolicy: RequireDualStack", "[10.0.0.3:80][[fd00::4]:80]"},
		{four, "ipFamilyPolicy: PreferDualStack", "[10.0.0.3:80]"},
		{six, "type: ClusterIP", "[[fd00::4]:80]"},
	} {
		m := mustLoad(t, tc.pods+service("s", "{selector: {app: a}, ports: [{port: 80}], "+tc.spec+"}")).Model()
		var got strings.Builder
		for _, addr := range serviceOf(m, "s").ClusterIPs {
			target, _ := m.Target(policy.Query{Peer: addr, Protocol: policy.TCP, Port: 80})
			fmt.Fprint(&got, target.Backends)
		}
		if got.String() != tc.want {
			t.Errorf("with %s the ClusterIPs lead to %s, want %s", tc.spec, &got, tc.want)
		}
	}
}

func TestBadIPv6IsRefusedWithItsCause(t *testing.T) {
	for want, text := range map[string]string{
		"write fd00::1/128":                         aclRule(`cidr: "fd00::1"`),
		`"fd00::/129" is not a CIDR`:                aclRule(`cidr: "fd00::/129"`),
		"an overlay carries only IPv4":              overlay(`"fd00::/64"`),
		"use /126":                                  juneau("Subnet", "s", `{vpc: default, cidr: "fd00::/127"}`),
		"such as Vpc v carries only IPv4":           overlay("10.9.0.0/24") + core("Pod", "name: p, annotations: {@subnet: s}", `status: {podIP: "fd00::5"}`),
		"podIPs[1].ip: fd00::2 is also the address": podWith("a", "fd00::2") + podWith("b", "10.0.0.2", "fd00::2"),
		"write it as 10.0.0.2":                      podWith("a", "::ffff:10.0.0.2"),
		"fe80::1 is not an address that a Pod":      podWith("a", "fe80::1"),
		`"fd00::1%eth0" is not an IP address`:       podWith("a", "fd00::1%eth0"),
		"one address of each family":                service("s", `{clusterIPs: ["fd00::1", "fd00::2"], ports: [{port: 1}]}`),
	} {
		if _, err := loadText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// admits judges a flow to a dual-stack Pod that is under an ACL with these ingress rules.
func admits(t *testing.T, rules []string) func(peer string, port uint16) bool {
	t.Helper()
	var list []string
	for i, rule := range rules {
		list = append(list, fmt.Sprintf("{priority: %d, %s}", i+1, rule))
	}
	m := mustLoad(t, podWith("p", "10.0.0.2", "fd00::2")+juneau("Subnet", "s", "{vpc: default, cidr: 10.0.0.0/24, networkACL: a}")+
		juneau("NetworkACL", "a", "{vpc: default, ingress: ["+strings.Join(list, ", ")+"]}")).Model()
	return func(peer string, port uint16) bool {
		return m.Evaluate(m.Pods["default/p"], policy.Ingress, policy.Query{Peer: netip.MustParseAddr(peer), Protocol: policy.TCP, Port: port}).Allowed()
	}
}

func TestACLWrittenForIPv4AdmitsIPv6OnlyWhereItAdmitsEveryIPv4Peer(t *testing.T) {
	rule := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"action: allow", "action: deny"}).Draw(t, "action") +
			rapid.SampledFrom([]string{"", ", cidr: 0.0.0.0/0", ", cidr: 10.0.0.3/32"}).Draw(t, "cidr") +
			rapid.SampledFrom([]string{"", ", protocol: tcp, ports: [{port: 1}]"}).Draw(t, "ports")
	})
	rapid.Check(t, func(r *rapid.T) {
		allowed := admits(t, rapid.SliceOfN(rule, 1, 4).Draw(r, "rules"))
		for _, port := range []uint16{1, 2} {
			if allowed("fd00::3", port) && (!allowed("10.0.0.3", port) || !allowed("10.0.0.4", port)) {
				r.Fatalf("port %d is open over IPv6, and closed to some IPv4 peer", port)
			}
		}
	})
}

func TestRuleForAnyPeerAllowsIPv6OnceTheDeniedRangesHaveIt(t *testing.T) {
	const deny4, deny6, allow = "action: deny, cidr: 10.0.0.3/32", `action: deny, cidr: "fd00::3/128"`, "action: allow"
	for _, tc := range []struct {
		rules []string
		want  bool
	}{
		{[]string{allow}, true},
		{[]string{allow, deny4}, true},
		{[]string{deny4, allow}, false},
		{[]string{deny4, `action: allow, cidr: "fd00::9/128"`, allow}, false},
		{[]string{deny4, deny6, allow}, true},
		{[]string{deny4, allow, `action: allow, cidr: "::/0"`}, true},
	} {
		if allowed := admits(t, tc.rules); allowed("fd00::4", 80) != tc.want || !allowed("10.0.0.4", 80) {
			t.Errorf("%q allows IPv4: %t, and IPv6: %t", tc.rules, allowed("10.0.0.4", 80), allowed("fd00::4", 80))
		}
	}
}

func TestPlacedDualStackBundleLoadsToTheSameObjects(t *testing.T) {
	text := podWith("first", "fd00::2", "10.0.0.2") + podWith("six", "fd00::3") + core("Pod", "name: new, labels: {app: a}", "") +
		core("Node", "name: n0", `spec: {podCIDRs: [10.244.0.0/24, "fd00:1::/64"]}`) +
		service("s", "{selector: {app: a}, ipFamilies: [IPv6], ipFamilyPolicy: PreferDualStack, ports: [{port: 80}]}")
	placed := mustPlace(t, text, nil, 1)
	data, err := placed.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	if again := mustLoad(t, string(data)); !reflect.DeepEqual(again.Objects, placed.Objects) || !placed.Model().Pods["default/new"].HasIPv6() {
		t.Errorf("the objects changed, or Pod new has no IPv6, in:\n%s", data)
	}
	for _, primary := range []string{"podIP: fd00::2", "clusterIP: fd00:10:96:"} {
		if !strings.Contains(string(data), primary) {
			t.Errorf("%q is missing from:\n%s", primary, data)
		}
	}
}

func TestWorkloadLoadedOverATargetGetsTheFamiliesOfItsPods(t *testing.T) {
	for _, ips := range [][]string{{"10.0.0.2"}, {"10.0.0.2", "fd00::2"}, {"fd00::2"}} {
		target := mustLoad(t, podWith("old", ips...)).Model()
		over, err := LoadOver([]string{"-"}, strings.NewReader(core("Deployment", "name: web", "spec: {template: {}}")), target, target)
		if err != nil {
			t.Fatal(err)
		}
		got := policy.NewModel(over.Objects...).Pods["default/web-0"].Addresses
		if !slices.EqualFunc(got, target.Pods["default/old"].Addresses, func(a, b netip.Addr) bool { return a.Is4() == b.Is4() && a != b }) {
			t.Errorf("beside a Pod with %s the new one has %s", ips, got)
		}
	}
}
