package controller

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const kindSecret policy.Kind = "Secret"

// feed is an informer. Its store has all records, also those that do not matter.
type feed struct {
	cache.Controller
	store cache.Store
}

// watcher keeps the records that matter.
type watcher struct {
	client *kube.Client
	// anyChanged and policyChanged are sent when a record changes. The second ignores Pods.
	anyChanged, policyChanged kube.Signal
	// podChanged is sent when any Pod changes, also one that does not matter.
	podChanged kube.Signal

	// routing holds the feeds of NATGateways and RouteTables. Nothing waits for them, since
	// a cluster that was upgraded without its manifests lacks their CRDs.
	feeds, routing []feed
	// pods is the feed of the Pods.
	pods feed

	mu      sync.Mutex
	records map[policy.Ref]*record
	// routed is set once the routing feeds have listed.
	routed bool
}

func emptyWatcher(client *kube.Client) *watcher {
	return &watcher{
		client: client, records: map[policy.Ref]*record{},
		anyChanged: kube.NewSignal(), policyChanged: kube.NewSignal(), podChanged: kube.NewSignal(),
	}
}

// newTokenWatcher follows the token alone.
func newTokenWatcher(client *kube.Client) *watcher {
	w := emptyWatcher(client)
	w.feeds = append(w.feeds, follow(w, kube.Secrets, install.Namespace, "metadata.name="+install.TokenSecret, func(in *corev1.Secret) *record {
		return newRecord(kindSecret, &in.ObjectMeta, nil)
	}))
	return w
}

func newWatcher(client *kube.Client) *watcher {
	w := newTokenWatcher(client)
	w.pods = follow(w, kube.Pods, metav1.NamespaceAll, kube.OwnsAddress, podRecord)
	w.feeds = append(w.feeds, w.pods,
		follow(w, kube.Vpcs, metav1.NamespaceAll, "", vpcRecord),
		follow(w, kube.Subnets, metav1.NamespaceAll, "", subnetRecord),
		follow(w, kube.NetworkACLs, metav1.NamespaceAll, "", aclRecord),
		follow(w, kube.SecurityGroups, metav1.NamespaceAll, "", groupRecord))
	w.routing = append(w.routing,
		follow(w, kube.NATGateways, metav1.NamespaceAll, "", gatewayRecord),
		follow(w, kube.RouteTables, metav1.NamespaceAll, "", tableRecord))
	return w
}

// follow returns an informer that keeps w's records of a resource.
func follow[T any, P interface {
	*T
	runtime.Object
}](w *watcher, resource kube.Resource, namespace, selector string, digest func(P) *record) feed {
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: P(new(T)),
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				// An informer would take any old list, which may lack an allocation.
				options.FieldSelector, options.ResourceVersion = selector, ""
				return w.client.List(ctx, resource, namespace, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				options.FieldSelector = selector
				return w.client.Watch(ctx, resource, namespace, options)
			},
		},
		Transform: func(object any) (any, error) {
			if whole, ok := object.(P); ok {
				return digest(whole), nil
			}
			return object, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { w.note(object.(*record), true) },
			UpdateFunc: func(_, object any) { w.note(object.(*record), true) },
			DeleteFunc: func(object any) {
				if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
					object = missed.Obj
				}
				if r, ok := object.(*record); ok {
					w.note(r, false)
				}
			},
		},
	})
	return feed{informer, store}
}

func (w *watcher) note(r *record, exists bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.kind == policy.KindPod {
		w.podChanged.Send()
	}
	switch ref := r.ref(); {
	case exists && r.matters():
		w.records[ref] = r
	case w.records[ref] != nil:
		delete(w.records, ref)
	default:
		return
	}
	w.anyChanged.Send()
	if r.kind != policy.KindPod {
		w.policyChanged.Send()
	}
}

// allPods returns every Pod, also those that do not matter.
func (w *watcher) allPods() (pods []*record) {
	for _, pod := range w.pods.store.List() {
		pods = append(pods, pod.(*record))
	}
	return pods
}

// start runs the informers in group until ctx ends, and reports whether they
// all listed before that. They retry, and log why, for as long as that takes.
func (w *watcher) start(ctx context.Context, group *sync.WaitGroup) bool {
	group.Go(func() {
		if len(w.routing) > 0 && run(ctx, group, w.routing) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.routed = true
			w.policyChanged.Send()
		}
	})
	return run(ctx, group, w.feeds)
}

// run starts feeds in group, and reports whether they listed before ctx ended.
func run(ctx context.Context, group *sync.WaitGroup, feeds []feed) bool {
	var synced []cache.InformerSynced
	for _, f := range feeds {
		group.Go(func() { f.RunWithContext(ctx) })
		synced = append(synced, f.HasSynced)
	}
	return cache.WaitForCacheSync(ctx.Done(), synced...)
}

func (w *watcher) view() *view {
	w.mu.Lock()
	records, routed := slices.Collect(maps.Values(w.records)), w.routed
	w.mu.Unlock()
	v := newView(records)
	v.partial = !routed
	return v
}

// view is the records that matter, at one moment.
type view struct {
	byRef map[policy.Ref]*record
	// byKind lists the oldest first.
	byKind map[policy.Kind][]*record
	// partial is set while NATGateways and RouteTables may be missing from it.
	partial bool
}

func newView(records []*record) *view {
	v := &view{byRef: make(map[policy.Ref]*record, len(records)), byKind: map[policy.Kind][]*record{}}
	for _, r := range slices.SortedFunc(slices.Values(records), olderFirst) {
		v.byRef[r.ref()] = r
		v.byKind[r.kind] = append(v.byKind[r.kind], r)
	}
	return v
}

// find returns an object that has no namespace, or nil.
func (v *view) find(kind policy.Kind, name string) *record {
	return v.byRef[policy.Ref{Kind: kind, Name: name}]
}

func (v *view) names(kind policy.Kind) []string {
	var names []string
	for _, r := range v.byKind[kind] {
		names = append(names, r.Name)
	}
	return names
}
