package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func withIPv6(p *Pod, addr string) *Pod {
	dual := *p
	dual.Addresses = append(slices.Clone(p.Addresses), netip.MustParseAddr(addr))
	return &dual
}

func TestCIDRMatchesItsOwnFamilyAndOtherPeersMatchBoth(t *testing.T) {
	self, peer := withIPv6(pod("self", "10.0.0.2", "g"), "fd00::2"), withIPv6(pod("peer", "10.0.0.3", "g"), "fd00::3")
	for _, tc := range []struct {
		peers      []Peer
		ipv4, ipv6 bool
	}{
		{nil, true, true},
		{[]Peer{{Group: "g"}}, true, true},
		{cidr("0.0.0.0/0"), true, false},
		{cidr("::/0"), false, true},
		{cidr("fd00::3/128"), false, true},
		{cidr("fd00::4/126"), false, false},
	} {
		m := NewModel(self, peer, group("g", rules(Rule{Peers: tc.peers}), omitted))
		expect(t, m, self, Ingress, map[Query]bool{flow("10.0.0.3", TCP, 80): tc.ipv4, flow("fd00::3", TCP, 80): tc.ipv6})
	}
}

func TestRuleForICMPCoversICMPv6OverIPv6Only(t *testing.T) {
	self := withIPv6(pod("self", "10.0.0.2", "g"), "fd00::2")
	for _, protocol := range []Protocol{ICMP, ICMPv6} {
		m := NewModel(self, group("g", rules(Rule{Ports: []Port{{Protocol: protocol}}}), omitted))
		expect(t, m, self, Ingress, map[Query]bool{
			flow("fd00::3", ICMPv6, 0): true, flow("10.0.0.3", ICMP, 0): protocol == ICMP, flow("10.0.0.3", ICMPv6, 0): protocol == ICMPv6,
		})
	}
}

func TestServiceIsJudgedByTheBackendsOfTheDialledFamily(t *testing.T) {
	self := withIPv6(app("self", "10.0.0.2"), "fd00::2")
	one := func(s string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(s)} }
	ports := []NamedPort{port80}
	m := NewModel(self,
		&Service{Namespace: "ns", Name: "web", ClusterIPs: append(one("10.96.0.1"), one("fd00:96::1")...), Ports: ports},
		&EndpointSlice{Namespace: "ns", Name: "four", Service: "web", Ports: ports, Ready: one("10.0.0.3")},
		&EndpointSlice{Namespace: "ns", Name: "six", Service: "web", Ports: ports, Draining: one("fd00::4")})
	allows := func(peers string, ipv4, ipv6 bool) {
		t.Helper()
		m.Put(netpol("p", "", omitted, rules(Rule{Peers: cidr(peers)})))
		expect(t, m, self, Egress, map[Query]bool{flow("10.96.0.1", TCP, 80): ipv4, flow("fd00:96::1", TCP, 80): ipv6})
	}
	allows("10.0.0.3/32", true, false)
	allows("fd00::4/128", false, true)
	m.Delete(Ref{Kind: KindEndpointSlice, Namespace: "ns", Name: "four"})
	m.Delete(Ref{Kind: KindEndpointSlice, Namespace: "ns", Name: "six"})
	allows("0.0.0.0/0", true, false)
	allows("::/0", false, true)
}

func TestSubnetOfEitherFamilyBindsAPodInBoth(t *testing.T) {
	dual, six := withIPv6(pod("dual", "10.0.0.2"), "fd00::2"), pod("six", "fd00::3")
	wide := func(acl string) *Subnet {
		return &Subnet{Name: "wide", Vpc: DefaultVpc, CIDR: netip.MustParsePrefix("fd00::/64"), ACL: acl}
	}
	for _, subnets := range [][2]*Subnet{{subnet("acl"), wide("")}, {subnet(""), wide("acl")}} {
		m := NewModel(dual, six, subnets[0], subnets[1], acl(empty, omitted))
		expect(t, m, dual, Ingress, map[Query]bool{flow("10.0.0.9", TCP, 80): false, flow("fd00::9", TCP, 80): false})
		expect(t, m, six, Ingress, map[Query]bool{flow("fd00::9", TCP, 80): subnets[1].ACL == ""})
	}
	m := NewModel(dual, subnet("acl"), wide("other"), acl(omitted, omitted), &NetworkACL{Name: "other", Vpc: DefaultVpc})
	if found := m.Check(); m.SubnetOf(dual).ACL != "acl" || len(found) != 1 || found[0].Code != CodeMisplaced {
		t.Errorf("of two ACLs the Pod has %s, and check finds %+v", m.SubnetOf(dual).ACL, found)
	}
}

func TestCheckFindingsByFamily(t *testing.T) {
	four := pod("p", "10.0.0.2")
	dual, six := withIPv6(four, "fd00::2"), pod("p", "fd00::2", "g")
	every4, every6 := Rule{Number: 1, Peers: cidr("0.0.0.0/0")}, Rule{Number: 2, Peers: cidr("::/0")}
	anyone, nobody := Rule{Number: 3}, Rule{Number: 3, Action: Deny}
	ingress := func(p *Pod, list ...Rule) []Object { return []Object{p, subnet("acl"), acl(rules(list...), omitted)} }
	for name, tc := range map[string]struct {
		objects []Object
		want    []string
	}{
		"both named":             {ingress(dual, every4, every6), nil},
		"none named":             {ingress(dual, anyone), nil},
		"IPv4 on an IPv4 Pod":    {ingress(four, every4), nil},
		"IPv4 on a dual Pod":     {ingress(dual, every4), []string{"one-family: the rules for ns/p name no IPv6 range"}},
		"left to decide IPv6":    {ingress(dual, every4, anyone), []string{"one-family"}},
		"left an unused family":  {ingress(four, every4, anyone), []string{"shadowed: rule 3 never decides over IPv4: rule 1 matches"}},
		"shadowed in both":       {ingress(dual, every4, every6, anyone), []string{"shadowed: rule 3 never decides: rules 1 and 2 match"}},
		"denial undone for IPv6": {ingress(dual, every6, nobody), []string{"shadowed: rule 3 never decides over IPv6", "one-family: the rules for ns/p name no IPv4"}},
		"DNS in the wrong family": {
			[]Object{six, group("g", omitted, rules(every4))}, []string{"one-family", "blocks-dns"},
		},
		"IPv6 in an overlay": {
			[]Object{&Vpc{Name: "v"}, &SecurityGroup{Name: "g", Vpc: "v", Rules: [2]Rules{rules(every6)}}},
			[]string{"matches-nothing: ::/0 matches no peer, since an overlay"},
		},
	} {
		var got []string
		for _, f := range NewModel(tc.objects...).Check() {
			got = append(got, fmt.Sprint(f.Code, ": ", f.Message))
		}
		if !slices.EqualFunc(got, tc.want, strings.HasPrefix) {
			t.Errorf("%s: found %q, want %q", name, got, tc.want)
		}
	}
}
