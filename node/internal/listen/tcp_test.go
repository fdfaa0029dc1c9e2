//go:build linux

package listen

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/juneau-top/juneau-top/internal/install"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func file(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, content, 0o600))
	return path
}

func serve(t *testing.T, c Credentials) string {
	options, err := Guard(netip.MustParseAddrPort("127.0.0.1:0"), c)
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	srv := grpc.NewServer(options...)
	grpc_health_v1.RegisterHealthServer(srv, health.NewServer())
	go srv.Serve(listener) //nolint:errcheck // It ends with Stop.
	t.Cleanup(srv.Stop)
	return listener.Addr().String()
}

// answers checks how a call and a stream end.
func answers(t *testing.T, addr string, transport credentials.TransportCredentials, token string, want codes.Code) {
	t.Helper()
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(transport))
	check(t, err)
	defer conn.Close()
	ctx, client := t.Context(), grpc_health_v1.NewHealthClient(conn)
	if token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, install.TokenHeader, install.TokenScheme+token)
	}
	_, callErr := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	stream, err := client.Watch(ctx, &grpc_health_v1.HealthCheckRequest{})
	if err == nil {
		_, err = stream.Recv()
	}
	if status.Code(callErr) != want || status.Code(err) != want {
		t.Errorf("the call ended with %v and the stream with %v, want %s", callErr, err, want)
	}
}

func TestOnlyTheCurrentTokenIsTaken(t *testing.T) {
	path := file(t, []byte("old\n"))
	addr, plain := serve(t, Credentials{Token: path}), insecure.NewCredentials()
	answers(t, addr, plain, "old", codes.OK)
	answers(t, addr, plain, "", codes.Unauthenticated)
	check(t, os.WriteFile(path, []byte("new"), 0o600))
	answers(t, addr, plain, "old", codes.Unauthenticated)
	answers(t, addr, plain, "new", codes.OK)
}

// selfSigned returns a certificate that is its own CA, and serves either side.
func selfSigned(t *testing.T) (Credentials, tls.Certificate) {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	c := Credentials{
		Cert: file(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		Key:  file(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	}
	c.CA = c.Cert
	cert, err := tls.LoadX509KeyPair(c.Cert, c.Key)
	check(t, err)
	return c, cert
}

func TestOnlyACertificateOfTheCAIsTaken(t *testing.T) {
	files, own := selfSigned(t)
	_, foreign := selfSigned(t)
	addr, roots := serve(t, files), x509.NewCertPool()
	roots.AddCert(own.Leaf)
	with := func(certs ...tls.Certificate) credentials.TransportCredentials {
		return credentials.NewTLS(&tls.Config{RootCAs: roots, Certificates: certs})
	}
	answers(t, addr, with(own), "", codes.OK)
	answers(t, addr, with(foreign), "", codes.Unavailable)
	answers(t, addr, with(), "", codes.Unavailable)
}

func TestAnUnguardedAddressIsRefused(t *testing.T) {
	for _, c := range []struct{ addr, token, want string }{
		{"127.0.0.1:1", "", "--token-file"},
		{"127.0.0.1:1", file(t, []byte("\n")), "is empty"},
		{"0.0.0.0:1", file(t, []byte("token")), "mutual TLS"},
	} {
		if _, err := Guard(netip.MustParseAddrPort(c.addr), Credentials{Token: c.token}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.addr, err, c.want)
		}
	}
}
