//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestAnswersNameTheRealEnds(t *testing.T) {
	t.Parallel()
	const port = "ports: [{port: 80, targetPort: 8080}]"
	allBut := func(denied string) string {
		return netpol("out", "client", "policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: ["+denied+"/32]}}]}]")
	}
	l := startNATLab(t, appPod("client", "client", "worker-1", "10.244.1.1")+appPod("server", "server", "worker-1", "10.244.1.9")+
		appPod("stable", "web", "worker-2", "10.244.2.1")+appPod("canary", "web", "worker-2", "10.244.2.2")+
		service("web", "web", "10.96.0.1", port)+service("near", "server", "10.96.0.2", port)+allBut("10.244.2.2"))
	l.serve("n1/server", 8080)
	l.serve("n1/stable", 8080)
	file := func(manifests string) string {
		path := filepath.Join(t.TempDir(), "change.yaml")
		check(t, os.WriteFile(path, []byte(manifests), 0o600))
		return path
	}

	// A Service with one denied backend.
	var open net.Conn
	eventually(t, "a connection to one backend, and a drop that names the other", func() bool {
		if open == nil {
			open, _ = l.dialAt("tcp", "n1/client", "10.96.0.1:80", 200*time.Millisecond) // The canary's fails.
		} else if conn, err := l.dialAt("tcp", "n1/client", "10.96.0.1:80", 200*time.Millisecond); err == nil {
			conn.Close()
		}
		return open != nil && len(l.events("reason=711 real_kind=backend real_addr=10.244.2.2 real_port=8080")) > 0
	})
	l.inOrder(l.top("explain", "n1/client", "svc/n1/web", "--port", "80"), "ALLOWED to n1/stable", "DROPPED when kube-proxy picks n1/canary")
	l.inOrder(l.top("preview", "-f", file(allBut("10.244.2.1"))), "for backend n1/stable", "n1/stable:8080 through 10.96.0.1:80")

	// A masqueraded client.
	l.nft("worker-1", fmt.Sprintf(masqueradeAll, ""))
	l.reaches("n1/client", "10.96.0.2:80")
	l.ruling("hook=ingress real_kind=masqueraded src_pod=n1/client real_addr=10.244.1.1")
	l.inOrder(l.top("suggest", "--pod", "n1/server"), "ingress:", "app: client")
	if cuts := l.previewCuts("-f", file(netpol("shut", "server", "policyTypes: [Ingress]"))); len(cuts) != 1 || cuts[0].SrcPod != "n1/client" {
		t.Errorf("closing the server cuts %+v, want the client's connection", cuts)
	}
	l.inOrder(l.top("trace", "pod", "n1/client", "--to-service", "n1/near", "--expect", "allow"), "source 10.244.1.1:", "Delivered to n1/server")
	// A probe waits only briefly for its reply, which a busy machine can outlast.
	eventually(t, "the reply at both hooks", func() bool {
		_, reply, _ := strings.Cut(l.top("trace", "pod", "n1/client", "--to-service", "n1/near"), "reply to #1")
		return strings.Contains(reply, "pod_egress") && strings.Contains(reply, "Delivered to n1/client")
	})

	// Addresses that only their own node knows.
	for node, addr := range map[string]string{"worker-1": "198.51.100.1", "worker-2": "198.51.100.2"} {
		l.addLocal(node, addr)
		eventually(t, addr+" to be named "+node, func() bool {
			return strings.Contains(l.top("explain", addr, "n1/stable", "--port", "80"), "node/"+node+" →")
		})
	}
}
