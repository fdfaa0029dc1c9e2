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
		Hook: bpf.HookPodIngress, EtherType: etherTypeIPv4, Proto: 6, StepCount: 1,
		Saddr: bpf.FromAddr(netip.MustParseAddr("192.0.2.1")), Daddr: bpf.FromAddr(web),
		Real: bpf.RealPeer{Kind: bpf.PeerMasqueraded, Addr: bpf.FromAddr(db), Port: bpf.SwapPort(4000)},
	}
	var record visit.Record
	(&namer{names: byAddress{}}).name(&record, &raw, 0)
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
