package clickhouse

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event/history"
)

const (
	// batchRecords bounds an insert, and with it the agent's memory.
	batchRecords = 4000
	// batchDays bounds the partitions of an insert. The server refuses more than 100.
	batchDays = 32
	// settleTime is how long after a minute's end the store has all of its sums.
	settleTime = 20 * time.Second
)

// position is how far the records of one store have been sent.
type position struct {
	store uint64
	// The server has every record up to acknowledged but for held, and has had some up to highest.
	acknowledged, highest uint64
	// held is the latest span, until the sums of its minute have been sent. It would vouch for them too early.
	held history.Record
	// time is the latest of the records' times.
	time int64
	// runSince and runUntil are the ends of the latest run of spans.
	runSince, runUntil int64
}

// batch is the body of one insert, and the position after it.
type batch struct {
	position

	node string
	now  time.Time
	// firstDay is the oldest that is worth sending.
	firstDay int64
	// shared is the start of each line.
	shared string

	gzipped bytes.Buffer
	// out is nil until the first row, since it takes a megabyte.
	out *gzip.Writer
	err error
	// days are those that the rows are of.
	days         map[int64]bool
	sent, missed uint64
}

func newBatch(cfg SenderConfig, at position, now time.Time) *batch {
	b := &batch{position: at, node: cfg.Node, now: now, days: map[int64]bool{}}
	if cfg.Retention > 0 {
		b.firstDay = dayOf(now.Add(-cfg.Retention).UnixNano())
	}
	if at.held.Span != nil {
		at.acknowledged = at.held.Sequence - 1
	}
	b.shared = fmt.Sprintf("%s\t%s\t%d\t%d", escaper.Replace(cfg.Cluster), escaper.Replace(cfg.Node), at.store, at.acknowledged)
	return b
}

// pack takes as many of the records as fit, and reports whether the store may have more.
func (b *batch) pack(records []history.Record) (more bool, err error) {
	size := 0
	for _, record := range records {
		size += record.Size()
	}
	more = len(records) == batchRecords || size >= history.BatchBytes
	for _, record := range records {
		if len(b.days) >= batchDays {
			more = true
			break
		}
		if dayOf(record.Time) >= b.firstDay {
			b.add(record)
		}
		b.acknowledged, b.highest, b.time = record.Sequence, max(b.highest, record.Sequence), max(b.time, record.Time)
	}
	// A span that ends within a minute is the last of its agent, and nothing follows it.
	if span := b.held.Span; span != nil && !more && (span.Until%int64(time.Minute) != 0 || b.now.Sub(time.Unix(0, span.Until)).Abs() > settleTime) {
		b.release()
	}
	if b.out == nil || b.err != nil {
		return more, b.err
	}
	return more, b.out.Close()
}

// add takes the next record, and notes a gap if some before it have left the store.
func (b *batch) add(record history.Record) {
	if b.highest > 0 && record.Sequence > b.highest+1 {
		// A record is written up to two spans after its time, so its neighbours tell only roughly when it was.
		const slack = int64(2 * history.MaxSpan)
		gap := &nodev1.Gap{
			Since: min(b.time, record.Time) - slack, Until: min(max(b.time, record.Time)+slack, b.now.UnixNano()),
			Cause: nodev1.GapCause_GAP_CAUSE_NOT_SENT, Count: record.Sequence - b.highest - 1,
		}
		b.missed += gap.GetCount()
		b.writeGaps(b.highest+1, gap.GetUntil(), gap.GetUntil(), gap)
	}
	if record.Span != nil {
		b.release()
		b.held = record
		return
	}
	b.write(rowOf(record, b.node))
	b.sent++
}

// release writes the span that is held, if any.
func (b *batch) release() {
	span := b.held
	if span.Span == nil {
		return
	}
	r := row{kind: spanRow, sequence: span.Sequence, time: span.Time, last: span.Span.Until}
	if r.time != b.runUntil || dayOf(r.time) != dayOf(b.runSince) {
		r.kind, b.runSince = startRow, r.time
	}
	r.first, b.runUntil, b.held = b.runSince, r.last, history.Record{}
	if len(span.Span.Gaps) > 0 {
		b.writeGaps(r.sequence, r.time, r.last, span.Span.Gaps...)
	}
	b.write(r)
	b.sent++
}

func (b *batch) writeGaps(sequence uint64, since, until int64, gaps ...*nodev1.Gap) {
	r := row{kind: gapRow, sequence: sequence, time: since, first: since, last: until, body: &nodev1.Coverage{Gaps: gaps}}
	for _, gap := range gaps {
		r.first = min(r.first, gap.GetSince())
	}
	b.write(r)
}

func (b *batch) write(r row) {
	if b.out == nil {
		b.out, _ = gzip.NewWriterLevel(&b.gzipped, gzip.BestSpeed) // Only a wrong level fails.
	}
	b.days[dayOf(r.time)] = true
	b.err = cmp.Or(b.err, r.write(b.out, b.shared))
}
