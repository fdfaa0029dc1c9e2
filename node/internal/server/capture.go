//go:build linux

package server

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/node/internal/listen"
)

// Payloads says who may capture payloads. The zero value lets nobody.
type Payloads struct {
	Allowed bool
	// TokenFile holds what callers must show, unless they are root on the Unix socket.
	TokenFile string
}

func (p Payloads) check(ctx context.Context, token string) error {
	if !p.Allowed {
		return status.Error(codes.PermissionDenied, "the agent captures only headers: payloads need its flag --capture-payloads")
	}
	return listen.CheckPayloadToken(ctx, p.TokenFile, token)
}

// Capture implements nodev1.NodeServer.
func (s *Server) Capture(req *nodev1.CaptureRequest, stream grpc.ServerStreamingServer[nodev1.CaptureBatch]) error {
	if req.GetPayloads() {
		if err := s.Payloads.check(stream.Context(), req.GetPayloadToken()); err != nil {
			return err
		}
	}
	if err := s.ready(); err != nil {
		return err
	}
	return s.Pipeline.Capture(stream.Context(), req, stream.Send)
}
