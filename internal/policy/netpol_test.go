package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
)

func selector(text string) labels.Selector {
	s, err := labels.Parse(text)
	if err != nil {
		panic(err)
	}
	return s
}

func netpol(name, selects string, ingress, egress Rules) *NetworkPolicy {
	return &NetworkPolicy{Namespace: "ns", Name: name, Selector: selector(selects), Rules: [2]Rules{ingress, egress}}
}

func selected(text string) []Peer {
	return []Peer{{Selector: &PodSelector{Namespace: "ns", Pods: selector(text)}}}
}

func except(block, hole string) []Peer {
	return []Peer{{CIDR: netip.MustParsePrefix(block), Except: []netip.Prefix{netip.MustParsePrefix(hole)}}}
}

func app(name, addr string, ports ...NamedPort) *Pod {
	p := pod(name, addr)
	p.Labels, p.Ports = labels.Set{"app": name}, ports
	return p
}

// serve returns a Service with one port, and its slice.
func serve(namespace, name, clusterIP string, port NamedPort, target uint16, backends ...*Pod) []Object {
	slice := &EndpointSlice{Namespace: namespace, Name: name, Service: name, Ports: []NamedPort{{port.Name, port.Protocol, target}}}
	for _, b := range backends {
		slice.Ready = append(slice.Ready, b.IPv4())
	}
	return []Object{&Service{Namespace: namespace, Name: name, ClusterIPs: []netip.Addr{netip.MustParseAddr(clusterIP)}, Ports: []NamedPort{port}}, slice}
}

var port80 = NamedPort{Protocol: TCP, Port: 80}

func expect(t *testing.T, m *Model, self *Pod, dir Direction, want map[Query]bool) {
	t.Helper()
	for f, allowed := range want {
		if got := m.Evaluate(self, dir, f).Allowed(); got != allowed {
			t.Errorf("%s %+v: allowed is %t, want %t", dir, f, got, allowed)
		}
	}
}

func TestExceptNarrowsItsOwnRuleOnly(t *testing.T) {
	self := app("self", "10.0.0.2")
	world, db := Rule{Peers: except("0.0.0.0/0", "192.168.0.0/16")}, Rule{Peers: cidr("192.168.0.0/16"), Ports: tcp(3306, 3306)}
	for _, list := range []Rules{rules(world, db), rules(db, world)} {
		expect(t, NewModel(self, netpol("p", "", omitted, list)), self, Egress, map[Query]bool{
			flow("192.168.1.1", TCP, 3306): true, flow("192.168.1.1", TCP, 80): false, flow("192.169.1.1", TCP, 80): true,
		})
	}
}

func TestServiceIsJudgedOnItsTargetPort(t *testing.T) {
	self, web := app("self", "10.0.0.2"), app("web", "10.0.0.3")
	m := NewModel(slices.Concat(serve("ns", "same", "10.96.0.1", port80, 80, web), serve("ns", "other", "10.96.0.2", port80, 8080, web),
		[]Object{self, web, netpol("p", "app=self", omitted, rules(Rule{Peers: selected("app=web"), Ports: tcp(80, 80)}))})...)
	expect(t, m, self, Egress, map[Query]bool{flow("10.96.0.1", TCP, 80): true, flow("10.96.0.2", TCP, 80): false})
}

func TestClusterIPIsNoWayAroundAnExceptedPodRange(t *testing.T) {
	self, web := app("self", "10.0.0.2"), app("web", "10.0.0.3")
	m := NewModel(slices.Concat(serve("ns", "web", "10.96.0.1", port80, 80, web), serve("ns", "idle", "10.96.0.2", port80, 80),
		[]Object{self, web, netpol("p", "", omitted, rules(Rule{Peers: except("0.0.0.0/0", "10.0.0.0/24")}))})...)
	expect(t, m, self, Egress, map[Query]bool{
		flow("10.96.0.1", TCP, 80): false, flow("10.96.0.1", TCP, 22): false, flow("10.96.0.2", TCP, 80): false, flow("10.96.0.3", TCP, 80): true,
	})
}

func TestNewFlowNeedsAllBackendsAndAnOpenOneAny(t *testing.T) {
	self, blue, green := app("self", "10.0.0.2"), app("blue", "10.0.0.3"), app("green", "10.0.0.4")
	fresh := flow("10.96.0.1", TCP, 80)
	open := fresh
	open.Open = true
	for peers, want := range map[string][2]bool{"": {true, true}, "app=blue": {false, true}, "app=green": {false, true}, "app=red": {false, false}} {
		m := NewModel(append(serve("ns", "web", "10.96.0.1", port80, 80, blue, green), self, blue, green, netpol("p", "", omitted, rules(Rule{Peers: selected(peers)})))...)
		expect(t, m, self, Egress, map[Query]bool{fresh: want[0], open: want[1]})
	}
}

func TestOnlyTheOwnNodeIsAdmittedAndOnlyOnIngress(t *testing.T) {
	self := app("self", "10.0.0.2")
	self.Node = "own"
	m := NewModel(self, netpol("p", "", empty, empty),
		&Node{Name: "own", Addresses: []netip.Addr{netip.MustParseAddr("192.168.0.1"), netip.MustParseAddr("10.0.0.1")}},
		&Node{Name: "other", Addresses: []netip.Addr{netip.MustParseAddr("192.168.0.2")}})
	expect(t, m, self, Ingress, map[Query]bool{flow("192.168.0.1", TCP, 80): true, flow("10.0.0.1", TCP, 80): true, flow("192.168.0.2", TCP, 80): false})
	expect(t, m, self, Egress, map[Query]bool{flow("192.168.0.1", TCP, 80): false})
}

func TestPortNameIsResolvedOnTheDestination(t *testing.T) {
	self, web := app("self", "10.0.0.2", NamedPort{"http", TCP, 80}), app("web", "10.0.0.3", NamedPort{"http", TCP, 8080})
	named := rules(Rule{Ports: []Port{{Protocol: TCP, Name: "http"}}})
	m := NewModel(append(serve("ns", "web", "10.96.0.1", port80, 8080, web), self, web, netpol("p", "app=self", named, named))...)
	expect(t, m, self, Ingress, map[Query]bool{flow("10.0.0.3", TCP, 80): true, flow("10.0.0.3", TCP, 8080): false, flow("10.0.0.3", UDP, 80): false})
	expect(t, m, self, Egress, map[Query]bool{
		flow("10.0.0.3", TCP, 8080): true, flow("10.0.0.3", TCP, 80): false, flow("192.0.2.1", TCP, 80): false, flow("10.96.0.1", TCP, 80): true,
	})
}

func TestSelectorSeesOnlyThePodsOwnVpc(t *testing.T) {
	self, web := app("self", "10.0.0.2"), app("web", "10.0.0.3")
	web.Subnet = "far"
	m := NewModel(self, web, &Vpc{Name: "v"}, &Subnet{Name: "far", Vpc: "v", CIDR: netip.MustParsePrefix("10.0.0.0/24")},
		netpol("p", "app=self", rules(Rule{Peers: selected("app=web")}), omitted))
	expect(t, m, self, Ingress, map[Query]bool{flow("10.0.0.3", TCP, 80): false})
	if found := m.Check(); len(found) != 1 || found[0].Code != CodeMatchesNothing {
		t.Errorf("found %+v", found)
	}
}

func TestUnknownNamespaceMatchesByNameOnly(t *testing.T) {
	self, far := app("self", "10.0.0.2"), app("web", "10.0.0.3")
	far.Name = "far/web"
	for namespaces, whileUnknown := range map[string]bool{"": true, NamespaceNameLabel + "=far": true, "trust notin (none)": false, "!sandbox": false} {
		peer := Peer{Selector: &PodSelector{Namespaces: selector(namespaces), Pods: selector("")}}
		m := NewModel(self, far, netpol("p", "", rules(Rule{Peers: []Peer{peer}}), omitted))
		expect(t, m, self, Ingress, map[Query]bool{flow("10.0.0.3", TCP, 80): whileUnknown})
		m.Put(&Namespace{Name: "far", Labels: labels.Set{NamespaceNameLabel: "far"}})
		expect(t, m, self, Ingress, map[Query]bool{flow("10.0.0.3", TCP, 80): true})
	}
}

func TestCheckFindingsOfNetworkPolicy(t *testing.T) {
	web, dual, resolver := app("web", "10.0.0.2", NamedPort{"http", TCP, 80}), app("web", "10.0.0.2"), app("dns", "10.0.0.9")
	dual.Addresses, resolver.Name = append(dual.Addresses, netip.MustParseAddr("fd00::2")), "kube-system/dns"
	udp53 := []Port{{Protocol: UDP, From: 53, To: 53}}
	dns := append(serve("kube-system", "kube-dns", "10.96.0.10", NamedPort{Protocol: UDP, Port: 53}, 53, resolver), resolver, web)
	many := func(n int) Rules {
		list := make([]Rule, n)
		for i := range list {
			list[i].Ports = tcp(uint16(i+1), uint16(i+1))
		}
		return rules(list...)
	}
	ingress := func(list ...Rule) *NetworkPolicy { return netpol("p", "", rules(list...), omitted) }
	egress := func(list ...Rule) *NetworkPolicy { return netpol("p", "", omitted, rules(list...)) }
	const nothing, noDNS = "[matches-nothing p]", "[blocks-dns p]"
	for name, tc := range map[string]struct {
		objects []Object
		want    string
	}{
		"clean":                        {[]Object{web, ingress(Rule{Peers: selected("app=web"), Ports: []Port{{Protocol: TCP, Name: "http"}}})}, "[]"},
		"policy on its own":            {[]Object{netpol("p", "app=x", rules(Rule{Peers: selected("app=y")}), empty)}, "[]"},
		"selects no Pod":               {[]Object{web, netpol("p", "app=x", empty, omitted)}, nothing},
		"peer without Pods":            {[]Object{web, ingress(Rule{Peers: selected("app=x")})}, nothing},
		"unknown port name":            {[]Object{web, ingress(Rule{Ports: []Port{{Protocol: UDP, Name: "http"}}})}, nothing},
		"IPv6 shadows nothing":         {[]Object{web, ingress(Rule{Peers: cidr("::/0")}, Rule{})}, "[one-family p]"},
		"at the limit":                 {[]Object{web, netpol("p", "", many(MaxRules-1), omitted), netpol("q", "", many(1), omitted)}, "[]"},
		"past the limit alone":         {[]Object{netpol("p", "", many(MaxRules+1), omitted)}, "[over-limit p]"},
		"past the limit together":      {[]Object{web, netpol("p", "", many(1), omitted), netpol("q", "", many(MaxRules), omitted)}, "[over-limit q]"},
		"no rule for DNS":              {[]Object{web, egress(Rule{Ports: tcp(53, 53)}), netpol("q", "", omitted, empty)}, noDNS},
		"DNS in another policy":        {[]Object{web, egress(), netpol("q", "", omitted, rules(Rule{Ports: udp53}))}, "[]"},
		"DNS by its ClusterIP":         {slices.Concat(dns, []Object{egress(Rule{Peers: cidr("10.96.0.10/32"), Ports: udp53})}), noDNS},
		"DNS by its backends":          {slices.Concat(dns, []Object{egress(Rule{Peers: cidr("10.0.0.9/32"), Ports: udp53})}), "[]"},
		"policed dual-stack Pod":       {[]Object{dual, ingress()}, "[]"},
		"free dual-stack Pod":          {[]Object{dual}, "[]"},
		"shadowed by a wider selector": {[]Object{ingress(Rule{Peers: selected("a=b")}, Rule{Peers: selected("a=b,c=d")})}, "[shadowed p]"},
		"shadowed beside an except":    {[]Object{ingress(Rule{Peers: except("0.0.0.0/0", "10.0.0.0/8")}, Rule{Peers: cidr("11.0.0.0/8")})}, "[shadowed p]"},
		"inside an except":             {[]Object{ingress(Rule{Peers: except("0.0.0.0/0", "10.0.0.0/8")}, Rule{Peers: cidr("10.1.0.0/16")})}, "[]"},
	} {
		var got []string
		for _, f := range NewModel(tc.objects...).Check() {
			got = append(got, fmt.Sprint(f.Code, " ", f.Object.Name))
		}
		if fmt.Sprint(got) != tc.want {
			t.Errorf("%s: found %s, want %s", name, got, tc.want)
		}
	}
}

func TestShadowedNetworkPolicyRuleNeverDecides(t *testing.T) {
	self, far := app("self", "10.0.0.1", NamedPort{"http", TCP, 2}), app("web", "10.0.0.3")
	far.Name = "far/web"
	anywhere := []Peer{{Selector: &PodSelector{Namespaces: selector(""), Pods: selector("app=web")}}}
	peers := rapid.SampledFrom([][]Peer{
		nil, cidr("0.0.0.0/0"), cidr("::/0"), cidr("fd00::2/127"), except("::/0", "fd00::2/128"), cidr("10.0.0.2/31"), except("0.0.0.0/0", "10.0.0.2/31"), except("10.0.0.0/30", "10.0.0.2/32"),
		except("10.0.0.0/30", "10.0.0.2/31"), selected(""), selected("app=web"), anywhere,
	})
	ports := rapid.SampledFrom([][]Port{nil, tcp(0, 0), tcp(1, 1), tcp(1, 2), {{Protocol: TCP, Name: "http"}}, {{Protocol: TCP, Name: "other"}}})
	rule := rapid.Custom(func(t *rapid.T) Rule { return Rule{Peers: peers.Draw(t, "peers"), Ports: ports.Draw(t, "ports")} })
	rapid.Check(t, func(t *rapid.T) {
		list := rapid.SliceOfN(rule, 2, 6).Draw(t, "rules")
		family := rapid.SampledFrom(Families()).Draw(t, "family")
		m := NewModel(self, withIPv6(far, "fd00::3"), withIPv6(app("web", "10.0.0.2"), "fd00::2"), netpol("p", "", Rules{Stated: true, List: list}, omitted))
		for i := range list {
			if len(shadowing(family, list[:i], &list[i])) == 0 {
				continue
			}
			for n := range 5 * 4 * 2 {
				f := flow(fmt.Sprint(map[Family]string{IPv4: "10.0.0.", IPv6: "fd00::"}[family], n%5), []Protocol{TCP, UDP}[n/20], uint16(n/5%4))
				if m.Evaluate(self, Ingress, f).Decisions[0].Rule == &list[i] {
					t.Fatalf("rule %d is called shadowed, and decides %v", i, f)
				}
			}
		}
	})
}

func TestFlowIsJudgedByTheBackendItGot(t *testing.T) {
	self, blue, green := app("self", "10.0.0.2"), app("blue", "10.0.0.3"), app("green", "10.0.0.4")
	got := func(backend string, open bool) Query {
		q := flow("10.96.0.1", TCP, 80)
		q.Backend, q.Open = netip.MustParseAddrPort(backend), open
		return q
	}
	web := serve("ns", "web", "10.96.0.1", port80, 80, blue, green)
	m := NewModel(append(web, self, blue, green, netpol("p", "", omitted, rules(Rule{Peers: selected("app=blue")})))...)
	want := map[Query]bool{got("10.0.0.3:80", false): true, got("10.0.0.4:80", false): false, got("10.0.0.4:80", true): false, got("10.96.0.1:80", false): false}
	expect(t, m, self, Egress, want)
	m.Delete(web[0].Ref())
	expect(t, m, self, Egress, want)
}

func TestRuleForAServicesAddressCountsOnlyWhereTheNodeServesIt(t *testing.T) {
	self, dns := app("self", "10.0.0.2"), app("dns", "10.0.0.3")
	self.Node = "own"
	unknown := flow("10.96.0.10", TCP, 80)
	cached, proxied := unknown, unknown
	cached.Backend, proxied.Backend = netip.MustParseAddrPort("10.96.0.10:80"), netip.MustParseAddrPort("10.0.0.3:80")
	m := NewModel(append(serve("ns", "dns", "10.96.0.10", port80, 80, dns), self, dns, netpol("p", "", omitted, rules(Rule{Peers: cidr("10.96.0.10/32")})))...)
	expect(t, m, self, Egress, map[Query]bool{cached: false})
	m.Put(&Node{Name: "own", Addresses: []netip.Addr{unknown.Peer}})
	expect(t, m, self, Egress, map[Query]bool{cached: true, proxied: false, unknown: false})
}

func TestGatewaysAreInferredOnlyWhereThePodsBearThemOut(t *testing.T) {
	node := func(name, podCIDR string, reported ...string) *Node {
		n := &Node{Name: name, PodCIDRs: []netip.Prefix{netip.MustParsePrefix(podCIDR)}, Reported: len(reported) > 0}
		for _, addr := range reported {
			n.Addresses = append(n.Addresses, netip.MustParseAddr(addr))
		}
		return n
	}
	for name, c := range map[string]struct {
		pod      string
		reported []string
		want     string
	}{
		"Flannel":                  {"10.244.1.5", []string{"10.244.1.0", "10.244.1.1"}, "[10.244.2.0 10.244.2.1]"},
		"a bridge alone":           {"10.244.1.5", []string{"10.244.1.1"}, "[10.244.2.1]"},
		"no gateway on the node":   {"10.244.1.5", []string{"192.0.2.1"}, "[]"},
		"no agent":                 {"10.244.1.5", nil, "[10.244.2.0 10.244.2.1]"},
		"an IPAM of its own":       {"10.244.2.5", nil, "[]"},
		"a Pod at a range's start": {"10.244.1.1", nil, "[]"},
	} {
		pod := app("web", c.pod)
		pod.Node = "a"
		m := NewModel(pod, node("a", "10.244.1.0/24", c.reported...), node("b", "10.244.2.0/24"))
		if got := fmt.Sprint(m.WithGateways().Nodes["b"].Addresses); got != c.want || len(m.Nodes["b"].Addresses) > 0 {
			t.Errorf("%s: node b has %s, want %s; and in the original %s", name, got, c.want, m.Nodes["b"].Addresses)
		}
	}
}
