package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// apiServer lists and watches as an API server does, but keeps no history: a
// watch that has missed a change has expired.
type apiServer struct {
	*httptest.Server
	scheme *runtime.Scheme
	// streams is whether it can send a list as a watch.
	streams bool

	mu          sync.Mutex
	collections map[string]*collection
	// starting makes /readyz fail.
	starting atomic.Bool
	// crds, unless nil, lets clients watch CRDs, and is closed when they are installed. It tells crdWatches of each watch.
	crds       chan struct{}
	crdWatches chan string
}

type collection struct {
	kind    schema.GroupVersionKind
	version int
	objects map[string]runtime.Object
	// generate makes object i of generated more, so that a benchmark holds none.
	generate  func(i int) runtime.Object
	generated int
	// refusal is the status of every answer, unless zero.
	refusal int
	// unserved hides it from discovery.
	unserved bool
	requests int
	watchers []chan watch.Event
}

func newAPIServer(t testing.TB, streams bool) *apiServer {
	s := &apiServer{scheme: runtime.NewScheme(), streams: streams, collections: map[string]*collection{}}
	types := runtime.NewSchemeBuilder(corev1.AddToScheme, discoveryv1.AddToScheme, networkingv1.AddToScheme, v1alpha1.AddToScheme, kube.AddClusterPolicies)
	if err := types.AddToScheme(s.scheme); err != nil {
		t.Fatal(err)
	}
	for _, k := range new(cluster).kinds() {
		kind := schema.GroupVersionKind{Group: k.resource.Group, Version: k.resource.Version, Kind: string(k.name)}
		s.collections[k.resource.Name] = &collection{kind: kind, version: 1, objects: map[string]runtime.Object{}}
	}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *apiServer) put(r kube.Resource, object runtime.Object) { s.change(r, watch.Modified, object) }

func (s *apiServer) change(r kube.Resource, how watch.EventType, object runtime.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, object := s.collections[r.Name], object.DeepCopyObject()
	c.version++
	metadata := object.(metav1.Object)
	metadata.SetResourceVersion(strconv.Itoa(c.version))
	if c.objects[metadata.GetName()] = object; how == watch.Deleted {
		delete(c.objects, metadata.GetName())
	}
	for _, w := range c.watchers {
		w <- watch.Event{Type: how, Object: object}
	}
}

// refuse ends the watches of a resource too.
func (s *apiServer) refuse(r kube.Resource, status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.collections[r.Name]
	for _, w := range c.watchers {
		close(w)
	}
	c.refusal, c.watchers = status, nil
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/readyz" {
		if s.starting.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		return
	}
	if s.serveCRDs(w, r) {
		return
	}
	query := r.URL.Query()
	isWatch, wantsStream := query.Has("watch"), query.Has("sendInitialEvents")
	events := make(chan watch.Event, 100)
	s.mu.Lock()
	live := s.collections[path.Base(r.URL.Path)]
	live.requests++
	c, stored := *live, make([]runtime.Object, 0, len(live.objects))
	for _, name := range slices.Sorted(maps.Keys(c.objects)) {
		stored = append(stored, c.objects[name])
	}
	version := strconv.Itoa(c.version)
	switch {
	case c.refusal != 0:
	case !strings.Contains(r.URL.Path, "/"+c.kind.Version+"/"):
		c.refusal = http.StatusNotFound
	case wantsStream && !s.streams:
		c.refusal = http.StatusUnprocessableEntity
	case isWatch && !wantsStream && query.Get("resourceVersion") != version:
		c.refusal = http.StatusGone
	case isWatch:
		live.watchers = append(live.watchers, events)
	}
	s.mu.Unlock()
	if c.refusal != 0 {
		w.WriteHeader(c.refusal)
		return
	}

	media, codecs := runtime.ContentTypeProtobuf, serializer.NewCodecFactory(s.scheme).WithoutConversion()
	if (kube.Resource{Group: c.kind.Group}).Custom() {
		media = runtime.ContentTypeJSON
	}
	w.Header().Set("Content-Type", media)
	format, _ := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), media)
	encode := func(object runtime.Object) []byte {
		return []byte(runtime.EncodeOrDie(codecs.EncoderForVersion(format.Serializer, c.kind.GroupVersion()), object))
	}
	total := len(stored) + c.generated
	item := func(i int) runtime.Object {
		if i < len(stored) {
			return stored[i].DeepCopyObject()
		}
		return c.generate(i - len(stored))
	}

	if !isWatch {
		from, _ := strconv.Atoi(query.Get("continue"))
		limit, _ := strconv.Atoi(query.Get("limit"))
		var items []runtime.Object
		for i := from; i < min(total, from+cmp.Or(limit, total)); i++ {
			items = append(items, item(i))
		}
		list := s.empty(c.kind.GroupVersion().WithKind(c.kind.Kind + "List"))
		if err := meta.SetList(list, items); err != nil {
			panic(err)
		}
		position := list.(metav1.ListInterface)
		if position.SetResourceVersion(version); from+len(items) < total {
			position.SetContinue(strconv.Itoa(from + len(items)))
		}
		_, _ = w.Write(encode(list))
		return
	}

	stream := streaming.NewEncoder(format.StreamSerializer.NewFrameWriter(w), format.StreamSerializer.Serializer)
	send := func(how watch.EventType, object runtime.Object) {
		_ = stream.Encode(&metav1.WatchEvent{Type: string(how), Object: runtime.RawExtension{Raw: encode(object)}})
	}
	if wantsStream {
		for i := range total {
			send(watch.Added, item(i))
		}
		end := s.empty(c.kind)
		end.(metav1.Object).SetResourceVersion(version)
		end.(metav1.Object).SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		send(watch.Bookmark, end)
	}
	for {
		w.(http.Flusher).Flush()
		select {
		case event, open := <-events:
			if !open {
				return
			}
			send(event.Type, event.Object.DeepCopyObject())
		case <-r.Context().Done():
			return
		}
	}
}

func (s *apiServer) empty(kind schema.GroupVersionKind) runtime.Object {
	object, _ := s.scheme.New(kind)
	object.GetObjectKind().SetGroupVersionKind(kind)
	return object
}

// serveCRDs answers discovery and watches of CRDs, and reports whether the request was one of those.
func (s *apiServer) serveCRDs(w http.ResponseWriter, r *http.Request) bool {
	switch {
	case strings.HasPrefix(r.URL.Path, "/apis/") && strings.Count(r.URL.Path, "/") == 3:
		var list metav1.APIResourceList
		s.mu.Lock()
		for name, c := range s.collections {
			if !c.unserved {
				list.APIResources = append(list.APIResources, metav1.APIResource{Name: name})
			}
		}
		s.mu.Unlock()
		_ = json.NewEncoder(w).Encode(list)
	case path.Base(r.URL.Path) != "customresourcedefinitions":
		return false
	case s.crds == nil:
		w.WriteHeader(http.StatusForbidden)
	default:
		w.(http.Flusher).Flush()
		s.crdWatches <- r.URL.Query().Get("fieldSelector")
		select {
		case <-s.crds:
			fmt.Fprint(w, `{"type": "ADDED", "object": {}}`)
		case <-r.Context().Done():
		}
	}
	return true
}

// follower is the agent of node n1.
type follower struct {
	testing.TB
	updates chan Update
	stop    func()
}

func follow(t testing.TB, url string) *follower {
	source, err := NewCluster(&rest.Config{Host: url}, "n1", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	f := &follower{TB: t, updates: make(chan Update, 100), stop: func() { cancel(); running.Wait() }}
	running.Go(func() {
		if err := source.Follow(ctx, func(u Update) { f.updates <- u }); err != nil || ctx.Err() == nil {
			t.Errorf("Follow ended with %v", err)
		}
	})
	t.Cleanup(f.stop)
	return f
}

func (f *follower) next() Update {
	f.Helper()
	select {
	case u := <-f.updates:
		return u
	case <-time.After(2 * time.Minute):
		f.Fatal("no update came")
		return Update{}
	}
}

// expect takes the next update, and compares what it puts and deletes.
func (f *follower) expect(want ...string) Update {
	f.Helper()
	return f.compare(f.next(), want)
}

// expectRecovery is expect for a list after a failure. The problem clears when the
// watch begins, which is before a streamed list and after one in pages.
func (f *follower) expectRecovery(want ...string) {
	f.Helper()
	list, last := f.next(), f.next()
	if last.Complete {
		list = last
	}
	if f.compare(list, want); len(last.Problems) > 0 {
		f.Fatalf("%v outlasted its cause", last.Problems)
	}
}

func (f *follower) compare(u Update, want []string) Update {
	f.Helper()
	var got []string
	for _, o := range u.Put {
		got = append(got, fmt.Sprint("put ", o.Ref()))
	}
	for _, ref := range u.Delete {
		got = append(got, fmt.Sprint("delete ", ref))
	}
	if !slices.Equal(got, want) || u.Complete != (len(want) > 0) {
		f.Fatalf("got %q (complete: %t, problems: %v), want %q", got, u.Complete, u.Problems, want)
	}
	return u
}

func pod(name, node, ip string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: "1", Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{NodeName: node},
		Status:     corev1.PodStatus{PodIP: ip},
	}
}

func denies(m *policy.Model, pod *policy.Pod, dir policy.Direction) bool {
	return slices.ContainsFunc(m.Layers(pod, dir), func(l policy.Layer) bool { return l.Fault != "" })
}
