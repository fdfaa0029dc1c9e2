package wire

import (
	"net/netip"
	"reflect"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func addrs(texts ...string) []netip.Addr { return each(texts, netip.MustParseAddr) }

func TestIPv6SurvivesTheWireAndStaysOutOfReleasedFields(t *testing.T) {
	held := policy.Rule{HeldToIPv4: true, Peers: []policy.Peer{{CIDR: netip.MustParsePrefix("0.0.0.0/0")}}}
	for _, object := range []policy.Object{
		&policy.Pod{Name: "ns/dual", Addresses: addrs("10.0.0.2", "fd00::2")},
		&policy.Pod{Name: "ns/six", Addresses: addrs("fd00::3")},
		&policy.Service{Name: "dual", ClusterIPs: addrs("10.96.0.1", "fd00:96::1"), ExternalIPs: addrs("192.0.2.1", "2001:db8::1")},
		&policy.Service{Name: "six", ClusterIPs: addrs("fd00:96::2")},
		&policy.EndpointSlice{Name: "six", Ready: addrs("fd00::2"), Draining: addrs("fd00::3")},
		&policy.Node{Name: "n", PodCIDRs: each([]string{"10.0.0.0/24", "fd00::/64"}, netip.MustParsePrefix)},
		&policy.NetworkACL{Name: "a", Rules: [2]policy.Rules{{Stated: true, List: []policy.Rule{held}}}},
	} {
		m := Encode(object)
		if got := Decode(m); !reflect.DeepEqual(got, object) {
			t.Errorf("sent %+v, and got %+v", object, got)
		}
		released := [][]byte{m.GetPod().GetAddress(), m.GetService().GetClusterIp()}
		released = append(append(released, m.GetService().GetExternalIps()...), m.GetEndpointSlice().GetReady()...)
		for _, addr := range each(released, decodeAddr) {
			if addr.Is6() {
				t.Errorf("%s has %s where a released client expects IPv4", object.Ref(), addr)
			}
		}
		if m.GetPod().GetDualStack() {
			t.Errorf("a released client would say that the IPv6 of %s is dropped", object.Ref())
		}
	}
}

func TestDualStackPodOfAReleasedAgentHasNoKnownIPv6Address(t *testing.T) {
	sent := &nodev1.Object{Name: "p", Kind: &nodev1.Object_Pod{Pod: &nodev1.PodSpec{Address: []byte{10, 0, 0, 2}, DualStack: true}}}
	pod := Decode(Encode(Decode(sent))).(*policy.Pod)
	if !pod.UntoldIPv6() || pod.Address(policy.IPv6).IsValid() || pod.Address(0).String() != "10.0.0.2" {
		t.Errorf("the Pod has %v", pod.Addresses)
	}
}
