package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// restFactor is how many times as long as it planned a mirror then waits. A plan
// reads every Pod, so a large and busy cluster would otherwise fill a CPU.
const restFactor = 4

// mirror keeps the slices and the status of one RemoteCluster, on a goroutine of its own.
type mirror struct {
	all *Mirrors
	// cluster is the latest version of the object. Nothing changes what it points to.
	cluster atomic.Pointer[v1alpha1.RemoteCluster]
	changed kube.Signal
	stop    context.CancelFunc

	// link is nil while there is no usable kubeconfig.
	link *link
	// checked is when the last check began, and trouble what it found.
	checked time.Time
	trouble outcome
	// synced is the last time that the slices were known to be current, and pods how many they hold.
	synced time.Time
	pods   int
	// reported is when the status was last written.
	reported time.Time
	// rest is the wait that the last plan has earned.
	rest time.Duration
}

// outcome is the content of the condition Ready.
type outcome struct {
	reason  v1alpha1.Reason
	message string
}

func outcomef(reason v1alpha1.Reason, format string, args ...any) outcome {
	// Part of the text comes from the other cluster, and may be of any length.
	return outcome{reason, fmt.Sprintf("%.1024s", fmt.Sprintf(format, args...))}
}

func (m *Mirrors) start(ctx context.Context, group *sync.WaitGroup, cluster *v1alpha1.RemoteCluster) *mirror {
	r := &mirror{all: m, changed: kube.NewSignal(), pods: int(cluster.Status.Pods)}
	r.cluster.Store(cluster)
	ctx, r.stop = context.WithCancel(ctx)
	group.Go(func() {
		defer r.hangUp()
		for ok := true; ok; ok = kube.Pause(ctx, r.rest) && m.await(ctx, r.changed) {
			cluster := r.cluster.Load()
			if err := r.report(ctx, cluster, r.sync(ctx, cluster)); err != nil && ctx.Err() == nil {
				m.log.Warn("write the status of a RemoteCluster", "name", cluster.Name, "error", err)
			}
		}
	})
	return r
}

// sync does one round of writes, and says how the mirror stands.
func (r *mirror) sync(ctx context.Context, cluster *v1alpha1.RemoteCluster) outcome {
	if _, report := convert.RemoteCluster(cluster); len(report.Errors) > 0 {
		return outcomef(v1alpha1.ReasonInvalid, "%s", report.Errors[0])
	}
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(cluster.Spec.NamespaceSelector, &metav1.LabelSelector{}))
	if err != nil {
		return outcomef(v1alpha1.ReasonInvalid, "spec.namespaceSelector: %v", err)
	}
	if time.Since(r.checked) >= r.all.check {
		r.checked = time.Now()
		r.trouble = r.check(ctx, cluster.Spec.KubeconfigSecret)
	}
	have, err := r.all.slicesOf(func(name string) bool { return name == cluster.Name })
	if err != nil {
		return failed(v1alpha1.ReasonIncomplete, "this cluster", err)
	}
	r.pods = 0
	for _, s := range have {
		r.pods += len(s.pods)
	}
	return r.update(ctx, cluster, selector, have)
}

// update makes the slices hold what the other cluster has now, as far as that is known.
func (r *mirror) update(ctx context.Context, cluster *v1alpha1.RemoteCluster, selector labels.Selector, have []*slice) outcome {
	away := r.trouble
	if r.link != nil {
		began := time.Now()
		namespaces, namespacesErr := r.link.namespaces.read()
		pods, podsErr := r.link.pods.read()
		if namespacesErr == nil && podsErr == nil {
			// What the watches tell is true even while a probe fails.
			want := choose(selector, namespaces, pods)
			if len(want.pods) > r.all.maxPods {
				want.onlyMirrored(have)
				away = cmp.Or(away, outcomef(v1alpha1.ReasonIncomplete, "it has over %d Pods, so no new one is mirrored: narrow spec.namespaceSelector", r.all.maxPods))
			}
			count, writes := len(want.pods), plan(cluster, have, want)
			r.rest = restFactor * time.Since(began)
			landed, err := r.all.write(ctx, writes)
			if err != nil {
				return outcomef(v1alpha1.ReasonIncomplete, "%v", err)
			}
			if r.pods = count; landed && away == (outcome{}) {
				r.synced = r.checked
			}
			return cmp.Or(away, r.flaw(cluster.Name, want.oversized))
		}
		away = cmp.Or(away, failed(v1alpha1.ReasonUnreachable, r.link.server, cmp.Or(podsErr, namespacesErr)))
	}
	// The last state holds, but a narrower selector need not wait for the other cluster.
	if _, err := r.all.write(ctx, emptied(have, func(s *slice) bool { return !selector.Matches(s.labels.decode()) })); err != nil {
		return outcomef(v1alpha1.ReasonIncomplete, "%v", err)
	}
	return away
}

// failed words the state of a feed that is not current.
func failed(reason v1alpha1.Reason, server string, err error) outcome {
	if errors.Is(err, errListing) {
		return outcome{v1alpha1.ReasonSyncing, err.Error()}
	}
	return outcomef(reason, "%s: %v", server, err)
}

// flaw says what keeps a current mirror from being ready, or that nothing does.
func (r *mirror) flaw(cluster string, oversized []string) outcome {
	if len(oversized) > 0 {
		return outcomef(v1alpha1.ReasonIncomplete, "Pod %s is left out (%d in all): its labels and ports take over %d KiB, or its namespace's labels over %d KiB",
			slices.Min(oversized), len(oversized), maxPodBytes>>10, maxLabelsBytes>>10)
	}
	if overlap := (*r.all.overlaps.Load())[cluster]; overlap != "" {
		return outcome{v1alpha1.ReasonOverlap, overlap}
	}
	return outcome{reason: v1alpha1.ReasonValid}
}

// check follows the Secret and probes the server. It returns the zero outcome only if there is a link, and its server answers.
func (r *mirror) check(ctx context.Context, secret string) outcome {
	if err := r.connect(ctx, secret); err != nil {
		r.hangUp()
		return outcomef(v1alpha1.ReasonNoKubeconfig, "Secret %s/%s: %v", install.Namespace, secret, err)
	}
	if err := r.link.probe(ctx, r.all.patience); err != nil {
		return outcomef(v1alpha1.ReasonUnreachable, "%s: %v", r.link.server, err)
	}
	return outcome{}
}

// connect makes the link use the Secret's kubeconfig.
func (r *mirror) connect(ctx context.Context, name string) error {
	var secret corev1.Secret
	err := r.all.client.For(kube.Secrets).Get().Namespace(install.Namespace).Resource(kube.Secrets.Name).Name(name).
		Timeout(r.all.patience).Do(ctx).Into(&secret)
	switch {
	case apierrors.IsNotFound(err):
		return errors.New("it does not exist")
	case err != nil && r.link != nil && !apierrors.IsForbidden(err):
		// A fault of this cluster is no reason to list the other one again.
		return nil
	case err != nil:
		return cause(err)
	}
	kubeconfig, err := kubeconfigIn(&secret)
	if err == nil && (r.link == nil || !bytes.Equal(kubeconfig, r.link.kubeconfig)) {
		r.hangUp()
		r.link, err = dial(ctx, kubeconfig, r.changed.Send)
	}
	return err
}

func (r *mirror) hangUp() {
	if r.link != nil {
		r.link.close()
		r.link = nil
	}
}

// report writes the status if it has news. Every agent reads each write, so
// the time alone waits for the heartbeat, and the count for the next check.
func (r *mirror) report(ctx context.Context, cluster *v1alpha1.RemoteCluster, o outcome) error {
	next := cluster.DeepCopy()
	status := &next.Status
	if o.reason == v1alpha1.ReasonSyncing && meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady) {
		// A new leader or a new token is no outage. If the list takes long, the age shows it.
		return nil
	}
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: string(o.reason), Message: o.message, ObservedGeneration: cluster.Generation}
	if o.reason == v1alpha1.ReasonValid {
		ready.Status = metav1.ConditionTrue
	}
	turned := meta.SetStatusCondition(&status.Conditions, ready)
	due := int(status.Pods) != r.pods && r.checked.After(r.reported)
	status.Pods = int32(r.pods)
	if synced := metav1.NewTime(r.synced).Rfc3339Copy(); !r.synced.IsZero() {
		due = due || status.SyncedAt == nil || synced.Sub(status.SyncedAt.Time).Abs() >= r.all.heartbeat
		status.SyncedAt = &synced
	}
	if !turned && !due {
		return nil
	}
	r.reported = time.Now()
	err := r.all.client.For(kube.RemoteClusters).Put().Resource(kube.RemoteClusters.Name).Name(next.Name).SubResource("status").
		Timeout(requestTimeout).Body(next).Do(ctx).Error()
	switch {
	case outdated(err):
		return nil
	case err == nil && turned:
		r.all.log.Info("wrote status", "object", "RemoteCluster/"+next.Name, "reason", o.reason, "message", o.message)
	}
	return err
}
