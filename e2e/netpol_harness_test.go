//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// appPod returns a chained Pod in the namespace n1, with the label app.
func appPod(name, app, node string, addresses ...string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Pod\nmetadata: {namespace: n1, name: %s, labels: {app: %s}}\nspec: {nodeName: %s}\n%s",
		name, app, node, podStatus(addresses...))
}

// podStatus returns the line of a Pod's manifest that gives it these addresses.
func podStatus(addresses ...string) string {
	if len(addresses) == 1 {
		return "status: {podIP: " + addresses[0] + "}\n"
	}
	return "status: {podIPs: [{ip: '" + strings.Join(addresses, "'}, {ip: '") + "'}]}\n"
}

// netpol returns a NetworkPolicy that selects the Pods of an app.
func netpol(name, app, spec string) string {
	return fmt.Sprintf("---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {namespace: n1, name: %s}\nspec: {podSelector: {matchLabels: {app: %s}}, %s}\n",
		name, app, spec)
}

// service returns a Service whose backends are the Pods of an app.
func service(name, app, clusterIP, spec string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Service\nmetadata: {namespace: n1, name: %s}\nspec: {selector: {app: %s}, clusterIP: %s, %s}\n",
		name, app, clusterIP, spec)
}

func peersOf(app string) string { return "[{podSelector: {matchLabels: {app: " + app + "}}}]" }

// dialAt is dial for an ADDRESS:PORT, which need not be a Pod's.
func (l *testLab) dialAt(network, from, address string, timeout time.Duration) (conn net.Conn, err error) {
	l.t.Helper()
	ctx, giveUp := context.WithCancel(l.t.Context())
	defer giveUp()
	// The time runs only once the socket exists, so even a test that stalls sends its SYN.
	dialer := net.Dialer{KeepAlive: noKeepAlive, Control: func(string, string, syscall.RawConn) error {
		time.AfterFunc(timeout, giveUp)
		return nil
	}}
	err = l.in(from, func() (err error) {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	if errors.Is(err, context.Canceled) {
		return nil, os.ErrDeadlineExceeded
	}
	if err == nil {
		l.t.Cleanup(func() { conn.Close() })
	}
	return conn, err
}

// reaches checks that a server of serve answers at an address, and returns the connection.
func (l *testLab) reaches(from, address string) net.Conn {
	l.t.Helper()
	conn, err := l.dialAt("tcp", from, address, patience)
	if err != nil {
		l.t.Fatalf("connect from %s to %s: %v", from, address, err)
	}
	echoes(l.t, conn)
	return conn
}

// droppedAt checks that the programs drop a SYN to an address, and returns the event.
func (l *testLab) droppedAt(from, address string) ruling {
	l.t.Helper()
	if _, err := l.dialAt("tcp", from, address, 200*time.Millisecond); err == nil {
		l.t.Fatalf("%s reached %s", from, address)
	}
	to := netip.MustParseAddrPort(address)
	return l.ruling(fmt.Sprintf("verdict=drop saddr=%s daddr=%s dport=%d", l.addressIn(policy.FamilyOf(to.Addr()), from), to.Addr(), to.Port()))
}

// ruling is what an event says of who decided.
type ruling struct {
	Reason             int
	Hook, Policy, Rule string
}

// ruling waits for an event that matches a filter, and returns the latest.
func (l *testLab) ruling(filter string) (found ruling) {
	l.t.Helper()
	eventually(l.t, "an event with "+filter, func() bool {
		for _, r := range decode[ruling](l.t, l.top("events", "-o", "json", "--filter", filter)) {
			if r.Reason != 0 {
				found = r
			}
		}
		return found.Reason != 0
	})
	return found
}

func (l *testLab) wantRuling(got, want ruling) {
	l.t.Helper()
	if got != want {
		l.t.Errorf("the event says %+v, want %+v", got, want)
	}
}

// addLocal makes an address one of a node's own.
func (l *testLab) addLocal(node, address string) {
	l.t.Helper()
	check(l.t, l.in("node/"+node, func() error {
		lo, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		return netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(address))})
	}))
}

// inOrder checks that a text holds the parts, one after the other.
func (l *testLab) inOrder(text string, parts ...string) {
	l.t.Helper()
	rest := text
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			l.t.Fatalf("%q is missing or out of order in:\n%s", part, text)
		}
	}
}
