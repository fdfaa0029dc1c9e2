// Package leader elects one of several processes through a Lease.
//
// client-go's election imports the whole clientset. That nearly doubles
// juneau-node, which runs on every node, for the sake of three requests.
package leader

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/juneau-top/juneau-top/internal/kube"
)

// The timings of Kubernetes' own controllers.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// Election is a contest for one Lease.
type Election struct {
	Namespace, Name string
	Log             *slog.Logger
	// Lead runs once for each term, and must return when, and only when, ctx ends.
	Lead func(ctx context.Context, term *Term)
	// Follow is called when another process is seen to lead.
	Follow func(holder string)
}

// Run stands for election until ctx ends, again after each lost term, and then
// gives up the Lease.
func (e Election) Run(ctx context.Context, config *rest.Config) error {
	config = rest.CopyConfig(config)
	// One hung request must not use up the time to renew.
	config.Timeout = renewDeadline / 2
	client, err := kube.NewClient(config)
	if err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("name this candidate: %w", err)
	}
	e.run(ctx, apiLease{client.For(kube.Leases), e.Namespace, e.Name}, host)
	return nil
}

func (e Election) run(ctx context.Context, lease store, host string) {
	for ctx.Err() == nil {
		term := &Term{lease: lease, holder: host + "_" + strings.ToLower(rand.Text()[:10])}
		if won, ok := e.stand(ctx, term); ok {
			e.serve(ctx, term, won)
		}
	}
}

// stand returns when the winning claim was sent, or false once ctx has ended.
func (e Election) stand(ctx context.Context, term *Term) (time.Time, bool) {
	for followed := ""; ; {
		sent := time.Now()
		holder, err := term.claim(ctx)
		switch {
		case err != nil && ctx.Err() == nil:
			e.Log.Warn("stand for election", "error", err)
		case holder == term.holder:
			return sent, true
		case holder != "" && holder != followed:
			followed = holder
			e.Follow(holder)
		}
		if !kube.Pause(ctx, retryPeriod) {
			return time.Time{}, false
		}
	}
}

// serve leads for as long as the Lease is renewed in time.
func (e Election) serve(ctx context.Context, term *Term, renewed time.Time) {
	leading, resign := context.WithCancel(ctx)
	overdue := time.AfterFunc(time.Until(renewed.Add(renewDeadline)), resign)
	defer overdue.Stop()
	done := make(chan struct{})
	go func() {
		defer close(done)
		e.Lead(leading, term)
	}()
	for kube.Pause(leading, retryPeriod) {
		sent := time.Now()
		switch holder, err := term.claim(leading); {
		case err != nil:
			e.Log.Warn("renew the Lease", "error", err)
		case holder == term.holder:
			overdue.Reset(time.Until(sent.Add(renewDeadline)))
		default:
			resign()
		}
	}
	resign()
	<-done
	if ctx.Err() != nil {
		if err := term.release(context.WithoutCancel(ctx)); err != nil {
			e.Log.Warn("give up the Lease", "error", err)
		}
	}
}
