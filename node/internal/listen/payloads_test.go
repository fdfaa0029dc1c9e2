//go:build linux

package listen

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

func TestPayloadsTakeRootOrTheirOwnToken(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"token": "right\n", "empty": ""} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	socket, port := &net.UnixAddr{}, &net.TCPAddr{}
	for _, c := range []struct {
		at                   net.Addr
		file, given, refusal string
	}{
		{socket, "missing", "", ""},
		{port, "token", "right", ""},
		{port, "token", "", "Role juneau-payloads"},
		{port, "token", "wrong", "is wrong"},
		{port, "missing", "right", "create the Secret juneau-payload-token"},
		{port, "empty", "", "create the Secret juneau-payload-token"},
	} {
		err := CheckPayloadToken(peer.NewContext(t.Context(), &peer.Peer{LocalAddr: c.at}), filepath.Join(dir, c.file), c.given)
		refused := status.Code(err) == codes.PermissionDenied && strings.Contains(err.Error(), c.refusal)
		if c.refusal == "" && err != nil || c.refusal != "" && !refused {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
