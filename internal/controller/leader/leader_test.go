package leader

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
)

// contest is a Lease in memory, and the number of candidates that lead by it.
type contest struct {
	t       *testing.T
	mu      sync.Mutex
	lease   coordinationv1.Lease
	leaders atomic.Int32
}

type candidate struct {
	*contest
	cutOff, leads atomic.Bool
	stop          func()
}

func (c *candidate) read(context.Context) (*coordinationv1.Lease, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cutOff.Load() {
		return nil, errors.New("unreachable")
	}
	return c.lease.DeepCopy(), nil
}

func (c *candidate) write(_ context.Context, lease *coordinationv1.Lease) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if lease.ResourceVersion != c.lease.ResourceVersion {
		return errors.New("conflict")
	}
	c.lease = *lease.DeepCopy()
	c.lease.ResourceVersion += "+"
	return nil
}

func (c *contest) join() *candidate {
	ctx, stop := context.WithCancel(c.t.Context())
	me := &candidate{contest: c, stop: stop}
	go Election{Log: slog.New(slog.DiscardHandler), Follow: func(string) {}, Lead: func(ctx context.Context, _ *Term) {
		if c.leaders.Add(1) > 1 {
			c.t.Error("two candidates lead at once")
		}
		me.leads.Store(true)
		<-ctx.Done()
		me.leads.Store(false)
		c.leaders.Add(-1)
	}}.run(ctx, me, "host")
	synctest.Wait()
	return me
}

func TestOneCandidateLeadsAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &contest{t: t}
		first, second := c.join(), c.join()
		after := func(d time.Duration, leader *candidate, why string) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			if !leader.leads.Load() {
				t.Fatal(why)
			}
		}
		after(time.Minute, first, "a leader that renews was replaced")
		first.cutOff.Store(true)
		after(leaseDuration+3*retryPeriod, second, "a leader that is cut off was not replaced")
		first.cutOff.Store(false)
		after(time.Minute, second, "the old leader took the Lease back")
		second.stop()
		after(2*retryPeriod, first, "a stopped leader did not hand over")
	})
}
