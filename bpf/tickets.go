package bpf

import (
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// ConntrackEntriesFor returns the size of policy_ct_map for a node with that many
// bytes of memory: an entry for each 64 KiB, from 262,144 to 2,097,152. It rounds
// up to a power of two, since the memory that a kernel reports varies a little.
func ConntrackEntriesFor(memory uint64) uint32 {
	const least, most = 1 << 18, 1 << 21
	return 1 << bits.Len64(min(max(memory>>16, least), most)-1)
}

// sizeReclaim fits the maps and constants of reclaim.h and lost.h to the size of policy_ct_map.
func sizeReclaim(spec *ebpf.CollectionSpec) error {
	capacity := spec.Maps[datapathMapPolicyCtMap].MaxEntries
	lostSlots := max(capacity/4, 1024)
	spec.Maps[datapathMapCtTickets].MaxEntries = capacity
	spec.Maps[datapathMapCtLost].MaxEntries = lostSlots
	return errors.Join(spec.Variables[datapathVarCtCapacity].Set(capacity), spec.Variables[datapathVarCtLostSlots].Set(lostSlots))
}

// issueTickets lets the programs evict the pairs that an earlier load of them has
// created since a time. A pair that gets a second ticket comes to no harm.
func (d *Datapath) issueTickets(since time.Duration) error {
	ifindexes := map[uint32]uint32{}
	if err := bpfmap.Each(d.IfindexSubnet, func(ifindex *uint32, pod *Endpoint) { ifindexes[pod.Endpoint] = *ifindex }); err != nil {
		return fmt.Errorf("read ifindex_subnet: %w", err)
	}
	var tickets []datapathCtTicket
	issue := func(key Flow, entry *CtEntry) {
		if entry.Direction == datapathFlowDirectionFLOW_REQUEST && entry.CreatedNs >= uint64(since) {
			tickets = append(tickets, datapathCtTicket{Key: key, Ifindex: ifindexes[key.Endpoint], Created: uint32(entry.CreatedNs)})
		}
	}
	if err := errors.Join(
		bpfmap.Each(d.PolicyCtMap, func(key *CtKey, entry *CtEntry) { issue(key.Flow(), entry) }),
		bpfmap.Each(d.PolicyCt6Map, func(key *Flow, entry *CtEntry) { issue(*key, entry) }),
	); err != nil {
		return fmt.Errorf("read conntrack: %w", err)
	}
	if _, err := runOn(d.CtEnqueue, tickets, int(datapathLimitMAX_RUN_TICKETS), nil); err != nil {
		return fmt.Errorf("run ct_enqueue: %w", err)
	}
	return nil
}
