//go:build linux

package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// dualService returns a Service with an address in each family, whose backends are the Pods of an app.
func dualService(name, app, v4, v6 string) string {
	return service(name, app, v4, "clusterIPs: ["+v4+", '"+v6+"'], ports: [{port: 80, targetPort: 8080}]")
}

func TestLabGainsIPv6AndJudgesBothFamilies(t *testing.T) {
	t.Parallel()
	old := appPod("old", "client", "worker-1", "10.244.1.9") + appPod("older", "server", "worker-2", "10.244.2.9")
	l := startLab(t, old)
	l.serve("n1/older", 8080)
	held := l.reaches("n1/old", "10.244.2.9:8080")

	objects := old + appPod("client", "client", "worker-1", "10.244.1.1", "fd00:1::1") + appPod("stranger", "stranger", "worker-1", "10.244.1.2", "fd00:1::2") +
		appPod("near", "server", "worker-1", "fd00:1::3", "10.244.1.3") + appPod("far", "server", "worker-2", "10.244.2.1", "fd00:2::1") +
		appPod("six", "client", "worker-3", "fd00:3::1") +
		dualService("web", "server", "10.96.0.1", "fd00:96::1") + dualService("self", "stranger", "10.96.0.2", "fd00:96::2") +
		dualService("idle", "none", "10.96.0.3", "fd00:96::3") +
		"---\n{apiVersion: v1, kind: Node, metadata: {name: worker-3}, status: {addresses: [{type: InternalIP, address: 'fd00:99::3'}]}}\n"
	l.apply(objects)
	echoes(t, held)
	if address := l.address("node/worker-3"); address.String() != "fd00:99::3" {
		t.Errorf("the IPv6-only node has the address %s", address)
	}
	for _, name := range []string{"n1/near", "n1/far", "n1/stranger"} {
		l.serve(name, 8080)
	}
	servers := []string{"10.244.1.3:8080", "10.244.2.1:8080", "10.96.0.1:80", "[fd00:1::3]:8080", "[fd00:2::1]:8080", "[fd00:96::1]:80"}
	for _, address := range servers {
		l.reaches("n1/stranger", address)
		l.reaches("node/worker-2", address)
	}
	for _, itself := range []string{"10.96.0.2:80", "[fd00:96::2]:80"} {
		l.reaches("n1/stranger", itself)
	}
	for _, idle := range []string{"10.96.0.3:80", "[fd00:96::3]:80"} {
		if _, err := l.dialAt("tcp", "n1/client", idle, patience); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("%s has no backend, and a connection met %v", idle, err)
		}
	}
	revoked := l.reaches("n1/stranger", "[fd00:2::1]:8080")

	l.apply(objects + netpol("in", "server", "ingress: [{from: "+peersOf("client")+"}]") +
		netpol("out", "client", "policyTypes: [Ingress, Egress], egress: [{to: "+peersOf("server")+"}]"))
	for _, address := range servers {
		l.reaches("n1/client", address)
		if strings.HasPrefix(address, "[") {
			l.reaches("n1/six", address)
		}
	}
	for _, address := range []string{"10.244.2.1:8080", "[fd00:2::1]:8080"} {
		l.wantRuling(l.droppedAt("n1/stranger", address), ruling{711, "pod_ingress", "NetworkPolicy/n1/in", ""})
	}
	for from, address := range map[string]string{"n1/client": "[fd00:96::2]:80", "n1/six": "[fd00:1::2]:8080"} {
		if got := l.droppedAt(from, address); got.Reason != 711 || got.Policy != "NetworkPolicy/n1/out" {
			t.Errorf("%s to %s: the event says %+v", from, address, got)
		}
	}
	l.reaches("node/worker-2", "[fd00:2::1]:8080")
	check(t, revoked.SetDeadline(time.Now().Add(patience)))
	_, err := revoked.Write([]byte{0})
	check(t, err)
	l.ruling("reason=703 saddr=fd00:1::2 daddr=fd00:2::1")
}
