//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

var labCount atomic.Int32

func uniqueName() string { return fmt.Sprintf("e2e-%d-%d", os.Getpid(), labCount.Add(1)) }

// testLab is a lab of one test. Its methods fail the test on any error that they
// do not return.
type testLab struct {
	*lab.Lab
	t testing.TB
}

// startLab builds a lab from manifests, and removes it when the test ends.
func startLab(t testing.TB, manifests string, agentFlags ...string) *testLab {
	t.Helper()
	return startLabOf(t, filepath.Join(bin, "juneau-node"), manifests, agentFlags...)
}

// startLabOf is startLab with the agent at that path.
func startLabOf(t testing.TB, agent, manifests string, agentFlags ...string) *testLab {
	t.Helper()
	kerneltest.Require(t)
	l, err := lab.Up(t.Context(), uniqueName(), load(t, manifests),
		lab.Options{Agent: agent, AgentFlags: agentFlags, Temporary: true})
	check(t, err)
	t.Cleanup(func() {
		logAgents(t, l)
		check(t, l.Close())
	})
	return &testLab{l, t}
}

// reserveLab returns a lab that is not up, for a command to build. Whatever has
// its name is removed when the test ends.
func reserveLab(t testing.TB) *testLab {
	t.Helper()
	kerneltest.Require(t)
	l, err := lab.Open(uniqueName())
	check(t, err)
	t.Cleanup(func() {
		logAgents(t, l)
		if err := l.Down(context.Background()); !errors.Is(err, lab.ErrNotFound) {
			check(t, err)
		}
	})
	return &testLab{l, t}
}

// logAgents adds the agents' logs to the output of a test that failed.
func logAgents(t testing.TB, l *lab.Lab) {
	if !t.Failed() {
		return
	}
	sockets, _ := lab.Sockets(l.Name()) // A lab that is gone has no logs.
	for _, node := range slices.Sorted(maps.Keys(sockets)) {
		if log, err := l.AgentLog(context.Background(), node); err == nil {
			t.Logf("agent of %s:\n%s", node, log)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t testing.TB, manifests string) *manifest.Bundle {
	t.Helper()
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(manifests))
	check(t, err)
	return bundle
}

// apply returns once every node enforces exactly these manifests.
func (l *testLab) apply(manifests string) {
	l.t.Helper()
	check(l.t, l.Apply(l.t.Context(), load(l.t, manifests)))
}

// top runs a juneau-top command on this lab, and returns its stdout.
func (l *testLab) top(args ...string) string {
	l.t.Helper()
	return succeed(l.t, append([]string{"--lab", l.Name()}, args...)...)
}

// agent returns a client of a node's API.
func (l *testLab) agent(node string) nodev1.NodeClient {
	l.t.Helper()
	sockets, err := lab.Sockets(l.Name())
	check(l.t, err)
	conn, err := grpc.NewClient("unix://"+sockets[node], grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(l.t, err)
	l.t.Cleanup(func() { conn.Close() })
	return nodev1.NewNodeClient(conn)
}

// address returns the address of a Pod, a node or an External, in IPv4 if it has one.
func (l *testLab) address(name string) netip.Addr {
	l.t.Helper()
	return l.addressIn(0, name)
}

// addressIn returns the address in a family, or the zero address.
func (l *testLab) addressIn(family policy.Family, name string) netip.Addr {
	l.t.Helper()
	if name == lab.Outside {
		return family.First([]netip.Addr{lab.OutsideAddress()})
	}
	model, err := l.Model(l.t.Context())
	check(l.t, err)
	if pod, ok := model.Pods[policy.PodName(name)]; ok {
		return family.First(pod.Addresses)
	}
	if ref, ok := policy.ExternalRef(name); ok {
		return family.First(model.Externals[ref.Namespace][ref.Name].Addresses)
	}
	node, ok := model.Nodes[strings.TrimPrefix(name, "node/")]
	if !ok {
		l.t.Fatalf("the lab has no %s", name)
	}
	return family.First(node.Addresses)
}

// in calls f in the network namespace of NS/NAME or node/NAME.
func (l *testLab) in(name string, f func() error) error {
	l.t.Helper()
	ns, err := l.Namespace(l.t.Context(), name)
	check(l.t, err)
	defer ns.Close()
	return ns.Do(f)
}

// noKeepAlive keeps idle connections silent. Go's probes would add packets to a test that takes over 15 seconds.
const noKeepAlive = -1

// listen opens a TCP port, in the families that the Pod or node has, until the test ends.
func (l *testLab) listen(name string, port uint16) (listener *net.TCPListener) {
	l.t.Helper()
	network := "tcp4"
	if l.addressIn(policy.IPv6, name).IsValid() {
		network = "tcp"
	}
	check(l.t, l.in(name, func() error {
		opened, err := (&net.ListenConfig{KeepAlive: noKeepAlive}).Listen(l.t.Context(), network, fmt.Sprint(":", port))
		listener, _ = opened.(*net.TCPListener)
		return err
	}))
	l.t.Cleanup(func() { listener.Close() })
	return listener
}

// serve echoes on a TCP port until the test ends.
func (l *testLab) serve(name string, port uint16) {
	l.t.Helper()
	l.serveWith(name, port, func(*net.TCPConn) {})
}

// serveWith is serve with a function that gets each connection first.
func (l *testLab) serveWith(name string, port uint16, first func(*net.TCPConn)) {
	l.t.Helper()
	listener := l.listen(name, port)
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			context.AfterFunc(l.t.Context(), func() { conn.Close() })
			go func() {
				defer conn.Close()
				first(conn)
				_, _ = io.Copy(conn, conn) // The client sees any failure.
			}()
		}
	}()
}

// dial opens a "tcp" or "udp" socket, which is closed when the test ends.
func (l *testLab) dial(network, from, to string, port uint16, timeout time.Duration) (net.Conn, error) {
	l.t.Helper()
	return l.dialAt(network, from, netip.AddrPortFrom(l.address(to), port).String(), timeout)
}

// connect opens a TCP connection, which must be allowed.
func (l *testLab) connect(from, to string, port uint16) *net.TCPConn {
	l.t.Helper()
	conn, err := l.dial("tcp", from, to, port, patience)
	if err != nil {
		l.t.Fatalf("connect from %s to %s: %v", from, to, err)
	}
	return conn.(*net.TCPConn)
}

// blocked checks that the programs drop a TCP connection's SYN.
func (l *testLab) blocked(from, to string, port uint16) {
	l.t.Helper()
	filter := fmt.Sprintf("verdict=drop saddr=%s daddr=%s dport=%d", l.address(from), l.address(to), port)
	before := len(l.events(filter))
	if _, err := l.dial("tcp", from, to, port, 200*time.Millisecond); err == nil {
		l.t.Fatalf("%s reached %s on port %d", from, to, port)
	}
	// The timeout alone would prove nothing.
	eventually(l.t, "an event with "+filter, func() bool { return len(l.events(filter)) > before })
}

// echoes checks that a message comes back from a server of serve.
func echoes(t testing.TB, conn net.Conn) {
	t.Helper()
	const message = "are you there?"
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err := io.WriteString(conn, message)
	check(t, err)
	answer := make([]byte, len(message))
	_, err = io.ReadFull(conn, answer)
	check(t, err)
	if string(answer) != message {
		t.Fatalf("the echo is %q, want %q", answer, message)
	}
}

// event is a line of `events -o json` or `trace -o json`.
type event struct {
	Node, Hook, Label, Verdict, Direction, Proto string
	Saddr, Daddr, Policy                         string
	SrcPod                                       string `json:"src_pod"`
	DstPod                                       string `json:"dst_pod"`
	Reason, Sport, Dport, Epoch                  int
}

// events returns the history that matches a filter.
func (l *testLab) events(filter string) []event {
	l.t.Helper()
	events := decode[event](l.t, l.top("events", "-o", "json", "--filter", filter))
	// Counts of lost events come in the same stream.
	return slices.DeleteFunc(events, func(e event) bool { return e.Reason == 0 })
}

// entry is a line of `bpf dump policy_ct_map -o json`.
type entry struct {
	Node, Hook, Proto, State, Saddr, Daddr string
	SrcPod                                 string `json:"src_pod"`
	DstPod                                 string `json:"dst_pod"`
	Sport, Dport, Epoch                    int
}

// conntrack returns the entries that match a filter.
func (l *testLab) conntrack(filter string) []entry {
	l.t.Helper()
	return decode[entry](l.t, l.top("bpf", "dump", "policy_ct_map", "-o", "json", "--limit", "0", "--filter", filter))
}
