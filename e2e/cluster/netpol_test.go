//go:build linux

package cluster

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"
)

// onEachPlugin runs a test with its Pods on the ptp node, and again on the bridge node.
func onEachPlugin(t *testing.T, test func(t *testing.T, here, there string)) {
	share(t)
	t.Run("ptp", func(t *testing.T) { t.Parallel(); test(t, n1, n2) })
	t.Run("bridge", func(t *testing.T) { t.Parallel(); test(t, n2, n1) })
}

// expose puts a Pod behind port 80 of a ClusterIP.
func expose(t *testing.T, p *pod) netip.AddrPort {
	t.Helper()
	address, err := cluster.Kubectl(t.Context(), fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: %s, namespace: %s}
spec: {selector: {name: %[1]s}, ports: [{port: 80, targetPort: http}]}
`, p.name, p.namespace), "create", "--validate=false", "-f", "-", "-o", "jsonpath={.spec.clusterIP}")
	if err != nil {
		t.Fatal(err)
	}
	return netip.AddrPortFrom(netip.MustParseAddr(address), 80)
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

		mustReach(t, near, server, serverIP)
		mustReach(t, far, server, serverIP)
		mustBeDropped(t, stranger, serverIP)

		// This Service works, for a Pod whose egress is open.
		mustReach(t, server, stranger, strangerIP)
		mustBeDropped(t, near, strangerIP)
	})
}

func TestMasqueradeHidesNoClient(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, there string) {
		ns := newNamespace(t, "masquerade")
		applyAs(t, ns, clientsToServer)
		server, stranger, friend := &pod{name: "server", node: here, probed: true}, &pod{name: "stranger", node: here}, &pod{name: "friend", node: here, app: "client"}
		create(t, ns, server, stranger, friend)
		clusterIP := expose(t, server)
		port, err := strconv.ParseUint(kubectl(t, "-n", ns, "patch", "service", "server", "-p", `{"spec": {"type": "NodePort"}}`,
			"-o", "jsonpath={.spec.ports[0].nodePort}"), 10, 16)
		if err != nil {
			t.Fatal(err)
		}
		await(t, server, stranger, friend)
		nodePort := netip.AddrPortFrom(server.hostIP, uint16(port))

		// kube-proxy masquerades what comes to a NodePort, and with --masquerade-all to the ClusterIP too.
		mustReach(t, friend, server, clusterIP)
		mustBeDropped(t, stranger, clusterIP)
		mustReach(t, hostAsPod(t, here), server, nodePort)
		mustBeDropped(t, hostAsPod(t, there), nodePort)
		mustBeDropped(t, stranger, nodePort)
		for _, service := range []netip.AddrPort{clusterIP, nodePort} {
			mustReach(t, server, server, service)
		}
		kubectl(t, "-n", ns, "label", "pod", "stranger", "--overwrite", "app=client")
		kubectl(t, "-n", ns, "delete", "networkpolicy", "client")
		mustReach(t, stranger, server, nodePort)
	})
}

func TestServiceIsReachedThoughOneBackendIsDenied(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, there string) {
		ns := newNamespace(t, "canary")
		applyAs(t, ns, clientsToServer)
		client, server, canary := &pod{name: "client", node: here}, &pod{name: "server", node: there}, &pod{name: "canary", node: here}
		create(t, ns, client, server, canary)
		kubectl(t, "-n", ns, "label", "pod", "canary", "--overwrite", "name=server")
		service := expose(t, server)
		await(t, client, server, canary)

		mustReach(t, client, server, service)
		mustReach(t, server, canary, service)
		eventually(t, func() error {
			err := client.reaches(canary, service)
			if err == nil {
				t.Fatal("the client reached the denied backend")
			}
			return dropped(client, service)
		})
		mustReach(t, client, server, service)
	})
}

func TestReadinessProbesPassUnderDenyAll(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, there string) {
		ns := newNamespace(t, "closed")
		applyAs(t, ns, denyAll)
		probed := &pod{name: "probed", node: here, probed: true}
		start(t, ns, probed)

		// The Pod is ready, though it is closed: another node does not get in.
		other := hostAsPod(t, there)
		mustBeDropped(t, other, probed.web())
		kubectl(t, "-n", ns, "delete", "networkpolicy", "deny-all")
		mustReach(t, other, probed, probed.web())
	})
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
		service := expose(t, self)
		await(t, self)

		mustReach(t, self, self, service)
		mustBeDropped(t, hostAsPod(t, there), self.web())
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

		// tftp is the applet of busybox that sends UDP.
		client := &pod{name: "client", node: here, first: fmt.Sprintf(
			"tftp -g -r client -l /dev/null %s %d & wget -qO- http://%s/", open.ip, inboxPort, server.web())}
		start(t, ns, client)
		if log := kubectl(t, "-n", ns, "logs", "client"); strings.TrimSpace(log) != "server" {
			t.Errorf("the first commands printed %q, want the server's page", log)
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
