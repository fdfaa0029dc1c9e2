package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
)

// anywhere selects Pods in every namespace.
func anywhere(pods string) *PodSelector {
	return &PodSelector{Namespaces: selector(""), Pods: selector(pods)}
}

func onPods(action Action, pods string, ports ...Port) Rule {
	s := anywhere(pods)
	s.Denies = action == Deny
	return Rule{Action: action, Peers: []Peer{{Selector: s}}, Ports: ports}
}

// tiered returns a policy for the Pod app=self, with egress rules.
func tiered(tier LayerKind, name string, priority int, egress ...Rule) *ClusterPolicy {
	for i := range egress {
		egress[i].Number = i
	}
	return &ClusterPolicy{Kind: KindClusterNetworkPolicy, Name: name, Tier: tier, Priority: priority, Subject: anywhere("app=self"), Rules: [2]Rules{Egress: rules(egress...)}}
}

func admin(egress ...Rule) *ClusterPolicy    { return tiered(LayerAdmin, "admin", 10, egress...) }
func baseline(egress ...Rule) *ClusterPolicy { return tiered(LayerBaseline, "baseline", 10, egress...) }
func tenant(egress ...Rule) *NetworkPolicy {
	return netpol("tenant", "app=self", omitted, rules(egress...))
}

func onTrial(p *ClusterPolicy) *ClusterPolicy {
	p.Name, p.Priority, p.Audit = "trial", 1, true
	return p
}

// tierModel has the Pods self and db, on a node whose range is 10.0.0.0/24, and a Service for db.
func tierModel(objects ...Object) (*Model, *Pod) {
	self, db := app("self", "10.0.0.2"), app("db", "10.0.0.3", NamedPort{"sql", TCP, 80})
	self.Node = "n"
	addrs := []netip.Addr{netip.MustParseAddr("192.168.0.1")}
	node := &Node{
		Name: "n", Labels: labels.Set{"role": "worker"}, PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")},
		StatusAddresses: addrs, Addresses: append(addrs, netip.MustParseAddr("10.0.0.200")),
	}
	namespace := &Namespace{Name: "ns", Labels: labels.Set{NamespaceNameLabel: "ns"}}
	return NewModel(slices.Concat([]Object{self, db, node, namespace}, serve("ns", "db", "10.96.0.5", port80, 80, db), objects)...), self
}

func TestTiersDecideAFlow(t *testing.T) {
	const db, service, awaited = "10.0.0.3", "10.96.0.5", "10.0.0.77"
	accept, deny, pass := onPods(Allow, "app=db"), onPods(Deny, "app=db"), onPods(Pass, "app=db")
	acceptRange := Rule{Peers: cidr("10.0.0.0/8")}
	denyNodes := func(nodes string) Rule { return Rule{Action: Deny, Peers: []Peer{{Nodes: selector(nodes)}}} }
	tenantAudit := &Namespace{Name: "ns", Labels: labels.Set{"juneau.loutres.me/audit": "true"}}
	for name, tc := range map[string]struct {
		objects []Object
		peer    string
		want    Outcome
	}{
		"a Deny holds for a Service's backend":            {[]Object{admin(deny), tenant(Rule{})}, service, Dropped},
		"an Accept holds for a Service's backend":         {[]Object{admin(accept), tenant()}, service, Passed},
		"a Pass hands a Service's backend to Baseline":    {[]Object{admin(pass, accept), baseline(deny)}, service, Dropped},
		"a named port is of any protocol":                 {[]Object{admin(onPods(Deny, "", Port{Name: "sql"}))}, db, Dropped},
		"a node peer matches a status address":            {[]Object{admin(denyNodes("role=worker"))}, "192.168.0.1", Dropped},
		"a node peer spares other nodes":                  {[]Object{admin(denyNodes("role=master"))}, "192.168.0.1", Passed},
		"a Deny holds an awaited Pod":                     {[]Object{admin(deny)}, awaited, Dropped},
		"a Deny of remote Pods spares an awaited Pod":     {[]Object{admin(onPods(Deny, "juneau.loutres.me/cluster"))}, awaited, Passed},
		"a Deny by port name holds an awaited Pod":        {[]Object{baseline(onPods(Deny, "app=db", Port{Name: "x"}))}, awaited, Dropped},
		"an Accept by selector misses an awaited Pod":     {[]Object{admin(accept), tenant()}, awaited, Dropped},
		"an Accept by range admits an awaited Pod":        {[]Object{admin(acceptRange), tenant()}, awaited, Passed},
		"but not where a Pass may be meant for it":        {[]Object{admin(pass, acceptRange), tenant()}, awaited, Dropped},
		"a gateway is not awaited":                        {[]Object{admin(deny)}, "10.0.0.1", Passed},
		"a node's tunnel address is not awaited":          {[]Object{admin(deny)}, "10.0.0.200", Passed},
		"an outside address is not awaited":               {[]Object{admin(deny)}, "203.0.113.1", Passed},
		"an audited Deny only reports":                    {[]Object{onTrial(admin(deny)), admin(accept)}, db, Audited},
		"an audited Accept lifts no Deny":                 {[]Object{onTrial(admin(accept)), admin(deny)}, db, Dropped},
		"an audited Accept lifts no NetworkPolicy":        {[]Object{onTrial(admin(accept)), tenant()}, db, Dropped},
		"an audited Pass reports what it would hand over": {[]Object{onTrial(admin(pass)), admin(accept), tenant()}, db, Audited},
		"a tenant's audit label lifts no Admin Deny":      {[]Object{tenantAudit, admin(deny), tenant(Rule{})}, db, Dropped},
		"a tenant's audit label lifts no Baseline Deny":   {[]Object{tenantAudit, tenant(), baseline(deny)}, db, Dropped},
		"a tenant's audit label drops nothing it allowed": {[]Object{tenantAudit, tenant(Rule{}), baseline(deny)}, db, Passed},
	} {
		m, self := tierModel(tc.objects...)
		if got := m.Evaluate(self, Egress, flow(tc.peer, TCP, 80)); got.Outcome != tc.want {
			t.Errorf("%s: the outcome is %d, want %d: %+v", name, got.Outcome, tc.want, got.Decisions)
		}
	}
}

func TestCheckFindsFaultsOfTheTiers(t *testing.T) {
	accept, deny, pass := onPods(Allow, "app=db"), onPods(Deny, "app=db"), onPods(Pass, "app=db")
	dns := Port{Protocol: UDP, From: 53, To: 53}
	acceptDNS, allowDB := onPods(Allow, "", dns), Rule{Peers: selected("app=db")}
	letDNS := Rule{Ports: []Port{dns}}
	first := func(rule Rule) *ClusterPolicy { return tiered(LayerAdmin, "first", 1, rule) }
	twin := func(rule Rule, pods string) *ClusterPolicy {
		p := tiered(LayerAdmin, "twin", 10, rule)
		p.Subject = anywhere(pods)
		return p
	}
	coredns := app("coredns", "10.0.0.9")
	kubeDNS := append(serve("kube-system", "kube-dns", "10.96.0.10", NamedPort{Protocol: UDP, Port: 53}, 53, coredns), coredns)
	far := app("far", "10.9.0.2")
	far.UID = "1"
	var many []Rule
	for port := range uint16(MaxRules) {
		many = append(many, onPods(Allow, "", tcp(port+1, port+1)...))
	}
	for name, tc := range map[string]struct {
		objects []Object
		// want begins the only finding, if there is one.
		want string
	}{
		"shadowed in its object": {[]Object{admin(accept, deny)}, "shadowed admin: rule 1 never decides: rule 0 matches"},
		"shadowed by a lower priority": {
			[]Object{first(accept), admin(deny)},
			"shadowed admin: rule 0 never decides: rule 0 of ClusterNetworkPolicy first (Admin tier) matches all of its traffic first, so traffic that it denies is allowed",
		},
		"shadowed by a Pass of its tier":     {[]Object{first(pass), admin(deny)}, "shadowed admin"},
		"shadowed for only some of its Pods": {[]Object{first(accept), twin(deny, "")}, ""},
		"Baseline shadowed by Admin":         {[]Object{admin(accept), baseline(deny)}, "shadowed baseline"},
		"Baseline reached by a Pass":         {[]Object{admin(onPods(Pass, "", tcp(80, 80)...), accept), baseline(deny)}, ""},
		"a Pass of other traffic":            {[]Object{admin(onPods(Pass, "app=self"), accept), baseline(deny)}, "shadowed baseline"},
		"a tenant's rule under a Deny":       {[]Object{admin(deny), tenant(allowDB, letDNS)}, "shadowed tenant: rule 0 never decides: rule 0 of ClusterNetworkPolicy admin"},
		"a tenant's rule under an Accept":    {[]Object{admin(accept), tenant(allowDB, letDNS)}, ""},
		"a tenant's rule over Baseline":      {[]Object{baseline(deny), tenant(allowDB, letDNS)}, ""},
		"equal priorities":                   {[]Object{admin(accept), twin(deny, "")}, "equal-priority twin: ClusterNetworkPolicy admin also has priority 10"},
		"equal priorities that agree":        {[]Object{admin(deny), twin(deny, "")}, ""},
		"equal priorities for other Pods":    {[]Object{admin(accept), twin(deny, "app notin (self)")}, ""},
		"a subject without Pods":             {[]Object{twin(deny, "app=gone")}, "matches-nothing twin: the policy polices nothing"},
		"a peer without Pods":                {[]Object{admin(onPods(Deny, "app=gone"))}, "matches-nothing admin: the selector for Pods app=gone"},
		"a peer without nodes":               {[]Object{admin(Rule{Peers: []Peer{{Nodes: selector("role=master")}}})}, "matches-nothing admin: no Node matches role=master"},
		"a port's name":                      {[]Object{admin(onPods(Deny, "", Port{Name: "sql"}, Port{Name: "x"}))}, "matches-nothing admin: no Pod among the rule's peers has a port named x"},
		"DNS denied":                         {[]Object{admin(pass, onPods(Deny, ""))}, "blocks-dns admin: denies the DNS of ns/self"},
		"DNS accepted first":                 {[]Object{admin(acceptDNS, onPods(Deny, ""))}, ""},
		"DNS accepted above a tenant":        {[]Object{admin(acceptDNS), tenant()}, ""},
		"the DNS Service denied":             {append([]Object{baseline(onPods(Deny, "app=coredns"))}, kubeDNS...), "blocks-dns baseline: denies the DNS"},
		"the DNS Service spared":             {append([]Object{baseline(deny)}, kubeDNS...), ""},
		"a Pod outside the ranges":           {[]Object{admin(deny), far}, "no-pod-range admin: no Node's podCIDRs and no Subnet hold the addresses of ns/far,"},
		"the same without a Deny":            {[]Object{admin(accept), far}, ""},
		"a made-up address":                  {[]Object{admin(deny), app("far", "10.9.0.2")}, ""},
		"too many rules together":            {[]Object{first(onPods(Deny, "app=self")), admin(many...)}, "over-limit admin: with the other policies of the Admin tier that select ns/self"},
	} {
		m, _ := tierModel(tc.objects...)
		var got []string
		for _, f := range m.Check() {
			got = append(got, fmt.Sprintf("%s %s: %s", f.Code, f.Object.Name, f.Message))
		}
		if len(got) != min(1, len(tc.want)) || len(got) == 1 && !strings.HasPrefix(got[0], tc.want) {
			t.Errorf("%s: found %q, want %q", name, got, tc.want)
		}
	}
}

func TestRuleShadowedAcrossTiersNeverDecides(t *testing.T) {
	rule := rapid.Custom(func(t *rapid.T) Rule {
		ports := rapid.SampledFrom([][]Port{nil, tcp(80, 80), tcp(80, 81), {{Name: "sql"}}}).Draw(t, "ports")
		return onPods(rapid.SampledFrom([]Action{Allow, Deny, Pass}).Draw(t, "action"), rapid.SampledFrom([]string{"", "app=db", "app=self"}).Draw(t, "peer"), ports...)
	})
	rapid.Check(t, func(t *rapid.T) {
		m, self := tierModel()
		for i, tier := range []LayerKind{LayerAdmin, LayerAdmin, LayerBaseline, LayerBaseline} {
			p := tiered(tier, fmt.Sprint("p", i), i, rapid.SliceOfN(rule, 1, 2).Draw(t, "rules")...)
			p.Subject = anywhere(rapid.SampledFrom([]string{"", "app=self", "app=db"}).Draw(t, "subject"))
			m.Put(p)
		}
		deciding := map[*Rule]bool{}
		for _, pod := range []*Pod{self, m.Pods["ns/db"]} {
			for n := range 2 * 3 {
				for _, d := range m.Evaluate(pod, Egress, flow(fmt.Sprint("10.0.0.", 2+n%2), TCP, uint16(80+n/2))).Decisions {
					if deciding[d.Rule] = true; !d.Allowed() {
						break
					}
				}
			}
		}
		for _, f := range m.Check() {
			if f.Code == CodeShadowed && deciding[f.Rule] {
				t.Fatalf("%s: %s, yet it decides", f.Object, f.Message)
			}
		}
	})
}
