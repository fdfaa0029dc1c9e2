//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"
)

// mustReach waits, since Services and other nodes learn of a Pod after it starts.
func mustReach(t *testing.T, client, server *pod, at netip.AddrPort) {
	t.Helper()
	eventually(t, func() error { return client.reaches(server, at) })
}

// dropped is nil if a connection meets silence. A refusal is an answer, and so a failure.
func dropped(client *pod, to netip.AddrPort) error {
	conn, err := client.dial("tcp", to)
	if err == nil {
		conn.Close()
		return fmt.Errorf("%s reaches %s", client.name, to)
	}
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
		return fmt.Errorf("%s to %s was not dropped: %w", client.name, to, err)
	}
	return nil
}

func mustBeDropped(t *testing.T, client *pod, to netip.AddrPort) {
	t.Helper()
	if err := dropped(client, to); err != nil {
		t.Error(err)
	}
}

// inboxPort takes datagrams that hold their sender's name. Nothing sends a lost one again.
const inboxPort = 7000

// inbox counts the datagrams that reach a Pod, by sender.
type inbox struct {
	owner *pod
	mu    sync.Mutex
	heard map[string]int
}

func listen(t *testing.T, p *pod) *inbox {
	t.Helper()
	conn := p.udpSocket(t, inboxPort)
	in := &inbox{owner: p, heard: map[string]int{}}
	var reader sync.WaitGroup
	reader.Go(func() {
		for buffer := make([]byte, 64); ; {
			n, _, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			in.mu.Lock()
			in.heard[string(buffer[:n])]++
			in.mu.Unlock()
		}
	})
	t.Cleanup(func() { conn.Close(); reader.Wait() })
	return in
}

func (in *inbox) counts() map[string]int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return maps.Clone(in.heard)
}

// mustHearOnly waits for the friend, whose datagrams were the last to be sent.
func (in *inbox) mustHearOnly(t *testing.T, friend *pod) {
	t.Helper()
	eventually(t, func() error {
		if in.counts()[friend.name] == 0 {
			return fmt.Errorf("%s has not heard %s", in.owner.name, friend.name)
		}
		return nil
	})
	if heard := in.counts(); len(heard) > 1 {
		t.Errorf("%s heard %#v, want only %s", in.owner.name, heard, friend.name)
	}
}

// udpSocket has room for minutes of a stream. The usual buffer overflows once its reader has stalled for about a second.
func (p *pod) udpSocket(t *testing.T, port int) (conn net.PacketConn) {
	t.Helper()
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (refusal error) {
		err := socket.Control(func(fd uintptr) {
			refusal = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUFFORCE, 16<<20)
		})
		return errors.Join(err, refusal)
	}}
	if err := p.network.Do(func() (err error) {
		conn, err = config.ListenPacket(t.Context(), "udp", fmt.Sprint(":", port))
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return conn
}

// post sends one datagram from a new port, so that it is judged as a new flow.
func post(from *pod, to netip.Addr) error {
	conn, err := from.dial("udp", netip.AddrPortFrom(to, inboxPort))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Write([]byte(from.name))
	return err
}

func send(t *testing.T, from *pod, to netip.Addr) {
	t.Helper()
	if err := post(from, to); err != nil {
		t.Fatal(err)
	}
}

// stream sends a server datagrams from a friend and a stranger, and keeps a
// TCP connection open from the friend, at each of the server's addresses.
type stream struct {
	friend, stranger, server *pod
	inbox                    *inbox
}

// during keeps the streams going while disrupt runs. Every datagram of the
// friend must arrive, none of the stranger's may, and the connection must last.
func during(t *testing.T, streams []stream, disrupt func()) {
	t.Helper()
	var checks []func()
	for _, s := range streams {
		checks = append(checks, s.begin(t))
	}
	disrupt()
	for _, check := range checks {
		check()
	}
}

func (s stream) begin(t *testing.T) (check func()) {
	t.Helper()
	var held []net.Conn
	for _, ip := range s.server.ips {
		web := netip.AddrPortFrom(ip, webPort)
		mustReach(t, s.friend, s.server, web)
		conn, err := s.friend.dial("tcp", web)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		held = append(held, conn)
	}

	var (
		sender  sync.WaitGroup
		sent    int
		sendErr error
		done    = make(chan struct{})
		before  = s.inbox.counts()[s.friend.name]
	)
	stop := sync.OnceFunc(func() { close(done); sender.Wait() })
	t.Cleanup(stop)
	sender.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); sendErr == nil; sent++ {
			select {
			case <-done:
				return
			case <-tick:
				to := s.server.ips[sent%len(s.server.ips)]
				sendErr = errors.Join(post(s.stranger, to), post(s.friend, to))
			}
		}
	})
	return func() {
		t.Helper()
		stop()
		if sendErr != nil {
			t.Fatal(sendErr)
		}
		eventually(t, func() error {
			if got := s.inbox.counts()[s.friend.name] - before; got != sent {
				return fmt.Errorf("%s got %d of %s's %d datagrams", s.server.name, got, s.friend.name, sent)
			}
			return nil
		})
		s.inbox.mustHearOnly(t, s.friend)
		for _, conn := range held {
			if err := s.friend.asks(s.server, conn); err != nil {
				t.Errorf("on the connection from before: %v", err)
			}
		}
		t.Logf("%s got all %d datagrams of %s, and none of %s", s.server.name, sent, s.friend.name, s.stranger.name)
	}
}

const greetingPort = 7001

// flow has both ends of a TCP connection.
type flow struct{ client, server net.Conn }

// connect listens on a port of to, and dials an address that leads there. The connection has carried no data.
func connect(t *testing.T, from, to *pod, port uint16, at netip.AddrPort) (f flow) {
	t.Helper()
	var listener *net.TCPListener
	err := to.network.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp4", &net.TCPAddr{Port: int(port)})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if f.client, err = from.dial("tcp", at); err == nil {
		t.Cleanup(func() { f.client.Close() })
		f.server, err = listener.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.server.Close() })
	return f
}

// carries sends a byte from the server, and then one from the client. Each must arrive in time.
func (f flow) carries(within time.Duration) error {
	pass := func(from, to net.Conn) error {
		_, err := from.Write([]byte{0})
		if err = errors.Join(err, to.SetReadDeadline(time.Now().Add(within))); err == nil {
			_, err = to.Read([]byte{0})
		}
		return err
	}
	if err := pass(f.server, f.client); err != nil {
		return err
	}
	return pass(f.client, f.server)
}
