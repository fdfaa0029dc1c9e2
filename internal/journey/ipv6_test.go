package journey

import (
	"slices"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/trace"
)

func TestIPv6DatagramsJoinByDigestAndTwinsInTheirOrder(t *testing.T) {
	datagram := func(digest, fragmentID uint32) jt.Packet {
		p := jt.SYN6(digest)
		p.Proto, p.TcpSeq, p.TcpFlags, p.IpId = 17, 0, 0, fragmentID
		return p
	}
	j, pass := NewJoiner(10), jt.Pass(trace.PassToKernel)
	j.Add("a", slices.Concat(datagram(1, 0).Egress(10*µs, pass), datagram(2, 0).Egress(20*µs, pass), datagram(2, 0).Egress(30*µs, pass), datagram(3, 7).Egress(40*µs, pass)), now)
	var got []int
	// The first is lost, and a node gives the last, a fragment, another id.
	for _, done := range j.Add("b", slices.Concat(datagram(2, 0).Ingress(50*µs, hit), datagram(2, 0).Ingress(60*µs, hit), datagram(3, 8).Ingress(70*µs, hit)), now) {
		got = append(got, done.Number)
	}
	if want := []int{2, 3, 4}; !slices.Equal(got, want) {
		t.Errorf("delivered %d, want %d", got, want)
	}
}

func TestIPv6ProbeIsToldFromTheResetThatFollowsIt(t *testing.T) {
	probe, reset := jt.SYN6(1), jt.SYN6(2)
	reset.TcpFlags = event.RST
	sent := &nodev1.ProbeResponse{Saddr: probe.Saddr, Sport: probe.Sport}
	for p, want := range map[jt.Packet]bool{probe: true, reset: false} {
		if j := only(t, NewJoiner(1).Add("a", p.Egress(µs, sgDrop), now)); j.Is(sent) != want {
			t.Errorf("%s is the probe: %t", Label(p.Event), !want)
		}
	}
}
