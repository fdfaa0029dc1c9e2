//go:build linux

package server

import (
	"errors"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
)

func TestWarningSaysWhichFlowsADeniedBackendCosts(t *testing.T) {
	bundle, err := manifest.Load([]string{"../../../internal/explain/reach/testdata/flannel.yaml"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	m := bundle.Model()
	api := m.Services[policy.Ref{Kind: policy.KindService, Namespace: "shop", Name: "api"}]
	for want, limit := range map[string]error{
		"not 10.244.2.6:80, so a new flow to tcp/80 is dropped when kube-proxy picks that one": nil,
		"not 10.244.2.6:80, so all new flows to tcp/80 are denied (IPVS)":                      errors.New("IPVS"),
	} {
		web := &enforce.Endpoint{Name: "shop/web", Pod: m.Pods["shop/web"], NATLimit: limit}
		if got := mixedBackends(m, api, policy.IPv4, []*enforce.Endpoint{web}).GetMessage(); !strings.HasSuffix(got, want) {
			t.Errorf("got %q, want …%s", got, want)
		}
	}
}
