package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/install"
)

const (
	// maxMessage leaves room for a large batch of map rows.
	maxMessage = 64 << 20
	// idleTimeout is how long a connection outlasts its last call, so that a
	// console holds none to the nodes that it has stopped showing.
	idleTimeout = 30 * time.Second
)

type dialer func(context.Context) (net.Conn, error)

// dialedConn remembers why dialling failed, which gRPC flattens to a string.
type dialedConn struct {
	*grpc.ClientConn
	failure atomic.Pointer[error]
}

func dial(authority string, open dialer, transport credentials.TransportCredentials, options ...grpc.DialOption) (Conn, error) {
	c := &dialedConn{}
	var err error
	c.ClientConn, err = grpc.NewClient("passthrough:///"+authority, append([]grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage), grpc.ForceCodecV2(event.Codec())),
		grpc.WithIdleTimeout(idleTimeout),
		// By default gRPC waits up to two minutes for an agent that is long back.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: minRetry, Multiplier: 1.6, Jitter: 0.2, MaxDelay: maxRetry},
			MinConnectTimeout: 2 * callTimeout,
		}),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := open(ctx)
			c.failure.Store(&err)
			return conn, err
		}),
	}, options...)...)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", authority, err)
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
	failure := c.failure.Load()
	if status.Code(err) != codes.Unavailable || failure == nil || *failure == nil {
		return err
	}
	if refusal, ok := errors.AsType[*callError](*failure); ok {
		return refusal
	}
	return &callError{code: codes.Unavailable, cause: *failure}
}

// keepAlive pings the agent, since a quiet stream would not notice a broken network.
func keepAlive() grpc.DialOption {
	return grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 2 * callTimeout})
}

// bearer puts a token on every call.
type bearer func() string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	metadata := map[string]string{}
	if token := b(); token != "" {
		metadata[install.TokenHeader] = install.TokenScheme + token
	}
	return metadata, nil
}

// RequireTransportSecurity is false since the routes keep a token to loopback, tunnels and TLS.
func (bearer) RequireTransportSecurity() bool { return false }
