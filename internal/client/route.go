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
	"net/netip"
	"os"
	"strings"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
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
	// PayloadToken, if set, fetches what the agent demands of those who capture payloads.
	PayloadToken func(context.Context) (string, error)
}

// Conn carries the calls to one agent.
type Conn interface {
	grpc.ClientConnInterface
	io.Closer
}

// SocketRoute reaches an agent through its Unix socket.
func SocketRoute(node, path string) Route {
	return Route{Node: node, Address: path, Open: func() (Conn, error) {
		return dial("localhost", netDialer("unix", path), insecure.NewCredentials())
	}}
}

// Tunnel leads to the loopback of one node. It is safe for concurrent use.
type Tunnel interface {
	// Dial opens a connection to the agent. The context bounds only the opening.
	Dial(context.Context) (net.Conn, error)
	// Token returns what the agent demands.
	Token() string
}

// TunnelRoute reaches an agent through a tunnel, which is trusted to encrypt.
func TunnelRoute(node string, tunnel Tunnel) Route {
	return Route{Node: node, Open: func() (Conn, error) {
		return dial("localhost", tunnel.Dial, insecure.NewCredentials(), grpc.WithPerRPCCredentials(bearer(tunnel.Token)), keepAlive())
	}}
}

// Credentials names the files that let a client in over TCP.
type Credentials struct {
	// Token holds what an agent demands on loopback.
	Token string
	// PayloadToken holds what it demands for payloads.
	PayloadToken string
	// Cert and Key are the PEM files for mutual TLS.
	Cert, Key string
	// CA signs the agents' certificates. If empty, the system's roots do.
	CA string
}

// The errors for a TCP address without the credentials that it takes.
var (
	ErrNeedToken = errors.New("an agent on loopback demands a token")
	ErrNeedTLS   = errors.New("an agent beyond loopback demands mutual TLS")
)

// ParseRoute reads HOST:PORT, tcp://HOST:PORT, unix://PATH or a path.
func ParseRoute(address string, files Credentials) (Route, error) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		return SocketRoute("", strings.TrimPrefix(path, "//")), nil
	}
	hostPort, tcp := strings.CutPrefix(address, "tcp://")
	if !tcp && address != "" && (strings.ContainsAny(address, `/\`) || !strings.Contains(address, ":")) && !strings.Contains(address, "://") {
		return SocketRoute("", address), nil
	}
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil || host == "" || port == "" || strings.Contains(hostPort, "/") {
		return Route{}, fmt.Errorf("address %q is neither the path of a Unix socket nor HOST:PORT", address)
	}
	transport, options := insecure.NewCredentials(), []grpc.DialOption{keepAlive()}
	switch addr, _ := netip.ParseAddr(host); {
	case files.Cert != "" && files.Key != "":
		config, err := files.loadTLS()
		if err != nil {
			return Route{}, err
		}
		transport = credentials.NewTLS(config)
	case !addr.IsLoopback() && host != "localhost":
		// Not even with a token, which would cross the network in the clear.
		return Route{}, fmt.Errorf("%s: %w", hostPort, ErrNeedTLS)
	case files.Token == "":
		return Route{}, fmt.Errorf("%s: %w", hostPort, ErrNeedToken)
	}
	if files.Token != "" {
		token, err := loadToken(files.Token)
		if err != nil {
			return Route{}, err
		}
		options = append(options, grpc.WithPerRPCCredentials(bearer(func() string { return token })))
	}
	route := Route{Address: hostPort, Open: func() (Conn, error) {
		return dial(hostPort, netDialer("tcp", hostPort), transport, options...)
	}}
	if files.PayloadToken != "" {
		token, err := loadToken(files.PayloadToken)
		if err != nil {
			return Route{}, err
		}
		route.PayloadToken = func(context.Context) (string, error) { return token, nil }
	}
	return route, nil
}

func loadToken(file string) (string, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("load token: %w", err)
	}
	token := strings.TrimSpace(string(content))
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", fmt.Errorf("load token: %s must hold one line of printable ASCII", file)
	}
	return token, nil
}

func (f Credentials) loadTLS() (*tls.Config, error) {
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

// errNeedRoot is returned when the caller may not open an agent's socket.
var errNeedRoot = errors.New("permission denied: only root can open an agent's socket: run with sudo")

func netDialer(network, address string) dialer {
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return conn, explainDial(address, err)
	}
}

func explainDial(address string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return errNeedRoot
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("no agent listens on %s", address)
	}
	return err
}
