// Package controller gives Vpcs their ids and overlay Pods their addresses, mirrors the
// Pods of other clusters, and says in conditions what is ready and what is not.
package controller

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/juneau-top/juneau-top/internal/kube"
)

const (
	requestTimeout = time.Minute
	// writers bounds the load on the API server, in place of a rate.
	writers = 8

	firstRetry, lastRetry = 250 * time.Millisecond, 15 * time.Second
)

// Term is one unbroken time as the leader.
type Term interface {
	// Holder is a name that no other term has.
	Holder() string
	// Confirm returns nil only if no later term had begun when it was called.
	Confirm(context.Context) error
}

// Controller writes the status of a cluster's objects.
type Controller struct {
	client *kube.Client
	log    *slog.Logger
}

// New does not contact the server.
func New(config *rest.Config, log *slog.Logger) (*Controller, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	client, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	return &Controller{client, log}, nil
}

// Lead works until ctx ends, and retries whatever fails. It calls listed once it
// has read every object. Nothing is kept from one term to the next.
func (c *Controller) Lead(ctx context.Context, term Term, listed func()) {
	var group sync.WaitGroup
	defer group.Wait()
	w := newWatcher(c.client)
	if !w.start(ctx, &group) {
		return
	}
	listed()
	c.log.Info("leading", "holder", term.Holder())
	group.Go(func() { c.keepPeers(ctx, term, w) })

	// The API server validates a whole object to write its status, which takes
	// seconds for the largest. No Pod waits behind that.
	judged := &writer{Controller: c, term: term}
	group.Go(func() {
		c.repeat(ctx, w.policyChanged, func() error {
			v := w.view()
			return errors.Join(c.createMissing(ctx, v), judged.apply(ctx, v.judge()))
		})
	})
	planned, planner := &writer{Controller: c, term: term}, newPlanner(term.Holder(), w.view())
	c.repeat(ctx, w.anyChanged, func() error { return planned.apply(ctx, planner.plan(w.view())) })
}

// KeepToken creates the agents' token whenever it is missing, until ctx ends. It needs
// no CRD, and no election, since of two creations one fails. It calls listed as Lead does.
func (c *Controller) KeepToken(ctx context.Context, listed func()) {
	var group sync.WaitGroup
	defer group.Wait()
	if w := newTokenWatcher(c.client); w.start(ctx, &group) {
		listed()
		c.repeat(ctx, w.anyChanged, func() error { return c.createToken(ctx, w.view()) })
	}
}

// repeat runs pass now, after each change, and some time after it fails.
func (c *Controller) repeat(ctx context.Context, changed <-chan struct{}, pass func() error) {
	for delay := firstRetry; ; {
		var retry <-chan time.Time
		if err := pass(); err == nil {
			delay = firstRetry
		} else if ctx.Err() == nil {
			c.log.Warn("will retry", "in", delay, "error", err)
			retry, delay = time.After(delay), min(2*delay, lastRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		}
	}
}

// writer applies successive lists of changes, each change once.
type writer struct {
	*Controller
	term Term
	// past holds the revisions that the view shows and the API server no longer has.
	past map[revision]bool
}

func (w *writer) apply(ctx context.Context, changes []change) error {
	past := map[revision]bool{}
	changes = slices.DeleteFunc(changes, func(c change) bool {
		past[c.revision()] = w.past[c.revision()]
		return past[c.revision()]
	})
	w.past = past
	// A leader that was frozen does not know that it is deposed. Asking after the
	// view was taken proves that a successor lists these revisions or later ones.
	if slices.ContainsFunc(changes, change.allocates) {
		if err := w.term.Confirm(ctx); err != nil {
			return err
		}
	}
	var group errgroup.Group
	var mu sync.Mutex
	group.SetLimit(writers)
	for _, c := range changes {
		group.Go(func() error {
			err := w.write(ctx, c)
			mu.Lock()
			defer mu.Unlock()
			past[c.revision()] = err == nil
			return err
		})
	}
	return group.Wait()
}
