//go:build linux

package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/juneau-top/juneau-top/internal/lab"
)

const (
	// roundInterval paces each client.
	roundInterval = 20 * time.Millisecond
	// echoPatience is how long an allowed datagram may take. None is sent twice.
	echoPatience = 15 * time.Second
	// fragmented is the size of a datagram that fits no link.
	fragmented = 4000
)

// A fate is what must become of a datagram, and is its first byte.
type fate byte

const (
	mustArrive fate = iota
	mustNotArrive
	// mayArrive is for a port whose verdict is being changed.
	mayArrive
	fates
)

// soakTraffic sends from every client to its server, and checks what arrives.
type soakTraffic struct {
	l *testLab
	// fail ends the soak, from any goroutine.
	fail func(error)

	// A client holds mu for a whole round, so no datagram is in flight when the scenes change.
	mu sync.RWMutex
	// The nodes enforce before, after, or something in between.
	before, after soakScene

	// stops ends the clients of each seat, and waits for them.
	stops       map[int][]func()
	datagrams   [fates]atomic.Uint64
	connections atomic.Uint64
	deniedDials atomic.Uint64
}

// expect says between which scenes the nodes are, and has the clients run whose Pods are in both.
func (tr *soakTraffic) expect(before, after soakScene) {
	tr.mu.Lock()
	tr.before, tr.after = before, after
	tr.mu.Unlock()
	for i, seat := range after.seats {
		switch stays := seat.tenant != 0 && seat.tenant == before.seats[i].tenant; {
		case !stays:
			tr.stop(i)
		case tr.stops[i] == nil:
			for _, n := range soakNetworks {
				tr.stops[i] = append(tr.stops[i], tr.startClient(n.name, i))
			}
		}
	}
}

func (tr *soakTraffic) stop(seat int) {
	for _, stop := range tr.stops[seat] {
		stop()
	}
	delete(tr.stops, seat)
}

func (tr *soakTraffic) stopAll() {
	for seat := range tr.stops {
		tr.stop(seat)
	}
}

func (tr *soakTraffic) fate(seat int, port uint16) fate {
	switch allowed := tr.after.allows(seat, port); {
	case allowed != tr.before.allows(seat, port):
		return mayArrive
	case allowed:
		return mustArrive
	default:
		return mustNotArrive
	}
}

// serve runs a server until the test ends.
func (tr *soakTraffic) serve(name string) {
	tr.l.serve(name, portOpen)
	shut := tr.l.listen(name, portShut)
	go func() {
		if conn, err := shut.Accept(); err == nil {
			tr.fail(fmt.Errorf("a denied connection from %s reached %s", conn.RemoteAddr(), name))
			conn.Close()
		}
	}()
	for port := portOpen; port < portsEnd; port++ {
		conn := tr.l.socket(name, "udp4", fmt.Sprintf(":%d", port))
		check(tr.l.t, conn.SetDeadline(time.Time{}))
		go func() {
			buffer := make([]byte, fragmented)
			for {
				n, from, err := conn.ReadFrom(buffer)
				if err != nil {
					return
				}
				switch fate(buffer[0]) {
				case mustArrive:
					_, _ = conn.WriteTo(buffer[:n], from) // The client misses it.
				case mustNotArrive:
					tr.fail(fmt.Errorf("a denied datagram from %s reached %s on port %d", from, name, port))
				default:
				}
			}
		}()
	}
}

// soakClient is the sockets of one Pod. Those it keeps are flows that must
// survive every fault, or be cut and restored by the rules alone.
type soakClient struct {
	*soakTraffic

	seat   int
	ns     *lab.Namespace
	server netip.Addr
	stream net.Conn
	flows  map[uint16]net.Conn
	rounds uint64
}

func (tr *soakTraffic) startClient(network string, seat int) (stop func()) {
	name := network + "/" + seatName(seat)
	ns, err := tr.l.Namespace(tr.l.t.Context(), name)
	check(tr.l.t, err)
	c := &soakClient{soakTraffic: tr, seat: seat, ns: ns, server: tr.l.address(network + "/server"), flows: map[uint16]net.Conn{}}
	// One resident and one visitor go through the Service.
	if network == "chained" && seat%2 == 1 {
		c.server = netip.MustParseAddr(soakService)
	}
	ctx, cancel := context.WithCancel(tr.l.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		defer ns.Close()
		if err := c.run(ctx); err != nil {
			tr.fail(fmt.Errorf("an allowed flow of %s broke: %w", name, err))
		}
	})
	return func() { cancel(); running.Wait() }
}

func (c *soakClient) dial(network string, port uint16, timeout time.Duration) (conn net.Conn, err error) {
	err = c.ns.Do(func() (err error) {
		conn, err = net.DialTimeout(network, netip.AddrPortFrom(c.server, port).String(), timeout)
		return err
	})
	return conn, err
}

func (c *soakClient) run(ctx context.Context) (err error) {
	if c.stream, err = c.dial("tcp", portOpen, echoPatience); err != nil {
		return err
	}
	defer c.stream.Close()
	for port := portOpen; port < portsEnd; port++ {
		if c.flows[port], err = c.dial("udp", port, echoPatience); err != nil {
			return err
		}
		defer c.flows[port].Close()
	}
	pace := time.NewTicker(roundInterval)
	defer pace.Stop()
	for ; err == nil && ctx.Err() == nil; <-pace.C {
		err = c.round()
	}
	return err
}

// round uses every flow that the client keeps, and opens new ones.
func (c *soakClient) round() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	c.rounds++
	port := portOpen + uint16(c.rounds%uint64(portsEnd-portOpen))
	fresh, err := c.dial("udp", port, echoPatience)
	if err != nil {
		return err
	}
	defer fresh.Close()
	if err := c.send(fresh, port, fragmented); err != nil {
		return fmt.Errorf("new flow: %w", err)
	}
	// portOpen comes last: its echo shows that the denied datagrams have been judged.
	for port := portsEnd - 1; port >= portOpen; port-- {
		if err := c.send(c.flows[port], port, 0); err != nil {
			return err
		}
	}
	if port == portOpen {
		if err := c.reconnect(); err != nil {
			return err
		}
	}
	return echoOf(c.stream, c.message(mustArrive, 0))
}

func (c *soakClient) send(conn net.Conn, port uint16, size int) error {
	fate := c.fate(c.seat, port)
	c.datagrams[fate].Add(1)
	if fate == mustArrive {
		return echoOf(conn, c.message(fate, size))
	}
	return errors.Join(conn.SetDeadline(time.Time{}), writeAll(conn, c.message(fate, size)))
}

// reconnect makes a short TCP connection, and sends the SYN of a denied one.
func (c *soakClient) reconnect() error {
	c.deniedDials.Add(1)
	if conn, err := c.dial("tcp", portShut, roundInterval/4); err == nil {
		conn.Close() // The server reports it.
	}
	conn, err := c.dial("tcp", portOpen, echoPatience)
	if err != nil {
		return err
	}
	defer conn.Close()
	c.connections.Add(1)
	return echoOf(conn, c.message(mustArrive, 0))
}

// message returns a payload of this round, of at least that size.
func (c *soakClient) message(f fate, size int) []byte {
	message := binary.BigEndian.AppendUint64([]byte{byte(f)}, c.rounds)
	return append(message, make([]byte, max(0, size-len(message)))...)
}

func writeAll(conn net.Conn, message []byte) error {
	_, err := conn.Write(message)
	return err
}

func echoOf(conn net.Conn, message []byte) error {
	if err := errors.Join(conn.SetDeadline(time.Now().Add(echoPatience)), writeAll(conn, message)); err != nil {
		return err
	}
	echo := make([]byte, len(message))
	if _, err := io.ReadFull(conn, echo); err != nil {
		return fmt.Errorf("no echo of what was sent at %s: %w", time.Now().Add(-echoPatience).Format(time.StampMilli), err)
	}
	if !bytes.Equal(echo, message) {
		return fmt.Errorf("the echo from %s differs", conn.RemoteAddr())
	}
	return nil
}
