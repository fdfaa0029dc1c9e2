package policy

import (
	"net/netip"
	"strings"
	"testing"
)

var (
	omitted = Rules{}
	empty   = Rules{Stated: true}
)

func rules(list ...Rule) Rules { return Rules{Stated: true, List: list} }
func cidr(s string) []Peer     { return []Peer{{CIDR: netip.MustParsePrefix(s)}} }
func tcp(from, to uint16) []Port {
	return []Port{{Protocol: TCP, From: from, To: to}}
}

func subnet(aclName string) *Subnet {
	return &Subnet{Name: "net", Vpc: DefaultVpc, CIDR: netip.MustParsePrefix("10.0.0.0/24"), ACL: aclName}
}

func acl(ingress, egress Rules) *NetworkACL {
	return &NetworkACL{Name: "acl", Vpc: DefaultVpc, Rules: [2]Rules{ingress, egress}}
}

func group(name string, ingress, egress Rules) *SecurityGroup {
	return &SecurityGroup{Name: name, Vpc: DefaultVpc, Rules: [2]Rules{ingress, egress}}
}

func pod(name, addr string, groups ...string) *Pod {
	return &Pod{Name: NewPodName("ns", name), Addresses: []netip.Addr{netip.MustParseAddr(addr)}, Groups: groups}
}

func flow(peer string, protocol Protocol, port uint16) Query {
	return Query{Peer: netip.MustParseAddr(peer), Protocol: protocol, Port: port}
}

func TestOmittedEmptyAndStatedDirections(t *testing.T) {
	web, other := rules(Rule{Ports: tcp(80, 80)}), rules(Rule{Ports: tcp(81, 81)})
	for _, tc := range []struct {
		name             string
		acl              *Rules
		groups           []Rules
		allowed, policed [2]bool // by Direction
	}{
		{name: "no layer", allowed: [2]bool{true, true}},
		{name: "ACL omitted", acl: &omitted, allowed: [2]bool{true, true}},
		{name: "ACL empty", acl: &empty, policed: [2]bool{true, true}},
		{name: "ACL matches", acl: &web, allowed: [2]bool{true, true}, policed: [2]bool{true, true}},
		{name: "ACL does not match", acl: &other, policed: [2]bool{true, true}},
		{name: "group omitted", groups: []Rules{omitted}, allowed: [2]bool{Egress: true}, policed: [2]bool{true, true}},
		{name: "group empty", groups: []Rules{empty}, policed: [2]bool{true, true}},
		{name: "one group omitted, one empty", groups: []Rules{omitted, empty}, policed: [2]bool{true, true}},
		{name: "any group allows", groups: []Rules{other, web}, allowed: [2]bool{true, true}, policed: [2]bool{true, true}},
		{name: "ACL denies what a group allows", acl: &empty, groups: []Rules{web}, policed: [2]bool{true, true}},
		{name: "group denies what the ACL allows", acl: &web, groups: []Rules{other}, policed: [2]bool{true, true}},
	} {
		m, self := NewModel(), pod("self", "10.0.0.2")
		if tc.acl != nil {
			m.Put(subnet("acl"))
			m.Put(acl(*tc.acl, *tc.acl))
		}
		for i, r := range tc.groups {
			self.Groups = append(self.Groups, string(rune('a'+i)))
			m.Put(group(self.Groups[i], r, r))
		}
		for _, dir := range Directions() {
			allowed, policed := m.Evaluate(self, dir, flow("10.0.0.3", TCP, 80)).Allowed(), Policed(m.Layers(self, dir))
			if allowed != tc.allowed[dir] || policed != tc.policed[dir] {
				t.Errorf("%s, %s: allowed %t, policed %t", tc.name, dir, allowed, policed)
			}
		}
	}
}

func TestFirstMatchingACLRuleDecides(t *testing.T) {
	m := NewModel(subnet("acl"), acl(rules(
		Rule{Number: 1, Action: Deny, Peers: cidr("10.0.0.128/25")},
		Rule{Number: 2, Ports: tcp(80, 90)},
		Rule{Number: 3, Ports: []Port{{Protocol: 0}}},
	), omitted))
	for _, tc := range []struct {
		flow    Query
		rule    int // 0 for the default deny
		allowed bool
	}{
		{flow("10.0.0.128", TCP, 80), 1, false},
		{flow("10.0.0.127", TCP, 80), 2, true},
		{flow("10.0.0.127", TCP, 90), 2, true},
		{flow("10.0.0.127", TCP, 91), 0, false},
		{flow("10.0.0.127", UDP, 80), 0, false},
		{flow("10.0.0.127", GRE, 0), 0, false},
		{flow("10.0.0.127", 0, 0), 3, true},
	} {
		d, rule := m.Evaluate(pod("self", "10.0.0.2"), Ingress, tc.flow).Decisions[0], 0
		if d.Rule != nil {
			rule = d.Rule.Number
		}
		if d.Allowed() != tc.allowed || rule != tc.rule || JoinRefs(d.By) != "NetworkACL/acl" {
			t.Errorf("%v: allowed %t by rule %d of %v", tc.flow, d.Allowed(), rule, d.By)
		}
	}
}

func TestGroupPeerIsLookedUpWithinTheVpc(t *testing.T) {
	stranger := pod("stranger", "10.0.0.4", "api")
	stranger.Subnet = "far"
	m := NewModel(&Vpc{Name: "far", ID: 2}, &Subnet{Name: "far", Vpc: "far", CIDR: netip.MustParsePrefix("10.0.0.0/24")},
		group("api", omitted, omitted), group("db", rules(Rule{Peers: []Peer{{Group: "api"}}}), omitted),
		pod("api", "10.0.0.3", "api"), pod("plain", "10.0.0.5"), stranger)
	for peer, want := range map[string]bool{"10.0.0.3": true, "10.0.0.4": false, "10.0.0.5": false} {
		if got := m.Evaluate(pod("db", "10.0.0.2", "db"), Ingress, flow(peer, TCP, 80)).Allowed(); got != want {
			t.Errorf("from %s: allowed %t", peer, got)
		}
	}
}

func TestFaultsCloseOnlyTheDirectionsConcerned(t *testing.T) {
	all, over := rules(Rule{}), Rules{Stated: true, Fault: "too many"}
	for _, tc := range []struct {
		fault      string
		objects    []Object
		groups     string
		egressOpen bool
	}{
		{"NetworkACL acl: too many", []Object{subnet("acl"), acl(over, all)}, "", true},
		{"SecurityGroup b: too many", []Object{group("a", all, all), group("b", over, all)}, "a b", true},
		{"rule 0: SecurityGroup gone does not exist", []Object{group("a", rules(Rule{Peers: []Peer{{Group: "gone"}}}, Rule{}), all)}, "a", true},
		{"NetworkACL gone of Subnet net does not exist", []Object{subnet("gone")}, "", false},
		{"SecurityGroup gone does not exist", []Object{group("a", all, all)}, "a gone", false},
		{"is in Vpc far", []Object{&SecurityGroup{Name: "a", Vpc: "far", Rules: [2]Rules{all, all}}}, "a", false},
		{"9 SecurityGroups", nil, "a b c d e f g h i", false},
		{"enforces SecurityGroups", []Object{&Vpc{Name: DefaultVpc, EnforceSecurityGroups: true}}, "", false},
	} {
		m, self, f := NewModel(tc.objects...), pod("self", "10.0.0.2", strings.Fields(tc.groups)...), flow("10.0.0.3", TCP, 80)
		if d := m.Evaluate(self, Ingress, f).Denial(); d == nil || !strings.Contains(d.Fault, tc.fault) {
			t.Errorf("%s: ingress denial is %+v", tc.fault, d)
		}
		if got := m.Evaluate(self, Egress, f).Allowed(); got != tc.egressOpen {
			t.Errorf("%s: egress allowed %t", tc.fault, got)
		}
	}
}

func TestAnnotationDoesNotLeadOutOfAChainedSubnet(t *testing.T) {
	self := pod("self", "10.0.0.2")
	self.Subnet = "open"
	m := NewModel(subnet("acl"), acl(empty, empty), &Subnet{Name: "open", Vpc: DefaultVpc, CIDR: netip.MustParsePrefix("10.9.0.0/24")})
	if m.Evaluate(self, Egress, flow("10.0.0.3", TCP, 80)).Allowed() {
		t.Error("the Pod escaped the ACL of the Subnet that holds its address")
	}
}
