//go:build linux

package recorder

import (
	"context"
	"fmt"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/node/internal/store"
)

const (
	// Drafts are written every draftInterval. Many take longer, by pausePerDraft, up to maxDraftInterval.
	draftInterval, maxDraftInterval, pausePerDraft = 5 * time.Second, 30 * time.Second, 5 * time.Millisecond
	// restPerDraft spaces out the writes that must replace the drafts, so that many cannot take up a CPU.
	restPerDraft = 100 * time.Microsecond
	// With up to fewDrafts, they also go along with every other write.
	fewDrafts = 256
	// retryInterval is the pause after a write has failed.
	retryInterval = 3 * time.Second
	// stallTime is how long a write may take before the disk counts as hanging.
	stallTime = 5 * time.Second
)

// disk is how the store has fared.
type disk struct {
	// opened says that latest is known: the highest sequence number of a record that has left the queue.
	opened bool
	latest uint64
	// busySince is when the write in progress began, and err is why the last one failed.
	busySince time.Time
	err       error
	failedAt  time.Time
	// drafted is when drafts were last written, and drafts how many.
	drafted time.Time
	drafts  int
}

func (d *disk) hangs(now time.Time) bool {
	return !d.busySince.IsZero() && now.Sub(d.busySince) > stallTime
}

// keepWriting writes whenever it is woken, and a last time when stop is closed. What are
// drafts by then become final when the store is next opened.
func (r *Recorder) keepWriting(ctx context.Context, stop <-chan struct{}) {
	for {
		select {
		case <-r.due:
			if write, withDrafts := r.plan(time.Now()); write {
				r.write(ctx, time.Now(), withDrafts)
			}
		case <-stop:
			r.write(ctx, time.Now(), true)
			if err := r.cfg.Store.Close(); err != nil {
				r.cfg.Log.Error("close history", "error", err)
			}
			return
		}
	}
}

// plan reports whether there is reason to write now, and whether with the drafts.
func (r *Recorder) plan(now time.Time) (write, withDrafts bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, news := &r.disk, len(r.queue.records) > 0 || r.inForce != nil
	age, drafts := now.Sub(d.drafted), time.Duration(d.drafts)
	switch {
	case now.Sub(d.failedAt) < retryInterval:
		return false, false
	case r.staleDrafts || r.flowsFrom.Before(settledBy(now)):
		return age >= drafts*restPerDraft, true
	case age >= min(max(draftInterval, drafts*pausePerDraft), maxDraftInterval):
		return true, true
	}
	return news, d.drafts <= fewDrafts
}

// settledBy returns the start of the first minute whose sums are still drafts.
func settledBy(now time.Time) time.Time { return now.Add(-settleTime).Truncate(time.Minute) }

// write writes the queue, and perhaps the flows and the drafts.
func (r *Recorder) write(ctx context.Context, now time.Time, withDrafts bool) {
	var batch store.Batch
	r.mu.Lock()
	from, settled := r.flowsFrom, r.flowsFrom
	r.mu.Unlock()
	if withDrafts {
		if from.Before(settledBy(now)) {
			settled = settledBy(now)
		}
		batch.Final, batch.Drafts = r.cfg.Flows.Minutes(from, settled), r.cfg.Flows.Minutes(settled, endOfTime)
		r.objects.mentionFlows(batch.Final)
		r.objects.mentionFlows(batch.Drafts)
		r.recordObjects(now)
	}

	r.mu.Lock()
	if withDrafts {
		batch.Drafts = append(batch.Drafts, r.drafts(now)...)
	} else if r.staleDrafts {
		// A draft has just become final, and the store must not have it as both. The next write takes it.
		r.mu.Unlock()
		return
	}
	queued, failed := len(r.queue.records), r.disk.err != nil
	batch.Final, batch.InForce = slices.Concat(r.queue.records, batch.Final), r.inForce
	r.inForce, r.staleDrafts, r.disk.busySince = nil, false, time.Now()
	r.mu.Unlock()

	before := r.cfg.Store.Usage()
	err := r.open(ctx)
	if err == nil {
		err = r.cfg.Store.Write(ctx, batch)
	}
	usage := r.cfg.Store.Usage()
	if usage.Damaged != before.Damaged || usage.Latest < before.Latest {
		r.objects.forget()
	}
	if err != nil && !failed {
		r.cfg.Log.Error("write history", "error", err)
	} else if err == nil && failed {
		r.cfg.Log.Info("history is being written again")
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.disk.busySince, r.disk.err = (time.Time{}), err; err != nil {
		r.disk.failedAt, r.inForce, r.staleDrafts = now, merged(batch.InForce, r.inForce), true
		return
	}
	r.queue.remove(queued)
	r.disk.latest = usage.Latest
	if withDrafts {
		r.disk.drafted, r.disk.drafts = now, len(batch.Drafts)
		if r.flowsFrom.Before(settled) {
			r.flowsFrom = settled
		}
	}
}

// endOfTime is after every minute.
var endOfTime = time.Unix(1<<40, 0)

// open learns where the earlier agents' records end, unless that is known.
func (r *Recorder) open(ctx context.Context) error {
	r.mu.Lock()
	opened := r.disk.opened
	r.mu.Unlock()
	if opened {
		return nil
	}
	if _, _, err := r.cfg.Store.After(ctx, 0, 1); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.disk.opened {
		r.disk.opened, r.disk.latest = true, r.cfg.Store.Usage().Latest
	}
	return nil
}

// Report adds the state of the store to a status, if there is a store.
func (r *Recorder) Report(status *nodev1.StatusResponse) {
	if r.cfg.Store == nil {
		return
	}
	usage := r.cfg.Store.Usage()
	r.mu.Lock()
	defer r.mu.Unlock()
	hangs := r.disk.hangs(time.Now())
	status.History = &nodev1.HistoryUse{
		Since: usage.Since, Size: uint64(max(usage.Size, 0)), MaxSize: uint64(max(usage.MaxSize, 0)),
		Failing: hangs || r.disk.err != nil, Lost: r.queue.lost, Damaged: usage.Damaged,
	}
	warn := func(format string, args ...any) {
		status.Problems = append(status.Problems, &nodev1.Problem{Object: "history", Message: fmt.Sprintf(format, args...), Warning: true})
	}
	const waits = "is kept only in memory, while there is room: "
	if hangs {
		warn(waits+"its disk has not answered for %v", time.Since(r.disk.busySince).Round(time.Second))
	} else if r.disk.err != nil {
		warn(waits+"%v", r.disk.err)
	}
	if usage.Damaged > 0 {
		warn("began anew, after setting aside %s", text.Count(usage.Damaged, "damaged file"))
	}
}
