//go:build linux

package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/internal/install"
)

// historyOutlivesTheAgents breaks a connection with an edit, and finds both once every agent's Pod has been replaced.
func historyOutlivesTheAgents(t *testing.T, replaceAgents func()) {
	ns := newNamespace(t, "past")
	client, server := &pod{name: "client", node: n1}, &pod{name: "server", node: n2}
	start(t, ns, client, server)
	allow := func(port int, manager string) {
		apply(t, fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web},
spec: {podSelector: {}, ingress: [{ports: [{port: %d}]}]}}`, port), "-n", ns, "--server-side", "--force-conflicts", "--field-manager="+manager)
	}
	allow(webPort, "first-author")
	mustReach(t, client, server, server.web())
	// The API server dates writes by the second, and of two in one second neither is named.
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	allow(4444, "night-shift")
	eventually(t, func() error { return dropped(client, server.web()) })
	// No later drop can stand in for these.
	kubectl(t, "-n", ns, "delete", "pod", client.name, "--wait=false")

	replaceAgents()

	w := newWorkstation(t, ns)
	w.becomeViewer()
	w.run(0, "juneau events --since 1h -o json --filter verdict=drop -n "+ns, `"src_pod":"`+ns+`/client"`, ns+"/web")
	w.run(0, "juneau changes --since 1h -o json -n "+ns, ns+"/web", "4444", "night-shift")
}

// replaceAgents rolls the DaemonSet, and returns once the new agents are ready.
func replaceAgents(t *testing.T) {
	t.Helper()
	before := agentPIDs(t)
	kubectl(t, "-n", install.Namespace, "rollout", "restart", "daemonset", "juneau-node")
	kubectl(t, "-n", install.Namespace, "rollout", "status", "--timeout=2m", "daemonset", "juneau-node")
	for node, pid := range agentPIDs(t) {
		if pid == before[node] {
			t.Errorf("the agent on %s did not restart", node)
		}
	}
}
