package testcluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// identity is a certificate with its key.
type identity struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// writeCredentials writes NAME.crt and NAME.key for everyone, and the kubeconfigs.
func (c *Cluster) writeCredentials() error {
	ca, err := c.issue("ca", nil, x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		Subject: pkix.Name{CommonName: "test cluster"}})
	if err != nil {
		return err
	}
	_, err = c.issue("server", ca, x509.Certificate{
		Subject:     pkix.Name{CommonName: "kube-apiserver"},
		IPAddresses: []net.IP{net.ParseIP(apiAddress), net.ParseIP(apiClusterIP), net.IPv4(127, 0, 0, 1)},
	})
	clients := map[string]pkix.Name{"admin": {CommonName: "admin", Organization: []string{"system:masters"}}}
	for _, n := range nodes() {
		clients[n.name] = pkix.Name{CommonName: "system:node:" + n.name, Organization: []string{"system:nodes"}}
	}
	for name, subject := range clients {
		_, issueErr := c.issue(name, ca, x509.Certificate{Subject: subject, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
		err = errors.Join(err, issueErr, c.writeKubeconfig(c.path(name+".kubeconfig"), apiEndpoint, c.certificateUser(name)))
	}
	return errors.Join(err, c.writeKubeconfig(c.Kubeconfig(), c.state.Gateway, c.certificateUser("admin")))
}

// issue lets the certificate sign itself if there is no issuer.
func (c *Cluster) issue(name string, issuer *identity, template x509.Certificate) (*identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	if issuer == nil {
		issuer = &identity{&template, key}
	}
	certificateDER, certificateErr := x509.CreateCertificate(rand.Reader, &template, issuer.certificate, key.Public(), issuer.key)
	keyDER, keyErr := x509.MarshalECPrivateKey(key)
	if err := errors.Join(certificateErr, keyErr); err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(certificateDER)
	return &identity{certificate, key}, errors.Join(err,
		os.WriteFile(c.path(name+".crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateDER}), 0o600),
		os.WriteFile(c.path(name+".key"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}), 0o600))
}

// WriteKubeconfig writes a kubeconfig whose only credential is a bearer token.
func (c *Cluster) WriteKubeconfig(path, token string) error {
	return c.writeKubeconfig(path, c.state.Gateway, fmt.Sprintf("token: %q", token))
}

func (c *Cluster) certificateUser(name string) string {
	return fmt.Sprintf("client-certificate: %q, client-key: %q", c.path(name+".crt"), c.path(name+".key"))
}

func (c *Cluster) writeKubeconfig(path, endpoint, user string) error {
	return os.WriteFile(path, fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: {%s}}]
`, endpoint, c.path("ca.crt"), user), 0o600)
}
