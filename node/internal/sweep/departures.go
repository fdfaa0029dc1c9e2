//go:build linux

package sweep

import (
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// pausePerEntry spaces out the scans of a large table, so that they take a small
// part of a CPU however often Pods leave. A full default table pauses for 1.3 s.
const pausePerEntry = 5 * time.Microsecond

// Departures deletes the conntrack entries of peers that have given up their
// address, so that its next owner inherits no open flow. The zero value is ready.
type Departures struct {
	// left holds when each address was given up, on the entries' clock.
	left map[bpf.VpcAddress]time.Duration
	due  time.Time
}

// Add records that the owner of an address has just left.
func (d *Departures) Add(addr bpf.VpcAddress) {
	if d.left == nil {
		d.left = map[bpf.VpcAddress]time.Duration{}
	}
	d.left[addr] = bpfmap.Now()
}

// Reuse records that an address has an owner. If the last one's entries are
// still there, the next Flush does not wait.
func (d *Departures) Reuse(addr bpf.VpcAddress) {
	if _, pending := d.left[addr]; pending {
		d.due = time.Time{}
	}
}

// Flush deletes the entries that were made before their peer left, unless the last
// scan was too recent. The next Sweep corrects the counts of entries in use.
func (d *Departures) Flush(dp *bpf.Datapath) error {
	if len(d.left) == 0 || time.Now().Before(d.due) {
		return nil
	}
	var stale keys
	count, err := New(dp, nil).scan(func(k key, entry *bpf.CtEntry) {
		if left, ok := d.left[peerOf(k.flow(), entry)]; ok && time.Duration(entry.CreatedNs) <= left {
			stale.add(k)
		}
	})
	if err != nil {
		return err
	}
	if err := stale.delete(dp); err != nil {
		return err
	}
	d.left, d.due = nil, time.Now().Add(time.Duration(count.Entries)*pausePerEntry)
	return nil
}

// peerOf returns the address that an entry's Pod talks to. Where the programs picked a Service's backend, it is the backend's.
func peerOf(flow bpf.Flow, entry *bpf.CtEntry) bpf.VpcAddress {
	const cluster = uint32(policy.DefaultVpcID)
	switch {
	case entry.Real.Kind == bpf.PeerVpcBackend:
		return bpf.VpcAddress{VpcId: flow.Scope, Addr: entry.Real.Addr}
	case entry.Real.Kind == bpf.PeerBackend && flow.Scope != cluster:
		return bpf.VpcAddress{VpcId: cluster, Addr: entry.Real.Addr}
	case flow.Hook == bpf.HookPodEgress:
		return bpf.VpcAddress{VpcId: flow.Scope, Addr: flow.Daddr}
	}
	return bpf.VpcAddress{VpcId: flow.Scope, Addr: flow.Saddr}
}
