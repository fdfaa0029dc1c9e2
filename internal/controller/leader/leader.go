// Package leader elects one of several processes through a Lease. It stands
// apart because client-go's election brings the whole clientset into the build.
package leader

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"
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
	client, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("set up the client of Leases: %w", err)
	}
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("name this candidate: %w", err)
	}
	for ctx.Err() == nil {
		term := &Term{client.Leases(e.Namespace), e.Name, host + "_" + strings.ToLower(rand.Text()[:10])}
		if err := e.stand(ctx, client, term); err != nil {
			return err
		}
	}
	return nil
}

func (e Election) stand(ctx context.Context, client coordinationv1.LeasesGetter, term *Term) error {
	won := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: e.Namespace, Name: e.Name},
			Client:     client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: term.holder},
		},
		LeaseDuration:   leaseDuration,
		RenewDeadline:   renewDeadline,
		RetryPeriod:     retryPeriod,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) { won <- ctx },
			OnStoppedLeading: func() {},
			OnNewLeader: func(holder string) {
				if holder != term.holder && holder != "" {
					e.Follow(holder)
				}
			},
		},
	})
	if err != nil {
		return fmt.Errorf("set up the election: %w", err)
	}
	over := make(chan struct{})
	go func() {
		defer close(over)
		elector.Run(ctx)
	}()
	select {
	case leading := <-won:
		e.Lead(leading, term)
		<-over
	case <-over:
	}
	return nil
}

// Term is one unbroken time as the leader.
type Term struct {
	leases        coordinationv1.LeaseInterface
	lease, holder string
}

// Holder names the term. No other has the same name.
func (t *Term) Holder() string { return t.holder }

// Confirm asks the API server whether the term still lasts.
func (t *Term) Confirm(ctx context.Context) error {
	lease, err := t.leases.Get(ctx, t.lease, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read Lease %s: %w", t.lease, err)
	}
	if holder := ptr.Deref(lease.Spec.HolderIdentity, ""); holder != t.holder {
		return fmt.Errorf("the holder of Lease %s is now %q", t.lease, holder)
	}
	return nil
}
