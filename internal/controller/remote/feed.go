package remote

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/pager"

	"github.com/juneau-top/juneau-top/internal/kube"
)

const (
	// pageSize bounds the whole objects in memory during a list.
	pageSize = 500
	// watchTime is how long the server is asked to keep one watch open, and watchGrace how late it may end it.
	// A watch that has gone dead looks like a quiet one until both have passed, so they bound the error of an age.
	watchTime, watchGrace = time.Minute, 15 * time.Second

	firstRetry, lastRetry = 250 * time.Millisecond, 8 * time.Second
)

// errListing is the state of a feed that has met no failure and is not current yet.
var errListing = errors.New("its Pods are being listed")

type object interface {
	metav1.Object
	runtime.Object
}

// feed keeps a digest of each object of a resource. It can tell whether they are current, which
// client-go's Reflector cannot: that hides a watch's error events, and waits for ever on a dead one.
type feed[O object, D comparable] struct {
	client   *kube.Client
	resource kube.Resource
	// fields is a field selector, or is empty.
	fields string
	// digest returns the zero value for an object that is not to be kept.
	digest func(O) D
	// changed is called after a digest or the feed's state has changed. It must not block.
	changed func()

	mu    sync.Mutex
	items map[types.NamespacedName]D
	// watching is set while items follows the server. Otherwise failure says why not, or is nil.
	watching bool
	failure  error
}

// state returns nil if the feed is current, and otherwise why it is not.
func (f *feed[O, D]) state() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.watching && f.failure == nil {
		return errListing
	}
	return f.failure
}

// read returns a copy of the digests, or the error of state.
func (f *feed[O, D]) read() (map[types.NamespacedName]D, error) {
	if err := f.state(); err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.items), nil
}

// run follows the resource until ctx ends. It lists again after any failure,
// since a server that comes back from a backup has other versions.
func (f *feed[O, D]) run(ctx context.Context) {
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		began := time.Now()
		version, err := f.list(ctx)
		for err == nil {
			version, err = f.watch(ctx, version)
		}
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
			f.setState(false, nil)
		} else {
			f.setState(false, fmt.Errorf("list and watch %s: %w", f.resource, cause(err)))
		}
		if time.Since(began) > watchTime {
			delay = firstRetry
		}
		if !kube.Pause(ctx, wait.Jitter(delay, 0.25)) {
			return
		}
	}
}

func (f *feed[O, D]) setState(watching bool, failure error) {
	f.mu.Lock()
	f.watching, f.failure = watching, failure
	f.mu.Unlock()
	f.changed()
}

// list replaces the digests once it has the last page, and returns the version to watch from.
func (f *feed[O, D]) list(ctx context.Context) (string, error) {
	items, version := map[types.NamespacedName]D{}, ""
	pages := pager.ListPager{PageSize: pageSize, PageFn: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		page, err := f.client.List(ctx, f.resource, metav1.NamespaceAll, options)
		if position, ok := page.(metav1.ListInterface); ok {
			version = position.GetResourceVersion()
		}
		return page, err
	}}
	if err := pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: f.fields}, func(item runtime.Object) error {
		o, err := typed[O](item)
		if err == nil {
			put(items, o, f.digest(o))
		}
		return err
	}); err != nil {
		return "", err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.items = items
	return version, nil
}

// watch applies changes until the server ends the watch, and returns the version to go on from.
func (f *feed[O, D]) watch(ctx context.Context, version string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, watchTime+watchGrace)
	defer cancel()
	w, err := f.client.Watch(ctx, f.resource, metav1.NamespaceAll, metav1.ListOptions{
		FieldSelector: f.fields, ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(watchTime.Seconds())),
	})
	if err != nil {
		return "", err
	}
	defer w.Stop()
	if kube.Unanswered(w) {
		return "", kube.ErrNoAnswer
	}
	f.setState(true, nil)
	for event := range w.ResultChan() {
		if event.Type == watch.Error {
			return "", apierrors.FromObject(event.Object)
		}
		o, err := typed[O](event.Object)
		if err != nil {
			return "", err
		}
		if version = o.GetResourceVersion(); event.Type != watch.Bookmark {
			f.note(o, event.Type != watch.Deleted)
		}
	}
	// A server that ends every watch at once is not asked in a tight loop.
	kube.Pause(ctx, firstRetry)
	return version, ctx.Err()
}

func (f *feed[O, D]) note(o O, exists bool) {
	var digest D
	if exists {
		digest = f.digest(o)
	}
	f.mu.Lock()
	changed := put(f.items, o, digest)
	f.mu.Unlock()
	if changed {
		f.changed()
	}
}

// put stores an object's digest, or removes it given the zero value. It reports whether that was a change.
func put[D comparable](items map[types.NamespacedName]D, o object, digest D) bool {
	var none D
	key := types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
	old := items[key]
	if items[key] = digest; digest == none {
		delete(items, key)
	}
	return digest != old
}

func typed[O object](item runtime.Object) (O, error) {
	o, ok := item.(O)
	if !ok {
		return o, fmt.Errorf("the server sent a %T", item)
	}
	return o, nil
}

// cause strips a request's URL from an error, since it differs from one attempt to the next.
func cause(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return kube.ErrNoAnswer
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err
	}
	return err
}
