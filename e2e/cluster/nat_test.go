//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/juneau-top/juneau-top/e2e/internal/testcluster"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// consumingVpc has Services, and no way out.
const consumingVpc = `
{apiVersion: juneau.loutres.me/v1alpha1, kind: Vpc, metadata: {name: NS}, spec: {service: {consume: true}}}
---
{apiVersion: juneau.loutres.me/v1alpha1, kind: Subnet, metadata: {name: NS}, spec: {vpc: NS, cidr: 10.81.0.0/24}}
`

const (
	natGateway = `
{apiVersion: juneau.loutres.me/v1alpha1, kind: NATGateway, metadata: {name: NS}, spec: {vpc: NS}}
`
	defaultRoute = `
apiVersion: juneau.loutres.me/v1alpha1
kind: RouteTable
metadata: {name: NS}
spec: {vpc: NS, routes: [{dst: 0.0.0.0/0, via: {type: natGateway, natGateway: NS}}]}
`
)

// webApp has a Pod on each node. Only its two annotations know of the Vpc.
const webApp = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, annotations: {juneau.loutres.me/subnet: NS}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]
      containers:
      - name: web
        image: ` + testcluster.Busybox + `
        command: [sh, -c, "hostname >/index.html; exec httpd -f -h / -p 8080"]
        ports: [{name: http, containerPort: 8080}]
        readinessProbe: {httpGet: {port: http}, periodSeconds: 1, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata: {name: web, annotations: {juneau.loutres.me/vpc: NS}}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: http}]}
`

var outsideIP = netip.MustParseAddr(testcluster.OutsideAddress)

func TestDeploymentsInVpcsWithOneCIDRHaveServicesAndAWayOut(t *testing.T) {
	share(t)
	red, blue := newNamespace(t, "red"), newNamespace(t, "blue")
	applyAs(t, red, consumingVpc+"---"+natGateway)
	applyAs(t, blue, consumingVpc+"---"+natGateway)
	ordinary := &pod{name: "ordinary", node: n1}
	// The twins have one address on one node.
	redTwin := &pod{name: "red-twin", node: n2, subnet: red, address: "10.81.0.200"}
	blueTwin := &pod{name: "blue-twin", node: n2, subnet: blue, address: "10.81.0.200"}
	create(t, blue, blueTwin)
	create(t, red, ordinary, redTwin)
	// After the twins, or a Pod of the Deployment could be given their address.
	applyAs(t, red, webApp)
	applyAs(t, blue, webApp)
	await(t, ordinary, redTwin)
	await(t, blueTwin)
	redApp, blueApp := awaitWebApp(t, red), awaitWebApp(t, blue)
	reds, blues := []*pod{redApp[0], redTwin}, []*pod{blueApp[0], blueTwin}

	for i := range reds {
		mustBalance(t, reds[i], "web", redApp)
		mustBalance(t, blues[i], "web", blueApp)
	}
	redService, blueService := clusterIP(t, red, "web", 80), clusterIP(t, blue, "web", 80)
	mustBeDropped(t, reds[0], blueService)
	mustBeDropped(t, blues[1], redService)
	mustNotReach(t, ordinary, redService)

	// A gateway alone leads nowhere, and one Vpc's route is not the other's.
	outside, site := hostAsPod(t, testcluster.Outside), netip.AddrPortFrom(outsideIP, 80)
	mustReach(t, ordinary, outside, site)
	mustBeDropped(t, reds[0], site)
	applyAs(t, red, defaultRoute)
	for _, client := range reds {
		mustReach(t, client, outside, site)
	}
	for _, client := range blues {
		mustBeDropped(t, client, site)
	}
	applyAs(t, blue, defaultRoute)
	for _, client := range slices.Concat(reds, blues) {
		mustReach(t, client, outside, site)
	}
	mustBalance(t, blueApp[1], testcluster.OutsideName, []*pod{outside})

	// The way out does not lead into the cluster, and nothing comes in by the address that it uses.
	const kubeletPort = 10250
	client := reds[0]
	mustBeDropped(t, client, ordinary.web())
	mustBeDropped(t, client, blueService)
	for _, other := range blueApp {
		leased := other.leasedWeb(t)
		mustBeDropped(t, client, leased)
		mustBeDropped(t, client, serviceAt(kubeletPort, other.hostIPs...)[policy.IPv4])
		mustBeDropped(t, ordinary, leased)
	}
}

// awaitWebApp returns the Pods of webApp once the kubelet's probes have made them ready.
func awaitWebApp(t *testing.T, namespace string) (pods []*pod) {
	t.Helper()
	kubectl(t, "-n", namespace, "rollout", "status", "deployment/web", "--timeout="+startPatience.String())
	for _, node := range []string{n1, n2} {
		name := kubectl(t, "-n", namespace, "get", "pods", "-l", "app=web", "--field-selector=spec.nodeName="+node, "-o", "jsonpath={.items[0].metadata.name}")
		pods = append(pods, &pod{namespace: namespace, name: name, node: node})
	}
	await(t, pods...)
	return pods
}

// mustBalance fetches a host's page with the client's own resolver, until all the servers have answered. No other may.
func mustBalance(t *testing.T, client *pod, host string, servers []*pod) {
	t.Helper()
	heard := map[string]bool{}
	eventually(t, func() error {
		pages, err := cluster.Kubectl(t.Context(), "", "-n", client.namespace, "exec", client.name, "--",
			"timeout", "10", "sh", "-ec", "for i in $(seq 8); do wget -qO- http://"+host+"; done")
		for name := range strings.FieldsSeq(pages) {
			if !slices.ContainsFunc(servers, func(p *pod) bool { return p.name == name }) {
				t.Fatalf("%s asked for %s, and %s answered", client.name, host, name)
			}
			heard[name] = true
		}
		if err == nil && len(heard) < len(servers) {
			err = fmt.Errorf("%s asked for %s, and heard only %v", client.name, host, heard)
		}
		return err
	})
}

func clusterIP(t *testing.T, namespace, service string, port uint16) netip.AddrPort {
	t.Helper()
	return netip.AddrPortFrom(netip.MustParseAddr(kubectl(t, "-n", namespace, "get", "service", service, "-o", "jsonpath={.spec.clusterIP}")), port)
}

// mustNotReach takes silence and a refusal alike.
func mustNotReach(t *testing.T, client *pod, to netip.AddrPort) {
	t.Helper()
	if conn, err := client.dial("tcp", to); err == nil {
		conn.Close()
		t.Errorf("%s reaches %s", client.name, to)
	}
}

// mustBeDroppedAtService is mustBeDropped for a Service, which refuses until the client's node has heard of a backend.
func mustBeDroppedAtService(t *testing.T, client *pod, service netip.AddrPort) {
	t.Helper()
	eventually(t, func() error {
		err := dropped(client, service)
		if err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatal(err)
		}
		return err
	})
}

// guardedServices has Services of the Vpc and of Vpc default, whose backends admit only the client.
const guardedServices = `
{apiVersion: juneau.loutres.me/v1alpha1, kind: SecurityGroup, metadata: {name: NS-client}, spec: {vpc: NS}}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: NS-db}
spec: {vpc: NS, ingress: [{from: [{securityGroupRef: {name: NS-client}}]}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ledger}
spec: {podSelector: {matchLabels: {app: ledger}}, ingress: [{from: [{podSelector: {matchLabels: {app: client}}}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: db, annotations: {juneau.loutres.me/vpc: NS}}
spec: {selector: {app: db}, ports: [{name: http, port: 80, targetPort: http}, {name: greeting, port: 81, targetPort: 7001}]}
---
apiVersion: v1
kind: Service
metadata: {name: empty, annotations: {juneau.loutres.me/vpc: NS}}
spec: {selector: {app: none}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: ledger, annotations: {juneau.loutres.me/shared-service: "true"}}
spec: {selector: {app: ledger}, ports: [{name: http, port: 80, targetPort: http}, {name: greeting, port: 81, targetPort: 7001}]}
---
{apiVersion: v1, kind: Service, metadata: {name: unshared}, spec: {selector: {app: ledger}, ports: [{port: 80, targetPort: http}]}}
`

func TestPolicyJudgesTranslatedFlows(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, there string) {
		ns := newNamespace(t, "translated")
		applyAs(t, ns, consumingVpc+"---"+natGateway+"---"+defaultRoute+"---"+guardedServices)
		client, stranger := &pod{name: "client", node: here, subnet: ns, groups: ns + "-client"}, &pod{name: "stranger", node: there, subnet: ns}
		db, ledger := &pod{name: "db", node: there, subnet: ns, groups: ns + "-db"}, &pod{name: "ledger", node: there}
		start(t, ns, client, stranger, db, ledger)
		own, shared := clusterIP(t, ns, "db", 80), clusterIP(t, ns, "ledger", 80)
		outside := hostAsPod(t, testcluster.Outside)

		mustReach(t, client, db, own)
		mustReach(t, client, ledger, shared)
		mustReach(t, stranger, outside, netip.AddrPortFrom(outsideIP, 80))
		mustBeDroppedAtService(t, stranger, own)
		mustBeDropped(t, client, clusterIP(t, ns, "unshared", 80))
		if _, err := client.dial("tcp", clusterIP(t, ns, "empty", 80)); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a Service without backends gave %v, want a refusal", err)
		}
		mustHearTheAPIServer(t, client)

		// The backend in Vpc default knows who calls.
		w := newWorkstation(t, ns)
		w.becomeViewer()
		eventually(t, func() error {
			mustBeDroppedAtService(t, stranger, shared)
			return w.try(0, "juneau events -o json --filter hook=pod_ingress --filter dst_pod="+ns+"/ledger", `"src_pod":"`+ns+`/stranger"`)
		})

		outsidePort := map[string]uint16{n1: 7001, n2: 7002}[here] // Both runs use the one outside host.
		flows := []flow{
			connect(t, client, db, greetingPort, netip.AddrPortFrom(own.Addr(), 81)),
			connect(t, client, ledger, greetingPort, netip.AddrPortFrom(shared.Addr(), 81)),
			connect(t, client, outside, outsidePort, netip.AddrPortFrom(outsideIP, outsidePort)),
		}
		// Each change cuts the next flow, and leaves those after it open.
		for i, change := range [][]string{
			{"patch", "sg", ns + "-db", "--type=merge", "-p", `{"spec": {"ingress": [{"from": [{"cidr": "10.82.0.0/24"}]}]}}`},
			{"label", "pod", client.name, "--overwrite", "app=former"},
			{"patch", "sg", ns + "-client", "--type=merge", "-p", `{"spec": {"egress": [{"to": [{"cidr": "10.81.0.0/24"}]}]}}`},
		} {
			for _, open := range flows[i:] {
				if err := open.carries(patience); err != nil {
					t.Fatalf("before kubectl %v: %v", change, err)
				}
			}
			kubectl(t, append(change, "-n", ns)...)
			eventually(t, func() error {
				if err := flows[i].carries(dialTimeout); !errors.Is(err, os.ErrDeadlineExceeded) {
					return fmt.Errorf("after kubectl %v, the flow to %s is not cut: %v", change, flows[i].client.RemoteAddr(), err) //nolint:errorlint // It may be nil.
				}
				return nil
			})
		}
	})
}

// mustHearTheAPIServer speaks plain HTTP to the API server's Service, which draws a complaint.
func mustHearTheAPIServer(t *testing.T, client *pod) {
	t.Helper()
	conn, err := client.dial("tcp", clusterIP(t, "default", "kubernetes", 443))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if page, err := get(conn, "/"); !strings.Contains(page, "HTTPS server") {
		t.Errorf("the API server said %q: %v", page, err)
	}
}
