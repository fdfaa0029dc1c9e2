//go:build linux

package mapview

import (
	"errors"
	"hash/maphash"
	"math/bits"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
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
		text("src_pod", filter.Pod, ctEnd(bpf.HookPodEgress).pod),
		text("dst_pod", filter.Pod, ctEnd(bpf.HookPodIngress).pod),
		duration("age", func(r *row) time.Duration { return r.since(ctEntry(r.value).CreatedNs) }),
		duration(expiresIn, func(r *row) time.Duration {
			return r.flows.lifetimes.Of(r.flow().Proto, ctEntry(r.value)) - max(r.since(r.flows.pairSeen(r)), 0)
		}),
	}
}

// ctPeer returns the address of the end that is not the entry's own Pod, and the Pod there, if any.
func ctPeer(r *row) (bpf.VpcAddress, *Pod) {
	key, entry := r.flow(), ctEntry(r.value)
	addr := key.Saddr
	if entry.Real.Kind == bpf.PeerMasqueraded {
		addr = entry.Real.Addr
	} else if key.Hook == bpf.HookPodEgress {
		addr = key.Daddr
	}
	peer := bpf.VpcAddress{VpcId: key.Scope, Addr: addr}
	// A Pod that inherited the address had no part in the flow.
	if pod := r.owner(key.Scope, addr); pod.Name != "" && (entry.Peer == 0 || entry.Peer == pod.ID) {
		return peer, pod
	}
	return peer, nil
}

func ctEnd(self bpf.Hook) end { return flowEnd(self, ctPeer) }

// flowEnd names one end of a flow. At hook self, that end is the entry's own Pod, whatever address it used.
func flowEnd(self bpf.Hook, peerOf func(*row) (bpf.VpcAddress, *Pod)) end {
	ofPod := func(own func(*row) *byID[uint32], peer func(*Pod) string) func(*row) string {
		return func(r *row) string {
			if key := r.flow(); key.Hook == self {
				return own(r).get(key.Endpoint)
			}
			if _, pod := peerOf(r); pod != nil {
				return peer(pod)
			}
			return ""
		}
	}
	return end{
		pod:      ofPod(func(r *row) *byID[uint32] { return &r.endpoints }, func(p *Pod) string { return p.Name }),
		workload: ofPod(func(r *row) *byID[uint32] { return &r.workloads }, func(p *Pod) string { return p.Workload }),
		name: func(r *row) string {
			if key := r.flow(); key.Hook != self {
				if peer, pod := peerOf(r); pod == nil {
					return r.nameAt(key.Endpoint, peer.VpcId, peer.Addr)
				}
			}
			return ""
		},
	}
}

func ctService(r *row) string {
	key, entry := r.flow(), ctEntry(r.value)
	switch {
	case entry.Dialled.Addr != bpf.Address{}:
		return r.serviceAt(key.Scope, key.Proto, entry.Dialled.Addr, entry.Dialled.Port)
	case nodev1.Direction(entry.Direction) == nodev1.Direction_DIRECTION_REPLY:
		return r.serviceAt(key.Scope, key.Proto, key.Saddr, key.Sport)
	}
	return r.serviceAt(key.Scope, key.Proto, key.Daddr, key.Dport)
}

// flow returns the key of a conntrack row, in either family.
func (r *row) flow() *bpf.Flow {
	if f := &r.flows; f.current == nil {
		f.key, f.current = bpf.FlowOf(r.key), &f.key
	}
	return r.flows.current
}

func ctEntry(b []byte) *bpf.CtEntry { return (*bpf.CtEntry)(unsafe.Pointer(&b[0])) } //nolint:gosec // Entries lie end to end in a batch, so each is aligned.

// maxLookups is how many twins can be looked up, at a system call each, in a
// fraction of the time that it takes to copy and pair up a full table.
const maxLookups = 1 << 13

// flows pairs the entries of one conntrack table up.
type flows struct {
	table     *ebpf.Map
	lifetimes bpf.Lifetimes
	// batches is a copy of the table. Without one, each twin is looked up.
	batches []*bpfmap.Batch
	// seen holds, for each entry of the copy in turn, when its pair last passed a packet.
	seen []uint64

	// current points to key once the row's own has been read into that.
	current *bpf.Flow
	key     bpf.Flow
	twin    bpf.CtEntry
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
	f.twin = bpf.CtEntry{}
	if err := f.table.Lookup(r.flow().Twin().MapKey(), &f.twin); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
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
			key := bpf.FlowOf(b.Key(i))
			if key.Hook != bpf.HookPodEgress {
				key = key.Twin()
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
