// Package remote mirrors the Pods of each RemoteCluster into RemotePodSlices, so
// that agents never talk to another cluster. While one is away, its slices stay.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/kube"
)

const (
	requestTimeout = time.Minute
	// writers bounds one cluster's load on the API server.
	writers = 4
)

// timing holds the periods of a mirror.
type timing struct {
	// window is the least time between two rounds of writes. The changes within it share them.
	window time.Duration
	// check is how often the Secret is read and the server is probed, and patience how long either may take.
	check, patience time.Duration
	// heartbeat is how often status.syncedAt is renewed.
	heartbeat time.Duration
}

// Mirrors keeps the slices and the status of every RemoteCluster.
type Mirrors struct {
	client *kube.Client
	log    *slog.Logger
	timing
	maxPods int

	clusters *feed[*v1alpha1.RemoteCluster, *v1alpha1.RemoteCluster]
	slices   *feed[*v1alpha1.RemotePodSlice, *slice]
	overlaps atomic.Pointer[map[string]string]
	changed  kube.Signal
}

// New returns the mirrors of the cluster that client reaches. It contacts no server.
func New(client *kube.Client, log *slog.Logger) *Mirrors {
	m := &Mirrors{
		client: client, log: log, changed: kube.NewSignal(), maxPods: maxPods,
		timing: timing{window: 500 * time.Millisecond, check: 5 * time.Second, patience: 5 * time.Second, heartbeat: 30 * time.Second},
	}
	m.clusters = &feed[*v1alpha1.RemoteCluster, *v1alpha1.RemoteCluster]{client: client, resource: kube.RemoteClusters, digest: (*v1alpha1.RemoteCluster).DeepCopy, changed: m.changed.Send}
	m.slices = &feed[*v1alpha1.RemotePodSlice, *slice]{client: client, resource: kube.RemotePodSlices, digest: digestSlice, changed: m.changed.Send}
	m.overlaps.Store(&map[string]string{})
	return m
}

// SetOverlaps says, by the name of a cluster, which of its addresses something else has. That goes into its status.
func (m *Mirrors) SetOverlaps(messages map[string]string) {
	if old := m.overlaps.Swap(&messages); !maps.Equal(*old, messages) {
		m.changed.Send()
	}
}

// Run mirrors until ctx ends, and retries whatever fails. Call it once.
func (m *Mirrors) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { m.clusters.run(ctx) })
	group.Go(func() { m.slices.run(ctx) })
	running := map[types.UID]*mirror{}
	var logged string
	for m.await(ctx, m.changed) {
		err := m.supervise(ctx, &group, running)
		if text := fmt.Sprint(err); text != logged && !errors.Is(err, errListing) && ctx.Err() == nil {
			if logged = text; err != nil {
				m.log.Warn("cannot follow RemoteClusters", "error", err)
			}
		}
	}
}

// await waits for a change or the next check, and then for the changes that follow it closely. It reports false once ctx has ended.
func (t timing) await(ctx context.Context, changed kube.Signal) bool {
	select {
	case <-ctx.Done():
	case <-changed:
	case <-time.After(t.check):
	}
	going := kube.Pause(ctx, t.window)
	select {
	case <-changed:
	default:
	}
	return going
}

// supervise gives each RemoteCluster a running mirror, and deletes the slices that belong to none.
func (m *Mirrors) supervise(ctx context.Context, group *sync.WaitGroup, running map[types.UID]*mirror) error {
	clusters, err := m.clusters.read()
	if err != nil {
		return err
	}
	maps.DeleteFunc(clusters, func(_ types.NamespacedName, c *v1alpha1.RemoteCluster) bool { return c.DeletionTimestamp != nil })
	for uid, r := range running {
		if c := clusters[types.NamespacedName{Name: r.cluster.Load().Name}]; c == nil || c.UID != uid {
			r.stop()
			delete(running, uid)
		}
	}
	for _, c := range clusters {
		if running[c.UID] == nil {
			running[c.UID] = m.start(ctx, group, c)
		}
		running[c.UID].cluster.Store(c)
		running[c.UID].changed.Send()
	}
	orphans, err := m.slicesOf(func(cluster string) bool { return clusters[types.NamespacedName{Name: cluster}] == nil })
	if err != nil {
		return err
	}
	_, err = m.write(ctx, emptied(orphans, func(*slice) bool { return true }))
	return err
}

// slicesOf returns the slices of some clusters, by name.
func (m *Mirrors) slicesOf(wanted func(cluster string) bool) ([]*slice, error) {
	all, err := m.slices.read()
	maps.DeleteFunc(all, func(_ types.NamespacedName, s *slice) bool { return !wanted(s.cluster) })
	return slices.SortedFunc(maps.Values(all), func(a, b *slice) int { return cmp.Compare(a.name, b.name) }), err
}

// write tries every one of the writes, and reports whether all have landed. Each names the version that it
// was planned on. Losing to a later one is no error, since that one's event leads to a new plan.
func (m *Mirrors) write(ctx context.Context, writes []*slice) (landed bool, err error) {
	var lost atomic.Bool
	var group errgroup.Group
	group.SetLimit(writers)
	for _, s := range writes {
		group.Go(func() error {
			request := m.client.For(kube.RemotePodSlices).Post()
			switch client := m.client.For(kube.RemotePodSlices); {
			case len(s.pods) == 0:
				request = client.Delete().Name(s.name).Body(&metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &s.version}})
			case s.version != "":
				request = client.Put().Name(s.name).Body(s.object())
			default:
				request = request.Body(s.object())
			}
			err := request.Resource(kube.RemotePodSlices.Name).Timeout(requestTimeout).Do(ctx).Error()
			if outdated(err) {
				lost.Store(true)
			} else if err != nil {
				return fmt.Errorf("write RemotePodSlice %s: %w", s.name, cause(err))
			}
			return nil
		})
	}
	err = group.Wait()
	return err == nil && !lost.Load(), err
}

func outdated(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}
