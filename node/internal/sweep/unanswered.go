//go:build linux

package sweep

import (
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// waitWatch finds the flows whose SYN was neither answered nor repeated. The programs
// count the waiting flows by the second in which they began, so it scans the table
// only when a past second has some left. The zero value is ready.
type waitWatch struct {
	// settled is what each second's count was after a scan. It is not always
	// zero, since a pair may be evicted or replaced while it waits.
	settled [len(bpf.OutcomeTotals{}.Waiting)]int64
	// due spaces out the scans of a large table.
	due time.Time
}

// check reports the overdue flows, if there are any.
func (w *waitWatch) check(s *Sweeper) error {
	if time.Now().Before(w.due) {
		return nil
	}
	now := bpfmap.Now()
	if changed, err := w.update(s.dp, now); err != nil || !changed {
		return err
	}
	var overdue keys
	count, err := s.scan(func(k key, entry *bpf.CtEntry) {
		if bpf.Overdue(entry, now) {
			overdue.add(k)
		}
	})
	if err != nil {
		return err
	}
	w.due = time.Now().Add(time.Duration(count.Entries) * pausePerEntry)
	if err := overdue.reportOverdue(s.dp); err != nil {
		return err
	}
	_, err = w.update(s.dp, now)
	return err
}

// update takes over the counts of the seconds whose flows were all overdue at
// a time, and reports whether any of them has changed.
func (w *waitWatch) update(dp *bpf.Datapath, now time.Duration) (changed bool, err error) {
	totals, err := dp.ReadOutcomes()
	if err != nil {
		return false, err
	}
	// The other half of the counts is for the latest seconds, and for those that begin during a scan.
	last := int((now-bpf.AnswerTimeout)/time.Second) - 1
	for second := max(0, last-len(w.settled)/2); second <= last; second++ {
		i := second % len(w.settled)
		changed = changed || totals.Waiting[i] != w.settled[i]
		w.settled[i] = totals.Waiting[i]
	}
	return changed, nil
}
