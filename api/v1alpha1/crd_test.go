package v1alpha1_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

type schema struct {
	Properties map[string]schema
	Items      *schema
	MaxItems   int
	Maximum    int
	Pattern    string
}

// field reads the schema of a field, such as spec.ingress.ports, from a generated CRD.
func field(t *testing.T, resource, path string) schema {
	t.Helper()
	data, err := os.ReadFile("../../deploy/crds/juneau.loutres.me_" + resource + ".yaml")
	if err != nil {
		t.Fatal(err)
	}
	var crd struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema schema }
			}
		}
	}
	if err := yaml.Unmarshal(data, &crd); err != nil {
		t.Fatal(err)
	}
	s := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	for name := range strings.SplitSeq(path, ".") {
		if s.Items != nil {
			s = *s.Items
		}
		var ok bool
		if s, ok = s.Properties[name]; !ok {
			t.Fatalf("%s has no field %s", resource, path)
		}
	}
	return s
}

func TestCRDsHaveTheLimitsOfThePolicy(t *testing.T) {
	for _, c := range []struct {
		resource, path string
		want           int
	}{
		{"networkacls", "spec.ingress", policy.MaxRules},
		{"networkacls", "spec.egress", policy.MaxRules},
		{"networkacls", "spec.ingress.ports", policy.MaxPorts},
		{"networkacls", "spec.egress.ports", policy.MaxPorts},
		{"securitygroups", "spec.ingress", policy.MaxRules},
		{"securitygroups", "spec.egress", policy.MaxRules},
		{"securitygroups", "spec.ingress.from", policy.MaxPeers},
		{"securitygroups", "spec.egress.to", policy.MaxPeers},
		{"securitygroups", "spec.ingress.ports", policy.MaxPorts},
		{"securitygroups", "spec.egress.ports", policy.MaxPorts},
		{"routetables", "spec.routes", policy.MaxRoutes},
		{"externalworkloads", "spec.addresses", v1alpha1.MaxAddresses},
		{"externalworkloads", "spec.ports", v1alpha1.MaxNamedPorts},
		{"remotepodslices", "spec.pods", v1alpha1.MaxSlicePods},
		{"accesscontrolpolicies", "spec.statements", v1alpha1.MaxStatementItems},
		{"accesscontrolpolicies", "spec.statements.subjects", v1alpha1.MaxStatementItems},
		{"accesscontrolpolicies", "spec.statements.resources", v1alpha1.MaxStatementItems},
		{"accesscontrolpolicies", "spec.statements.actions", v1alpha1.MaxStatementItems},
	} {
		if got := field(t, c.resource, c.path).MaxItems; got != c.want {
			t.Errorf("%s of %s takes %d items, want %d", c.path, c.resource, got, c.want)
		}
	}
	if got := field(t, "vpcs", "status.id").Maximum; got != policy.MaxVpcID {
		t.Errorf("the largest id of a Vpc is %d, want %d", got, policy.MaxVpcID)
	}
}

func TestCRDsKnowTheProtocolsOfThePolicy(t *testing.T) {
	pattern := regexp.MustCompile(field(t, "networkacls", "spec.ingress.protocol").Pattern)
	spellings := []string{"", "all", "any", "tcp ", "tcpudp", "icmpv6"}
	for n := -1; n < 1000; n++ {
		name := policy.Protocol(n).String()
		spellings = append(spellings, strconv.Itoa(n), name, strings.ToUpper(name))
	}
	for _, text := range spellings {
		if _, err := policy.ParseProtocol(text); pattern.MatchString(text) != (err == nil) {
			t.Errorf("protocol %q: the CRD takes it: %t; the policy's error: %v", text, pattern.MatchString(text), err)
		}
	}
}

func TestCRDTakesTheSelectorsThatFilesTake(t *testing.T) {
	peers := []string{
		"", "appid=888", "a==b, c != d", "a=", "888", "!a", "!a=b", "a in (b, c),d notin (e)", "163.com/app=b", "3d-app", "app: web", "a=b,", "a>1", "a in b", "a=b c",
		"10.0.0.0/8", "255.249.199.9/32", "0.0.0.0/0", "10.0.0.1", "10.0.0/8", "10/8", "10.0.0.o/8", "10.0.0.256/8", "10.0.0.0/33", "010.0.0.0/8", "!10.0.0.0/8", "a=b,10.0.0.0/8",
		"::/0", "::1/128", "2001:DB8::/32", "1:2:3:4:5:6:7:8/128", "1::8/64", "fd00::1", "fd00::/129", "1::2::3/64", "fd0g::/8", "::ffff:10.0.0.0/104",
	}
	for _, name := range []string{"subjects", "resources"} {
		pattern := regexp.MustCompile(field(t, "accesscontrolpolicies", "spec.statements."+name).Items.Pattern)
		for _, text := range peers {
			lists := map[string][]string{"subjects": {"a"}, "resources": {"a"}}
			lists[name] = []string{text}
			p := v1alpha1.AccessControlPolicy{Spec: v1alpha1.AccessControlPolicySpec{Statements: []v1alpha1.Statement{
				{Effect: v1alpha1.EffectAllow, Subjects: lists["subjects"], Resources: lists["resources"], Actions: []string{"a"}},
			}}}
			p.Name = "p"
			if _, report := convert.AccessControlPolicy(&p); pattern.MatchString(text) != (len(report.Errors) == 0) {
				t.Errorf("%q among %s: the CRD takes it: %t; the errors in a file: %v", text, name, pattern.MatchString(text), report.Errors)
			}
		}
	}
}
