//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/kube/health"
	"github.com/juneau-top/juneau-top/node/internal/listen"
	"github.com/juneau-top/juneau-top/node/internal/server"
)

// serveSocket answers root, and so juneau-cni too, until ctx ends.
func (a *agent) serveSocket(ctx context.Context) error {
	listener, err := listen.Unix(ctx, a.cfg.Socket)
	if err != nil {
		return fmt.Errorf("listen on %s: %w", a.cfg.Socket, err)
	}
	srv := a.newServer()
	nodev1.RegisterSandboxServer(srv, a.sandboxes())
	return serveGRPC(ctx, srv, listener)
}

func (a *agent) sandboxes() nodev1.SandboxServer {
	if a.cfg.Observe {
		return server.UnheldSandboxes{}
	}
	return &server.Sandboxes{Enforcer: a.Enforcer, Installer: &a.Installer, Probes: a.probes, Resync: func() {
		a.interfaces.Invalidate()
		a.nudge()
	}}
}

// serveTCP answers consoles elsewhere, until ctx ends.
func (a *agent) serveTCP(ctx context.Context) error {
	if !a.cfg.Listen.IsValid() {
		return nil
	}
	guard, err := listen.Guard(a.cfg.Listen, listen.Credentials{Token: a.cfg.TokenFile, Cert: a.cfg.TLSCert, Key: a.cfg.TLSKey, CA: a.cfg.TLSCA})
	if err != nil {
		return fmt.Errorf("listen on %s: %w", a.cfg.Listen, err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", a.cfg.Listen.String())
	if err != nil {
		return err
	}
	return serveGRPC(ctx, a.newServer(guard...), listener)
}

func (a *agent) newServer(options ...grpc.ServerOption) *grpc.Server {
	// Clients ping, so that a proxy on the way does not cut a quiet stream.
	pings := grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second, PermitWithoutStream: true})
	srv := grpc.NewServer(append(options, pings, grpc.WaitForHandlers(true), grpc.ForceServerCodecV2(event.Codec()))...)
	nodev1.RegisterNodeServer(srv, &a.Server)
	grpc_health_v1.RegisterHealthServer(srv, a.health)
	reflection.Register(srv)
	return srv
}

func serveGRPC(ctx context.Context, srv *grpc.Server, listener net.Listener) error {
	defer srv.Stop()
	defer context.AfterFunc(ctx, srv.Stop)()
	if err := srv.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// serveHTTP answers the kubelet's probes and scrapes until ctx ends. None asks the API
// server: an agent that has lost it still enforces, and a restart would not help.
func (a *agent) serveHTTP(ctx context.Context) error {
	return health.Serve(ctx, a.cfg.HTTPListen, a.ready, a.metrics)
}

// ready returns why the agent does not enforce every Pod of its node, or nil.
func (a *agent) ready() error {
	if err := a.listErr.Load(); err != nil {
		return *err
	}
	if !a.Enforcer.State().Synced {
		return errors.New("the objects have not been read yet")
	}
	return nil
}
