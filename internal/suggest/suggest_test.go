package suggest

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/manifest/check"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const api = "shop/api-7d9c6b5f4d-x2x7q"

func shop() string {
	objects := `{apiVersion: v1, kind: Node, metadata: {name: a}, spec: {podCIDR: 10.244.0.0/24}, status: {addresses: [{type: InternalIP, address: 192.168.0.1}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: b}, spec: {podCIDR: 10.244.1.0/24}, status: {addresses: [{type: InternalIP, address: 192.168.0.2}]}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: db}, spec: {clusterIP: 10.96.0.5, selector: {app: db}, ports: [{port: 5000, targetPort: 5432}]}}
`
	for i, p := range [][2]string{
		{api, "app: api, pod-template-hash: 7d9c6b5f4d, version: v1"},
		{"shop/db-0", "app: db, statefulset.kubernetes.io/pod-name: db-0, apps.kubernetes.io/pod-index: '0', controller-revision-hash: x"},
		{"shop/db-1", "app: db, statefulset.kubernetes.io/pod-name: db-1, apps.kubernetes.io/pod-index: '1', controller-revision-hash: x"},
		{"shop/job-b2c4d", "batch.kubernetes.io/controller-uid: u, job-name: job, juneau.loutres.me/audit: 'true'"},
		{"shop/web", "app: web"},
		{"shop/canary", "app: web, track: 'yes'"},
		{"ops/scraper", "app: scraper"},
	} {
		ref := policy.PodName(p[0]).Ref()
		objects += fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s, labels: {%s}}, spec: {nodeName: a}, status: {podIP: 10.244.0.%d}}\n",
			ref.Namespace, ref.Name, p[1], i+10)
	}
	return objects
}

func model(t testing.TB) *policy.Model {
	t.Helper()
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(shop()))
	if err != nil {
		t.Fatal(err)
	}
	return bundle.Model()
}

// logLine is a line of a flow log. An end is a Pod's name or an address, and more
// overrides fields.
func logLine(hook, from, to string, port int, more ...string) string {
	end := func(s string) (pod, addr string) {
		if strings.Contains(s, "/") {
			return s, "10.244.9.9"
		}
		return "", s
	}
	srcPod, saddr := end(from)
	dstPod, daddr := end(to)
	return fmt.Sprintf(`{"time":"2026-03-01T12:00:05Z","hook":%q,"reason":701,"verdict":"pass","direction":"request","proto":"tcp","tcp_flags":"SYN",`+
		`"src_pod":%q,"saddr":%q,"sport":40000,"dst_pod":%q,"daddr":%q,"dport":%d%s}`+"\n", hook, srcPod, saddr, dstPod, daddr, port, strings.Join(append([]string{""}, more...), ","))
}

func in(from string, port int, more ...string) string {
	return logLine("pod_ingress", from, api, port, more...)
}
func out(to string, port int, more ...string) string {
	return logLine("pod_egress", api, to, port, more...)
}

func suggestFor(t *testing.T, r Request, lines ...string) string {
	t.Helper()
	var traffic Traffic
	if err := traffic.ReadLog("log", strings.NewReader(strings.Join(lines, ""))); err != nil {
		t.Fatal(err)
	}
	s, err := Policy(model(t), &traffic, r)
	if err != nil {
		t.Fatal(err)
	}
	return s.YAML
}

func TestFlowsBecomeRules(t *testing.T) {
	const drop, audit, icmp = `"reason":711,"verdict":"drop"`, `"reason":711,"verdict":"audit"`, `"proto":"icmp"`
	var crowd []string
	for i := range manyAddresses {
		crowd = append(crowd, in(fmt.Sprintf("203.0.113.%d", i), 443))
	}
	for name, c := range map[string]struct {
		group, drops bool
		log          []string
		want, not    []string
	}{
		"stable labels only":    {log: []string{out("shop/db-0", 5432)}, want: []string{"{app: api}", "{app: db}"}, not: []string{"10.244", "hash", "version", "index"}},
		"audit verdict":         {log: []string{in("ops/scraper", 9090, audit)}, want: []string{"{kubernetes.io/metadata.name: ops}", "port: 9090"}},
		"reply":                 {log: []string{in("shop/db-0", 81, `"direction":"reply"`)}, not: []string{"app: db"}},
		"drop":                  {log: []string{in("shop/db-0", 81, drop)}, want: []string{"left out flows that were dropped"}, not: []string{"app: db"}},
		"drop on request":       {drops: true, log: []string{in("shop/db-0", 81, drop)}, want: []string{"port: 81"}},
		"forged source":         {drops: true, log: []string{out("shop/db-0", 81, `"reason":712,"verdict":"drop"`)}, not: []string{"app: db"}},
		"drop at the far end":   {log: []string{out("10.96.0.5", 5000), logLine("pod_ingress", api, "shop/db-1", 5432, drop)}, want: []string{"egress: []"}},
		"Service":               {log: []string{out("10.96.0.5", 5000)}, want: []string{"{app: db}", "port: 5432"}, not: []string{"10.96", "5000"}},
		"Service for a group":   {group: true, log: []string{out("10.96.0.5", 5000)}, want: []string{"cidr: 10.96.0.5/32 # Service/shop/db", "port: 5000"}},
		"undeclared port":       {log: []string{out("10.96.0.5", 1)}, want: []string{"no ready backend", "egress: []"}},
		"own node":              {log: []string{in("192.168.0.1", 81)}, not: []string{"192.168"}},
		"node for a group":      {group: true, log: []string{in("192.168.0.1", 81)}, want: []string{"192.168.0.1/32", "192.168.0.2/32"}},
		"masqueraded client":    {log: []string{in("192.168.0.1", 81, `"real_kind":"masqueraded","real_addr":"203.0.113.9","real_port":4000`)}, want: []string{"203.0.113.9/32"}, not: []string{"192.168"}},
		"sent by the node":      {log: []string{in("198.51.100.1", 81, `"real_kind":"own_node"`)}, not: []string{"198.51"}},
		"the same for a group":  {group: true, log: []string{in("198.51.100.1", 81, `"real_kind":"own_node"`)}, want: []string{"198.51.100.1/32"}},
		"forwarded as the node": {log: []string{in("192.168.0.1", 81, `"real_kind":"direct"`)}, want: []string{"192.168.0.1/32"}},
		"own cni0":              {log: []string{in("10.244.0.1", 81)}, not: []string{"10.244"}},
		"another's flannel.1":   {log: []string{in("10.244.1.0", 81)}, want: []string{"10.244.1.0/32", "Node/b"}},
		"denied backend": {log: []string{
			out("10.96.0.5", 5000, `"real_kind":"backend","real_addr":"10.244.0.11","real_port":5432`),
			out("10.96.0.5", 5000, `"real_kind":"backend","real_addr":"10.244.0.12","real_port":5432`, drop),
		}, want: []string{"left out the backends", "port: 5432"}},
		"icmp":               {log: []string{out("shop/db-0", 7, icmp)}, want: []string{"cannot name", "egress: []"}},
		"icmp for a group":   {group: true, log: []string{out("shop/db-0", 7, icmp)}, want: []string{"protocol: icmp", "{name: shop-db-observed}"}},
		"replaced replica":   {log: []string{logLine("pod_egress", "shop/api-5f6d7c8b9-zzzzz", "shop/db-7", 1)}, want: []string{"{app: db}"}},
		"unknown Pod":        {log: []string{in("shop/gone", 81)}, want: []string{"not among the objects"}, not: []string{"10.244"}},
		"no usable label":    {log: []string{in("shop/job-b2c4d", 81)}, want: []string{"without a stable label"}, not: []string{"port: 81"}},
		"wide selector":      {log: []string{in("shop/web", 81)}, want: []string{"not seen there: shop/canary"}},
		"narrowed selector":  {log: []string{in("shop/canary", 81)}, want: []string{`{app: web, track: "yes"}`}},
		"neighbouring ports": {log: []string{out("shop/db-0", 1), out("shop/db-1", 2)}, want: []string{"port: 1, endPort: 2"}},
		"one high port":      {log: []string{out("shop/db-0", 50051)}, want: []string{"may differ", "port: 50051"}},
		"many high ports":    {log: []string{out("shop/db-0", 40001), out("shop/db-0", 41000), out("shop/db-0", 42000), out("shop/db-0", 43000)}, want: []string{"port: 32768, endPort: 60999"}},
		"untracked reply":    {log: []string{out("shop/db-0", 40001, `"sport":8080,"tcp_flags":"ACK"`)}, want: []string{"looks like replies", "egress: []"}},
		"the Internet":       {log: crowd, want: []string{"0.0.0.0/0, except: [10.0.0.0/8, "}, not: []string{"203.0"}},
		"period and losses":  {log: []string{`{"lost":1840}` + "\n", in("shop/web", 1, `"time":"2026-03-01T13:00:05Z"`)}, want: []string{"12:00:05Z to 2026-03-01T13:00:05Z (1h0m0s)", "lost: 1,840."}},
		"text stays text":    {log: []string{in("shop/x\nkind: Evil", 1)}, not: []string{"\nkind: Evil"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := Request{Pods: []policy.PodName{api}, Kind: policy.KindNetworkPolicy, Drops: c.drops}
			if c.group {
				r.Kind = policy.KindSecurityGroup
			}
			log := slices.Concat(c.log, []string{in("ops/scraper", 8080)})
			got := suggestFor(t, r, log...)
			for _, s := range slices.Concat(c.want, c.not) {
				if want := slices.Contains(c.want, s); strings.Contains(got, s) != want {
					t.Errorf("contains %q is not %t:\n%s", s, want, got)
				}
			}
			if check.Run([]string{"-"}, strings.NewReader(shop()+got)).Failed(false) {
				t.Errorf("check refuses:\n%s", got)
			}
			if slices.Reverse(log); suggestFor(t, r, log...) != got {
				t.Error("the order of events changes the output")
			}
		})
	}
}

func TestOnlyObservedWorkloadsGetAPolicy(t *testing.T) {
	got := suggestFor(t, Request{Namespace: "shop", Kind: policy.KindNetworkPolicy}, logLine("pod_ingress", api, "shop/db-0", 5432))
	if strings.Count(got, "kind:") != 1 || !strings.Contains(got, "also applies to Pods of which no traffic was seen: shop/db-1") {
		t.Errorf("want one policy, and a warning of shop/db-1:\n%s", got)
	}
	if _, err := Policy(model(t), &Traffic{}, Request{Namespace: "shop", Kind: policy.KindNetworkPolicy}); err == nil {
		t.Error("no traffic gave a policy")
	}
}

func TestOpenConnectionCountsWithoutAnEvent(t *testing.T) {
	var traffic Traffic
	from := flow.End{Pod: api, Addr: netip.MustParseAddr("10.244.0.10"), Port: 40000}
	db := flow.End{Pod: "shop/db-0", Addr: netip.MustParseAddr("10.244.0.11"), Port: 5432}
	traffic.addConnection(reach.Connection{Flow: flow.Flow{From: from, To: db, Protocol: policy.TCP}, Dialled: db})
	s, err := Policy(model(t), &traffic, Request{Namespace: "shop", Kind: policy.KindNetworkPolicy})
	if err != nil || strings.Count(s.YAML, "port: 5432") != 2 {
		t.Errorf("want a rule at each end, got %v, %v", s, err)
	}
}

func TestVerificationCatchesAMissingRule(t *testing.T) {
	m := model(t)
	d := &draft{
		Request: Request{Kind: policy.KindNetworkPolicy}, model: m, workloads: newWorkloads(m, true),
		byWorkload: map[*workload]*object{}, byRef: map[policy.Ref]*object{},
	}
	d.addObject(d.workloads.of(m.Pods[api])).admits = []admitted{{m.Pods[api], sighting{pod: api, peerPod: "shop/web", port: reach.Port{Protocol: policy.TCP, Number: 80}}}}
	documents, err := d.documents()
	if err != nil {
		t.Fatal(err)
	}
	if err := d.verify(documents); err == nil || !strings.Contains(err.Error(), "does not admit shop/web") {
		t.Errorf("got %v", err)
	}
}

func TestDamagedLogsKeepTheirWholeLines(t *testing.T) {
	whole := in("shop/web", 80)
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	if _, err := w.Write([]byte(whole)); errors.Join(err, w.Flush()) != nil {
		t.Fatal("cannot compress")
	}
	for name, log := range map[string]string{
		"cut at the end": whole + whole[:50], "cut at the start": whole[50:] + whole,
		"endless line": strings.Repeat("x", 3*(1<<20)) + "\n" + whole, "cut gzip": zipped.String(),
	} {
		var traffic Traffic
		if err := traffic.ReadLog(name, strings.NewReader(log)); err != nil || len(traffic.flows) != 1 || len(traffic.gaps) != 1 {
			t.Errorf("%s: error %v, flows %v, gaps %q", name, err, traffic.flows, traffic.gaps)
		}
	}
	if err := new(Traffic).ReadLog("yaml", strings.NewReader(shop())); !errors.Is(err, event.ErrNoFlowLog) {
		t.Errorf("manifests read as a log: %v", err)
	}
}
