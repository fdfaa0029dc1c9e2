//go:build linux

package node

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/node/internal/source"
)

// settle is how long a change waits for others to share its epoch.
const settle = 15 * time.Millisecond

// arrival is an update, and when it reached the agent.
type arrival struct {
	source.Update

	at time.Time
}

func (a *agent) enqueue(update source.Update) {
	if a.cfg.Observe {
		// deploy/observe installs no CRD, so their absence is no news.
		update.Problems = slices.DeleteFunc(slices.Clone(update.Problems), source.Problem.IsMissingCRD)
	}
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
	var (
		complete bool
		latest   source.Update
	)
	for a.awaitChange(ctx) {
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
				a.Enforcer.PutBy(object, update.Managers[object.Ref()])
			}
			a.noteLives(update.Lives)
		}
		if len(updates) > 0 {
			latest.Revision, latest.Problems = updates[len(updates)-1].Revision, updates[len(updates)-1].Problems
		}
		wasSynced := a.Enforcer.State().Synced
		if complete {
			a.noteListing(a.Enforcer.SyncInterfaces(&a.interfaces))
		}
		applied := latest
		switch {
		case wasSynced:
			a.noteDelays(updates)
		case a.Enforcer.State().Synced:
			started()
		default:
			applied.Revision = "" // none is in force yet
			if err := a.Epochs.FollowMode(); err != nil {
				a.cfg.Log.Error("read the mode", "error", err)
			}
		}
		a.noteApplied(ctx, applied)
	}
}

// noteLives tells the directory when Pods began and ended, so that it can name their earlier events.
func (a *agent) noteLives(lives []source.Life) {
	for _, life := range lives {
		if life.Finished.IsZero() {
			a.Enforcer.Names().NoteCreation(life.Pod.Name, life.Created, time.Now())
		} else {
			a.Enforcer.Names().NoteFinished(life.Pod, life.Created, life.Finished, time.Now())
		}
	}
}

// noteListing records whether the interfaces could be listed, for status and /readyz.
func (a *agent) noteListing(err error) {
	if err == nil {
		a.listErr.Store(nil)
		return
	}
	err = fmt.Errorf("new Pods are not enforced, since their veths cannot be found: %w", err)
	if a.listErr.Swap(&err) == nil {
		a.cfg.Log.Error(err.Error())
	}
}

// awaitChange waits for a change and for others to join it. It reports false once ctx has ended.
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
	old := a.applied.Swap(&update)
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

// inputs returns the revision in force, and what is wrong with the objects, the interfaces or the probes.
func (a *agent) inputs() (string, []source.Problem) {
	update := a.applied.Load()
	problems := slices.Concat(update.Problems, a.probeProblems())
	if err := a.listErr.Load(); err != nil {
		return update.Revision, append([]source.Problem{{Where: "Node/" + a.cfg.Node, Message: (*err).Error()}}, problems...)
	}
	return update.Revision, problems
}
