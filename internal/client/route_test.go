package client

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/juneau-top/juneau-top/internal/client/clienttest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// selfSigned writes a certificate for 127.0.0.1 that is its own CA.
func selfSigned(t *testing.T) Credentials {
	public, private, err := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	cert, key := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	write := func(path, kind string, der []byte) error {
		return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
	}
	if err := errors.Join(err,
		write(cert, "CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, public, private))),
		write(key, "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private))),
	); err != nil {
		t.Fatal(err)
	}
	return Credentials{CA: cert, Cert: cert, Key: key}
}

func TestTCPNeedsBothSidesToTrustEachOther(t *testing.T) {
	trusted, stranger := selfSigned(t), selfSigned(t)
	config := must(trusted.loadTLS())
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, config.RootCAs
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	(&clienttest.Agent{Name: "a"}).Serve(t, listener, grpc.Creds(credentials.NewTLS(config)))

	for name, test := range map[string]struct {
		files Credentials
		works bool
	}{
		"trusted":          {trusted, true},
		"unknown client":   {Credentials{CA: trusted.CA, Cert: stranger.Cert, Key: stranger.Key}, false},
		"unexpected agent": {Credentials{CA: stranger.CA, Cert: trusted.Cert, Key: trusted.Key}, false},
	} {
		c, err := Connect(t.Context(), "test", []Route{must(ParseRoute(listener.Addr().String(), test.files))})
		if (err == nil) != test.works {
			t.Errorf("%s: got %v", name, err)
		}
		if err == nil {
			c.Close()
		}
	}
}

func TestAddressIsAPathOrHostAndPort(t *testing.T) {
	for address, path := range map[string]string{"/run/a:b.sock": "/run/a:b.sock", "a.sock": "a.sock", "unix:///run/a": "/run/a", "unix:a": "a"} {
		if route, err := ParseRoute(address, Credentials{}); err != nil || route.Address != path {
			t.Errorf("%s: got %q, %v", address, route.Address, err)
		}
	}
	for _, address := range []string{"127.0.0.1:9", "tcp://[::1]:9"} {
		if _, err := ParseRoute(address, Credentials{}); !errors.Is(err, ErrNeedToken) {
			t.Errorf("%s: got %v", address, err)
		}
	}
	if _, err := ParseRoute("192.0.2.1:9", Credentials{Token: "file"}); !errors.Is(err, ErrNeedTLS) {
		t.Errorf("a token beyond loopback: got %v", err)
	}
	for _, address := range []string{"", ":9", "tcp://localhost", "https://localhost:9"} {
		_, err := ParseRoute(address, Credentials{})
		wantError(t, err, "neither the path of a Unix socket nor HOST:PORT")
	}
}
