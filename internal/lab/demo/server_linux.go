package demo

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// idleTimeout frees the server's end of a connection whose close was dropped.
const idleTimeout = time.Minute

// serve returns once every server listens. They run in the group until ctx ends.
func (ps pods) serve(ctx context.Context, group *errgroup.Group) error {
	for _, s := range servers {
		p := ps[s.pod]
		for _, addr := range p.addresses {
			if err := p.namespace.Do(func() error { return echo(ctx, group, s.network, netip.AddrPortFrom(addr, s.port)) }); err != nil {
				return fmt.Errorf("start a server in %s: %w", s.pod, err)
			}
		}
	}
	return nil
}

// echo starts a "tcp" or "udp" server in the current namespace.
func echo(ctx context.Context, group *errgroup.Group, network string, address netip.AddrPort) error {
	if network == "udp" {
		conn, err := net.ListenUDP(network, net.UDPAddrFromAddrPort(address))
		if err == nil {
			group.Go(func() error { return echoDatagrams(ctx, conn) })
		}
		return err
	}
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(ctx, network, address.String())
	if err == nil {
		group.Go(func() error { return echoStreams(ctx, listener) })
	}
	return err
}

func echoDatagrams(ctx context.Context, conn *net.UDPConn) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	buffer := make([]byte, 1<<16)
	for {
		n, peer, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return unlessDone(ctx, err)
		}
		_, _ = conn.WriteToUDPAddrPort(buffer[:n], peer) // The client copes with silence.
	}
}

func echoStreams(ctx context.Context, listener net.Listener) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		conn, err := listener.Accept()
		if err != nil {
			return unlessDone(ctx, err)
		}
		clients.Go(func() { echoStream(ctx, conn) })
	}
}

func echoStream(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	buffer := make([]byte, 2048)
	for conn.SetDeadline(time.Now().Add(idleTimeout)) == nil {
		n, err := conn.Read(buffer)
		if err != nil {
			return
		}
		if _, err := conn.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// unlessDone drops the error of a socket that was closed because ctx ended.
func unlessDone(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}
