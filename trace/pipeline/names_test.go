//go:build linux

package pipeline

import (
	"net/netip"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// byAddress names each Pod after its address.
type byAddress struct{ Names }

func (byAddress) PodOf(uint32) string                    { return "self" }
func (byAddress) PodAt(_ uint32, addr netip.Addr) string { return "at/" + addr.String() }

func TestMasqueradedPeerIsNamedByItsRealSource(t *testing.T) {
	raw := bpf.Visit{
		Hook: bpf.HookPodIngress, EtherType: event.EtherTypeIPv4, Proto: 6, StepCount: 1,
		Src: bpf.AddressOf(netip.MustParseAddr("192.0.2.1")), Dst: bpf.AddressOf(web),
		Real: bpf.RealPeer{Kind: bpf.PeerMasqueraded, Addr: bpf.AddressOf(db), Port: bpf.SwapPort(4000)},
	}
	var record visit.Record
	newNamer(byAddress{}, nil).name(&record, &raw, 0)
	var got flow.End
	new(visit.Batch).Add(&record.Visit, visit.All, func(e *nodev1.Event) bool {
		got = flow.Of(e).From
		return true
	})
	if got.String() != "at/"+db.String() || got.AddrPort() != netip.AddrPortFrom(db, 4000) {
		t.Errorf("the source is %+v, want %s:4000", got, db)
	}
}

func TestKindsOfRealPeerHaveTheProgramsNumbers(t *testing.T) {
	for want, peer := range map[string]bpf.RealPeer{
		"own_node": {Kind: bpf.PeerOwnNode}, "masqueraded": {Kind: bpf.PeerMasqueraded},
		"backend": {Kind: bpf.PeerBackend}, "untranslated": {Kind: bpf.PeerUntranslated},
	} {
		if got := event.RealKindName(nodev1.RealKind(peer.Kind)); got != want {
			t.Errorf("%s reads as %q", want, got)
		}
	}
}

func TestRefusalNamesItsCauseAndTheQuotedPod(t *testing.T) {
	const tcp, udp = 6, 17
	router, n := netip.MustParseAddr("192.0.2.1"), newNamer(byAddress{}, nil)
	for _, c := range []struct {
		from              netip.Addr
		proto, kind, code uint8
		want              nodev1.EventCause
	}{
		{db, udp, 3, 3, nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING},
		{db, tcp, 3, 3, nodev1.EventCause_EVENT_CAUSE_REJECTED},
		{router, udp, 3, 3, nodev1.EventCause_EVENT_CAUSE_REJECTED},
		{router, tcp, 3, 13, nodev1.EventCause_EVENT_CAUSE_REJECTED},
		{router, tcp, 3, 1, nodev1.EventCause_EVENT_CAUSE_UNREACHABLE},
		{router, tcp, 11, 0, nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED},
	} {
		raw := bpf.Visit{
			Hook: bpf.HookPodIngress, Direction: 2, EtherType: event.EtherTypeIPv4, Proto: 1, IcmpType: c.kind, IcmpCode: c.code,
			Src: bpf.AddressOf(c.from), Dst: bpf.AddressOf(web), StepCount: 1,
		}
		raw.Quote.Daddr, raw.Quote.Dport, raw.Quote.Proto = bpf.AddressOf(db), bpf.SwapPort(53), c.proto
		raw.Steps[0].Reason, raw.Steps[0].IsEvent = 722, 1
		var record visit.Record
		n.name(&record, &raw, 0)
		var got *nodev1.Event
		new(visit.Batch).Add(&record.Visit, visit.Ordinary, func(e *nodev1.Event) bool { got = e; return true })
		if to := flow.Of(got).To; got.GetCause() != c.want || string(to.Pod) != "at/"+db.String() || to.Port != 53 {
			t.Errorf("%+v: got %s for a flow to %+v", c, got.GetCause(), to)
		}
		if !record.Visit.Denied() {
			t.Error("admitted flows could push the refusal out of the history")
		}
	}
}
