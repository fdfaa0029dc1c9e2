//go:build linux

package recorder

import (
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

const (
	// The queue takes events and objects up to queueBytes of their encoding. Edits and spans have reservedBytes more.
	queueBytes, reservedBytes = 4 << 20, 2 << 20
	// recordBytes is what a record counts for besides its encoding.
	recordBytes = 64
	// rotatedBytes bounds the edits of an agent that has no store.
	rotatedBytes = 1 << 20
)

// queue holds the final records that the store does not have yet, oldest first. A slice
// of them stays valid, since none is ever overwritten.
type queue struct {
	records []history.Record
	bytes   int
	// gap covers the records that found no room, until a span tells of it. lost counts all that ever did.
	gap  *nodev1.Gap
	lost uint64
	// editGone is the time of the latest edit that has left the queue, or found no room.
	editGone int64
}

func sizeOf(r history.Record) int { return recordBytes + r.Size() }

// add appends a record and reports true, or counts it as lost.
func (q *queue) add(r history.Record) bool {
	limit, size, until := queueBytes, sizeOf(r), max(r.Time, r.Event.GetLastTime())+1
	if r.Edit != nil || r.Span != nil {
		limit += reservedBytes
	}
	if r.Span != nil {
		until = r.Span.Until
	}
	if q.bytes+size > limit {
		q.lose(r.Time, until, 1)
		q.editGone = max(q.editGone, r.Edit.GetTime())
		return false
	}
	q.records, q.bytes = append(q.records, r), q.bytes+size
	return true
}

// lose notes that records of a period will never reach the disk.
func (q *queue) lose(since, until int64, count uint64) {
	q.lost += count
	if gap := (&nodev1.Gap{Since: since, Until: until, Cause: nodev1.GapCause_GAP_CAUSE_DISK, Count: count}); q.gap == nil {
		q.gap = gap
	} else {
		widen(q.gap, gap)
	}
}

// rotate appends a record that no store will take, and drops the oldest to make room.
func (q *queue) rotate(r history.Record) {
	q.records, q.bytes = append(q.records, r), q.bytes+sizeOf(r)
	for q.bytes > rotatedBytes && len(q.records) > 1 {
		q.editGone, q.bytes, q.records = q.records[0].Time, q.bytes-sizeOf(q.records[0]), q.records[1:]
	}
}

// remove drops the oldest n records.
func (q *queue) remove(n int) {
	for _, r := range q.records[:n] {
		q.bytes, q.editGone = q.bytes-sizeOf(r), max(q.editGone, r.Edit.GetTime())
	}
	q.records = slices.Clone(q.records[n:])
}
