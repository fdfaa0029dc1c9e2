//go:build linux

package sweep_test

import (
	"errors"
	"maps"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
)

const established, closed = 2, 4

// peers has an address of each family.
var peers = []netip.Addr{netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("fd00::2")}

func load(t *testing.T) *bpf.Datapath {
	t.Helper()
	kerneltest.Require(t)
	dp, err := bpf.Load(bpf.Options{ConntrackEntries: 1024})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dp.Close() })
	return dp
}

func flowTo(peer netip.Addr, endpoint uint32, port uint16) bpf.Flow {
	return bpf.Flow{
		Endpoint: endpoint, Hook: bpf.HookPodEgress, Proto: unix.IPPROTO_TCP,
		Saddr: bpf.AddressOf(peer.Prev()), Daddr: bpf.AddressOf(peer), Dport: port,
	}
}

func tableOf(dp *bpf.Datapath, addr netip.Addr) *ebpf.Map {
	if addr.Is4() {
		return dp.PolicyCtMap
	}
	return dp.PolicyCt6Map
}

func track(t *testing.T, dp *bpf.Datapath, entry bpf.CtEntry, flows ...bpf.Flow) {
	t.Helper()
	for _, f := range flows {
		if err := tableOf(dp, f.Daddr.Addr()).Put(f.MapKey(), entry); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSweepLeavesAndCountsTheLiveEntriesOfBothFamilies(t *testing.T) {
	dp := load(t)
	for _, peer := range peers {
		live, orphan := flowTo(peer, 1, 1), flowTo(peer, 2, 1)
		track(t, dp, bpf.CtEntry{State: established, Epoch: 5, LastSeenNs: uint64(bpfmap.Now())}, live, live.Twin(), orphan, orphan.Twin())
		// These were last seen as the machine booted. Two have no twin, and the pairs take several runs of ct_reap.
		track(t, dp, bpf.CtEntry{State: closed}, flowTo(peer, 1, 2), flowTo(peer, 1, 3).Twin())
		for port := range uint16(bpf.MaxReapKeys + 1) {
			track(t, dp, bpf.CtEntry{State: closed}, flowTo(peer, 1, 10+port), flowTo(peer, 1, 10+port).Twin())
		}
	}
	sweeper := sweep.New(dp, present{1: true})
	for range 2 { // The second corrects the programs' counts, which no packet has set.
		if swept, err := sweeper.Sweep(); err != nil || swept.Entries != 4 {
			t.Fatalf("the sweep counted %d entries, want 4: %v", swept.Entries, err)
		}
	}
	left, err := sweeper.Census(0)
	if err != nil || left.Entries != 4 || left.IPv6 != 2 || !maps.Equal(left.ByEpoch, map[uint32]uint32{5: 4}) {
		t.Errorf("%+v is left, want a pair of each family: %v", left, err)
	}
	var use int64
	if err := dp.PolicyCtUseMap.Lookup(uint32(1), &use); err != nil || use != 4 {
		t.Errorf("the Pod uses %d entries, want 4: %v", use, err)
	}
}

func TestDepartureTakesOnlyTheFlowsOfItsAddress(t *testing.T) {
	dp := load(t)
	var departures sweep.Departures
	for _, peer := range peers {
		old, other := flowTo(peer, 1, 1), flowTo(peer.Next(), 1, 1)
		track(t, dp, bpf.CtEntry{Epoch: 1}, old, old.Twin())
		track(t, dp, bpf.CtEntry{Epoch: 2}, other, other.Twin())
		departures.Add(bpf.VpcAddress{Addr: bpf.AddressOf(peer)})
		track(t, dp, bpf.CtEntry{Epoch: 3, CreatedNs: uint64(bpfmap.Now()) + 1}, flowTo(peer, 1, 2))
	}
	if err := departures.Flush(dp); err != nil {
		t.Fatal(err)
	}
	if left, err := sweep.New(dp, nil).Census(0); err != nil || !maps.Equal(left.ByEpoch, map[uint32]uint32{2: 4, 3: 2}) {
		t.Errorf("left by epoch are %v, want those of another address (2) and of the heir (3): %v", left.ByEpoch, err)
	}
}

func TestExpiredFragmentsUseNoRoom(t *testing.T) {
	dp := load(t)
	const live = 300
	for _, m := range []*ebpf.Map{dp.Ipv4FragMap, dp.Ipv6FragMap} {
		key := make([]byte, m.KeySize())
		for i := range 2 * live {
			// Every other one was seen at boot, and the rest at a time that is yet to come.
			key[0], key[1] = byte(i), byte(i>>8)
			if err := m.Put(key, bpf.FragEntry{LastSeenNs: uint64(i%2) << 62}); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := sweep.LiveFragments(m); err != nil || got != live {
			t.Errorf("%v: counted %d, want %d: %v", m, got, live, err)
		}
	}
}

func TestTranslationsGoWithTheirFlowOrTheirBackend(t *testing.T) {
	dp := load(t)
	backend := netip.MustParseAddr("10.0.0.9")
	// translate adds a flow to a Service, whose entries in ct_map were last seen as the machine booted.
	translate := func(port uint16, tracked *bpf.RealPeer) bpf.CtKey {
		f := flowTo(peers[0], 1, 80)
		f.Scope, f.Sport = 2, port
		request := f.CtKey()
		entry := bpf.NatEntry{NewSaddr: request.Saddr, NewDaddr: bpf.FromAddr(backend), NewSport: port, NewDport: 8080, Action: bpf.NatDNAT}
		reverse := bpf.NatEntry{NewSaddr: request.Daddr, NewDaddr: request.Saddr, NewSport: 80, NewDport: port, Action: bpf.NatReverse}
		if err := errors.Join(dp.CtMap.Put(request, entry), dp.CtMap.Put(entry.Partner(request), reverse)); err != nil {
			t.Fatal(err)
		}
		if tracked != nil {
			track(t, dp, bpf.CtEntry{State: established, LastSeenNs: uint64(bpfmap.Now()), Real: *tracked}, f, f.Twin())
		}
		return request
	}
	wantLeft := func(want int) {
		t.Helper()
		if left, err := sweep.New(dp, nil).Translations(0); err != nil || left != want {
			t.Fatalf("ct_map has %d entries, want %d: %v", left, want, err)
		}
	}
	translate(1, &bpf.RealPeer{Kind: bpf.PeerVpcBackend, Addr: bpf.AddressOf(backend)})
	translate(2, &bpf.RealPeer{Kind: bpf.PeerBackend, Addr: bpf.AddressOf(backend)})
	translate(3, nil)
	if err := dp.CtMap.Delete(translate(4, nil)); err != nil {
		t.Fatal(err)
	}
	if _, err := sweep.New(dp, present{1: true}).Sweep(); err != nil {
		t.Fatal(err)
	}
	wantLeft(4)
	for i, vpc := range []uint32{2, 1} {
		var departures sweep.Departures
		departures.Add(bpf.VpcAddress{VpcId: vpc, Addr: bpf.AddressOf(backend)})
		if err := departures.Flush(dp); err != nil {
			t.Fatal(err)
		}
		wantLeft(2 - 2*i)
	}
}
