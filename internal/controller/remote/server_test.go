package remote

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/juneau-top/juneau-top/internal/kube"
)

var kinds = map[string]metav1.TypeMeta{
	kube.Pods.Name:            {APIVersion: "v1", Kind: "Pod"},
	kube.Namespaces.Name:      {APIVersion: "v1", Kind: "Namespace"},
	kube.Secrets.Name:         {APIVersion: "v1", Kind: "Secret"},
	kube.RemoteClusters.Name:  {APIVersion: "juneau.loutres.me/v1alpha1", Kind: "RemoteCluster"},
	kube.RemotePodSlices.Name: {APIVersion: "juneau.loutres.me/v1alpha1", Kind: "RemotePodSlice"},
}

// server stores, lists in pages and watches as an API server does, and refuses a write to an old version.
type server struct {
	*httptest.Server

	mu sync.Mutex
	// objects goes by resource, and then by name. An object's version is its place in events.
	objects map[string]map[string]*unstructured.Unstructured
	events  []event
	// news is closed at the next event.
	news chan struct{}
	// fault answers a request in the server's place, if it returns true.
	fault func(http.ResponseWriter, *http.Request) bool
}

type event struct {
	resource string
	Type     watch.EventType            `json:"type"`
	Object   *unstructured.Unstructured `json:"object"`
}

func newServer(t *testing.T) *server {
	s := &server{objects: map[string]map[string]*unstructured.Unstructured{}, news: make(chan struct{})}
	for resource := range kinds {
		s.objects[resource] = map[string]*unstructured.Unstructured{}
	}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *server) put(r kube.Resource, o object)    { s.change(r, watch.Modified, o) }
func (s *server) delete(r kube.Resource, o object) { s.change(r, watch.Deleted, o) }

func (s *server) change(r kube.Resource, how watch.EventType, o object) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(o)
	if err != nil {
		panic(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record(r.Name, how, &unstructured.Unstructured{Object: fields})
}

func (s *server) record(resource string, how watch.EventType, o *unstructured.Unstructured) {
	s.events = append(s.events, event{resource, how, o})
	o.SetAPIVersion(kinds[resource].APIVersion)
	o.SetKind(kinds[resource].Kind)
	o.SetResourceVersion(strconv.Itoa(len(s.events)))
	if s.objects[resource][o.GetName()] = o; how == watch.Deleted {
		delete(s.objects[resource], o.GetName())
	}
	close(s.news)
	s.news = make(chan struct{})
}

// fail sets the fault, which leaves open watches alone.
func (s *server) fail(fault func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// refuse returns a fault that answers with a status wherever the path has a suffix.
func refuse(suffix string, status int) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		refused := strings.HasSuffix(r.URL.Path, suffix)
		if refused {
			w.WriteHeader(status)
		}
		return refused
	}
}

// stored returns the objects of a resource by name.
func stored[T any](s *server, r kube.Resource) map[string]*T {
	s.mu.Lock()
	defer s.mu.Unlock()
	out := map[string]*T{}
	for name, o := range s.objects[r.Name] {
		out[name] = new(T)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, out[name]); err != nil {
			panic(err)
		}
	}
	return out
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	s.mu.Lock()
	fault := s.fault
	s.mu.Unlock()
	if fault != nil && fault(w, r) {
		return
	}
	target := strings.TrimSuffix(r.URL.Path, "/status")
	resource, name := path.Base(target), ""
	if _, collection := kinds[resource]; !collection {
		resource, name = path.Base(path.Dir(target)), resource
	}
	if r.URL.Query().Has("watch") {
		s.watch(w, r, resource)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case r.Method != http.MethodGet:
		s.write(w, r, resource, name)
	case name == "":
		s.list(w, r, resource)
	case s.objects[resource][name] == nil:
		w.WriteHeader(http.StatusNotFound)
	default:
		_ = json.NewEncoder(w).Encode(s.objects[resource][name])
	}
}

func (s *server) write(w http.ResponseWriter, r *http.Request, resource, name string) {
	o := &unstructured.Unstructured{}
	_ = json.NewDecoder(r.Body).Decode(&o.Object)
	precondition, _, _ := unstructured.NestedString(o.Object, "preconditions", "resourceVersion")
	switch old := s.objects[resource][cmp.Or(name, o.GetName())]; {
	case old == nil && r.Method != http.MethodPost:
		w.WriteHeader(http.StatusNotFound)
	case old != nil && old.GetResourceVersion() != cmp.Or(precondition, o.GetResourceVersion()):
		w.WriteHeader(http.StatusConflict)
	case r.Method == http.MethodDelete:
		s.record(resource, watch.Deleted, old.DeepCopy())
	default:
		s.record(resource, watch.Modified, o)
	}
}

func (s *server) list(w http.ResponseWriter, r *http.Request, resource string) {
	list := &unstructured.UnstructuredList{}
	list.SetAPIVersion(kinds[resource].APIVersion)
	list.SetKind(kinds[resource].Kind + "List")
	version, after, _ := strings.Cut(r.FormValue("continue"), "/")
	list.SetResourceVersion(cmp.Or(version, strconv.Itoa(len(s.events))))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	for _, name := range slices.Sorted(maps.Keys(s.objects[resource])) {
		if len(list.Items) == limit {
			list.SetContinue(list.GetResourceVersion() + "/" + list.Items[limit-1].GetName())
		} else if name > after {
			list.Items = append(list.Items, *s.objects[resource][name])
		}
	}
	_ = json.NewEncoder(w).Encode(list)
}

func (s *server) watch(w http.ResponseWriter, r *http.Request, resource string) {
	for seen, _ := strconv.Atoi(r.FormValue("resourceVersion")); ; {
		s.mu.Lock()
		events, news := s.events[seen:], s.news
		s.mu.Unlock()
		seen += len(events)
		for _, e := range events {
			if e.resource == resource {
				_ = json.NewEncoder(w).Encode(e)
			}
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-news:
		case <-r.Context().Done():
			return
		}
	}
}
