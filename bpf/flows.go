package bpf

import (
	"cmp"
	"errors"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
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
	key            CtKey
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

// merge copies the whole pairs that were created since a time, for as long as
// they fit. Those that it has missed were created after the time that it returns.
func (c *flowCount) merge(from, to Pinned, since uint64) (uint64, error) {
	began, old := time.Now(), map[CtKey]CtEntry{}
	var newest uint64
	if err := from.each(func(key, value []byte) error {
		if entry := decode[CtEntry](value); entry.CreatedNs >= since {
			old[decode[CtKey](key)], newest = entry, max(newest, entry.CreatedNs)
		}
		return nil
	}); err != nil {
		return since, err
	}
	next := max(since, newest-min(newest, uint64(time.Since(began)+clockSlack)))

	var pairs []*pair
	for key, request := range old {
		if request.Direction != datapathFlowDirectionFLOW_REQUEST {
			continue
		}
		reply, ok := old[Twin(key)]
		if !ok {
			// The pair was being written while the table was read.
			reply = request
			reply.Direction, reply.Packets, reply.Bytes, reply.FlagsSeen = datapathFlowDirectionFLOW_REPLY, 0, 0, 0
		}
		pairs = append(pairs, &pair{key, request, reply})
	}
	slices.SortFunc(pairs, byPriority)

	for _, p := range pairs {
		var (
			request, reply CtEntry
			err            error
		)
		twin := Twin(p.key)
		if to.Lookup(&p.key, &request) != nil || to.Lookup(&twin, &reply) != nil || p.supersedes(request, reply) {
			err = p.write(to.Map)
		}
		switch {
		case err == nil:
			c.kept++
		case !isFull(err):
			return since, err
		case p.isOpen():
			c.droppedOpen++
			fallthrough
		default:
			c.dropped++
		}
	}
	return next, nil
}

// write adds both entries or neither, as ct_install does.
func (p *pair) write(m *ebpf.Map) error {
	if err := m.Put(&p.key, &p.request); err != nil {
		return err
	}
	twin := Twin(p.key)
	err := m.Put(&twin, &p.reply)
	if err != nil {
		_ = m.Delete(&p.key) // A lone entry would expire like any other.
	}
	return err
}

// decode copies raw into a value. encoding/binary would be slow on a full table.
func decode[T CtKey | CtEntry](raw []byte) (value T) {
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value)), raw) //nolint:gosec // Both have the kernel's layout.
	return value
}

func isFull(err error) bool { return errors.Is(err, syscall.E2BIG) }
