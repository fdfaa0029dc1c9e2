//go:build linux

package cluster

import (
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"testing"
)

// observeFaults checks that an observer explains a firewall rule and each kind of closed port, first
// from its events, with no trace armed, and then in a trace.
func observeFaults(t *testing.T, w *workstation, s stream) {
	const firewalled, loopback, closed, mistyped = 7101, 7102, 7103, 7104
	client, server := s.friend, s.server
	nft(t, server.node, fmt.Sprintf("table ip hardening { chain forward { type filter hook forward priority 0; tcp dport %d drop; }; }", firewalled))
	defer nft(t, server.node, "delete table ip hardening")
	if err := server.network.Do(func() error {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: loopback})
		if err == nil {
			t.Cleanup(func() { listener.Close() })
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: mistyped}, spec: {selector: {name: %s}, ports: [{port: 80, targetPort: %d}]}}`,
		server.name, mistyped), "-n", server.namespace)

	for _, fault := range []struct {
		dialled netip.AddrPort
		port    uint16
		says    string
	}{
		{netip.AddrPortFrom(server.ip, firewalled), firewalled, "Dropped by netfilter on " + server.node + ", while forwarding"},
		{netip.AddrPortFrom(server.ip, loopback), loopback, "127.0.0.1 only"},
		{netip.AddrPortFrom(server.ip, closed), closed, fmt.Sprintf("nothing listens on tcp/%d in %s/%s.", closed, server.namespace, server.name)},
		{clusterIP(t, server.namespace, "mistyped", 80), mistyped, fmt.Sprintf("/mistyped leads there, and the Pod listens on tcp/%d", webPort)},
	} {
		eventually(t, func() error {
			if conn, err := client.dial("tcp", fault.dialled); err == nil {
				conn.Close()
				t.Fatalf("%s took a connection", fault.dialled)
			}
			return w.try(0, fmt.Sprintf("juneau events --filter hook=kernel --filter dport=%d", fault.port), fault.says)
		})
		w.run(3, fmt.Sprintf("juneau trace pod %s/%s --to-pod %[1]s/%[3]s --proto tcp --port %d --expect connect", server.namespace, client.name, server.name, fault.port), fault.says)
	}
}

// nft runs commands of nftables on a node.
func nft(t *testing.T, node, commands string) {
	t.Helper()
	if err := hostAsPod(t, node).network.Do(func() error {
		if out, err := exec.Command("nft", commands).CombinedOutput(); err != nil { //nolint:noctx // It also runs as the test ends.
			return fmt.Errorf("nft %s: %w: %s", commands, err, out)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
}
