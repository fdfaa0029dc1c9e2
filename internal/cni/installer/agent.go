//go:build linux

package installer

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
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

func (in Installer) socket() string { return cmp.Or(in.Socket, install.Socket) }

// dial returns a connection to the agent, which need not be up.
func (in Installer) dial() (*grpc.ClientConn, error) {
	conn, err := grpc.NewClient("unix:"+in.socket(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: agentRetry, Multiplier: 1, MaxDelay: agentRetry},
			MinConnectTimeout: rescanInterval,
		}))
	if err != nil {
		return nil, fmt.Errorf("socket %q: %w", in.socket(), err)
	}
	return conn, nil
}

// report tells the agent of a problem, or that there is none. An agent that
// is away misses it, and gets the next.
func report(ctx context.Context, conn *grpc.ClientConn, problem string) {
	ctx, cancel := context.WithTimeout(ctx, rescanInterval)
	defer cancel()
	_, _ = nodev1.NewSandboxClient(conn).ReportInstall(ctx, &nodev1.ReportInstallRequest{Problem: strings.ToValidUTF8(problem, "?")})
}

// keepReporting reports each problem that it receives, and repeats the latest for
// an agent that has restarted, until the channel is closed.
func keepReporting(ctx context.Context, conn *grpc.ClientConn, problems <-chan string) {
	for problem, open := <-problems; open; {
		report(ctx, conn, problem)
		select {
		case problem, open = <-problems:
		case <-time.After(rescanInterval):
		}
	}
}

// awaitFirstAgent blocks a first installation until the agent is healthy or ctx
// ends. With the plugin and an agent that cannot start, no Pod would start either.
func (in Installer) awaitFirstAgent(ctx context.Context, conn *grpc.ClientConn) error {
	if _, err := os.Stat(in.marker()); err == nil {
		return nil
	}
	in.Log.Info("waiting for a healthy agent before adding the plugin: until then Pods start without policy", "socket", in.socket())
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
