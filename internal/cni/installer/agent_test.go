//go:build linux

package installer

import (
	"context"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
)

func withSocket(list, socket string) string {
	return strings.Replace(list, `"juneau-cni"`, `"juneau-cni","socket":"`+socket+`"`, 1)
}

// scriptedAgent answers each watch with the next status it is given, and hangs up.
type scriptedAgent struct {
	grpc_health_v1.UnimplementedHealthServer
	statuses chan grpc_health_v1.HealthCheckResponse_ServingStatus
}

func (a scriptedAgent) Watch(_ *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	select {
	case status := <-a.statuses:
		return stream.Send(&grpc_health_v1.HealthCheckResponse{Status: status})
	case <-stream.Context().Done():
		return nil
	}
}

func TestFirstInstallWaitsForAHealthyAgent(t *testing.T) {
	in, self := newInstaller(t)
	in.Socket = filepath.Join(filepath.Dir(self), "s")
	before := files{"10.conflist": primary}
	before.write(t, in.ConfDir)
	run := func() (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() { done <- in.Run(ctx, self) }()
		return func() { cancel(); must(t, <-done) }
	}

	stop := run()
	files{pluginType: "new"}.await(t, in.BinDir)
	stop()
	before.expect(t, in.ConfDir)

	stop = run()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", in.Socket)
	must(t, err)
	agent, server := scriptedAgent{statuses: make(chan grpc_health_v1.HealthCheckResponse_ServingStatus)}, grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, agent)
	go server.Serve(listener) //nolint:errcheck // It ends with Stop.
	defer server.Stop()
	// The second watch shows that the installer has seen the first answer.
	for range 2 {
		agent.statuses <- grpc_health_v1.HealthCheckResponse_NOT_SERVING
	}
	before.expect(t, in.ConfDir)
	agent.statuses <- grpc_health_v1.HealthCheckResponse_SERVING
	files{"10.conflist": withSocket(chained, in.Socket)}.await(t, in.ConfDir)
	stop()
	files{pluginType: "new", markerName: ""}.expect(t, in.BinDir)

	must(t, in.Uninstall(false))
	files{pluginType: "new"}.expect(t, in.BinDir)
}
