//go:build linux

package sweep_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
)

func TestExpiredEntriesGoWithOrWithoutTheirTwin(t *testing.T) {
	kerneltest.Require(t)
	dp, err := bpf.Load(bpf.Options{ConntrackEntries: 8})
	if err != nil {
		t.Fatal(err)
	}
	defer dp.Close()
	key := func(port uint16) bpf.CtKey {
		return bpf.CtKey{Endpoint: 1, Hook: bpf.HookPodEgress, Proto: unix.IPPROTO_TCP, Dport: port}
	}
	const closed = 4
	for _, k := range []bpf.CtKey{key(1), bpf.Twin(key(1)), key(2), bpf.Twin(key(3))} {
		// Last seen as the machine booted.
		if err := dp.PolicyCtMap.Put(k, bpf.CtEntry{State: closed}); err != nil {
			t.Fatal(err)
		}
	}
	sweeper := sweep.New(dp, present{1: true})
	if _, err := sweeper.Sweep(); err != nil {
		t.Fatal(err)
	}
	if left, err := sweeper.Census(0); err != nil || left.Entries != 0 {
		t.Errorf("%d entries are left: %v", left.Entries, err)
	}
}

func TestExpiredFragmentsUseNoRoom(t *testing.T) {
	kerneltest.Require(t)
	dp, err := bpf.Load(bpf.Options{ConntrackEntries: 8})
	if err != nil {
		t.Fatal(err)
	}
	defer dp.Close()
	const live = 300 // More than a batch.
	for i := range uint32(2 * live) {
		// Every other one was seen at boot, and the rest at a time that is yet to come.
		if err := dp.Ipv4FragMap.Put(bpf.FragKey{Saddr: i}, bpf.FragEntry{LastSeenNs: uint64(i%2) << 62}); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := sweep.LiveFragments(dp); err != nil || got != live {
		t.Errorf("counted %d, want %d: %v", got, live, err)
	}
}
