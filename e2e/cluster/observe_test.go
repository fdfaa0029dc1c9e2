//go:build linux

package cluster

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// observeThenEnforce starts on a cluster without an installation, and ends with deploy
// applied. The stream's policy admits the friend to the server's web port, and no stranger.
func observeThenEnforce(t *testing.T, s stream) {
	observe := func() {
		t.Helper()
		if err := cluster.Apply(t.Context(), deploy+"/observe"); err != nil {
			t.Fatal(err)
		}
	}
	observe()
	for _, node := range []string{n1, n2} {
		eventually(t, func() error {
			if found := traces(t, node); !slices.Equal(found, []string{"pins", "history"}) {
				return fmt.Errorf("%s has %v, want only pins and history", node, found)
			}
			return nil
		})
	}
	w := newWorkstation(t, s.server.namespace)
	w.becomeViewer()
	w.run(0, "juneau status -o json", `"mode":"observe"`, `"unhooked":[]`)
	mustReach(t, s.stranger, s.server, s.server.web())
	eventually(t, func() error {
		return w.try(0, "juneau events --filter verdict=audit", "/"+s.stranger.name, "netpol drop", "would drop")
	})
	w.run(0, fmt.Sprintf("juneau explain %s/%s %[1]s/%[3]s --port %d", s.server.namespace, s.stranger.name, s.server.name, webPort), "would be dropped", "only observes")
	observeFaults(t, w, s)
	if hooked := hookedLinks(t, s.server.node); hooked == 0 {
		t.Errorf("no interface of %s has a program", s.server.node)
	}

	kubectl(t, "delete", "-k", deploy+"/observe", "--timeout=1m")
	for _, node := range []string{n1, n2} {
		if found, hooked := traces(t, node), hookedLinks(t, node); len(found)+hooked > 0 {
			t.Errorf("%s still has %v, and programs on %d interfaces", node, found, hooked)
		}
	}

	observe()
	// The friend may reach this port too, and the server may open nothing to the friend.
	apply(t, fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: greeting}, spec: {podSelector: {},
policyTypes: [Ingress, Egress], ingress: [{ports: [{port: %d}]}], egress: [{ports: [{port: %[1]d}]}]}}`, greetingPort), "-n", s.server.namespace)
	defer kubectl(t, "-n", s.server.namespace, "delete", "networkpolicy", "greeting")
	held := connect(t, s.friend, s.server, greetingPort, netip.AddrPortFrom(s.server.ip, greetingPort))
	mustReach(t, s.stranger, s.server, s.server.web())
	if err := cluster.Apply(t.Context(), deploy); err != nil {
		t.Fatal(err)
	}
	// Only the observer can have let this connection pass.
	w = newWorkstation(t, s.server.namespace)
	w.becomeViewer()
	w.run(0, "juneau events --since 1h --filter verdict=audit", "/"+s.stranger.name, "would drop")
	mustBeDropped(t, s.stranger, s.server.web())
	if err := held.carries(patience); err != nil {
		t.Errorf("on the connection from before, where the server speaks first: %v", err)
	}
}

// hookedLinks counts the interfaces of a node that run a TCX program.
func hookedLinks(t *testing.T, node string) (hooked int) {
	t.Helper()
	if err := hostAsPod(t, node).network.Do(func() error {
		all, err := net.Interfaces()
		for _, iface := range all {
			// An interface that has just gone has no program.
			if line, err := link.QueryPrograms(link.QueryOptions{Target: iface.Index, Attach: ebpf.AttachTCXIngress}); err == nil && len(line.Programs) > 0 {
				hooked++
			}
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return hooked
}
