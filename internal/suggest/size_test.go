package suggest

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

// crowd returns the traffic of n clients of the api Pod, whose addresses count up from first.
func crowd(first string, n int, port func(i int) int) *Traffic {
	var traffic Traffic
	for i, addr := 0, netip.MustParseAddr(first); i < n; i, addr = i+1, addr.Next() {
		traffic.mark(sighting{pod: api, peer: addr, port: reach.Port{Protocol: policy.TCP, Number: uint16(port(i))}}, netip.AddrPort{}, passed)
	}
	return &traffic
}

func https(int) int { return 443 }

func TestPolicyTooLargeToApplyIsRefusedWithAdvice(t *testing.T) {
	for _, c := range []struct {
		kind    policy.Kind
		traffic *Traffic
		want    string
	}{
		{policy.KindNetworkPolicy, crowd("10.1.0.0", 8000, https), "at most 256 KiB. It names 8,000 single addresses (8,000 in 10.1.0.0/19)"},
		{policy.KindSecurityGroup, crowd("fd00::", 20_000, https), "(20,000 in fd00::/113)"},
		{policy.KindNetworkPolicy, crowd("10.1.0.0", 1025, func(i int) int { return i + 1 }), "it has 1,025 ingress rules, and the limit is 1,024"},
	} {
		_, err := Policy(model(t), c.traffic, Request{Pods: []policy.PodName{api}, Kind: c.kind})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}

func TestPolicyThatJustFitsIsSuggested(t *testing.T) {
	s, err := Policy(model(t), crowd("10.1.0.0", 6700, https), Request{Pods: []policy.PodName{api}, Kind: policy.KindNetworkPolicy})
	if err != nil {
		t.Fatal(err)
	}
	if applied, err := yaml.YAMLToJSON([]byte(s.YAML)); err != nil || len(applied) < 240<<10 || len(applied) > 256<<10 {
		t.Errorf("the policy has %d bytes of JSON, want just under 256 KiB: %v", len(applied), err)
	}
}

// BenchmarkTargetSuggestAddresses has one Pod see many private addresses, which
// are refused, and many public ones, which become one block.
func BenchmarkTargetSuggestAddresses(b *testing.B) {
	for _, first := range []string{"10.16.0.0", "11.0.0.0"} {
		bench.Growth(b, "suggest, addresses from "+first, 40_000, func(n int) func() {
			m, traffic := model(b), crowd(first, n, https)
			return func() {
				_, err := Policy(m, traffic, Request{Pods: []policy.PodName{api}, Kind: policy.KindNetworkPolicy})
				if refused := err != nil; refused != netip.MustParseAddr(first).IsPrivate() {
					b.Fatalf("the suggestion gave the error %v", err)
				}
			}
		})
	}
}

// BenchmarkTargetSuggestWorkloads has each workload of one namespace call the next.
func BenchmarkTargetSuggestWorkloads(b *testing.B) {
	bench.Growth(b, "suggest, workloads", 500, func(n int) func() {
		m, traffic, addr := policy.NewModel(), &Traffic{}, netip.MustParseAddr("10.1.0.0")
		name := func(app, replica int) policy.PodName {
			return policy.PodName(fmt.Sprintf("shop/app%d-%d", app%n, replica))
		}
		for app := range n {
			for replica := range 3 {
				addr = addr.Next()
				m.Put(&policy.Pod{Name: name(app, replica), Addresses: []netip.Addr{addr}, Labels: map[string]string{"app": "chart", "release": fmt.Sprint(app)}})
				traffic.mark(sighting{
					pod: name(app, replica), dir: policy.Egress, peer: addr, peerPod: name(app+1, replica), port: reach.Port{Protocol: policy.TCP, Number: 443},
				}, netip.AddrPort{}, passed)
			}
		}
		return func() {
			if s, err := Policy(m, traffic, Request{Kind: policy.KindNetworkPolicy}); err != nil || strings.Count(s.YAML, "---") != n {
				b.Fatalf("want %d policies: %v", n, err)
			}
		}
	})
}
