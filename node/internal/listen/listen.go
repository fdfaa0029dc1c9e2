//go:build linux

// Package listen opens the agent's sockets, and decides who may call through them.
package listen

import (
	"bytes"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/juneau-top/juneau-top/internal/install"
)

// Credentials names the files that callers on TCP are held to.
type Credentials struct {
	Token         string
	Cert, Key, CA string
}

// Guard returns the options of a server on a TCP address. It demands whichever
// of mutual TLS and the token are given. The token alone is enough on loopback,
// where it cannot be overheard.
func Guard(addr netip.AddrPort, c Credentials) ([]grpc.ServerOption, error) {
	var options []grpc.ServerOption
	switch {
	case c.Cert != "" && c.Key != "" && c.CA != "":
		config, err := c.mutualTLS()
		if err != nil {
			return nil, err
		}
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	case c.Cert != "" || c.Key != "" || c.CA != "" || !addr.Addr().IsLoopback():
		return nil, errors.New("mutual TLS is needed: pass all of --tls-cert, --tls-key and --tls-ca")
	case c.Token == "":
		return nil, errors.New("a token is needed: pass --token-file")
	}
	if c.Token == "" {
		return options, nil
	}
	token := tokenFile(c.Token)
	if _, err := token.read(); err != nil {
		return nil, err
	}
	return append(options, grpc.UnaryInterceptor(token.unary), grpc.StreamInterceptor(token.stream)), nil
}

func (c Credentials) mutualTLS() (*tls.Config, error) {
	// At every handshake, so that a renewed certificate needs no restart.
	certificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		cert, err := tls.LoadX509KeyPair(c.Cert, c.Key)
		return &cert, err
	}
	if _, err := certificate(nil); err != nil {
		return nil, fmt.Errorf("load certificate %s: %w", c.Cert, err)
	}
	pem, err := os.ReadFile(c.CA)
	if err != nil {
		return nil, fmt.Errorf("load CA: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("load CA: %s holds no PEM certificate", c.CA)
	}
	return &tls.Config{GetCertificate: certificate, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS13}, nil
}

// tokenFile is read at every call, so that a new token needs no restart.
type tokenFile string

func (f tokenFile) read() ([]byte, error) {
	token, err := os.ReadFile(string(f))
	if err != nil {
		return nil, fmt.Errorf("read the token: %w", err)
	}
	if token = bytes.TrimSpace(token); len(token) == 0 {
		return nil, fmt.Errorf("read the token: %s is empty", f)
	}
	return token, nil
}

func (f tokenFile) check(ctx context.Context) error {
	given := metadata.ValueFromIncomingContext(ctx, install.TokenHeader)
	if len(given) != 1 {
		return status.Error(codes.Unauthenticated, "the agent demands a token")
	}
	token, err := f.read()
	if err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	if subtle.ConstantTimeCompare([]byte(given[0]), append([]byte(install.TokenScheme), token...)) != 1 {
		return status.Error(codes.Unauthenticated, "the token is wrong")
	}
	return nil
}

func (f tokenFile) unary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if err := f.check(ctx); err != nil {
		return nil, err
	}
	return next(ctx, req)
}

func (f tokenFile) stream(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	if err := f.check(stream.Context()); err != nil {
		return err
	}
	return next(srv, stream)
}

// Unix makes a socket that only its owner can open, from the first instant.
func Unix(ctx context.Context, path string) (net.Listener, error) {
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
