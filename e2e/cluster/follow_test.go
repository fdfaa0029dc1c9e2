//go:build linux

package cluster

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/e2e/internal/testcluster"
)

func TestTraceFollowsADeploymentsRollout(t *testing.T) {
	share(t)
	ns := newNamespace(t, "rollout")
	// A Pod that has left the Service serves on until the file /released appears, so that no packet is really lost.
	deployOn := func(node string) {
		apply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: api}, spec: {selector: {matchLabels: {app: api}}, template: {metadata: {labels: {app: api}},
spec: {nodeName: %s, terminationGracePeriodSeconds: 300, automountServiceAccountToken: false,
containers: [{name: web, image: %q, command: [sh, -c, "hostname >/index.html; exec httpd -f -h / -p %d"],
lifecycle: {preStop: {exec: {command: [sh, -c, "until [ -e /released ]; do sleep 0.2; done"]}}}}]}}}}`, node, testcluster.Busybox, webPort), "-n", ns)
	}
	deployOn(n1)
	apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {selector: {app: api}, ports: [{port: 80, targetPort: %d}]}}`, webPort), "-n", ns)
	client := &pod{name: "client", node: n1}
	start(t, ns, client)
	w := newWorkstation(t, ns)
	w.becomeViewer()
	service := clusterIP(t, ns, "api", 80)
	// ask returns the Pod that answers at the Service.
	ask := func() (string, error) {
		conn, err := client.dial("tcp", service)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		page, err := get(conn, "/")
		_, name, _ := strings.Cut(page, "\r\n\r\n")
		return ns + "/" + strings.TrimSpace(name), err
	}
	var old string
	eventually(t, func() (err error) { old, err = ask(); return err })

	output, err := os.Create(w.file("trace", ""))
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	trace := w.kubectl("juneau trace pod/client --to svc/api --observe-only --timeout 0 -n " + ns)
	trace.Stdout, trace.Stderr = output, output
	if err := trace.Start(); err != nil {
		t.Fatal(err)
	}
	says := func(parts ...string) error {
		said, err := os.ReadFile(output.Name())
		for _, part := range parts {
			if !strings.Contains(string(said), part) {
				return fmt.Errorf("the trace does not say %q:\n%s", part, said)
			}
		}
		return err
	}
	eventually(t, func() error { return says("trace armed on " + n1 + ":") })

	deployOn(n2)
	eventually(t, func() error {
		next, err := ask()
		if err != nil || next == old {
			return fmt.Errorf("the new Pod does not answer: %w", err)
		}
		return says(next+" joined Service", old+" left Service", "now also tracing on "+n2, "Delivered to "+next+" on "+n2)
	})
	// kube-proxy may lag behind the agents. While it has both Pods, each gets half of the connections.
	eventually(t, func() error {
		for range 20 {
			if next, err := ask(); err != nil {
				t.Fatalf("the Service does not answer: %v", err)
			} else if next == old {
				return fmt.Errorf("kube-proxy still leads to %s", old)
			}
		}
		return nil
	})
	// This ends the container, which may cut kubectl off.
	_, _ = cluster.Kubectl(t.Context(), "", "-n", ns, "exec", path.Base(old), "--", "touch", "/released")
	eventually(t, func() error {
		if _, err := ask(); err != nil {
			t.Errorf("the Service does not answer: %v", err)
		}
		return w.try(1, fmt.Sprintf("juneau trace pod %s/client --to-pod %s --port %d --timeout 2s", ns, old, webPort), "That Pod is gone")
	})
	if err := trace.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := trace.Wait(); err != nil {
		t.Error(err)
	}
	if says(" passed") != nil || says("never arrived") == nil {
		t.Error(says("a tally without lost packets"))
	}
}
