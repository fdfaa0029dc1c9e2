//go:build linux

package mapview

import (
	"hash/maphash"
	"math/bits"
	"time"
	"unsafe"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/mapview/internal/scan"
)

const conntrackMap = "policy_ct_map"

func conntrackColumns() []column {
	return []column{
		text("src_pod", filter.Pod, func(r *row) string { return flowEnd(r, bpf.HookPodEgress, ctKey(r.key).Saddr) }),
		text("dst_pod", filter.Pod, func(r *row) string { return flowEnd(r, bpf.HookPodIngress, ctKey(r.key).Daddr) }),
		duration("age", func(r *row) time.Duration { return r.since(ctEntry(r.value).CreatedNs) }),
		duration("expires_in", func(r *row) time.Duration {
			key, entry := ctKey(r.key), ctEntry(r.value)
			seen := entry.LastSeenNs
			if twin := r.flows.find(bpf.Twin(*key)); twin != nil {
				seen = max(seen, twin.LastSeenNs)
			}
			return bpf.Lifetime(key, entry) - max(r.since(seen), 0)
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
	// A Pod that inherited the address had no part in the flow.
	if pod, peer := r.owner(key.Scope, addr), ctEntry(r.value).Peer; peer == 0 || peer == pod.ID {
		return pod.Name
	}
	return ""
}

// The kernel lays entries end to end in a batch, so each is aligned as its type needs.

func ctKey(b []byte) *bpf.CtKey { return (*bpf.CtKey)(unsafe.Pointer(&b[0])) } //nolint:gosec // See above.

func ctEntry(b []byte) *bpf.CtEntry { return (*bpf.CtEntry)(unsafe.Pointer(&b[0])) } //nolint:gosec // See above.

// flows is a copy of the conntrack table, in which to find an entry's twin.
// Asking the kernel would cost a system call for each row.
type flows struct {
	batches []*scan.Batch
	// slots is an open-addressed index, built on first use. A Go map would copy
	// every key, and take longer than reading the table did.
	slots []position
	seed  maphash.Seed
}

// position is where an entry is. Batches count from 1, so the zero value is none.
type position struct{ batch, entry uint32 }

func (f *flows) find(key bpf.CtKey) *bpf.CtEntry {
	if f.slots == nil {
		f.index()
	}
	for i := f.home(&key); f.slots[i].batch != 0; i = f.next(i) {
		if b, entry := f.batches[f.slots[i].batch-1], int(f.slots[i].entry); *ctKey(b.Key(entry)) == key {
			return ctEntry(b.Value(entry))
		}
	}
	return nil
}

func (f *flows) index() {
	entries := 0
	for _, b := range f.batches {
		entries += b.Len
	}
	// At most two thirds full.
	f.slots, f.seed = make([]position, 1<<bits.Len(uint(entries+entries/2))), maphash.MakeSeed()
	for n, b := range f.batches {
		for entry := range b.Len {
			i := f.home(ctKey(b.Key(entry)))
			for f.slots[i].batch != 0 {
				i = f.next(i)
			}
			f.slots[i] = position{uint32(n + 1), uint32(entry)}
		}
	}
}

func (f *flows) home(key *bpf.CtKey) int {
	return int(maphash.Comparable(f.seed, *key) & uint64(len(f.slots)-1))
}

func (f *flows) next(slot int) int { return (slot + 1) & (len(f.slots) - 1) }
