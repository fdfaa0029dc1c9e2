//go:build linux

package e2e

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A flood goes to the ports from floodFirstPort to floodLastPort, which policy must allow. With
	// several, one client has more tuples than the table has room for, and still reuses some.
	floodFirstPort = 7000
	floodLastPort  = floodFirstPort + 15
	// floodBatch is the most flows that are open at once. A socket's buffer holds their datagrams.
	floodBatch = 50
	// floodPatience ends before TCP's first repeat of a SYN, which would hide its loss.
	floodPatience = 900 * time.Millisecond
)

// floodResult is what became of a flood's flows.
type floodResult struct {
	flows, lost int
	elapsed     time.Duration
	// firstLoss says how the first lost flow failed.
	firstLoss error
}

// rate returns the flows a second that the flood reached.
func (r floodResult) rate() float64 { return float64(r.flows) / r.elapsed.Seconds() }

// flood opens up to rate new "udp" or "tcp" flows a second from one Pod to another,
// until stop is called. Each has a socket of its own, and carries one request and
// its answer. A server takes one flood of each network at a time.
func (l *testLab) flood(network, from, to string, rate int) (stop func() floodResult) {
	l.t.Helper()
	f := &flooder{kind: map[string]int{"udp": unix.SOCK_DGRAM, "tcp": unix.SOCK_STREAM}[network], server: l.address(to).As4()}
	check(l.t, l.in(to, f.listen))
	client, err := l.Namespace(l.t.Context(), from)
	check(l.t, err)

	ctx, cancel := context.WithCancel(l.t.Context())
	done := make(chan error, 1)
	go func() { done <- client.Do(func() error { f.run(ctx, rate); return nil }) }()
	stop = sync.OnceValue(func() floodResult {
		cancel()
		if err := <-done; err != nil {
			l.t.Error(err)
		}
		client.Close()
		for _, s := range f.listeners {
			unix.Close(s)
		}
		return f.result
	})
	l.t.Cleanup(func() { stop() })
	return stop
}

// flooder drives both ends from one thread with blocking sockets, which leaves the other CPUs to the agent.
type flooder struct {
	kind      int
	server    [4]byte
	listeners []int
	result    floodResult
}

func (f *flooder) socket() (int, error) {
	s, err := unix.Socket(unix.AF_INET, f.kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	limit := unix.NsecToTimeval(floodPatience.Nanoseconds())
	return s, errors.Join(unix.SetsockoptTimeval(s, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &limit), unix.SetsockoptTimeval(s, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &limit))
}

func (f *flooder) listen() error {
	for port := floodFirstPort; port <= floodLastPort; port++ {
		s, err := f.socket()
		if err != nil {
			return err
		}
		f.listeners = append(f.listeners, s)
		err = errors.Join(unix.SetsockoptInt(s, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(s, &unix.SockaddrInet4{Addr: f.server, Port: port}))
		if err == nil && f.kind == unix.SOCK_STREAM {
			err = unix.Listen(s, floodBatch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *flooder) run(ctx context.Context, rate int) {
	pace := time.NewTicker(2 * time.Millisecond)
	defer pace.Stop()
	for start, batch := time.Now(), 0; ctx.Err() == nil; f.result.elapsed = time.Since(start) {
		if due := int(f.result.elapsed.Seconds()*float64(rate)) - f.result.flows; due > 0 {
			f.exchange(batch%len(f.listeners), min(due, floodBatch))
			batch++
		} else {
			<-pace.C
		}
	}
}

// exchange sends all requests to one listener before it answers any, so that each
// flow waits for its answer while others open.
func (f *flooder) exchange(listener, flows int) {
	var answers []func() error
	for range flows {
		answer, closeBoth, err := f.request(listener)
		defer closeBoth()
		if f.count(err); err == nil {
			answers = append(answers, answer)
		}
	}
	for _, answer := range answers {
		f.count(answer())
	}
	f.result.flows += flows
}

func (f *flooder) count(err error) {
	if err != nil {
		f.result.lost++
		f.result.firstLoss = cmp.Or(f.result.firstLoss, err)
	}
}

// request opens a flow, and carries its request to the server. answer carries the answer back.
func (f *flooder) request(listener int) (answer func() error, closeBoth func(), err error) {
	client, accepted, server := -1, -1, f.listeners[listener]
	// The server closes first, so that the client does not run out of ports.
	closeBoth = func() { unix.Close(accepted); unix.Close(client) }
	if client, err = f.socket(); err != nil {
		return nil, closeBoth, err
	}
	// An interrupted handshake goes on, and accept waits for it.
	if err := unix.Connect(client, &unix.SockaddrInet4{Addr: f.server, Port: floodFirstPort + listener}); err != nil && !errors.Is(err, unix.EINTR) {
		return nil, closeBoth, os.NewSyscallError("connect", err)
	}
	if f.kind == unix.SOCK_STREAM {
		if accepted, err = uninterrupted("accept", func() (int, error) {
			s, _, err := unix.Accept4(server, unix.SOCK_CLOEXEC)
			return s, err
		}); err != nil {
			return nil, closeBoth, err
		}
		server = accepted
	}
	sender, err := carryByte(client, nil, server)
	return func() error { _, err := carryByte(server, sender, client); return err }, closeBoth, err
}

// carryByte sends a byte from one socket, and reads it at another. It returns the sender's address, if UDP gives one.
func carryByte(from int, address unix.Sockaddr, to int) (sender unix.Sockaddr, err error) {
	data := []byte{0}
	if _, err = uninterrupted("send", func() (int, error) { return unix.SendmsgN(from, data, nil, address, unix.MSG_NOSIGNAL) }); err != nil {
		return nil, err
	}
	n, err := uninterrupted("receive", func() (n int, err error) {
		n, sender, err = unix.Recvfrom(to, data, 0)
		return n, err
	})
	if err == nil && n == 0 {
		err = errors.New("the connection ended early")
	}
	return sender, err
}
