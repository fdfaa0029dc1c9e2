package v1alpha1_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/internal/policy"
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
