package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

// Route says how to reach one node. It is all that a Cluster knows of transports.
type Route struct {
	// Node may be empty: the agent is then asked for its name.
	Node string
	// Address names the node in messages until its name is known.
	Address string
	// Open is called once, when the node is first needed. It must not block, and
	// its Conn must find the agent again after a restart.
	Open func() (Conn, error)
}

// Conn carries the calls to one agent.
type Conn interface {
	grpc.ClientConnInterface
	io.Closer
}

// SocketRoute reaches an agent through its Unix socket.
func SocketRoute(node, path string) Route {
	return Route{Node: node, Address: path, Open: func() (Conn, error) {
		return dial("unix", path, "localhost", insecure.NewCredentials())
	}}
}

// TLSFiles names the PEM files for mutual TLS.
type TLSFiles struct {
	// CA signs the agents' certificates. If empty, the system's roots do.
	CA        string
	Cert, Key string
}

// ErrNeedTLS is returned for a TCP address without a client certificate.
var ErrNeedTLS = errors.New("an agent on TCP demands mutual TLS")

// ParseRoute reads HOST:PORT, tcp://HOST:PORT, unix://PATH or a path.
func ParseRoute(address string, files TLSFiles) (Route, error) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		return SocketRoute("", strings.TrimPrefix(path, "//")), nil
	}
	hostPort, tcp := strings.CutPrefix(address, "tcp://")
	if !tcp && address != "" && (strings.ContainsAny(address, `/\`) || !strings.Contains(address, ":")) && !strings.Contains(address, "://") {
		return SocketRoute("", address), nil
	}
	if host, port, err := net.SplitHostPort(hostPort); err != nil || host == "" || port == "" || strings.Contains(hostPort, "/") {
		return Route{}, fmt.Errorf("address %q is neither the path of a Unix socket nor HOST:PORT", address)
	}
	if files.Cert == "" || files.Key == "" {
		return Route{}, fmt.Errorf("%s: %w", hostPort, ErrNeedTLS)
	}
	config, err := files.load()
	if err != nil {
		return Route{}, err
	}
	return Route{Address: hostPort, Open: func() (Conn, error) {
		return dial("tcp", hostPort, hostPort, credentials.NewTLS(config))
	}}, nil
}

func (f TLSFiles) load() (*tls.Config, error) {
	cert, err := tls.LoadX509KeyPair(f.Cert, f.Key)
	if err != nil {
		return nil, fmt.Errorf("load client certificate %s: %w", f.Cert, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS13}
	if f.CA == "" {
		return config, nil
	}
	pem, err := os.ReadFile(f.CA)
	if err != nil {
		return nil, fmt.Errorf("load CA: %w", err)
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("load CA: %s holds no PEM certificate", f.CA)
	}
	return config, nil
}

// maxMessage leaves room for a large batch of map rows.
const maxMessage = 64 << 20

// dialedConn remembers why dialling failed, which gRPC flattens to a string.
type dialedConn struct {
	*grpc.ClientConn
	failure atomic.Pointer[error]
}

func dial(network, address, authority string, creds credentials.TransportCredentials) (Conn, error) {
	c := &dialedConn{}
	var err error
	c.ClientConn, err = grpc.NewClient("passthrough:///"+authority,
		grpc.WithTransportCredentials(creds),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)),
		// By default gRPC waits up to two minutes for an agent that is long back.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: minRetry, Multiplier: 1.6, Jitter: 0.2, MaxDelay: maxRetry},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			failure := explainDial(address, err)
			c.failure.Store(&failure)
			return conn, err
		}))
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", address, err)
	}
	return c, nil
}

func (c *dialedConn) Invoke(ctx context.Context, method string, args, reply any, opts ...grpc.CallOption) error {
	return c.cause(c.ClientConn.Invoke(ctx, method, args, reply, opts...))
}

func (c *dialedConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := c.ClientConn.NewStream(ctx, desc, method, opts...)
	return stream, c.cause(err)
}

func (c *dialedConn) cause(err error) error {
	if failure := c.failure.Load(); status.Code(err) == codes.Unavailable && failure != nil && *failure != nil {
		return &callError{code: codes.Unavailable, cause: *failure}
	}
	return err
}

// ErrNeedRoot is returned when the caller may not open an agent's socket.
var ErrNeedRoot = errors.New("permission denied: only root can open an agent's socket: run with sudo")

func explainDial(address string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return ErrNeedRoot
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("no agent listens on %s", address)
	}
	return err
}
