package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
)

// twoVpcs has Vpcs blue and red on one CIDR. Only blue consumes Services and has a way out.
func twoVpcs() *Model {
	addr, prefix := netip.MustParseAddr, netip.MustParsePrefix
	m := NewModel(
		&Vpc{Name: "blue", ID: 2, Services: true}, &Subnet{Name: "blue", Vpc: "blue", CIDR: prefix("10.1.0.0/24")},
		&Vpc{Name: "red", ID: 3}, &Subnet{Name: "red", Vpc: "red", CIDR: prefix("10.1.0.0/24")},
		&Node{Name: "n", Addresses: []netip.Addr{addr("192.168.0.1")}, PodCIDRs: []netip.Prefix{prefix("10.244.0.0/24")}},
		&NATGateway{Name: "out", Vpc: "blue"},
		&RouteTable{Name: "blue", Vpc: "blue", Routes: []Route{
			{prefix("0.0.0.0/0"), ViaNATGateway, "out"}, {prefix("203.0.113.0/24"), "vpcPeering", ""}, {prefix("10.1.0.128/25"), ViaNATGateway, "out"},
		}},
		inVpc("blue", "web", "10.1.0.2"), inVpc("blue", "api", "10.1.0.3"), inVpc("red", "other", "10.1.0.2"), inVpc(DefaultVpc, "db", "10.244.0.9"),
	)
	addService(m, "ns", "api", "10.96.0.1", &ServiceScope{Vpc: "blue", Selector: map[string]string{"app": "api"}}, "10.1.0.3")
	addService(m, "ns", "db", "10.96.0.2", &ServiceScope{Sharing: SharingOn}, "10.244.0.9")
	addService(m, "ns", "private", "10.96.0.3", nil, "10.244.0.9")
	addService(m, "ns", "for-red", "10.96.0.4", &ServiceScope{Sharing: SharingOn, Consumers: []string{"red"}}, "10.244.0.9")
	addService(m, "ns", "idle", "10.96.0.5", &ServiceScope{Vpc: "blue"})
	addService(m, "default", "kubernetes", "10.96.0.6", nil, "192.168.0.1")
	return m
}

// inVpc returns a Pod whose label app is its name, and which is probed on port 8080.
func inVpc(vpc, name, addr string) *Pod {
	p := pod(name, addr)
	p.Node, p.Labels, p.ProbePorts = "n", map[string]string{"app": name}, []uint16{8080}
	if vpc != DefaultVpc {
		p.Subnet = vpc
	}
	return p
}

// addService adds a Service that leads port 80 to port 8080.
func addService(m *Model, namespace, name, clusterIP string, scope *ServiceScope, ready ...string) {
	slice := &EndpointSlice{Namespace: namespace, Name: name, Service: name, Ports: []NamedPort{{Protocol: TCP, Port: 8080}}}
	for _, addr := range ready {
		slice.Ready = append(slice.Ready, netip.MustParseAddr(addr))
	}
	m.Put(slice)
	m.Put(&Service{Namespace: namespace, Name: name, ClusterIPs: []netip.Addr{netip.MustParseAddr(clusterIP)}, Ports: []NamedPort{{Protocol: TCP, Port: 80}}, Scope: scope})
}

// isolate lets a Pod talk in one direction only to the Pods with a label app, on port 8080.
func isolate(m *Model, name string, dir Direction, app string) {
	p := &NetworkPolicy{Namespace: "ns", Name: name, Selector: labels.SelectorFromSet(labels.Set{"app": name})}
	p.Rules[dir] = rules(Rule{Ports: tcp(8080, 8080), Peers: []Peer{{Selector: &PodSelector{Namespace: "ns", Pods: labels.SelectorFromSet(labels.Set{"app": app})}}}})
	m.Put(p)
}

func TestPathSaysWhereAFlowLeads(t *testing.T) {
	m := twoVpcs()
	for _, c := range []struct {
		from PodName
		to   string
		lead Lead
		end  DeadEnd
	}{
		{"ns/web", "10.1.0.3:80", ToPod, 0},
		{"ns/web", "10.96.0.1:80", ToOwnService, 0},
		{"ns/web", "10.96.0.2:80", ToSharedService, 0},
		{"ns/web", "10.96.0.6:80", ToSharedService, 0},
		{"ns/web", "198.51.100.1:80", ToOutside, 0},
		{"ns/db", "10.96.0.1:80", ToCluster, 0},
		{"ns/web", "10.1.0.200:80", Nowhere, EndNoPod},
		{"ns/web", "10.96.0.1:81", Nowhere, EndNoPort},
		{"ns/web", "10.96.0.3:80", Nowhere, EndNotShared},
		{"ns/web", "10.96.0.4:80", Nowhere, EndNotShared},
		{"ns/web", "10.96.0.5:80", Nowhere, EndNoBackend},
		{"ns/web", "10.244.0.9:80", Nowhere, EndCluster},
		{"ns/web", "10.244.0.77:80", Nowhere, EndCluster},
		{"ns/web", "10.244.0.1:80", Nowhere, EndCluster},
		{"ns/web", "192.168.0.1:80", Nowhere, EndCluster},
		{"ns/web", "169.254.0.1:80", Nowhere, EndReserved},
		{"ns/web", "203.0.113.1:80", Nowhere, EndNoGateway},
		{"ns/web", "[2001:db8::1]:80", Nowhere, EndNotCarried},
		{"ns/other", "10.1.0.3:80", Nowhere, EndNoPod},
		{"ns/other", "10.96.0.1:80", Nowhere, EndNotShared},
		{"ns/other", "10.96.0.2:80", Nowhere, EndNotConsumed},
		{"ns/other", "198.51.100.1:80", Nowhere, EndNoRoute},
	} {
		to := netip.MustParseAddrPort(c.to)
		path := m.Path(m.Pods[c.from], Query{Peer: to.Addr(), Protocol: TCP, Port: to.Port()})
		if path.Leads != c.lead || path.DeadEnd != c.end || (path.Why == "") != (c.end == 0) {
			t.Errorf("%s to %s: leads %d, ends %d (%s), want %d and %d", c.from, to, path.Leads, path.DeadEnd, path.Why, c.lead, c.end)
		}
	}
	if target, _ := m.Target(flow("10.96.0.1", TCP, 80)); len(target.Backends) > 0 {
		t.Errorf("Vpc default sees the backends %v of another Vpc's Service", target.Backends)
	}
}

func TestExitsLeadOutWherePathDoes(t *testing.T) {
	ranges := []string{"0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/24", "10.1.0.128/25", "10.2.0.0/16", "169.254.1.0/24", "192.0.0.0/2"}
	rapid.Check(t, func(t *rapid.T) {
		m, table := twoVpcs(), &RouteTable{Name: "blue", Vpc: rapid.SampledFrom([]string{"blue", "blue", "red"}).Draw(t, "vpc")}
		m.Put(&NATGateway{Name: "foreign", Vpc: "red"})
		for _, dst := range rapid.SliceOfDistinct(rapid.SampledFrom(ranges), rapid.ID).Draw(t, "dst") {
			table.Routes = append(table.Routes, Route{netip.MustParsePrefix(dst), ViaNATGateway, rapid.SampledFrom([]string{"out", "foreign", "gone"}).Draw(t, "via")})
		}
		m.Put(table)
		exits := m.Exits(m.Subnets["blue"])
		for _, addr := range []string{"8.8.8.8", "10.1.0.200", "10.2.0.1", "10.3.0.1", "169.254.1.1", "198.51.100.1", "240.0.0.1"} {
			q, out := flow(addr, UDP, 9), false
			for bits := range 33 {
				if leads, ok := exits[netip.PrefixFrom(q.Peer, bits).Masked()]; ok {
					out = leads
				}
			}
			if path := m.Path(m.Pods["ns/web"], q); out != (path.Leads == ToOutside) {
				t.Fatalf("%s: the exits say %t, and the path %+v", addr, out, path)
			}
		}
	})
}

func TestVpcServiceHasOnlyItsOwnVpcsPods(t *testing.T) {
	m := twoVpcs()
	expect := func(want string) {
		t.Helper()
		if got := fmt.Sprint(m.Path(m.Pods["ns/web"], flow("10.96.0.1", TCP, 80)).Target.Backends); got != want {
			t.Errorf("the backends are %s, want %s", got, want)
		}
	}
	replica := func(vpc, name, addr string, state PodState) {
		p := inVpc(vpc, name, addr)
		p.Labels["app"], p.State = "api", state
		m.Put(p)
	}
	// The selector also takes three Pods of red, and blue has an unrelated Pod at the address of one.
	replica("red", "api-2", "10.1.0.2", PodReady)
	replica("red", "api-3", "10.1.0.3", PodReady)
	replica("red", "api-4", "10.1.0.4", PodReady)
	addService(m, "ns", "api", "10.96.0.1", &ServiceScope{Vpc: "blue", Selector: map[string]string{"app": "api"}}, "10.1.0.2", "10.1.0.3", "10.1.0.4")
	expect("[10.1.0.3:8080]")
	replica("blue", "api", "10.1.0.3", PodUnready)
	expect("[]")
}

func TestTranslatedFlowsAreJudgedByTheirRealPeer(t *testing.T) {
	own, shared, out := flow("10.96.0.1", TCP, 80), flow("10.96.0.2", TCP, 80), flow("198.51.100.1", TCP, 80)
	for _, c := range []struct {
		name    string
		group   Rule
		app     string
		allowed []Query
	}{
		{name: "a group for the own backend", group: Rule{Peers: cidr("10.1.0.3/32"), Ports: tcp(8080, 8080)}, allowed: []Query{own}},
		{name: "a group for the Services' addresses", group: Rule{Peers: cidr("10.96.0.0/16")}, allowed: []Query{shared}},
		{name: "a group for the shared backend", group: Rule{Peers: cidr("10.244.0.9/32")}},
		{name: "a group for the outside", group: Rule{Peers: cidr("198.51.100.0/24")}, allowed: []Query{out}},
		{name: "a selector of the own backend", app: "api", allowed: []Query{own}},
		{name: "a selector of the shared backend", app: "db", allowed: []Query{shared}},
	} {
		m, web := twoVpcs(), inVpc("blue", "web", "10.1.0.2")
		web.Groups = []string{"g"}
		m.Put(&SecurityGroup{Name: "g", Vpc: "blue", Rules: [2]Rules{Egress: rules(c.group)}})
		if c.app != "" {
			isolate(m, "web", Egress, c.app)
		}
		for _, q := range []Query{own, shared, out} {
			if got := m.Evaluate(web, Egress, q).Allowed(); got != slices.Contains(c.allowed, q) {
				t.Errorf("%s: to %s, allowed is %t", c.name, q.Peer, got)
			}
		}
	}
}

func TestOneBackendDecidesAFlowToAVpcsService(t *testing.T) {
	m, q := twoVpcs(), flow("10.96.0.1", TCP, 80)
	addService(m, "ns", "api", "10.96.0.1", &ServiceScope{Vpc: "blue"}, "10.1.0.2", "10.1.0.3")
	isolate(m, "web", Egress, "web")
	egress := m.Evaluator(m.Pods["ns/web"], Egress)
	if d := egress.Evaluate(q).Denial(); d == nil || d.Backend.String() != "10.1.0.3:8080" {
		t.Errorf("a new flow is denied by %+v, want its second backend", d)
	}
	if q.Open = true; !egress.Evaluate(q).Allowed() {
		t.Error("an open flow is denied, though one backend is allowed")
	}
	if q.Backend = netip.MustParseAddrPort("10.1.0.3:8080"); egress.Evaluate(q).Allowed() {
		t.Error("an open flow to the denied backend is allowed")
	}
}

func TestLeasedAddressIsThePodInVpcDefault(t *testing.T) {
	m, web, q := twoVpcs(), inVpc("blue", "web", "10.1.0.2"), flow("10.244.0.5", TCP, 8080)
	web.SetLeased(q.Peer)
	web.Groups = []string{"g"}
	m.Put(web)
	isolate(m, "db", Ingress, "web")
	if !m.Evaluate(m.Pods["ns/db"], Ingress, q).Allowed() || m.PodAt(m.Vpcs["blue"], q.Peer) != nil {
		t.Error("the leased address is not the Pod in Vpc default, and there alone")
	}
	m.Put(group("g", rules(Rule{Peers: []Peer{{Group: "g"}}}), omitted))
	if m.Evaluate(pod("member", "10.244.0.8", "g"), Ingress, q).Allowed() {
		t.Error("a Pod of another Vpc passes for a member of a group of Vpc default")
	}
	m.Put(inVpc("blue", "web", "10.1.0.2"))
	if pods := m.PodsAt(q.Peer); len(pods) > 0 {
		t.Errorf("%s still claims the address that it has given up", pods[0].Name)
	}
}

func TestNetworkPolicyAdmitsAnOverlayPodsProbesAndItself(t *testing.T) {
	m, hairpin := twoVpcs(), flow("10.1.0.2", TCP, 80)
	hairpin.Sender = SenderOwnNode
	isolate(m, "web", Ingress, "nobody")
	for q, want := range map[Query]bool{flow("192.168.0.1", TCP, 8080): true, flow("192.168.0.1", TCP, 22): false, flow("10.1.0.3", TCP, 8080): false, hairpin: true} {
		if got := m.Evaluate(m.Pods["ns/web"], Ingress, q).Allowed(); got != want {
			t.Errorf("from %s to port %d: allowed is %t", q.Peer, q.Port, got)
		}
	}
}
