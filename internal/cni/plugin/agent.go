//go:build linux

package plugin

import (
	"context"
	"fmt"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/install"
)

// agent is a connection to this node's juneau-node.
type agent struct {
	nodev1.SandboxClient
	conn   *grpc.ClientConn
	socket string
}

func dial(socket string) (agent, error) {
	conn, err := grpc.NewClient("unix:"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second},
			MinConnectTimeout: agentTimeout,
		}))
	if err != nil {
		return agent{}, types.NewError(types.ErrInvalidNetworkConfig, fmt.Sprintf("socket %q", socket), err.Error())
	}
	return agent{nodev1.NewSandboxClient(conn), conn, socket}, nil
}

func (a agent) close() { a.conn.Close() }

// await reports whether the agent answers before ctx ends.
func (a agent) await(ctx context.Context) bool {
	for state := a.conn.GetState(); state != connectivity.Ready; state = a.conn.GetState() {
		a.conn.Connect()
		if !a.conn.WaitForStateChange(ctx, state) {
			return false
		}
	}
	return true
}

func (a agent) absence() string {
	return fmt.Sprintf("the juneau-node agent does not answer at %s: see this node's Pod in namespace %s", a.socket, install.Namespace)
}

// failure words a call's error, if any, for the Pod's events.
func (a agent) failure(step string, err error) error {
	switch s := status.Convert(err); s.Code() {
	case codes.OK:
		return nil
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled:
		if a.conn.GetState() != connectivity.Ready {
			return types.NewError(types.ErrTryAgainLater, fmt.Sprintf("cannot %s yet: %s", step, a.absence()), s.Message())
		}
		return types.NewError(types.ErrTryAgainLater, fmt.Sprintf("cannot %s yet: the juneau-node agent is not ready: %s", step, s.Message()), "")
	default:
		return types.NewError(types.ErrInternal, fmt.Sprintf("%s: the juneau-node agent says: %s", step, s.Message()), "")
	}
}
