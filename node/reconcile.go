//go:build linux

package node

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/node/internal/source"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// settle is how long a change waits for others to share its epoch.
const settle = 15 * time.Millisecond

// arrival is an update, and when it reached the agent.
type arrival struct {
	source.Update

	at time.Time
}

func (a *agent) enqueue(update source.Update) {
	a.mu.Lock()
	a.pending = append(a.pending, arrival{update, time.Now()})
	a.mu.Unlock()
	a.nudge()
}

func (a *agent) nudge() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// reconcile enforces the updates until ctx ends. It changes nothing before the
// source has read every object, and calls started once those are in force.
func (a *agent) reconcile(ctx context.Context, started func()) {
	complete := false
	for a.awaitChange(ctx) {
		// Before the updates are taken, so that a failure leaves them pending.
		links, err := veth.List()
		addrs, addrErr := veth.LocalAddresses()
		if err := errors.Join(err, addrErr); err != nil {
			a.cfg.Log.Error("find the Pods' interfaces", "error", err)
			continue
		}
		a.mu.Lock()
		updates := a.pending
		a.pending = nil
		a.mu.Unlock()

		for _, update := range updates {
			complete = complete || update.Complete
			for _, ref := range update.Delete {
				a.Enforcer.Delete(ref)
			}
			for _, object := range update.Put {
				a.Enforcer.Put(object)
			}
		}
		if complete {
			first := !a.Enforcer.State().Synced
			a.Enforcer.SetLocalAddresses(addrs)
			a.Enforcer.Sync(links)
			if first {
				started()
			} else {
				a.noteDelays(updates)
			}
		} else if err := a.Epochs.FollowMode(); err != nil {
			a.cfg.Log.Error("read the mode", "error", err)
		}
		if len(updates) > 0 {
			a.noteApplied(ctx, updates[len(updates)-1].Update)
		}
	}
}

// awaitChange reports false once ctx has ended.
func (a *agent) awaitChange(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-a.wake:
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(settle):
	}
	select {
	case <-a.wake:
	default:
	}
	return true
}

func (a *agent) noteDelays(enforced []arrival) {
	for _, update := range enforced {
		if len(update.Put)+len(update.Delete) > 0 {
			a.metrics.Enforced(update.at)
		}
	}
}

func (a *agent) noteApplied(ctx context.Context, update source.Update) {
	old := a.applied.Swap(&source.Update{Revision: update.Revision, Problems: update.Problems})
	for _, p := range update.Problems {
		if slices.Contains(old.Problems, p) {
			continue
		}
		level := slog.LevelError
		if p.Warning {
			level = slog.LevelWarn
		}
		a.cfg.Log.Log(ctx, level, p.Message, "in", p.Where)
	}
}
