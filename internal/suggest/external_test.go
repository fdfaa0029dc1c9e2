package suggest

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// fleet is the shop with machines, a remote Pod, and some more manifests.
func fleet(t *testing.T, more string) *policy.Model {
	t.Helper()
	objects := shop() + more
	for i, x := range [][3]string{
		{"legacy", "billing-1", "appid: '888', host: a"}, {"legacy", "billing-2", "appid: '888', host: b"},
		{"legacy", "bare", ""}, {"shop", "old", "app: scraper"}, {"ops", "jump", "app: scraper"},
		{"legacy", "mail-1.dc1.example.com", "appid: '25', host: c"}, {"legacy", "mail-2.dc1.example.com", "appid: '25', host: d"},
	} {
		objects += fmt.Sprintf("\n---\n{apiVersion: juneau.loutres.me/v1alpha1, kind: ExternalWorkload, metadata: {namespace: %s, name: %s, labels: {%s}}, spec: {addresses: [172.20.0.%d]}}\n",
			x[0], x[1], x[2], i+1)
	}
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(objects))
	if err != nil {
		t.Fatal(err)
	}
	m := bundle.Model()
	m.Put(&policy.External{
		Namespace: "shop", Name: "web-7d9c6b5f4d-b2c4d", Addresses: []netip.Addr{netip.MustParseAddr("172.21.0.1")},
		Labels: map[string]string{"app": "web", v1alpha1.LabelCluster: "east"},
		Remote: &policy.Namespace{Name: "shop", Labels: map[string]string{policy.NamespaceNameLabel: "shop", v1alpha1.LabelCluster: "east"}},
	})
	return m
}

func allowList(name, labels string) string {
	return fmt.Sprintf(`---
{apiVersion: juneau.loutres.me/v1alpha1, kind: AccessControlPolicy, metadata: {name: %s, labels: {%s}},
 spec: {isolate: false, statements: [{effect: allow, subjects: [appid=888], resources: [app=api], actions: [tcp/22]}]}}`, name, labels)
}

func TestExternalsAndStatements(t *testing.T) {
	const access = policy.KindAccessControlPolicy
	named := func(name string) string { return `"src_name":"` + name + `"` }
	billing, ssh := in("172.20.0.1", 81, named("external/legacy/billing-1")), in("172.20.0.1", 22)
	for name, c := range map[string]struct {
		kind      policy.Kind
		objects   string
		log       []string
		want, not []string
	}{
		"machine":              {log: []string{billing}, want: []string{"metadata.name: legacy}", `{appid: "888"}`}, not: []string{"172.20", "host", "not seen there"}},
		"known by its address": {log: []string{out("172.20.0.2", 81)}, want: []string{`{appid: "888"}`}, not: []string{"172.20"}},
		"readdressed":          {log: []string{in("172.20.0.4", 81, named("external/legacy/billing-1"))}, want: []string{`{appid: "888"}`}, not: []string{"scraper"}},
		"named with a domain":  {log: []string{in("172.20.0.6", 81)}, want: []string{`{appid: "25"}`}, not: []string{"host"}},
		"without labels":       {log: []string{in("172.20.0.3", 81)}, want: []string{"172.20.0.3/32} # external/legacy/bare"}},
		"deleted machine":      {log: []string{in("172.20.0.9", 81, named("external/legacy/billing-9"))}, want: []string{"172.20.0.9/32"}, not: []string{"888"}},
		"labelled as a Pod":    {log: []string{in("172.20.0.5", 81)}, want: []string{"not seen there: ops/scraper"}},
		"Pod labelled as one":  {log: []string{in("ops/scraper", 81)}, want: []string{"not seen there: external/ops/jump\n"}},
		"machine for a group":  {kind: policy.KindSecurityGroup, log: []string{billing}, want: []string{"cidr: 172.20.0.1/32 # external/legacy/billing-1"}},
		"remote Pod":           {log: []string{in("172.21.0.1", 81)}, want: []string{"{app: web, juneau.loutres.me/cluster: east}"}, not: []string{"172.21", "canary"}},
		"replaced remote Pod":  {log: []string{in("172.21.0.7", 81, named("remote/east/shop/web-5f6d7c8b9-zzzzz"))}, want: []string{"cluster: east}"}, not: []string{"172.21"}},
		"unknown remote Pod":   {log: []string{in("172.21.0.7", 81, named("remote/west/shop/web-5f6d7c8b9-zzzzz"))}, want: []string{"not among the objects", "ingress: []"}},
		"statements": {
			kind: access, log: []string{billing, in("172.21.0.1", 81), in("203.0.113.9", 443), in("203.0.113.9", 444), out("shop/db-0", 5432)},
			want: []string{
				"name: shop-api-observed\nspec", `resources: ["app=api,kubernetes.io/metadata.name=shop"]`, `- "appid=888,kubernetes.io/metadata.name=legacy"`,
				`- "app=web,juneau.loutres.me/cluster=east,kubernetes.io/metadata.name=shop"`, "- 203.0.113.9/32", "[tcp/81]", "[tcp/443-444]",
			},
			not: []string{"5432"},
		},
		"only egress":         {kind: access, log: []string{out("shop/db-0", 5432)}, want: []string{"nothing to suggest", "no ingress was seen"}},
		"admitted already":    {objects: allowList("tools", ""), log: []string{ssh, billing}, want: []string{"admits already", "port: 81"}, not: []string{"port: 22"}},
		"no statement to add": {kind: access, objects: allowList("tools", ""), log: []string{ssh}, want: []string{"nothing to suggest", "needs no new statement"}},
		"audited statement":   {objects: allowList("tools", v1alpha1.LabelAudit+": 'true'"), log: []string{ssh}, want: []string{"port: 22"}},
		"replaced statement":  {kind: access, objects: allowList("shop-api-observed", ""), log: []string{ssh}, want: []string{"applying replaces", "[tcp/22]"}},
	} {
		t.Run(name, func(t *testing.T) {
			var traffic Traffic
			if err := traffic.ReadLog("log", strings.NewReader(strings.Join(c.log, ""))); err != nil {
				t.Fatal(err)
			}
			s, err := Policy(fleet(t, c.objects), &traffic, Request{Pods: []policy.PodName{api}, Kind: cmp.Or(c.kind, policy.KindNetworkPolicy)})
			got := fmt.Sprint(err)
			if err == nil {
				got = s.YAML
			}
			for _, want := range c.want {
				if !strings.Contains(got, want) {
					t.Errorf("no %q in:\n%s", want, got)
				}
			}
			for _, not := range c.not {
				if strings.Contains(got, not) {
					t.Errorf("%q in:\n%s", not, got)
				}
			}
		})
	}
}

func TestMachineOfThePastKeepsItsLabelsAndLeavesItsAddressToItsHeir(t *testing.T) {
	m, addr := fleet(t, ""), netip.MustParseAddr("172.20.0.1")
	gone := &policy.External{Namespace: "legacy", Name: "retired", Labels: map[string]string{"appid": "7"}, Addresses: []netip.Addr{addr}}
	var traffic Traffic
	traffic.restoreExternals(m, map[policy.Ref]*policy.External{gone.Ref(): gone})
	if err := traffic.ReadLog("log", strings.NewReader(in(addr.String(), 81, `"src_name":"external/legacy/retired"`)+in(addr.String(), 82))); err != nil {
		t.Fatal(err)
	}
	s, err := Policy(m, &traffic, Request{Pods: []policy.PodName{api}, Kind: policy.KindNetworkPolicy})
	if err != nil || !strings.Contains(s.YAML, `{appid: "7"}`) || !strings.Contains(s.YAML, `{appid: "888"}`) {
		t.Errorf("got %v, %v", s, err)
	}
}
