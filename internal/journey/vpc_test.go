package journey

import (
	"net/netip"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// between returns a SYN from shop/batch with these ends.
func between(from, to string) jt.Packet {
	p, source, destination := jt.SYN(1), netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
	p.Saddr, p.Sport, p.Daddr, p.Dport = source.Addr().AsSlice(), uint32(source.Port()), destination.Addr().AsSlice(), uint32(destination.Port())
	return p
}

// translated returns a packet as its Pod sees it, at a hook beyond which it is another.
func translated(p, beyond jt.Packet, kind nodev1.RealKind) jt.Packet {
	e := proto.CloneOf(p.Event)
	e.NatSaddr, e.NatSport, e.NatDaddr, e.NatDport, e.RealKind = beyond.Saddr, beyond.Sport, beyond.Daddr, beyond.Dport, kind
	if kind != nodev1.RealKind_REAL_KIND_OUTSIDE {
		backend := flow.AsSeen(beyond.Event).To
		e.RealAddr, e.RealPort, e.BackendPod, e.Service = backend.Addr.AsSlice(), uint32(backend.Port), "shop/db", "shop/sql"
	}
	return jt.Packet{Event: e}
}

func dialling(to string) jt.Packet {
	p := between("10.0.1.5:40000", to)
	p.DstPod = ""
	return p
}

func TestAFlowToAVpcsServiceJoinsBothWaysWithoutBeingFollowed(t *testing.T) {
	const kind = nodev1.RealKind_REAL_KIND_VPC_BACKEND
	j, sent, received := NewJoiner(10), dialling("10.96.0.1:80"), between("10.0.1.5:50000", "10.0.2.7:5432")
	j.Add("a", translated(sent, received, kind).Egress(µs, jt.Redirect(trace.RedirectVXLAN)), now)
	request := only(t, j.Add("b", received.Ingress(20*µs, hit), now))
	if got := request.Sentence(nil); !strings.HasPrefix(got, "Delivered to shop/db on b through Service shop/sql") || request.Translation(1) != "" {
		t.Errorf("%s Between the hooks: %q", got, request.Translation(1))
	}
	if early := j.Add("a", translated(sent.Reply(), received.Reply(), kind).Ingress(60*µs, hit), now); len(early) != 0 {
		t.Fatal("finished before the backend's node had reported")
	}
	if reply := only(t, j.Add("b", received.Reply().Egress(40*µs, jt.Redirect(trace.RedirectVXLAN)), now)); reply.ReplyTo != request.Number {
		t.Errorf("the reply answers #%d", reply.ReplyTo)
	}
}

func TestAProbeToASharedServiceJoinsUnderTheLeasedAddress(t *testing.T) {
	j, sent, received := NewJoiner(10), dialling("10.96.0.1:80"), between("10.244.1.9:40000", "10.244.2.7:5432")
	received.VpcId = uint32(policy.DefaultVpcID)
	j.Add("b", received.Ingress(20*µs, hit), now)
	request := only(t, j.Add("a", translated(sent, received, nodev1.RealKind_REAL_KIND_BACKEND).Egress(µs, toKernel), now))
	if got := route(request); got != "a:pod_egress b:pod_ingress" || !request.Is(&nodev1.ProbeResponse{Saddr: sent.Saddr, Sport: sent.Sport, IpId: sent.IpId}) {
		t.Errorf("the request took %s, and should be the probe", got)
	}
}

func TestAnErrorFromOutsideAnswersWhatThePodSent(t *testing.T) {
	const kind = nodev1.RealKind_REAL_KIND_OUTSIDE
	j, sent, left := NewJoiner(10), dialling("198.51.100.1:443"), between("10.244.1.9:40000", "198.51.100.1:443")
	request := only(t, j.Add("a", translated(sent, left, kind).Egress(µs, toKernel), now))
	if answer := only(t, j.Add("a", translated(sent.Unreachable(1), left.Unreachable(1), kind).Ingress(9*µs, hit), now)); answer.ReplyTo != request.Number {
		t.Errorf("the error answers #%d", answer.ReplyTo)
	}
}
