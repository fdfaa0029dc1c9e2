//go:build linux

package enforce_test

import (
	"net/netip"
	"testing"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

func TestRoutesAndNodeAddressesFollowANode(t *testing.T) {
	first, second := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	node := func(name string, addr netip.Addr) *policy.Node {
		return &policy.Node{Name: name, Addresses: []netip.Addr{addr}}
	}
	pod := &policy.Pod{Name: "shop/web", Node: "far", Subnet: "app", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.2")}}
	n := rig.New(t, "near", rig.Options{})
	for _, step := range []struct {
		name  string
		nodes []policy.Object
		route uint32
		known [2]bool
	}{
		{name: "unknown"},
		{"joins", []policy.Object{node("far", first), node("twin", first)}, bpf.FromAddr(first), [2]bool{true, false}},
		{"moves", []policy.Object{node("far", second), node("twin", first)}, bpf.FromAddr(second), [2]bool{true, true}},
		{name: "leaves"},
	} {
		n.Apply(append(step.nodes, pod, &policy.Vpc{Name: "shop", ID: 2}, &policy.Subnet{Name: "app", Vpc: "shop", CIDR: netip.MustParsePrefix("10.0.0.0/24")})...)
		var route bpf.Route
		_ = n.Datapath.RouteMap.Lookup(bpf.VpcAddr{VpcId: 2, Addr: bpf.FromAddr(pod.IPv4())}, &route) // A missing one stays zero.
		var known [2]bool
		for i, addr := range []netip.Addr{first, second} {
			known[i] = n.Datapath.NodeAddrMap.Lookup(bpf.FromAddr(addr), new(uint8)) == nil
		}
		if route.NodeAddr != step.route || known != step.known {
			t.Errorf("%s: the route leads to %s, and the addresses known are %v", step.name, bpf.ToAddr(route.NodeAddr), known)
		}
	}
}
