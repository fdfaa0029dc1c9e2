package suggest

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const dualStack = `{apiVersion: v1, kind: Node, metadata: {name: a}, status: {addresses: [{type: InternalIP, address: 192.168.0.1}, {type: InternalIP, address: "fd00:1::1"}]}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: db}, spec: {clusterIPs: [10.96.0.5, "fd00:96::5"], selector: {app: db}, ports: [{port: 5000, targetPort: 5432}]}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: api, labels: {app: api}}, spec: {nodeName: a}, status: {podIPs: [{ip: 10.244.0.10}, {ip: "2001:db8:244::10"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: db, labels: {app: db}}, spec: {nodeName: a}, status: {podIPs: [{ip: 10.244.0.11}, {ip: "2001:db8:244::11"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: four, labels: {app: four}}, spec: {nodeName: a}, status: {podIP: 10.244.0.12}}
`

func TestIPv6FlowsBecomeRules(t *testing.T) {
	const own, db = `"2001:db8:244::10"`, `"daddr":"2001:db8:244::11"`
	from := func(peer string, port int) string {
		return logLine("pod_ingress", peer, "shop/api", port, `"daddr":`+own)
	}
	to := func(peer string, port int, more ...string) string {
		return logLine("pod_egress", "shop/api", peer, port, append(more, `"saddr":`+own)...)
	}
	var crowd []string
	for i := range manyAddresses {
		crowd = append(crowd, from(fmt.Sprintf("2001:db8:99::%x", i+1), 443))
	}
	for name, c := range map[string]struct {
		group     bool
		pod       policy.PodName
		log       []string
		want, not []string
	}{
		"a Pod":               {log: []string{to("shop/db", 5432, db)}, want: []string{"{app: db}"}, not: []string{"2001", "both families"}},
		"an address":          {log: []string{to("2001:db8:99::", 443)}, want: []string{`{cidr: "2001:db8:99::/128"}`, "names only IPv6 addresses on: tcp/443"}},
		"an address of each":  {log: []string{to("2001:db8:99::1", 443), logLine("pod_egress", "shop/api", "203.0.113.1", 443)}, want: []string{"/128", "/32"}, not: []string{"names only"}},
		"Service":             {log: []string{to("fd00:96::5", 5000)}, want: []string{"{app: db}", "port: 5432"}, not: []string{"fd00"}},
		"Service for a group": {group: true, log: []string{to("fd00:96::5", 5000)}, want: []string{`"fd00:96::5/128"`, "10.96.0.5/32"}},
		"own node":            {log: []string{from("fd00:1::1", 81)}, not: []string{"fd00"}},
		"node for a group":    {group: true, log: []string{from("fd00:1::1", 81)}, want: []string{`"fd00:1::1/128" # Node/a`, "192.168.0.1/32"}},
		"IPv4-only Pod":       {group: true, pod: "shop/four", log: []string{logLine("pod_ingress", "192.168.0.1", "shop/four", 81)}, want: []string{"192.168.0.1/32"}, not: []string{"fd00"}},
		"ping for a group":    {group: true, log: []string{to("shop/db", 7, db, `"proto":"icmpv6"`)}, want: []string{"protocol: icmp\n"}},
		"the Internet":        {log: crowd, want: []string{`{cidr: "2000::/3"}`, "public addresses (add the cluster's range under except): shop/api, shop/db"}, not: []string{"/128", "0.0.0.0"}},
	} {
		t.Run(name, func(t *testing.T) {
			bundle, err := manifest.Load([]string{"-"}, strings.NewReader(dualStack))
			if err != nil {
				t.Fatal(err)
			}
			var traffic Traffic
			if err := traffic.ReadLog("log", strings.NewReader(strings.Join(c.log, ""))); err != nil {
				t.Fatal(err)
			}
			r := Request{Pods: []policy.PodName{cmp.Or(c.pod, "shop/api")}, Kind: policy.KindNetworkPolicy}
			if c.group {
				r.Kind = policy.KindSecurityGroup
			}
			got, err := Policy(bundle.Model(), &traffic, r)
			if err != nil {
				t.Fatal(err)
			}
			for _, s := range slices.Concat(c.want, c.not) {
				if want := slices.Contains(c.want, s); strings.Contains(got.YAML, s) != want {
					t.Errorf("contains %q is not %t:\n%s", s, want, got.YAML)
				}
			}
		})
	}
}

func TestRevivedPodTakesNoAddressOfARunningOne(t *testing.T) {
	addrs := []netip.Addr{netip.MustParseAddr("10.244.0.10"), netip.MustParseAddr("fd00::10")}
	running := &policy.Pod{Name: "shop/api", Addresses: addrs}
	m := policy.NewModel(running)
	revive(m, []*policy.Pod{{Name: "shop/job", Addresses: addrs}})
	for _, addr := range addrs {
		if m.PodAt(m.Vpcs[policy.DefaultVpc], addr) != running || !m.Pods["shop/job"].Address(policy.FamilyOf(addr)).IsValid() {
			t.Errorf("%s is taken, or its family lost: shop/job has %v", addr, m.Pods["shop/job"].Addresses)
		}
	}
}
