package bpf

import (
	"cmp"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// replyWindow is how soon after a flow's start one in the other direction counts as its reply.
const replyWindow = 5 * time.Second

// clockSlack covers the coarse clock that the programs stamp entries by.
const clockSlack = 100 * time.Millisecond

// flowCount counts the pairs of old conntrack tables.
type flowCount struct {
	kept, dropped int
	// droppedOpen is the established TCP connections among the dropped.
	droppedOpen int
}

// pair is the two entries of a flow at one Pod.
type pair struct {
	key            Flow
	request, reply CtEntry
}

func (p *pair) lastSeen() uint64 { return max(p.request.LastSeenNs, p.reply.LastSeenNs) }

func (p *pair) isOpen() bool {
	return p.key.Proto == protoTCP && p.request.State == datapathCtStateCT_STATE_ESTABLISHED && p.request.Revoked == 0
}

// byPriority puts open connections first, and then what was used last.
func byPriority(a, b *pair) int {
	switch {
	case a.isOpen() == b.isOpen():
		return cmp.Compare(b.lastSeen(), a.lastSeen())
	case a.isOpen():
		return -1
	}
	return 1
}

// supersedes reports whether an old table's pair is better than the new table's
// entries for the same tuple.
func (p *pair) supersedes(request, reply CtEntry) bool {
	// The new programs met a reply before its pair was copied, and took it for a request.
	mistaken := request.Direction != p.request.Direction && request.CreatedNs > p.request.CreatedNs &&
		request.CreatedNs-p.request.CreatedNs < uint64(replyWindow)
	return mistaken || p.lastSeen() > max(request.LastSeenNs, reply.LastSeenNs)
}

// readPairs returns the whole pairs of an old table that were created since a time.
// Those that it has missed were created after the time that it returns.
func readPairs(from Pinned, since uint64) ([]*pair, uint64, error) {
	began, old := time.Now(), map[Flow]CtEntry{}
	var newest uint64
	if err := from.each(func(key, value []byte) error {
		if entry := decode[CtEntry](value); entry.CreatedNs >= since {
			old[FlowOf(key)], newest = entry, max(newest, entry.CreatedNs)
		}
		return nil
	}); err != nil {
		return nil, since, err
	}
	next := max(since, newest-min(newest, uint64(time.Since(began)+clockSlack)))

	var pairs []*pair
	for key, request := range old {
		if request.Direction != datapathFlowDirectionFLOW_REQUEST {
			continue
		}
		reply, ok := old[key.Twin()]
		if !ok {
			// The pair was being written while the table was read.
			reply = request
			reply.Direction, reply.Packets, reply.Bytes, reply.FlagsSeen = datapathFlowDirectionFLOW_REPLY, 0, 0, 0
		}
		pairs = append(pairs, &pair{key, request, reply})
	}
	return pairs, next, nil
}

// merge writes old pairs into the conntrack tables, the best first, for as long as they fit.
func (d *Datapath) merge(pairs []*pair) (count flowCount, err error) {
	if len(pairs) == 0 {
		return count, nil
	}
	room, err := d.conntrackRoom()
	if err != nil {
		return count, err
	}
	slices.SortFunc(pairs, byPriority)
	for _, p := range pairs {
		var request, reply CtEntry
		table, missing := d.tableOf(p.key), 0
		if table.Lookup(p.key.MapKey(), &request) != nil {
			missing++
		}
		if table.Lookup(p.key.Twin().MapKey(), &reply) != nil {
			missing++
		}
		var err error
		switch {
		case missing > room:
			err = syscall.E2BIG
		case missing > 0 || p.supersedes(request, reply):
			err = p.write(table)
		}
		switch {
		case err == nil:
			count.kept++
			room -= missing
		case !isFull(err):
			return count, err
		case p.isOpen():
			count.droppedOpen++
			fallthrough
		default:
			count.dropped++
		}
	}
	return count, nil
}

// conntrackRoom returns how many more entries fit. The size of policy_ct_map is for both tables together.
func (d *Datapath) conntrackRoom() (int, error) {
	room := int(d.PolicyCtMap.MaxEntries())
	for _, table := range []*ebpf.Map{d.PolicyCtMap, d.PolicyCt6Map} {
		for batch, err := range bpfmap.Batches(table) {
			if err != nil {
				return 0, err
			}
			room -= batch.Len
		}
	}
	return max(room, 0), nil
}

// tableOf returns the conntrack table of a flow's family.
func (d *Datapath) tableOf(f Flow) *ebpf.Map {
	if f.isIPv4() {
		return d.PolicyCtMap
	}
	return d.PolicyCt6Map
}

// write adds both entries or neither, as ct_install does.
func (p *pair) write(m *ebpf.Map) error {
	if err := m.Put(p.key.MapKey(), &p.request); err != nil {
		return err
	}
	err := m.Put(p.key.Twin().MapKey(), &p.reply)
	if err != nil {
		_ = m.Delete(p.key.MapKey()) // A lone entry would expire like any other.
	}
	return err
}

func isFull(err error) bool { return errors.Is(err, syscall.E2BIG) }
