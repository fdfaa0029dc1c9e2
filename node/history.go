//go:build linux

package node

import (
	"cmp"
	"context"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/epoch"
	"github.com/juneau-top/juneau-top/node/internal/recorder"
	"github.com/juneau-top/juneau-top/node/internal/store"
)

// openHistory sets up the recorder, and the journal that gives it the edits. It touches no file.
func (a *agent) openHistory() {
	cfg := recorder.Config{Node: a.cfg.Node, Events: a.Pipeline, Flows: a.Flows, Epoch: a.Epochs.Current, Object: a.objectNamed, Log: a.cfg.Log}
	if a.cfg.History.Dir != "" {
		a.store = a.newStore()
		cfg.Store = a.store
	}
	a.Recorder = recorder.New(cfg)
	a.Epochs.Journal = epoch.NewJournal(a.cfg.Node, a.Recorder.Edited)
}

func (a *agent) newStore() *store.Store {
	return store.New(store.Config{Dir: a.cfg.History.Dir, MaxSize: int64(a.cfg.History.MiB) << 20, Log: a.cfg.Log})
}

// record writes history until ctx ends.
func (a *agent) record(ctx context.Context) {
	stored := func(context.Context) (epoch.InForce, error) { return nil, nil } //nolint:nilnil // Nothing was ever stored.
	if a.store != nil {
		stored = a.store.InForce
	}
	// It ends with ctx, but is not waited for: a disk that hangs must not keep the agent from stopping.
	go a.Epochs.Journal.Resume(ctx, stored)
	a.Recorder.Run(ctx)
}

// objectNamed returns the Pod NAMESPACE/NAME, also one that has just left, an External, or the Namespace NAME, or nil.
func (a *agent) objectNamed(name string) (object policy.Object) {
	a.Enforcer.View(func(m *policy.Model) {
		if namespace := m.Namespaces[name]; namespace != nil {
			object = namespace
		} else if ref, ok := policy.ExternalRef(name); ok {
			object = m.Get(ref)
		} else if pod := cmp.Or(m.Pods[policy.PodName(name)], a.Enforcer.Names().Left(policy.PodName(name))); pod != nil {
			object = pod
		}
	})
	return object
}
