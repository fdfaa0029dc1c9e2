//go:build linux

package cluster

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/e2e/internal/testcluster"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// onEachPlugin runs a test with its Pods on the ptp node, and again on the bridge node.
func onEachPlugin(t *testing.T, test func(t *testing.T, here, there string)) {
	share(t)
	t.Run("ptp", func(t *testing.T) { t.Parallel(); test(t, n1, n2) })
	t.Run("bridge", func(t *testing.T) { t.Parallel(); test(t, n2, n1) })
}

// service has a Service's addresses, or a NodePort's, by family.
type service map[policy.Family]netip.AddrPort

func serviceAt(port uint16, addresses ...netip.Addr) service {
	s := service{}
	for _, family := range policy.Families() {
		s[family] = netip.AddrPortFrom(family.First(addresses), port)
	}
	return s
}

// expose puts a Pod behind port 80 of a ClusterIP in each family.
func expose(t *testing.T, p *pod) service {
	t.Helper()
	addresses, err := cluster.Kubectl(t.Context(), fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: %s, namespace: %s}
spec: {selector: {name: %[1]s}, ipFamilyPolicy: RequireDualStack, ports: [{port: 80, targetPort: http}]}
`, p.name, p.namespace), "create", "--validate=false", "-f", "-", "-o", "jsonpath={.spec.clusterIPs[*]}")
	if err != nil {
		t.Fatal(err)
	}
	first, second, _ := strings.Cut(addresses, " ")
	return serviceAt(80, netip.MustParseAddr(first), netip.MustParseAddr(second))
}

// openNodePort gives the Service of expose a NodePort, and returns its number.
func openNodePort(t *testing.T, p *pod) uint16 {
	t.Helper()
	port, err := strconv.ParseUint(kubectl(t, "-n", p.namespace, "patch", "service", p.name, "-p", `{"spec": {"type": "NodePort"}}`,
		"-o", "jsonpath={.spec.ports[0].nodePort}"), 10, 16)
	if err != nil {
		t.Fatal(err)
	}
	return uint16(port)
}

const denyAll = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all}
spec: {podSelector: {}, policyTypes: [Ingress, Egress]}
`

// clientsToServer lets app client send only to app server, which admits nobody else.
const clientsToServer = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: client}
spec:
  podSelector: {matchLabels: {app: client}}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {matchLabels: {app: server}}}]
      ports: [{port: 8080}, {port: 7000, protocol: UDP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: server}
spec:
  podSelector: {matchLabels: {app: server}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: client}}}]
`

func TestNetworkPolicyHoldsThroughAClusterIP(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, there string) {
		ns := newNamespace(t, "service")
		applyAs(t, ns, clientsToServer)
		server, stranger := &pod{name: "server", node: here}, &pod{name: "stranger", node: here}
		near, far := &pod{name: "near", node: here, app: "client"}, &pod{name: "far", node: there, app: "client"}
		create(t, ns, server, stranger, near, far)
		serverIP, strangerIP := expose(t, server), expose(t, stranger)
		await(t, server, stranger, near, far)

		for _, family := range policy.Families() {
			mustReach(t, far, server, server.webIn(family))
			mustBeDropped(t, stranger, server.webIn(family))

			mustReach(t, near, server, serverIP[family])
			mustReach(t, far, server, serverIP[family])
			mustBeDropped(t, stranger, serverIP[family])

			// This Service works, for a Pod whose egress is open.
			mustReach(t, server, stranger, strangerIP[family])
			mustBeDropped(t, near, strangerIP[family])
		}
	})
}

func TestMasqueradeHidesNoClient(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, there string) {
		ns := newNamespace(t, "masquerade")
		applyAs(t, ns, clientsToServer)
		server, stranger, friend := &pod{name: "server", node: here, probed: true}, &pod{name: "stranger", node: here}, &pod{name: "friend", node: here, app: "client"}
		create(t, ns, server, stranger, friend)
		clusterIP, port := expose(t, server), openNodePort(t, server)
		await(t, server, stranger, friend)
		nodePort := serviceAt(port, server.hostIPs...)

		for _, family := range policy.Families() {
			// kube-proxy masquerades what comes to a NodePort, and with --masquerade-all to the ClusterIP too.
			mustReach(t, friend, server, clusterIP[family])
			mustBeDropped(t, stranger, clusterIP[family])
			mustReach(t, hostAsPod(t, here), server, nodePort[family])
			mustBeDropped(t, hostAsPod(t, there), nodePort[family])
			mustBeDropped(t, stranger, nodePort[family])
			mustReach(t, server, server, clusterIP[family])
			mustReach(t, server, server, nodePort[family])
		}
		kubectl(t, "-n", ns, "label", "pod", "stranger", "--overwrite", "app=client")
		kubectl(t, "-n", ns, "delete", "networkpolicy", "client")
		for _, address := range nodePort {
			mustReach(t, stranger, server, address)
		}
	})
}

func TestServiceIsReachedThoughOneBackendIsDenied(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, there string) {
		ns := newNamespace(t, "canary")
		applyAs(t, ns, clientsToServer)
		client, server, canary := &pod{name: "client", node: here}, &pod{name: "server", node: there}, &pod{name: "canary", node: here}
		create(t, ns, client, server, canary)
		kubectl(t, "-n", ns, "label", "pod", "canary", "--overwrite", "name=server")
		clusterIP := expose(t, server)
		await(t, client, server, canary)

		for _, address := range clusterIP {
			mustReach(t, client, server, address)
			mustReach(t, server, canary, address)
			eventually(t, func() error {
				err := client.reaches(canary, address)
				if err == nil {
					t.Fatal("the client reached the denied backend")
				}
				return dropped(client, address)
			})
			mustReach(t, client, server, address)
		}
	})
}

func TestReadinessProbesPassUnderDenyAll(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, there string) {
		ns := newNamespace(t, "closed")
		applyAs(t, ns, denyAll)
		probed := &pod{name: "probed", node: here, probed: true}
		create(t, ns, probed)
		expose(t, probed)
		port := openNodePort(t, probed)
		await(t, probed)
		if ipv6First := here == testcluster.IPv6FirstNode; probed.podIP.Is6() != ipv6First {
			t.Errorf("the kubelet of %s probes %s", here, probed.podIP)
		}

		// The Pod is ready, though it is closed: another node does not get in.
		other, nodePort := hostAsPod(t, there), serviceAt(port, probed.hostIPs...)
		for _, family := range policy.Families() {
			mustReach(t, hostAsPod(t, here), probed, nodePort[family])
			mustBeDropped(t, other, probed.webIn(family))
			mustBeDropped(t, other, nodePort[family])
		}
		kubectl(t, "-n", ns, "delete", "networkpolicy", "deny-all")
		for _, family := range policy.Families() {
			mustReach(t, other, probed, probed.webIn(family))
			mustReach(t, other, probed, nodePort[family])
		}
	})
}

func TestPolicyThatAllowsEverythingLeavesBothFamiliesWorking(t *testing.T) {
	share(t)
	ns := newNamespace(t, "open")
	applyAs(t, ns, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: all}, spec: {podSelector: {}, ingress: [{}]}}`)
	one, two := &pod{name: "one", node: n1, probed: true}, &pod{name: "two", node: n2, probed: true}
	start(t, ns, one, two)

	// Each finds its router under the policy, by neighbour discovery.
	for _, family := range policy.Families() {
		mustReach(t, one, two, two.webIn(family))
		mustReach(t, two, one, one.webIn(family))
	}
	w := newWorkstation(t, ns)
	w.becomeViewer()
	out, err := w.kubectl("juneau events -o json --filter verdict=drop --filter hook!=kernel --filter ns=" + ns).Output()
	if err != nil || strings.Contains(string(out), `"reason"`) {
		t.Errorf("want no drop, got %v:\n%s", err, out)
	}
}

func hostAsPod(t *testing.T, node string) *pod {
	t.Helper()
	network, err := cluster.HostNetwork(node)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { network.Close() })
	return &pod{name: node, network: network}
}

// kube-proxy masquerades a flow that returns to its sender.
func TestPodReachesItselfThroughItsService(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, there string) {
		ns := newNamespace(t, "hairpin")
		applyAs(t, ns, `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: own-namespace}
spec: {podSelector: {}, ingress: [{from: [{podSelector: {}}]}]}
`)
		self := &pod{name: "self", node: here}
		create(t, ns, self)
		clusterIP := expose(t, self)
		await(t, self)

		for family, address := range clusterIP {
			mustReach(t, self, self, address)
			mustBeDropped(t, hostAsPod(t, there), self.webIn(family))
		}
	})
}

func TestFirstPacketOfAPodIsPoliced(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, _ string) {
		ns := newNamespace(t, "first")
		applyAs(t, ns, clientsToServer)
		// No policy selects open, so only the new Pod's own hook can stop it.
		server, open := &pod{name: "server", node: here}, &pod{name: "open", node: here}
		start(t, ns, server, open)
		forbidden := listen(t, open)

		// tftp is the applet of busybox that sends UDP. It gives up after some seconds, and says so.
		client := &pod{name: "client", node: here, first: fmt.Sprintf(
			"for ip in %s %s; do until tftp -g -r client -l /dev/null $ip %d; do sleep 1; done 2>/dev/null & done; wget -qO- http://%s/ http://%s/",
			open.ips[0], open.ips[1], inboxPort, server.webIn(policy.IPv6), server.web())}
		start(t, ns, client)
		if log := kubectl(t, "-n", ns, "logs", "client"); strings.TrimSpace(log) != "server\nserver" {
			t.Errorf("the first commands printed %q, want the server's page twice", log)
		}
		send(t, server, open.ip)
		forbidden.mustHearOnly(t, server)

		// The same command does get through once it may.
		kubectl(t, "-n", ns, "delete", "networkpolicy", "client")
		eventually(t, func() error {
			if len(forbidden.counts()) == 1 {
				return fmt.Errorf("%s has not heard tftp try again", open.name)
			}
			return nil
		})
	})
}
