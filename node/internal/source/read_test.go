package source

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestWherePodsAre(t *testing.T) {
	const (
		asks      = `juneau.loutres.me/subnet: web, juneau.loutres.me/address: 10.1.0.9`
		allocated = `conditions: [{type: juneau.loutres.me/Address, status: "True", message: 10.1.0.5 in Subnet db of Vpc red}]`
		refused   = `conditions: [{type: juneau.loutres.me/Address, status: "False", message: 10.1.0.5 in Subnet db of Vpc red}]`
	)
	for _, c := range []struct{ name, node, annotations, status, want string }{
		{"local and new", "n1", "", "", "1 [] "},
		{"remote and new", "n2", asks, "", "not sent"},
		{"waiting for the controller", "n1", asks, refused, "1 [] web"},
		{"allocated", "n2", asks, allocated, "1 [10.1.0.5] db"},
		{"running in the overlay", "n2", asks, allocated + ", podIP: 10.1.0.5", "1 [10.1.0.5] db"},
		{"annotated too late", "n1", asks, "podIP: 10.244.0.2", "1 [10.244.0.2] "},
		{"static", "n1", "kubernetes.io/config.mirror: abc", "", "abc [] "},
		{"IPv6 first", "n2", "", `podIP: "fd00::2", podIPs: [{ip: "fd00::2"}, {ip: 10.244.0.2}]`, "1 [10.244.0.2 fd00::2] "},
		{"IPv6 only", "n1", asks, `podIP: "fd00::2"`, "1 [fd00::2] "},
		{"IPv6 only and remote", "n2", "", `podIP: "fd00::2"`, "1 [fd00::2] "},
		{"mapped", "n2", "", `podIP: "::ffff:10.244.0.2"`, "1 [10.244.0.2] "},
		{"link-local", "n2", "", "podIP: 169.254.3.4", "1 [169.254.3.4] "},
		{"leading zeros", "n2", "juneau.loutres.me/address: junk", "podIP: 010.244.000.002", "1 [10.244.0.2] "},
	} {
		r := podReader("n1").read(parse[corev1.Pod](t,
			fmt.Sprintf(`{metadata: {name: a, uid: "1", annotations: {%s}}, spec: {nodeName: %s}, status: {%s}}`, c.annotations, c.node, c.status)))
		got := "not sent"
		if p, ok := r.object.(*policy.Pod); ok {
			if got = fmt.Sprintf("%s %s %s", p.UID, p.Addresses, p.Subnet); len(p.Groups) > 0 {
				t.Errorf("%s: is closed by %v", c.name, r.problems)
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestBadAnnotationClosesThePod(t *testing.T) {
	for _, annotation := range []string{
		`juneau.loutres.me/security-groups: "web db"`, `juneau.loutres.me/security-group: web`, `juneau.loutres.me/subnet: Web_1`,
	} {
		r := podReader("n1").read(parse[corev1.Pod](t, `{metadata: {name: a, annotations: {`+annotation+`}}, spec: {nodeName: n1}, status: {podIP: 10.0.0.2}}`))
		p, m := r.object.(*policy.Pod), policy.NewModel()
		if !denies(m, p, policy.Ingress) || !denies(m, p, policy.Egress) || len(r.problems) != 1 || r.problems[0].Warning {
			t.Errorf("%s: got %+v with %v, want it closed with an error", annotation, p, r.problems)
		}
	}
}

func TestInvalidPolicyDenies(t *testing.T) {
	acl := func(spec string) *record {
		return readACL(parse[v1alpha1.NetworkACL](t, `{metadata: {name: acl}, spec: {vpc: default, `+spec+`}}`))
	}
	subnet := func(cidr string) *record {
		return readSubnet(parse[v1alpha1.Subnet](t, `{metadata: {name: s}, spec: {vpc: default, networkACL: acl, cidr: `+cidr+`}}`))
	}
	group := func(spec string) *record {
		return readGroup(parse[v1alpha1.SecurityGroup](t, `{metadata: {name: g}, spec: {vpc: default, `+spec+`}}`))
	}
	netpol := func(spec string) *record {
		return readNetworkPolicy(parse[networkingv1.NetworkPolicy](t, `{metadata: {name: p, namespace: shop}, spec: {`+spec+`}}`))
	}
	p := &policy.Pod{Name: "shop/a", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.2")}, Groups: []string{"g"}}
	for name, c := range map[string]struct {
		record *record
		want   [2]bool
	}{
		"ACL rule":       {acl(`egress: [{priority: 1, action: deny, cidr: junk}]`), [2]bool{policy.Egress: true}},
		"group peer":     {group(`ingress: [{from: [{}]}]`), [2]bool{policy.Ingress: true}},
		"small Subnet":   {subnet("10.0.0.2/31"), [2]bool{true, true}},
		"old selector":   {netpol(`podSelector: {matchExpressions: [{key: a, operator: In, values: ["-"]}]}`), [2]bool{policy.Ingress: true}},
		"old peer":       {netpol(`egress: [{to: [{podSelector: {matchLabels: {a: "-"}}}]}]`), [2]bool{policy.Egress: true}},
		"only an oddity": {netpol(`ingress: [{from: [{ipBlock: {cidr: 010.0.0.0/8, except: ["::ffff:10.1.0.0/112"]}}]}]`), [2]bool{}},
	} {
		m := policy.NewModel(acl("").object, subnet("10.0.0.0/24").object, group("").object, c.record.object)
		got := [2]bool{denies(m, p, policy.Ingress), denies(m, p, policy.Egress)}
		if got != c.want || (len(c.record.problems) > 0) != (c.want != [2]bool{}) {
			t.Errorf("%s: denies %v with problems %v, want %v", name, got, c.record.problems, c.want)
		}
	}
}

func TestVpcWaitsForItsID(t *testing.T) {
	for text, sent := range map[string]bool{
		`{metadata: {name: default}}`:               true,
		`{metadata: {name: blue}}`:                  false,
		`{metadata: {name: blue}, status: {id: 1}}`: false,
		`{metadata: {name: blue}, status: {id: 7}}`: true,
	} {
		if r := readVpc(parse[v1alpha1.Vpc](t, text)); (r.object != nil) != sent || (len(r.problems) == 0) != sent {
			t.Errorf("%s: got %v with problems %v", text, r.object, r.problems)
		}
	}
}

func TestVpcWithAnothersIDIsLeftOut(t *testing.T) {
	for reason, sent := range map[v1alpha1.Reason]bool{v1alpha1.ReasonValid: true, v1alpha1.ReasonDuplicateID: false} {
		r := readVpc(parse[v1alpha1.Vpc](t, `{metadata: {name: blue}, status: {id: 7, conditions: [{type: Ready, reason: `+string(reason)+`}]}}`))
		if (r.object != nil) != sent || (len(r.problems) == 0) != sent {
			t.Errorf("%s: got %v with problems %v", reason, r.object, r.problems)
		}
	}
}

func TestServicesAreReadAsKubeProxyDoes(t *testing.T) {
	const spec = `spec: {clusterIP: 10.96.0.5, externalIPs: [192.000.002.001], ports: [{port: 80}]}`
	for text, want := range map[string]string{
		`{metadata: {name: s}, ` + spec + `}`: "[10.96.0.5 192.0.2.1]",
		`{metadata: {name: s}, ` + spec + `, status: {loadBalancer: {ingress: [{ip: 192.0.2.2, ipMode: VIP}, {ip: 192.0.2.3, ipMode: Proxy}]}}}`: "[10.96.0.5 192.0.2.1 192.0.2.2]",
		`{metadata: {name: s, labels: {service.kubernetes.io/service-proxy-name: ""}}, ` + spec + `}`:                                            "[]",
	} {
		if got := fmt.Sprint(readService(parse[corev1.Service](t, text)).object.(*policy.Service).Addresses()); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
	slice := readSlice(parse[discoveryv1.EndpointSlice](t, `{metadata: {name: s, labels: {kubernetes.io/service-name: s}}, addressType: IPv4,
  ports: [{name: a, port: 0}, {name: b, port: 80}], endpoints: [{addresses: [010.0.0.2]}]}`)).object.(*policy.EndpointSlice)
	if len(slice.Ports) != 1 || fmt.Sprint(slice.Ready) != "[10.0.0.2]" {
		t.Errorf("got %+v, want port b of 10.0.0.2", slice)
	}
}
