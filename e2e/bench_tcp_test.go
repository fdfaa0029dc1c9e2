//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

const (
	tcpRounds = 101
	// tcpRound is short, so that both halves of a round meet the same machine.
	tcpRound = 15 * time.Millisecond

	bulkSize    = 128 << 10
	requestSize = 64
)

// BenchmarkTargetTCP compares three labs that differ only in what enforces the policy.
func BenchmarkTargetTCP(b *testing.B) {
	kerneltest.Require(b)
	needNftables(b)
	agent, nftables, unpoliced := tiersUnderAgent(b), tiersUnderNftables(b), tiersUnpoliced(b)
	subject := openTCPPath(agent)
	references := []struct {
		name   string
		path   *tcpPath
		target bench.Target
	}{
		{"nftables", openTCPPath(nftables), bench.AtLeast(1)},
		{"no policy", openTCPPath(unpoliced), bench.AtLeast(0.9)},
	}

	for _, load := range []tcpLoad{
		throughput(),
		{"request rate", "requests/s", 1, (*tcpPath).request},
		{"connection rate", "connections/s", 1, (*tcpPath).reconnect},
	} {
		for _, reference := range references {
			b.Run(load.name+"/"+reference.name, func(b *testing.B) {
				pinToLastCPU(b)
				bench.Row{
					Name: fmt.Sprintf("TCP %s, against %s", load.name, reference.name), Unit: load.unit,
					Rounds: tcpRounds, Target: reference.target,
					Subject:   func() float64 { return load.sample(b, subject) },
					Reference: func() float64 { return load.sample(b, reference.path) },
				}.Run(b)
			})
		}
	}

	if agent.netfilterTracks() || unpoliced.netfilterTracks() {
		b.Error("netfilter tracked connections in a lab without nftables")
	}
	if !nftables.netfilterTracks() {
		b.Error("netfilter tracked no connection under nftables")
	}
	if len(agent.conntrack(fmt.Sprintf("dport=%d state=established", tcpPort))) == 0 {
		b.Error("the hooks tracked no connection")
	}
	if full := agent.events("reason=704"); len(full) > 0 {
		b.Errorf("at least %d flows passed untracked", len(full))
	}
}

// tcpLoad is one kind of traffic. Each call of step is worth that many units.
type tcpLoad struct {
	name, unit string
	worth      float64
	step       func(*tcpPath) error
}

func throughput() tcpLoad {
	return tcpLoad{"throughput", "Gbit/s", bulkSize * 8 / 1e9, (*tcpPath).stream}
}

// sample returns the load's rate over one round.
func (load tcpLoad) sample(b *testing.B, path *tcpPath) (rate float64) {
	check(b, path.inClient(func() error {
		for steps, start := 1.0, time.Now(); ; steps++ {
			if err := load.step(path); err != nil {
				return err
			}
			if elapsed := time.Since(start); elapsed >= tcpRound {
				rate = steps * load.worth / elapsed.Seconds()
				return nil
			}
		}
	}))
	return rate
}

// pinToLastCPU keeps the calling goroutine on one CPU until the benchmark ends.
func pinToLastCPU(b *testing.B) {
	runtime.LockOSThread()
	var allowed, last unix.CPUSet
	check(b, unix.SchedGetaffinity(0, &allowed))
	for cpu := range int(unsafe.Sizeof(allowed)) * 8 {
		if allowed.IsSet(cpu) {
			last.Zero()
			last.Set(cpu)
		}
	}
	check(b, unix.SchedSetaffinity(0, &last))
	b.Cleanup(func() {
		check(b, unix.SchedSetaffinity(0, &allowed))
		runtime.UnlockOSThread()
	})
}

// tcpPath holds the sockets of both Pods, for one thread to drive. A veth delivers
// a packet within the call that sends it, so that thread never waits: no time goes
// to the scheduler, where it would hide the cost of policy.
type tcpPath struct {
	inClient func(func() error) error
	// address is what the client dials.
	address  unix.SockaddrInet4
	listener tcpSocket
	// client and server are the ends of a connection that stays open.
	client, server tcpSocket
	buffer         []byte
}

func openTCPPath(l *testLab) *tcpPath { return openTCPPathVia(l, l.address(tcpServer), tcpPort) }

// openTCPPathVia opens a path whose client dials an address that leads to the same port of the server.
func openTCPPathVia(l *testLab, address netip.Addr, port int) *tcpPath {
	ns, err := l.Namespace(l.t.Context(), tcpClient)
	check(l.t, err)
	l.t.Cleanup(func() { ns.Close() })
	p := &tcpPath{
		inClient: ns.Do,
		address:  unix.SockaddrInet4{Addr: address.As4(), Port: port},
		buffer:   make([]byte, bulkSize),
	}
	check(l.t, l.in(tcpServer, func() (err error) {
		p.listener, err = newTCPSocket()
		return err
	}))
	l.t.Cleanup(p.listener.close)
	check(l.t, errors.Join(p.listener.limitWaits(), unix.Bind(int(p.listener), &unix.SockaddrInet4{Port: port}), unix.Listen(int(p.listener), 1)))
	check(l.t, p.inClient(func() (err error) {
		p.client, p.server, err = p.connect()
		return err
	}))
	l.t.Cleanup(p.client.close)
	l.t.Cleanup(p.server.close)
	check(l.t, errors.Join(p.client.limitWaits(), unix.SetsockoptInt(int(p.client), unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)))
	return p
}

func (p *tcpPath) connect() (client, server tcpSocket, err error) {
	if client, err = newTCPSocket(); err != nil {
		return 0, 0, err
	}
	// An interrupted handshake goes on, and accept waits for it.
	if err := unix.Connect(int(client), &p.address); err != nil && !errors.Is(err, unix.EINTR) {
		client.close()
		return 0, 0, os.NewSyscallError("connect", err)
	}
	fd, err := uninterrupted("accept", func() (int, error) {
		fd, _, err := unix.Accept4(int(p.listener), unix.SOCK_CLOEXEC)
		return fd, err
	})
	if err != nil {
		client.close()
		return 0, 0, err
	}
	return client, tcpSocket(fd), nil
}

// stream moves one buffer from the client to the server.
func (p *tcpPath) stream() error { return p.client.carry(p.server, p.buffer) }

// request sends a request and its answer on the open connection.
func (p *tcpPath) request() error { return p.exchange(p.client, p.server) }

// reconnect does the same on a connection of its own. The server closes first,
// so that the client does not run out of ports.
func (p *tcpPath) reconnect() error {
	client, server, err := p.connect()
	if err != nil {
		return err
	}
	defer client.close()
	defer server.close()
	return p.exchange(client, server)
}

func (p *tcpPath) exchange(client, server tcpSocket) error {
	if err := client.carry(server, p.buffer[:requestSize]); err != nil {
		return err
	}
	return server.carry(client, p.buffer[:requestSize])
}

// tcpSocket is a blocking socket that Go's poller does not know.
type tcpSocket int

func newTCPSocket() (tcpSocket, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	// Every kernel has Reno. The default may be BBR, whose pacing would set the speed.
	if err := unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno"); err != nil {
		unix.Close(fd)
		return 0, os.NewSyscallError("setsockopt", err)
	}
	return tcpSocket(fd), nil
}

func (s tcpSocket) close() { unix.Close(int(s)) }

// limitWaits makes reads fail in the end, also on the sockets that s accepts.
func (s tcpSocket) limitWaits() error {
	limit := unix.NsecToTimeval(patience.Nanoseconds())
	return unix.SetsockoptTimeval(int(s), unix.SOL_SOCKET, unix.SO_RCVTIMEO, &limit)
}

// carry sends data, and reads all of it back from the other end.
func (s tcpSocket) carry(to tcpSocket, data []byte) error {
	for len(data) > 0 {
		// Nobody else would read, so a send must not wait for room.
		sent, err := unix.SendmsgN(int(s), data, nil, nil, unix.MSG_DONTWAIT)
		if err != nil {
			return os.NewSyscallError("send", err)
		}
		for sent > 0 {
			n, err := uninterrupted("read", func() (int, error) { return unix.Read(int(to), data[:sent]) })
			if err != nil {
				return err
			}
			if n == 0 {
				return errors.New("the connection ended early")
			}
			data, sent = data[n:], sent-n
		}
	}
	return nil
}

// uninterrupted repeats a system call that one of the runtime's signals cut short.
func uninterrupted(name string, call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, os.NewSyscallError(name, err)
		}
	}
}
