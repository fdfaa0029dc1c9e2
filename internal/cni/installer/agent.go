//go:build linux

package installer

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/juneau-top/juneau-top/internal/install"
)

const (
	// markerName is an empty file that says that an agent has worked on this node.
	// The configuration cannot, since a primary may write it anew at every boot.
	markerName = pluginType + ".installed"
	// agentRetry is short because Pods start unheld until the agent is noticed.
	agentRetry = 100 * time.Millisecond
)

func (in Installer) marker() string { return filepath.Join(in.BinDir, markerName) }

// awaitFirstAgent blocks a first installation until the agent is healthy or ctx
// ends. With the plugin and an agent that cannot start, no Pod would start either.
func (in Installer) awaitFirstAgent(ctx context.Context) error {
	if _, err := os.Stat(in.marker()); err == nil {
		return nil
	}
	socket := cmp.Or(in.Socket, install.Socket)
	conn, err := grpc.NewClient("unix:"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: agentRetry, Multiplier: 1, MaxDelay: agentRetry},
			MinConnectTimeout: rescanInterval,
		}))
	if err != nil {
		return fmt.Errorf("socket %q: %w", socket, err)
	}
	defer conn.Close()
	in.Log.Info("waiting for a healthy agent before adding the plugin: until then Pods start without policy", "socket", socket)
	for !becomesHealthy(ctx, conn) {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(agentRetry):
		}
	}
	return os.WriteFile(in.marker(), nil, 0o600)
}

// becomesHealthy follows one run of the agent.
func becomesHealthy(ctx context.Context, conn *grpc.ClientConn) bool {
	stream, err := grpc_health_v1.NewHealthClient(conn).Watch(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.WaitForReady(true))
	for err == nil {
		var health *grpc_health_v1.HealthCheckResponse
		if health, err = stream.Recv(); health.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING {
			return true
		}
	}
	return false
}
