package client

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func podAt(name string, addrs ...string) *nodev1.Pod {
	pod := &nodev1.Pod{Name: name, Node: "a", Vpc: policy.DefaultVpc, VpcId: uint32(policy.DefaultVpcID)}
	for _, addr := range addrs {
		pod.Addresses = append(pod.Addresses, netip.MustParseAddr(addr).AsSlice())
	}
	pod.Address = pod.GetAddresses()[0]
	return pod
}

func TestTraceTakesTheFamilyThatItsEndsShare(t *testing.T) {
	old := podAt("n/old", "10.0.0.5")
	old.Addresses = nil
	pods := []*nodev1.Pod{podAt("n/x", "10.0.0.1", "fd00::1"), podAt("n/y", "10.0.0.2", "fd00::2"), podAt("n/four", "10.0.0.4"), podAt("n/six", "fd00::6"), old, web}
	c := connect(t, (&clienttest.Agent{Name: "a", Pods: pods}).Start(t))
	end := func(name string) flow.End {
		if addr, err := netip.ParseAddr(name); err == nil {
			return flow.End{Addr: addr}
		}
		return flow.End{Pod: policy.PodName(name)}
	}
	for _, tc := range []struct {
		from, to string
		family   policy.Family
		want     string
	}{
		{"n/x", "n/y", 0, "10.0.0.1 10.0.0.2 icmp, other IPv6."},
		{"n/x", "n/y", policy.IPv6, "fd00::1 fd00::2 icmpv6, other IPv4."},
		{"n/x", "n/six", 0, "fd00::1 fd00::6 icmpv6, other ."},
		{"n/x", "fd00::2", 0, "fd00::1 fd00::2 icmpv6, other ."},
		{"n/four", "n/six", 0, "the one has only IPv4, and the other only IPv6"},
		{"n/x", "n/four", policy.IPv6, "n/four has no IPv6 address"},
		{"n/x", "10.0.0.2", policy.IPv6, "10.0.0.2 is not an IPv6 address"},
		{"shop/web", "", policy.IPv6, "an overlay carries only IPv4"},
		{"n/old", "", policy.IPv6, "too old to judge IPv6"},
	} {
		s, err := c.Resolve(t.Context(), Selector{Flow: flow.Flow{From: end(tc.from), To: end(tc.to), Protocol: policy.ICMP}, Family: tc.family})
		got := fmt.Sprintf("%s %s %s, other %s.", s.From.Addr, s.To.Addr, s.Protocol, s.OtherFamily())
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, tc.want) {
			t.Errorf("%s to %s in %q: got %q, want %q", tc.from, tc.to, tc.family, got, tc.want)
		}
	}

	if s, err := c.Resolve(t.Context(), Selector{Flow: flow.Flow{From: end("n/six"), To: end("n/y"), Protocol: policy.TCP}}); !s.To.Addr.Is6() {
		t.Errorf("an IPv6-only Pod is traced to %s (%v)", s.To.Addr, err)
	}
	s, err := c.Resolve(t.Context(), Selector{Flow: flow.Flow{To: end("n/y"), Protocol: policy.ICMP}})
	if r := s.request(); err != nil || r.GetFamily() != 0 || len(r.GetDaddr()) != 4 || len(r.GetSecondDaddr()) != 16 {
		t.Errorf("a trace of one Pod asks for %v (%v), want both families", r, err)
	}
	ping := &nodev1.Event{VpcId: uint32(policy.DefaultVpcID), Proto: uint32(policy.ICMPv6), IcmpType: 128, Saddr: pods[0].GetAddresses()[1], Daddr: pods[1].GetAddresses()[1]}
	if !s.Selects(ping) {
		t.Error("a trace of one Pod's ICMP leaves out a ping over IPv6")
	}
}

func TestOlderAgentIsNotTakenToTraceIPv6(t *testing.T) {
	c := connect(t, (&clienttest.Agent{Name: "a", OnlyIPv4: true}).Start(t))
	stream, err := c.Trace(t.Context(), Selector{Family: policy.IPv6})
	if err != nil {
		t.Fatal(err)
	}
	wantError(t, next(t, stream, Failed).Err, "too old to judge or trace IPv6")
}
