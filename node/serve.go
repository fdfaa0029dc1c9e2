//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// serve answers gRPC until ctx ends.
func (a *agent) serve(ctx context.Context) error {
	listener, err := listenUnix(ctx, a.cfg.Socket)
	if err != nil {
		return fmt.Errorf("listen on %s: %w", a.cfg.Socket, err)
	}
	srv := grpc.NewServer(grpc.WaitForHandlers(true))
	nodev1.RegisterNodeServer(srv, &a.Server)
	grpc_health_v1.RegisterHealthServer(srv, a.health)
	reflection.Register(srv)

	defer srv.Stop()
	defer context.AfterFunc(ctx, srv.Stop)()
	if err := srv.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// listenUnix makes a socket that only its owner can open, from the first instant.
func listenUnix(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeSocket {
		if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
			return nil, errors.Join(errors.New("another agent serves there"), conn.Close())
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	// Linux gives the file the mode that the socket has when it is bound.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var chmodErr error
		err := conn.Control(func(fd uintptr) { chmodErr = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(err, chmodErr)
	}}
	return config.Listen(ctx, "unix", path)
}
