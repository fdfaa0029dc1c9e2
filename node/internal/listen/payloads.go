//go:build linux

package listen

import (
	"context"
	"crypto/subtle"
	"net"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/juneau-top/juneau-top/internal/install"
)

// CheckPayloadToken refuses a call unless it came through the Unix socket, which only
// root can open, or gives the token in a file. A port of its own would keep no viewer
// out, since whoever may forward one port of the node's loopback may forward all.
func CheckPayloadToken(ctx context.Context, file, given string) error {
	if caller, ok := peer.FromContext(ctx); ok {
		if _, root := caller.LocalAddr.(*net.UnixAddr); root {
			return nil
		}
	}
	token, err := tokenFile(file).read()
	switch {
	case err != nil:
		return status.Errorf(codes.PermissionDenied, "the agent has no payload token, so only root on its socket may capture payloads: "+
			"create the Secret %s, which takes a minute or two to reach it (%v)", install.PayloadSecret, err)
	case given == "":
		return status.Errorf(codes.PermissionDenied, "payloads need the token in the Secret %s, which the Role %s may read: pass --payload-token-file",
			install.PayloadSecret, install.PayloadRole)
	case subtle.ConstantTimeCompare([]byte(given), token) != 1:
		return status.Errorf(codes.PermissionDenied, "the payload token is wrong: the agent demands the one in the Secret %s", install.PayloadSecret)
	}
	return nil
}
