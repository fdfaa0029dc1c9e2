package source

import (
	"context"
	"fmt"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	// pageSize bounds the unconverted objects in memory, where the server cannot
	// stream a list.
	pageSize = 500
	// The wait between attempts doubles from firstRetry to lastRetry, and jitter
	// adds up to as much again. It starts over after retryReset.
	firstRetry = 250 * time.Millisecond
	lastRetry  = 5 * time.Second
	retryReset = 2 * time.Minute
	// forbiddenRetry is the wait before an add-on that RBAC forbids is tried again, and crdWait
	// the longest wait for a missing CRD. Jitter adds up to as much again to both.
	forbiddenRetry = 30 * time.Second
	crdWait        = 5 * time.Minute
)

// feed keeps one kind of the mirror up to date. It is both ends of a reflector,
// the ListerWatcher and the store, so that it converts each object on arrival.
type feed struct {
	*cluster
	kind
	mirror *mirror
	// watched is set once a watch has begun.
	watched bool
	// refused is the refusal that every attempt has met since refusedSince, or empty.
	refused      string
	refusedSince time.Time
	// serverWasReady is set if the server has called itself ready since then.
	serverWasReady bool
	// missing and barred say why the last attempt left the node without the kind: the server
	// does not have it, or RBAC forbids it. They choose how to wait for the next.
	missing, barred bool
	// crdSince is when the wait for a missing CRD found it, or zero. It may serve no version that the agent knows.
	crdSince time.Time
	// forbidden is set if RBAC refused the last request for an add-on, be it installed or not.
	forbidden bool
}

var _ cache.TransformingStore = (*feed)(nil)

func (f *feed) run(ctx context.Context) {
	backoff := wait.Backoff{Duration: firstRetry, Cap: lastRetry, Factor: 2, Jitter: 1, Steps: math.MaxInt32}
	reflector := cache.NewReflectorWithOptions(
		&cache.ListWatch{ListWithContextFunc: f.list, WatchFuncWithContext: f.watch}, nil, f,
		cache.ReflectorOptions{Name: f.resource.String(), TypeDescription: string(f.name), Backoff: &backoff, Clock: impatientClock{done: ctx.Done()}},
	)
	// The reflector's own loop would log an error for each attempt, where a
	// Problem says it once.
	delay := backoff.DelayWithReset(clock.RealClock{}, retryReset)
	for ctx.Err() == nil {
		f.missing, f.barred = false, false
		if err := reflector.ListAndWatchWithContext(ctx); err != nil {
			f.log.DebugContext(ctx, "list and watch", "resource", f.resource, "error", err)
		}
		pause := delay()
		switch {
		case f.barred:
			pause = wait.Jitter(forbiddenRetry, 1)
		case f.missing && f.awaitCRD(ctx):
			delay = backoff.DelayWithReset(clock.RealClock{}, retryReset)
			pause = delay()
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// awaitCRD waits for the kind's CRD, so that the nodes of a cluster without it need not keep
// asking for its objects. It reports whether the CRD has just come, and returns at once if it cannot watch.
func (f *feed) awaitCRD(ctx context.Context) bool {
	timeout := wait.Jitter(crdWait, 1)
	ctx, cancel := context.WithTimeout(ctx, timeout+patience)
	defer cancel()
	exists, err := f.client.AwaitCRD(ctx, f.resource, timeout)
	if err != nil {
		f.log.DebugContext(ctx, "watch the CRD", "resource", f.resource, "error", err)
	}
	switch {
	case !exists:
		f.crdSince = time.Time{}
	case f.crdSince.IsZero():
		f.crdSince = time.Now()
		return true
	}
	return false
}

// request asks for the kind in each of its versions, until the server has one.
func request[T any](ctx context.Context, f *feed, ask func(kube.Resource) (T, error)) (answer T, err error) {
	answered, forbidden := f.await(ctx), false
	for _, version := range append([]kube.Resource{f.resource}, f.older...) {
		answer, err = ask(version)
		// RBAC refuses before the server looks for the resource.
		if version.AddOn() && apierrors.IsForbidden(err) {
			forbidden = true
			if served, unknown := f.client.Serves(ctx, version); !served && unknown == nil {
				err = apierrors.NewNotFound(schema.GroupResource{Group: version.Group, Resource: version.Name}, "")
			}
		}
		if !apierrors.IsNotFound(err) {
			break
		}
	}
	answered()
	f.forbidden = forbidden
	return answer, err
}

// impatientClock ends every wait once done is closed. While it retries a streamed
// list the reflector ignores its context, which would hold up the agent's exit.
type impatientClock struct {
	clock.RealClock
	done <-chan struct{}
}

func (c impatientClock) After(d time.Duration) <-chan time.Time {
	over := make(chan time.Time, 1)
	go func() {
		select {
		case <-c.done:
		case <-time.After(d):
		}
		over <- time.Now()
	}()
	return over
}

// list returns entries. It ignores the reflector's options, whose resource
// version would have the server answer with everything in one page.
func (f *feed) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &metav1.List{}
	for {
		page, err := request(ctx, f, func(version kube.Resource) (runtime.Object, error) {
			return f.client.List(ctx, version, metav1.NamespaceAll, metav1.ListOptions{Limit: pageSize, Continue: all.Continue})
		})
		if err == nil {
			err = f.addPage(all, page)
		}
		if err != nil {
			f.fail(ctx, err)
			return nil, err
		}
		if all.Continue == "" {
			return all, nil
		}
	}
}

func (f *feed) addPage(all *metav1.List, page runtime.Object) error {
	position, err := meta.ListAccessor(page)
	if err != nil {
		return err
	}
	all.ResourceVersion, all.Continue = position.GetResourceVersion(), position.GetContinue()
	return meta.EachListItem(page, func(item runtime.Object) error {
		e, err := f.entry(item)
		all.Items = append(all.Items, runtime.RawExtension{Object: e})
		return err
	})
}

func (f *feed) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w, err := request(ctx, f, func(version kube.Resource) (watch.Interface, error) {
		return f.client.Watch(ctx, version, metav1.NamespaceAll, options)
	})
	switch {
	case options.SendInitialEvents != nil && (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)):
		// The server cannot stream a list, so the reflector asks for pages next.
	case err != nil:
		f.fail(ctx, err)
	case kube.Unanswered(w):
		f.fail(ctx, kube.ErrNoAnswer)
	default:
		// A list that works is not enough: the watch may still be forbidden.
		f.watched, f.refused, f.barred, f.crdSince = true, "", false, time.Time{}
		f.mirror.setFailure(f.name, Problem{})
	}
	return w, err
}

// entry converts an object of a list, and passes a converted one through.
func (f *feed) entry(item any) (entry, error) {
	if converted, ok := item.(entry); ok {
		return converted, nil
	}
	awaitCollector()
	r, err := f.record(item)
	if err != nil {
		return nil, err
	}
	return r.shrink(), nil
}

// record converts an object from the server.
func (f *feed) record(item any) (*record, error) {
	object, _ := item.(runtime.Object)
	r, ok := f.read(object)
	metadata, err := meta.Accessor(item)
	if !ok || err != nil {
		return nil, fmt.Errorf("got a %T among %s", item, f.resource)
	}
	r.ref, r.created = f.ref(metadata), seconds(metadata.GetCreationTimestamp())
	_, r.written = lastWrite(metadata)
	f.mirror.share(r)
	return r, nil
}

func (f *feed) ref(object metav1.Object) policy.Ref {
	return policy.Ref{Kind: f.name, Namespace: object.GetNamespace(), Name: object.GetName()}
}

// Transformer converts the objects of a streamed list, which the reflector
// holds back until the last has come.
func (f *feed) Transformer() cache.TransformFunc {
	return func(item any) (any, error) { return f.entry(item) }
}

// Replace implements cache.ReflectorStore.
func (f *feed) Replace(items []any, revision string) error {
	entries := make([]entry, len(items))
	for i, item := range items {
		var err error
		if entries[i], err = f.entry(item); err != nil {
			return err
		}
	}
	f.mirror.replace(f.name, entries, revision)
	return nil
}

// Add implements cache.ReflectorStore.
func (f *feed) Add(item any) error { return f.Update(item) }

// Update implements cache.ReflectorStore.
func (f *feed) Update(item any) error {
	metadata, err := meta.Accessor(item)
	if err != nil {
		return err
	}
	r, err := f.record(item)
	if err != nil {
		return err
	}
	manager, _ := lastWrite(metadata)
	f.mirror.change(r, manager, metadata.GetResourceVersion())
	return nil
}

// Delete implements cache.ReflectorStore.
func (f *feed) Delete(item any) error {
	metadata, err := meta.Accessor(item)
	if err != nil {
		return err
	}
	f.mirror.change(&record{ref: f.ref(metadata)}, "", metadata.GetResourceVersion())
	return nil
}

// Resync implements cache.ReflectorStore.
func (f *feed) Resync() error { return nil }
