package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestCheckFindings(t *testing.T) {
	probed := pod("p", "10.0.0.2", "g")
	probed.Node, probed.ProbePorts = "n", []uint16{8080}
	node := &Node{Name: "n", Addresses: []netip.Addr{netip.MustParseAddr("192.168.0.1")}}
	dns := []Port{{Protocol: UDP, From: 53, To: 53}}
	member := pod("p", "10.0.0.2", "g")
	for name, tc := range map[string]struct {
		objects []Object
		want    []string
	}{
		"clean":          {[]Object{subnet("acl"), acl(rules(Rule{Ports: tcp(80, 80)}, Rule{}), omitted), group("g", omitted, omitted), member}, nil},
		"over a limit":   {[]Object{subnet("acl"), acl(Rules{Fault: "too many"}, omitted)}, []string{"error over-limit NetworkACL/acl"}},
		"missing ACL":    {[]Object{subnet("gone")}, []string{"error broken-reference Subnet/net"}},
		"missing group":  {[]Object{member}, []string{"error broken-reference Pod/ns/p"}},
		"missing peer":   {[]Object{group("g", rules(Rule{Peers: []Peer{{Group: "gone"}}}), omitted)}, []string{"error broken-reference SecurityGroup/g"}},
		"unattached ACL": {[]Object{acl(empty, empty)}, []string{"warning unused NetworkACL/acl"}},
		"no group":       {[]Object{&Vpc{Name: DefaultVpc, EnforceSecurityGroups: true}, pod("p", "10.0.0.2")}, []string{"warning no-group Pod/ns/p"}},
		"peer group without Pods": {
			[]Object{group("g", rules(Rule{Peers: []Peer{{Group: "h"}}}), omitted), group("h", omitted, omitted), member},
			[]string{"warning matches-nothing SecurityGroup/g", "warning unused SecurityGroup/h"},
		},
		"CIDR outside an overlay": {
			[]Object{&Vpc{Name: "v"}, &SecurityGroup{Name: "g", Vpc: "v", Rules: [2]Rules{rules(Rule{Peers: cidr("10.0.0.0/8")})}}},
			[]string{"warning matches-nothing SecurityGroup/g"},
		},
		"shadowed by two rules together": {
			[]Object{group("g", rules(Rule{Ports: tcp(1, 80)}, Rule{Ports: tcp(81, 99)}, Rule{Peers: cidr("10.0.0.0/8"), Ports: tcp(70, 90)}), omitted)},
			[]string{"warning shadowed SecurityGroup/g"},
		},
		"probes blocked": {[]Object{node, probed, group("g", rules(Rule{Peers: cidr("10.0.0.0/8")}), omitted)}, []string{"warning blocks-probes SecurityGroup/g"}},
		"probes allowed": {[]Object{node, probed, group("g", rules(Rule{Peers: cidr("192.168.0.0/24")}), omitted)}, nil},
		"DNS blocked":    {[]Object{member, group("g", omitted, rules(Rule{Ports: tcp(53, 53)}))}, []string{"warning blocks-dns SecurityGroup/g"}},
		"DNS allowed":    {[]Object{member, group("g", omitted, rules(Rule{Peers: cidr("10.96.0.10/32"), Ports: dns}))}, nil},
		"DNS allowed above a denied range": {
			[]Object{pod("p", "10.0.0.2"), subnet("acl"), acl(omitted, rules(Rule{Action: Deny, Peers: cidr("0.0.0.0/5")}, Rule{Ports: dns}))}, nil,
		},
	} {
		var got []string
		for _, f := range NewModel(tc.objects...).Check() {
			got = append(got, fmt.Sprint(f.Severity(), " ", f.Code, " ", f.Object))
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: found %q, want %q", name, got, tc.want)
		}
	}
}

func TestShadowedRuleNeverDecides(t *testing.T) {
	rule := rapid.Custom(func(t *rapid.T) Rule {
		from := rapid.Uint16Range(1, 4).Draw(t, "from")
		return Rule{
			Peers: rapid.SampledFrom([][]Peer{nil, cidr("0.0.0.0/0"), cidr("10.0.0.0/30"), cidr("10.0.0.0/31"), cidr("10.0.0.2/31"), {{Group: "g"}}}).Draw(t, "peers"),
			Ports: rapid.SampledFrom([][]Port{nil, tcp(0, 0), tcp(from, from), tcp(from, from+1), {{Protocol: UDP}}}).Draw(t, "ports"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		list := rapid.SliceOfN(rule, 2, 6).Draw(t, "rules")
		layer := Layer{Lists: []RuleList{{Rules: list}}}
		for i := range list {
			if len(shadowing(IPv4, list[:i], &list[i])) == 0 {
				continue
			}
			for n := range 5 * 7 * 3 * 2 {
				f := flow(fmt.Sprint("10.0.0.", n%5), []Protocol{TCP, UDP, GRE}[n/35%3], uint16(n/5%7))
				if layer.decide(resolved{Query: f, peer: Identity{Groups: []string{"g"}}, identified: n >= 105}).Rule == &list[i] {
					t.Fatalf("rule %d is called shadowed, and decides %v", i, f)
				}
			}
		}
	})
}
