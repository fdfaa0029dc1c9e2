//go:build linux

package e2e

import (
	"context"
	"io"
	"net"
	"net/netip"
)

// forward lets the agents of these nodes reach a server of the test under its own
// address, which is on the machine's loopback. It lasts until the test ends.
func (l *testLab) forward(server netip.AddrPort, nodes ...string) {
	l.t.Helper()
	for _, node := range nodes {
		listener := l.listen("node/"+node, server.Port())
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				go relay(l.t.Context(), conn, server)
			}
		}()
	}
}

// relay copies between a client and the server until either ends.
func relay(ctx context.Context, client net.Conn, address netip.AddrPort) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	// Each end sees a failure as a closed connection.
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
