//go:build linux

package server

import (
	"errors"
	"net/netip"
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

func TestWarningCoversTheGroupsOfAnOverlayPod(t *testing.T) {
	inShop := func(name, address string, groups ...string) *policy.Pod {
		return &policy.Pod{Name: policy.NewPodName("shop", name), Subnet: "app", Addresses: []netip.Addr{netip.MustParseAddr(address)}, Groups: groups}
	}
	web, near, far := inShop("web", "10.0.0.2", "web"), inShop("near", "10.0.0.3"), inShop("far", "10.0.0.200")
	http, toNear := []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}, policy.Rule{Peers: []policy.Peer{{CIDR: netip.MustParsePrefix("10.0.0.0/25")}}}
	group := &policy.SecurityGroup{Name: "web", Vpc: "shop"}
	group.Rules[policy.Egress] = policy.Rules{Stated: true, List: []policy.Rule{toNear}}
	api := &policy.Service{Namespace: "shop", Name: "api", ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.1")}, Ports: http, Scope: &policy.ServiceScope{Vpc: "shop"}}
	m := policy.NewModel(web, near, far, group, api,
		&policy.Vpc{Name: "shop", ID: 2, Services: true}, &policy.Subnet{Name: "app", Vpc: "shop", CIDR: netip.MustParsePrefix("10.0.0.0/24")},
		&policy.EndpointSlice{Namespace: "shop", Name: "api", Service: "api", Ports: http, Ready: []netip.Addr{near.IPv4(), far.IPv4()}})

	const want = "not 10.0.0.200:80, so a new flow to tcp/80 is dropped when the node picks that one"
	if got := mixedBackends(m, api, policy.IPv4, []*enforce.Endpoint{{Name: web.Name, Pod: web, Translates: true}}).GetMessage(); !strings.HasSuffix(got, want) {
		t.Errorf("got %q, want …%s", got, want)
	}
}
