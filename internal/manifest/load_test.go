package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// juneau and core return one document each. Its spec starts on its fifth line.
func juneau(kind, name, spec string) string {
	return fmt.Sprintf("---\napiVersion: juneau.loutres.me/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: %s\n", kind, name, spec)
}

func core(kind, metadata, rest string) string {
	version := "v1"
	if kind == "Deployment" || strings.HasSuffix(kind, "Set") {
		version = "apps/v1"
	}
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {%s}\n%s\n", version, kind, strings.ReplaceAll(metadata, "@", "juneau.loutres.me/"), rest)
}

func aclRule(rule string) string {
	return juneau("NetworkACL", "a", "{vpc: default, ingress: [{priority: 1, action: allow, "+rule+"}]}")
}

func overlay(cidr string) string {
	return juneau("Vpc", "v", "{}") + juneau("Subnet", "s", "{vpc: v, cidr: "+cidr+"}")
}

func loadText(text string) (*Bundle, error) { return Load([]string{"-"}, strings.NewReader(text)) }

func mustLoad(t testing.TB, text string) *Bundle {
	t.Helper()
	bundle, err := loadText(text)
	if err != nil {
		t.Fatal(err)
	}
	return bundle
}

func shop(t testing.TB) string {
	t.Helper()
	return sample(t, "shop.yaml")
}

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func TestShopLoadsAsWritten(t *testing.T) {
	m := mustLoad(t, shop(t)).Model()
	var texts []string
	for _, rule := range slices.Concat(m.ACLs["back"].Rules[policy.Ingress].List, m.Groups["db"].Rules[policy.Ingress].List) {
		texts = append(texts, rule.Text)
	}
	want := []string{
		`{priority: 100, action: deny, cidr: 10.80.1.128/25}`,
		`{priority: 200, action: allow, protocol: tcp, cidr: 10.80.0.0/16, ports: [{port: 5432}, {portRange: {from: 8000, to: 8099}}], description: "from the café: all of it"}`,
		`{from: [{securityGroupRef: {name: api}}], protocol: tcp, ports: [{port: 5432}]}`,
	}
	if !slices.Equal(texts, want) {
		t.Errorf("rules are %q", texts)
	}
	if m.Groups["api"].Rules[policy.Egress].Stated || !m.Groups["db"].Rules[policy.Egress].Stated {
		t.Error("omitted and [] were confused")
	}
	if api := m.Pods["shop/api-1"]; !slices.Equal(api.ProbePorts, []uint16{8080}) || !m.Subnets["back"].CIDR.Contains(api.IPv4()) {
		t.Errorf("the second replica is %+v", api)
	}
	if got := m.Namespaces["shop"].Labels["kubernetes.io/metadata.name"]; got != "shop" {
		t.Errorf("the mentioned namespace has the name label %q", got)
	}
}

func TestWaysOfSavingGiveTheSameObjects(t *testing.T) {
	clean := shop(t)
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy, lineEnd string) string {
		text, _ := unicode.UTF16(order, bom).NewEncoder().String(strings.ReplaceAll(clean, "\n", lineEnd))
		return text
	}
	var asJSON []string
	for doc := range strings.SplitSeq(clean, "---\n") {
		data, err := yaml.YAMLToJSON([]byte(doc))
		if err != nil {
			t.Fatal(err)
		}
		asJSON = append(asJSON, string(data))
	}
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":              "\ufeff" + clean,
		"UTF-16":           utf16(unicode.LittleEndian, unicode.UseBOM, "\n"),
		"UTF-16 sans BOM":  utf16(unicode.BigEndian, unicode.IgnoreBOM, "\n"),
		"UTF-16 and CRLF":  utf16(unicode.BigEndian, unicode.UseBOM, "\r\n"),
		"anchors":          strings.NewReplacer("name: db\n  namespace", "name: &db db\n  namespace", "groups: db", "groups: *db").Replace(clean),
		"empty documents":  "---\n# nothing\n---\n" + clean + "---\n",
		"upper case":       strings.NewReplacer("tcp", "TCP", "allow", "Allow").Replace(clean),
		"protocol number":  strings.ReplaceAll(clean, "tcp", "6"),
		"quoted port":      strings.ReplaceAll(clean, "5432", `"5432"`),
		"host bits":        strings.ReplaceAll(clean, "10.80.0.0/16", "10.80.3.4/16"),
		"merge keys":       strings.Replace(clean, "      action: deny\n", "      <<: [&a {action: deny, priority: 7}, {action: allow}, *a]\n", 1),
		"JSON stream":      strings.Join(asJSON, "\n"),
		"JSON array":       "[" + strings.Join(asJSON, ",") + "]",
		"List":             `{"apiVersion": "v1", "kind": "List", "items": [` + strings.Join(asJSON, ",") + "]}",
		"status of Juneau": strings.Replace(clean, "---\n", "status: {conditions: [], mainRouteTable: x}\n---\n", 1),
	} {
		if got, err := loadText(text); err != nil || !reflect.DeepEqual(got.Objects, mustLoad(t, clean).Objects) {
			t.Errorf("%s: the objects differ (%v)", name, err)
		}
	}
}

func TestEachMistakeGivesOneErrorWithItsPlace(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	at := func(addr string) string { return "annotations: {@subnet: s, @address: " + addr + "}" }
	for want, text := range map[string]string{
		`:5: NetworkACL/a: spec.ingress[0].port: unknown field "port": did you mean ports?`: aclRule("port: 80"),
		`:7: NetworkACL/a: spec.ingress: has no value: write []`:                            juneau("NetworkACL", "a", "\n  vpc: default\n  ingress:"),
		`spec.ingress[0]: the list item is empty`:                                           juneau("SecurityGroup", "g", "{vpc: default, ingress: [null]}"),
		`spec.egress[0].to: has no value`:                                                   juneau("SecurityGroup", "g", "{vpc: default, egress: [{to: }]}"),
		`spec.egress[0].to[0]: a peer needs exactly one`:                                    juneau("SecurityGroup", "g", "{vpc: default, egress: [{to: [{}]}]}"),
		`spec.ingress[0].cidr: has no value`:                                                aclRule(`cidr: ""`),
		`write 10.0.0.1/32`:                                                                 aclRule("cidr: 10.0.0.1"),
		`IPv4 range in IPv6 form`:                                                           aclRule(`cidr: "::ffff:10.0.0.0/104"`),
		`spec.ingress[0].action: is given twice, first on line 5`:                           aclRule("action: deny"),
		`unknown protocol "256"`:                                                            aclRule("protocol: 256"),
		`protocol all takes no ports`:                                                       aclRule("ports: [{port: 80}]"),
		`ports[0]: expected a mapping with fields such as port, portRange`:                  aclRule("protocol: tcp, ports: [80]"),
		`ports[0].port: must be a port from 1 to 65535`:                                     aclRule("protocol: tcp, ports: [{port: 65536}]"),
		`leading zero`:             aclRule("protocol: tcp, ports: [{port: 010}]"),
		`from (9) is above to (8)`: aclRule("protocol: tcp, ports: [{portRange: {from: 9, to: 8}}]"),
		`ingress[1].priority: 1 is also the priority of`:          aclRule("}, {priority: 1, action: deny"),
		`:9: Vpc/v: metadata.name: is already defined at <stdin>`: juneau("Vpc", "v", "{}") + juneau("Vpc", "v", "{enforceSecurityGroups: true}"),
		`set status.id of the newer Vpc`:                          juneau("Vpc", "a", "{}\nstatus: {id: 7}") + juneau("Vpc", "b", "{}\nstatus: {id: 7}"),
		`status.id: 1 is outside 2 to`:                            juneau("Vpc", "a", "{}\nstatus: {id: 1}"),
		`overlaps 10.0.0.0/24 of Subnet/s (<stdin>:7)`:            overlay("10.0.0.0/24") + juneau("Subnet", "t", "{vpc: v, cidr: 10.0.0.0/8}"),
		`spec.vpc: unknown Vpc "defaults": did you mean default?`: juneau("Subnet", "s", "{vpc: defaults, cidr: 10.0.0.0/8}"),
		`spec.cidr: "x" is not a CIDR`:                            overlay("x") + core("Pod", "name: p, "+at("10.0.0.2"), ""),
		`unknown Subnet "s"`:                                      core("Pod", "name: p, "+at("10.0.0.2"), ""),
		`10.0.1.2 is outside Subnet s`:                            overlay("10.0.0.0/24") + core("Pod", "name: p, "+at("10.0.1.2"), ""),
		`10.0.0.1 is the network, gateway or broadcast`:           overlay("10.0.0.0/24") + core("Pod", "name: p, "+at("10.0.0.1"), ""),
		`no address is left in 10.0.0.0/30`:                       overlay("10.0.0.0/30") + core("Pod", "name: p, "+at("10.0.0.2"), "") + core("Pod", "name: q, annotations: {@subnet: s}", ""),
		`status.podIP: 10.0.0.2 is also the address of Pod/`:      core("Pod", "name: p", "status: {podIP: 10.0.0.2}") + core("Pod", "name: q", "status: {podIP: 10.0.0.2}"),
		`did you mean juneau.loutres.me/security-groups?`:         core("Pod", "name: p, annotations: {@security-group: g}", ""),
		`metadata.anotations: unknown field`:                      core("Pod", "name: p, anotations: {}", ""),
		`move it to spec.template.metadata.annotations`:           core("Deployment", "name: d, annotations: {@security-groups: g}", "spec: {template: {}}"),
		`workloads stand for more than`:                           core("Deployment", "name: d", "spec: {replicas: 2000000000, template: {}}"),
		`unknown kind "NetworkAcl": did you mean NetworkACL?`:     juneau("NetworkAcl", "a", "{}"),
		`apiVersion: "juneau.loutres.me/v1" has no Vpc`:           strings.Replace(juneau("Vpc", "v", "{}"), "v1alpha1", "v1", 1),
		`separate objects with a line of ---`:                     core("ConfigMap", "name: c", "kind: Pod"),
		`Pod/default/\x1b[2J: metadata.name`:                      core("Pod", `name: "\e[2J"`, ""),
		`the file is empty`:                                       "# soon\n",
		`near "metadata:\n\tname: x"`:                             "metadata:\n\tname: x\n",
		`:2: the text is not UTF-8`:                               "a: b\nc: caf\xe9\n",
		`:1: invalid YAML: found character`:                       "```yaml\na: b\n```\n",
		`near "apiVersion:\u00a0v1`:                               "apiVersion:\u00a0v1\nkind: Pod\n",
		`:3: invalid YAML`:                                        "// note\n{\n\"kind\": \"Pod\"}",
		`:1: JSON has no comments`:                                "// note\n{\"kind\":\"Pod\"}",
		`spec.vpc: "SHOP" is not a valid name`:                    juneau("SecurityGroup", "g", "{vpc: SHOP}"),
		`overhead[cpu]: expected a quantity, found "lots"`:        core("Pod", "name: p", "spec: {overhead: {cpu: lots}}"),
		`aliases expand to more than`:                             bomb,
		`inside its own anchor`:                                   "a: &a [*a]",
	} {
		_, err := loadText(text)
		if problems, _ := errors.AsType[Problems](err); len(problems) != 1 || !strings.Contains(err.Error(), want) {
			t.Errorf("want one error with %s, got:\n%v", want, err)
		}
	}
}

func TestAllErrorsOfAllFilesAreReported(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "a.yaml"), aclRule("cdir: x, protocol: tpc"))
	write(t, filepath.Join(dir, "b.yaml"), "a: [")
	write(t, filepath.Join(dir, "c.yaml"), overlay("10.0.0.0/24")+juneau("Subnet", "t", "{vpc: v, cidr: 10.0.0.0/8}"))
	_, err := Load([]string{dir, filepath.Join(dir, "missing.yaml")}, nil)
	problems, _ := errors.AsType[Problems](err)
	var got []string
	for _, p := range problems {
		got = append(got, filepath.Base(p.File)+" "+p.Field)
	}
	if want := []string{"a.yaml spec.ingress[0].cdir", "a.yaml spec.ingress[0].protocol", "b.yaml ", "c.yaml spec.cidr", "missing.yaml "}; !slices.Equal(got, want) {
		t.Errorf("got %q:\n%v", got, err)
	}
}

func TestOversizedInputIsRefused(t *testing.T) {
	_, err := Load([]string{"-"}, io.MultiReader(strings.NewReader(shop(t)), bytes.NewReader(make([]byte, maxFileSize))))
	if err == nil || !strings.Contains(err.Error(), "larger than 64 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestAliasesWithinTheirLimitCannotMultiplyErrors(t *testing.T) {
	text := "- &a0 [x, x]\n"
	for i := range 16 {
		text += fmt.Sprintf("- &a%d [*a%d, *a%[2]d]\n", i+1, i)
	}
	in := Files{Paths: []string{"-"}}.read(strings.NewReader(text))
	if errs := decode(in).errors; len(errs) != maxProblems+1 || !strings.Contains(errs[maxProblems].Message, "more than 10000 errors") {
		t.Errorf("%d errors were gathered", len(errs))
	}
}

func TestWhatDoesNothingGetsANotice(t *testing.T) {
	for want, text := range map[string]string{
		"spec.egress: [] denies nothing on its own":           netpol("{egress: []}"),
		"spec.egress: does nothing, since spec.policyTypes":   netpol("{policyTypes: [Ingress], egress: [{}]}"),
		"the slice belongs to no Service":                     slice("", "addressType: IPv4"),
		"kind ServiceAccount of":                              core("ServiceAccount", "name: s", ""),
		"kind VpcPeering of":                                  juneau("VpcPeering", "r", "{}"),
		`kind Subnet of "kubeovn.io/v1"`:                      "{apiVersion: kubeovn.io/v1, kind: Subnet}",
		"spec.service.provider: is accepted and does nothing": juneau("Vpc", "v", "{service: {consume: true, provider: [a, null]}}"),
		"spec.routeTable: is accepted and does nothing":       juneau("Subnet", "s", "{vpc: default, cidr: 10.0.0.0/8, routeTable: r}"),
		"is read as 10.0.0.0/8":                               aclRule("cidr: 10.1.2.3/8"),
		"SecurityGroups are not enforced":                     core("Pod", "name: p, annotations: {@security-groups: g}", "spec: {hostNetwork: true}"),
		"spec.fromTheFuture: unknown field":                   core("Pod", "name: p", "spec: {fromTheFuture: 1}"),
	} {
		if notices := mustLoad(t, text).Notices; len(notices) != 1 || !strings.Contains(notices[0].String(), want) {
			t.Errorf("want one notice with %s, got %q", want, notices)
		}
	}
}

func TestDirectionPastALimitLoadsAndFailsClosed(t *testing.T) {
	for _, tc := range []struct {
		limit      int
		list, item string
	}{
		{policy.MaxRules, "[%s]", "{},"},
		{policy.MaxPeers, "[{from: [%s]}]", "{cidr: 10.0.0.0/8},"},
		{policy.MaxPorts, "[{protocol: tcp, ports: [%s]}]", "{port: 1},"},
	} {
		for _, n := range []int{tc.limit, tc.limit + 1} {
			ingress := fmt.Sprintf(tc.list, strings.Repeat(tc.item, n))
			rules := mustLoad(t, juneau("SecurityGroup", "g", "{vpc: default, egress: [{}], ingress: "+ingress+"}")).Model().Groups["g"].Rules
			if (rules[policy.Ingress].Fault != "") != (n > tc.limit) || len(rules[policy.Egress].List) != 1 {
				t.Errorf("%d of %s: fault %q, egress %v", n, tc.item, rules[policy.Ingress].Fault, rules[policy.Egress])
			}
		}
	}
}

func TestVpcIDDependsOnTheNameAlone(t *testing.T) {
	m := mustLoad(t, juneau("Vpc", "a", "{}\nstatus: {id: 9}")+juneau("Vpc", "default", "{}")+juneau("Vpc", "shop", "{}")).Model()
	// Nodes of different versions must agree, so the number may never change.
	if a, def, shop := m.Vpcs["a"].ID, m.Vpcs["default"].ID, m.Vpcs["shop"].ID; a != 9 || def != 1 || shop != 9437935 {
		t.Errorf("ids are %d, %d and %d", a, def, shop)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(shop(f))
	f.Add(sample(f, "netpol.yaml"))
	f.Add(aclRule(`<<: &a {description: "\e"}, protocol: 0`))
	f.Add(`{"kind": "PodList", "apiVersion": "v1", "items": [{"metadata": {"name": "p"}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		bundle, err := loadText(text)
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' && r != '\n' }) {
				t.Fatalf("a control character in %q", err)
			}
			return
		}
		for _, finding := range bundle.Model().Check() {
			if p := bundle.Locate(finding); p.Line == 0 {
				t.Fatalf("no line for %s", p)
			}
		}
		data, err := bundle.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(mustLoad(t, string(data)).Objects, bundle.Objects) {
			t.Fatalf("other objects came back from:\n%s", data)
		}
	})
}

func BenchmarkLoadAndCheck(b *testing.B) {
	var rules, pods strings.Builder
	for i := range policy.MaxRules {
		fmt.Fprintf(&rules, "{priority: %d, action: allow, protocol: udp, cidr: 10.0.0.0/8, ports: [{port: %[1]d}]},", i+1)
	}
	for i := range 5000 {
		pods.WriteString(core("Pod", fmt.Sprintf("name: p%d, annotations: {@subnet: s}", i), ""))
	}
	text := juneau("NetworkACL", "a", "{vpc: default, egress: ["+rules.String()+"]}") +
		juneau("Subnet", "s", "{vpc: default, cidr: 10.0.0.0/16, networkACL: a}") + pods.String()
	b.ReportAllocs()
	for b.Loop() {
		mustLoad(b, text).Model().Check()
	}
}
