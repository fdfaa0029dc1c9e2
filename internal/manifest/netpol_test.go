package manifest

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/internal/policy"
)

func netpol(spec string) string {
	return "---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: p}\nspec: " + spec + "\n"
}

func service(name, spec string) string { return core("Service", "name: "+name, "spec: "+spec) }

func slice(labels, rest string) string {
	return "---\napiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata: {name: e, labels: {" + labels + "}}\n" + rest + "\n"
}

func serviceOf(m *policy.Model, name string) *policy.Service {
	return m.Services[policy.Ref{Kind: policy.KindService, Namespace: "default", Name: name}]
}

func backends(m *policy.Model, name string, protocol policy.Protocol, port uint16) string {
	target, _ := m.Target(policy.Query{Peer: serviceOf(m, name).ClusterIPs[0], Protocol: protocol, Port: port})
	return fmt.Sprint(target.Backends)
}

func TestNetworkPolicyLoadsAsWritten(t *testing.T) {
	p := mustLoad(t, sample(t, "netpol.yaml")).Model().Policies["shop"]["api"]
	in := p.Rules[policy.Ingress].List[0]
	if got := in.Peers[0].Selector.String(); got != "Pods app in (admin,web),version=1 in any namespace" {
		t.Errorf("the peer is %s", got)
	}
	if want := `{from: [{namespaceSelector: {}, podSelector: {matchLabels: {version: "1"}, ` +
		`matchExpressions: [{key: app, operator: In, values: [web, admin]}]}}], ports: [{port: http}]}`; in.Text != want {
		t.Errorf("the text is %s", in.Text)
	}
	want := []policy.Rule{{
		Peers: []policy.Peer{
			{CIDR: netip.MustParsePrefix("10.0.0.0/8"), Except: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}},
			{CIDR: netip.MustParsePrefix("2001:db8::/32")},
		},
		Ports: []policy.Port{{Protocol: policy.SCTP, From: 7000, To: 7010}, {Protocol: policy.UDP}},
		Text: `{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.244.0.0/16]}}, {ipBlock: {cidr: "2001:db8::/32"}}], ` +
			`ports: [{protocol: SCTP, port: 7000, endPort: 7010}, {protocol: UDP}]}`,
	}}
	if got := p.Rules[policy.Egress].List; !reflect.DeepEqual(got, want) {
		t.Errorf("egress is %+v", got)
	}
}

func TestPolicyTypesHaveTheAPIServersDefaults(t *testing.T) {
	for spec, want := range map[string][2]bool{
		"{}": {true, false},
		"{podSelector: {matchLabels: }, ingress: }": {true, false},
		"{egress: []}":                           {true, false},
		"{egress: [{}]}":                         {true, true},
		"{policyTypes: [Egress], ingress: [{}]}": {false, true},
		"{policyTypes: [Egress, Ingress]}":       {true, true},
	} {
		rules := mustLoad(t, netpol(spec)).Model().Policies["default"]["p"].Rules
		if got := [2]bool{rules[policy.Ingress].Stated, rules[policy.Egress].Stated}; got != want {
			t.Errorf("%s isolates ingress and egress: %v, want %v", spec, got, want)
		}
	}
}

func TestSelectorMatchesAsInKubernetesAndParsesBack(t *testing.T) {
	key, value := rapid.SampledFrom([]string{"a", "in", "x.io/notin"}), rapid.SampledFrom([]string{"", "1", "in", "y"})
	expression := rapid.Custom(func(t *rapid.T) metav1.LabelSelectorRequirement {
		e := metav1.LabelSelectorRequirement{Key: key.Draw(t, "key")}
		e.Operator = rapid.SampledFrom([]metav1.LabelSelectorOperator{"In", "NotIn", "Exists", "DoesNotExist"}).Draw(t, "operator")
		if strings.HasSuffix(string(e.Operator), "In") {
			e.Values = rapid.SliceOfN(value, 1, 4).Draw(t, "values")
		}
		return e
	})
	rapid.Check(t, func(t *rapid.T) {
		in := &metav1.LabelSelector{MatchLabels: rapid.MapOf(key, value).Draw(t, "labels"), MatchExpressions: rapid.SliceOfN(expression, 0, 16).Draw(t, "expressions")}
		data, _ := yaml.Marshal(in)
		data, _ = yaml.YAMLToJSON(data)
		bundle, err := loadText(netpol(fmt.Sprintf("{podSelector: %s}", data)))
		if err != nil {
			t.Fatal(err)
		}
		got := bundle.Model().Policies["default"]["p"].Selector
		if parsed, err := labels.Parse(got.String()); err != nil || !reflect.DeepEqual(parsed, got) {
			t.Fatalf("%s parses to %v (%v)", got, parsed, err)
		}
		want, _ := metav1.LabelSelectorAsSelector(in)
		if set := labels.Set(rapid.MapOf(key, value).Draw(t, "set")); got.Matches(set) != want.Matches(set) {
			t.Fatalf("%s and %s differ on %s", got, want, set)
		}
	})
}

func TestWhatTheAPIServerRefusesIsRefusedWithItsField(t *testing.T) {
	peer := func(s string) string { return netpol("{ingress: [{from: [" + s + "]}]}") }
	port := func(s string) string { return netpol("{egress: [{ports: [{" + s + "}]}]}") }
	expression := func(s string) string { return netpol("{podSelector: {matchExpressions: [{" + s + "}]}}") }
	const http = "ports: [{port: 80}]"
	for _, tc := range [][2]string{
		{`:5: NetworkPolicy/default/p: spec.ingress[0].form: unknown field "form": did you mean from?`, netpol("{ingress: [{form: []}]}")},
		{`spec.policyTypes[0]: unknown policy type "egress"`, netpol("{policyTypes: [egress]}")},
		{`spec.policyTypes: has 3 items`, netpol("{policyTypes: [Egress, Ingress, Egress]}")},
		{`spec.podSelector.app: unknown field`, netpol("{podSelector: {app: web}}")},
		{`matchLabels[v]: Kubernetes wants a string here: write "1.10", in quotes`, netpol("{podSelector: {matchLabels: {v: 1.10}}}")},
		{`matchLabels[app]: "a b" is not a valid label value`, netpol("{podSelector: {matchLabels: {app: a b}}}")},
		{`[0].operator: unknown operator "in"`, expression("key: a, operator: in, values: [b]")},
		{`[0].values: operator In needs`, expression("key: a, operator: In")},
		{`[0].values: operator Exists takes no`, expression("key: a, operator: Exists, values: [b]")},
		{`[0].key: "" is not a valid label`, expression("operator: Exists")},
		{`from[0]: a peer needs`, peer("{}")},
		{`from[0]: ipBlock cannot share`, peer("{ipBlock: {cidr: 10.0.0.0/8}, podSelector: {}}")},
		{`ipBlock.cidr: is required`, peer("{ipBlock: {}}")},
		{`ipBlock.cidr: ::1 has no prefix length`, peer(`{ipBlock: {cidr: "::1"}}`)},
		{`except[0]: 10.0.0.0/8 must be a smaller range`, peer("{ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.0/8]}}")},
		{`except[0]: 10.0.0.0/8 must be a smaller range`, peer(`{ipBlock: {cidr: "::/0", except: [10.0.0.0/8]}}`)},
		{`ports[0].protocol: unknown protocol "tcp"`, port("protocol: tcp")},
		{`ports[0].port: must be a port`, port("port: 0")},
		{`ports[0].port: expected a number without quotes`, port(`port: "80"`)},
		{`ports[0].port: expected a number without a leading zero`, port("port: 010")},
		{`ports[0].port: "80-90" is not a port's name`, port("port: 80-90")},
		{`endPort: 79 is below port 80`, port("port: 80, endPort: 79")},
		{`endPort: needs a number in port`, port("port: http, endPort: 90")},
		{`endPort: needs a number in port`, port("endPort: 90")},
		{`apiVersion: "networking.k8s.io/v1beta1" has no NetworkPolicy`, strings.Replace(netpol("{}"), "v1", "v1beta1", 1)},
		{`did you mean NetworkPolicy?`, strings.Replace(netpol("{}"), "NetworkPolicy", "Networkpolicy", 1)},
		{`spec.ports: is required`, service("s", "{}")},
		{`spec.selctor: unknown field`, service("s", "{selctor: {}, "+http+"}")},
		{`spec.type: unknown type`, service("s", "{type: Headless, "+http+"}")},
		{`spec.sessionAffinity: unknown value "clientIP": use None or ClientIP`, service("s", "{sessionAffinity: clientIP, "+http+"}")},
		{`spec.ipFamilyPolicy: unknown value "DualStack"`, service("s", "{ipFamilyPolicy: DualStack, "+http+"}")},
		{`spec.clusterIP: "none" is not an IP address`, service("s", "{clusterIP: none, "+http+"}")},
		{`spec.ports[1].name: is required`, service("s", "{ports: [{name: a, port: 1}, {port: 2}]}")},
		{`spec.ports[1].port: tcp/1 is declared twice`, service("s", "{ports: [{name: a, port: 1}, {name: b, port: 1}]}")},
		{`10.96.0.9 is also the address of Service/default/s`, service("s", "{clusterIP: 10.96.0.9, "+http+"}") + service("t", "{clusterIP: 10.96.0.9, "+http+"}")},
		{`addressType: is required`, slice("", "")},
		{`endpoints[0].addresses[0]: "fd00::1" is not of the slice's addressType`, slice("", `addressType: IPv4`+"\n"+`endpoints: [{addresses: ["fd00::1"]}]`)},
		{`containerPort: must be a port`, core("Pod", "name: p", "spec: {containers: [{ports: [{name: http}]}]}")},
	} {
		_, err := loadText(tc[1])
		if problems, _ := errors.AsType[Problems](err); len(problems) != 1 || !strings.Contains(err.Error(), tc[0]) {
			t.Errorf("want one error with %s, got:\n%v", tc[0], err)
		}
	}
}

func backend(name, status string, port int) string {
	return core("Pod", "name: "+name+", labels: {app: a}", fmt.Sprintf("spec: {containers: [{ports: [{name: web, containerPort: %d}]}]}\nstatus: {%s}", port, status))
}

func cluster() string {
	return backend("old", "podIP: 10.0.0.2", 8080) + backend("new", `podIP: "fd00::3", podIPs: [{ip: "fd00::3"}, {ip: 10.0.0.3}]`, 9090) +
		backend("sick", `podIP: 10.0.0.4, conditions: [{type: Ready, status: "False"}]`, 8080) +
		core("Pod", "name: plain, labels: {app: a}", "status: {podIP: 10.0.0.5}") +
		core("Pod", "name: far, namespace: other, labels: {app: a}", "") +
		overlay("10.9.0.0/24") + core("Pod", "name: vpc, labels: {app: a}, annotations: {@subnet: s}", "") +
		service("s", "{selector: {app: a}, ports: [{name: web, port: 80, targetPort: web}, {name: dns, port: 53, protocol: UDP}]}") +
		service("eager", "{selector: {app: a}, publishNotReadyAddresses: true, ports: [{port: 80, targetPort: web}]}") +
		service("sliced", "{selector: {app: a}, ports: [{port: 80}]}") +
		slice("kubernetes.io/service-name: sliced", "addressType: IPv4\nports: [{port: 81}]\n"+
			"endpoints: [{addresses: [10.1.0.1]}, {addresses: [10.1.0.2], conditions: {ready: false}}]") +
		service("headless", "{clusterIP: None, selector: {app: a}}") + service("alias", "{type: ExternalName, externalName: example.org}") +
		service("dual", `{type: LoadBalancer, clusterIPs: ["fd00::9", 10.96.0.9], externalIPs: [192.0.2.2], ports: [{port: 1}]}`+
			"\nstatus: {loadBalancer: {ingress: [{ip: 192.0.2.1}, {hostname: example.org}]}}")
}

func TestServiceGetsTheBackendsThatTheControllerWouldGiveIt(t *testing.T) {
	m := mustLoad(t, cluster()).Model()
	for _, tc := range [][2]string{
		{backends(m, "s", policy.TCP, 80), "[10.0.0.2:8080 10.0.0.3:9090]"},
		{backends(m, "s", policy.UDP, 53), "[10.0.0.2:53 10.0.0.3:53 10.0.0.5:53]"},
		{backends(m, "eager", policy.TCP, 80), "[10.0.0.2:8080 10.0.0.3:9090 10.0.0.4:8080]"},
		{backends(m, "sliced", policy.TCP, 80), "[10.1.0.1:81]"},
		{fmt.Sprint(serviceOf(m, "dual").Addresses()), "[10.96.0.9 fd00::9 192.0.2.1 192.0.2.2]"},
		{fmt.Sprint(serviceOf(m, "headless").Addresses(), serviceOf(m, "alias").Addresses()), "[] []"},
	} {
		if tc[0] != tc[1] {
			t.Errorf("got %s, want %s", tc[0], tc[1])
		}
	}
	if !m.Pods["default/new"].HasIPv6() || m.Pods["default/old"].HasIPv6() {
		t.Error("the addresses do not follow status.podIPs")
	}
}

// kube-proxy does not redirect such an address, so backends must not vouch for it.
func TestServiceWithoutAnIPv4ClusterIPClaimsNoExternalIP(t *testing.T) {
	for families, want := range map[string]int{
		`clusterIP: "fd00::9"`: 0,
		"ipFamilies: [IPv6]":   0,
		"ipFamilies: [IPv6], ipFamilyPolicy: RequireDualStack": 1,
	} {
		m := mustLoad(t, service("s", "{"+families+", externalIPs: [192.0.2.2], ports: [{port: 80}]}")).Model()
		if got := serviceOf(m, "s").ExternalIPs; len(got) != want {
			t.Errorf("with %s the Service has %v, want %d addresses", families, got, want)
		}
	}
}

func TestClusterIPIsStableAndYieldsToAStatedOne(t *testing.T) {
	one := service("s", "{ports: [{port: 80}]}")
	alone := serviceOf(mustLoad(t, one).Model(), "s").ClusterIPs[0]
	if !serviceRange(policy.IPv4).Contains(alone) || serviceOf(mustLoad(t, cluster()).Model(), "s").ClusterIPs[0] != alone {
		t.Errorf("%s is out of range, or depends on the other objects", alone)
	}
	crowded := mustPlace(t, one+service("t", fmt.Sprintf("{clusterIP: %s, ports: [{port: 80}]}", alone)), nil, 1)
	moved := serviceOf(crowded.Model(), "s").ClusterIPs[0]
	if kept := serviceOf(mustPlace(t, one, crowded, 1).Model(), "s").ClusterIPs[0]; moved == alone || kept != moved {
		t.Errorf("the ClusterIP went from %s to %s to %s", alone, moved, kept)
	}
}

func TestPoliciesAndServicesLoadBackOncePlaced(t *testing.T) {
	placed := mustPlace(t, cluster()+"---\n"+sample(t, "netpol.yaml")+netpol("{policyTypes: [Egress], egress: []}"), nil, 2)
	data, err := placed.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(mustLoad(t, string(data)).Objects, placed.Objects) {
		t.Errorf("other objects came back from:\n%s", data)
	}
}

func TestNetworkPolicyFindingsLeadToTheirFields(t *testing.T) {
	bundle := mustLoad(t, sample(t, "netpol.yaml")+netpol("{}"))
	var got []string
	for _, f := range bundle.Model().Check() {
		p := bundle.Locate(f)
		got = append(got, fmt.Sprint(p.Line, " ", p.Field))
	}
	if want := []string{"69 spec.podSelector", "11 spec.ingress[0]"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
