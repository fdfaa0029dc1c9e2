//go:build linux

package mapview

import (
	"errors"
	"hash/maphash"
	"math/bits"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

const (
	conntrackMap = "policy_ct_map"
	// expiresIn is the one column that needs the entry's twin.
	expiresIn = "expires_in"
)

func conntrackColumns() []column {
	return []column{
		text("src_pod", filter.Pod, func(r *row) string { return flowEnd(r, bpf.HookPodEgress, ctKey(r.key).Saddr) }),
		text("dst_pod", filter.Pod, func(r *row) string { return flowEnd(r, bpf.HookPodIngress, ctKey(r.key).Daddr) }),
		duration("age", func(r *row) time.Duration { return r.since(ctEntry(r.value).CreatedNs) }),
		duration(expiresIn, func(r *row) time.Duration {
			return r.flows.lifetimes.Of(ctKey(r.key), ctEntry(r.value)) - max(r.since(r.flows.pairSeen(r)), 0)
		}),
	}
}

// flowEnd names the Pod at one end of a flow. At hook self, that end is the
// entry's own Pod, whatever address it used.
func flowEnd(r *row, self bpf.Hook, addr uint32) string {
	key := ctKey(r.key)
	if key.Hook == self {
		return r.endpoints.get(key.Endpoint)
	}
	if peer := ctEntry(r.value).Real; peer.Kind == bpf.PeerMasqueraded {
		addr = peer.Addr
	}
	// A Pod that inherited the address had no part in the flow.
	if pod, peer := r.owner(key.Scope, addr), ctEntry(r.value).Peer; peer == 0 || peer == pod.ID {
		return pod.Name
	}
	return ""
}

// The kernel lays entries end to end in a batch, so each is aligned as its type needs.

func ctKey(b []byte) *bpf.CtKey { return (*bpf.CtKey)(unsafe.Pointer(&b[0])) } //nolint:gosec // See above.

func ctEntry(b []byte) *bpf.CtEntry { return (*bpf.CtEntry)(unsafe.Pointer(&b[0])) } //nolint:gosec // See above.

// maxLookups is how many twins can be looked up, at a system call each, in a
// fraction of the time that it takes to copy and pair up a full table.
const maxLookups = 1 << 13

// flows pairs the entries of the conntrack table up.
type flows struct {
	table     *ebpf.Map
	lifetimes bpf.Lifetimes
	// batches is a copy of the table. Without one, each twin is looked up.
	batches []*bpfmap.Batch
	// seen holds, for each entry of the copy in turn, when its pair last passed a packet.
	seen []uint64

	key  bpf.CtKey
	twin bpf.CtEntry
	// err is why a lookup failed.
	err error
}

// pairSeen returns when the row's entry or its twin last passed a packet.
func (f *flows) pairSeen(r *row) uint64 {
	if f.batches != nil {
		if f.seen == nil {
			f.seen = f.pairUp()
		}
		return f.seen[r.index]
	}
	f.key, f.twin = bpf.Twin(*ctKey(r.key)), bpf.CtEntry{}
	if err := f.table.Lookup(&f.key, &f.twin); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		f.err = err
	}
	return max(ctEntry(r.value).LastSeenNs, f.twin.LastSeenNs)
}

// pairUp knows a pair by a 64-bit hash of its egress key. It works in short loops
// over an open-addressed table, whose cache misses the CPU can overlap: a Go map
// takes longer than reading the entries from the kernel did.
func (f *flows) pairUp() []uint64 {
	entries := 0
	for _, b := range f.batches {
		entries += b.Len
	}
	hashes, seen, seed := make([]uint64, 0, entries), make([]uint64, 0, entries), maphash.MakeSeed()
	for _, b := range f.batches {
		for i := range b.Len {
			key := *ctKey(b.Key(i))
			if key.Hook != bpf.HookPodEgress {
				key = bpf.Twin(key)
			}
			// The top bit tells a hash from a free slot.
			hashes = append(hashes, maphash.Comparable(seed, key)|1<<63)
			seen = append(seen, ctEntry(b.Value(i)).LastSeenNs)
		}
	}

	type pair struct{ hash, seen uint64 }
	pairs := make([]pair, 1<<bits.Len(uint(entries+entries/4)))
	find := func(hash uint64) *pair {
		for i := hash; ; i++ {
			if p := &pairs[i&uint64(len(pairs)-1)]; p.hash == hash || p.hash == 0 {
				return p
			}
		}
	}
	for i, hash := range hashes {
		p := find(hash)
		p.hash, p.seen = hash, max(p.seen, seen[i])
	}
	for i, hash := range hashes {
		seen[i] = find(hash).seen
	}
	return seen
}
