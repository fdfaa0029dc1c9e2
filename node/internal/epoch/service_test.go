package epoch

import (
	"net/netip"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestServiceChangeNamesItsPortsAndBackends(t *testing.T) {
	hosts := func(last ...byte) (addrs []netip.Addr) {
		for _, b := range last {
			addrs = append(addrs, netip.AddrFrom4([4]byte{10, 244, 0, b}))
		}
		return addrs
	}
	pod := func(name policy.PodName, host byte) *policy.Pod {
		return &policy.Pod{Name: name, Addresses: hosts(host)}
	}
	service := func(port uint16) *policy.Service {
		return &policy.Service{Namespace: "shop", Name: "web", Ports: []policy.NamedPort{{Name: "http", Protocol: policy.TCP, Port: port}}}
	}
	slice := func(ready ...byte) *policy.EndpointSlice {
		return &policy.EndpointSlice{Namespace: "shop", Name: "web-abcde", Service: "web", Ready: hosts(ready...)}
	}
	draining := slice()
	draining.Draining = hosts(2)
	// shop/heir has taken the address of shop/web-old.
	model, gone := policy.NewModel(pod("shop/heir", 1), pod("shop/web-new", 2)), pod("shop/web-old", 1)
	const backends = "ready backends of Service shop/web: "
	for _, c := range []struct {
		before, after policy.Object
		want          string
	}{
		{service(80), service(8080), "ports: -tcp/80 (http) +tcp/8080 (http)"},
		{nil, service(80), "ports: +tcp/80 (http)"},
		{slice(1, 3), slice(3, 2, 9), backends + "-shop/web-old +shop/web-new +10.244.0.9"},
		{slice(2), draining, backends + "-shop/web-new; draining backends: +shop/web-new"},
		{slice(2), nil, backends + "-shop/web-new"},
		{slice(), slice(4, 5, 6, 7, 8, 9), backends + "+10.244.0.4 +10.244.0.5 +10.244.0.6 +10.244.0.7 and 2 more"},
	} {
		edits := []Edit{{Before: c.before, After: c.after}, {Ref: gone.Ref(), Before: gone}}
		if c.after != nil {
			edits[0].Ref = c.after.Ref()
		} else {
			edits[0].Ref = c.before.Ref()
		}
		NameBackends(edits, model)
		if got := edits[0].change().GetDetail(); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestChangeOfAVpcsReachIsOneOfPolicy(t *testing.T) {
	private := &policy.Service{Namespace: "shop", Name: "web"}
	shared := &policy.Service{Namespace: "shop", Name: "web", Scope: &policy.ServiceScope{Sharing: policy.SharingOn, Consumers: []string{"blue"}}}
	routed := &policy.RouteTable{Name: "blue", Routes: []policy.Route{{Dst: netip.MustParsePrefix("0.0.0.0/0"), Via: policy.ViaNATGateway, Gateway: "out"}}}
	for want, edit := range map[string]Edit{
		"shared with: blue → none":              {Before: shared, After: private},
		"routes: -0.0.0.0/0 via natGateway out": {Before: routed, After: &policy.RouteTable{Name: "blue"}},
		"service.consume: false → true":         {Before: &policy.Vpc{Name: "blue"}, After: &policy.Vpc{Name: "blue", Services: true}},
	} {
		edit = edit.named()
		if got := edit.message().GetChange().GetDetail(); got != want || edit.isChurn() {
			t.Errorf("got %q, want %q as a change of policy", got, want)
		}
	}
}
